// Plays a feed's file from wherever the viewer is, and keeps its duration up to date.
//
// A run reads on from one fragment. A seek to a place that it will not reach starts another.

import type { FeedState } from "../../core/contract.js";
import type { VerifiedFeed } from "../feed.js";
import { pause, sleep } from "../wait.js";
import type { Fragment } from "./format.js";
import type { Bytes, Head } from "./head.js";
import { Search } from "./search.js";
import { INSTANT } from "./sink.js";
import type { Sink } from "./sink.js";

/** How often the end of the file is looked at, while the viewer is too far behind to read it. */
const MEASURE_EVERY = 2000;
/** The last fragment is taken to be at most so many seconds long. */
const LONGEST_FRAGMENT = 10;

export type GrowingFile = Pick<VerifiedFeed, "state" | "stream">;

export class Seeking {
  readonly #media: HTMLMediaElement;
  readonly #sink: Sink;
  readonly #file: GrowingFile;
  readonly #head: Head;
  /** The state that the head is from. All that is read must extend it. */
  readonly #since: FeedState;
  /** The last fragment that is known. */
  #last: Fragment;
  /** How far the present run has appended. */
  #position = 0;

  constructor(media: HTMLMediaElement, sink: Sink, file: GrowingFile, head: Head, since: FeedState) {
    this.#media = media;
    this.#sink = sink;
    this.#file = file;
    this.#head = head;
    this.#since = since;
    this.#last = head.format.first;
  }

  /** Goes on until the element gets another source. It calls `atEnd` when the end is buffered. */
  async play(atEnd: () => void): Promise<void> {
    await this.#measure(this.#sink.closed);
    // A viewer who starts within the last fragment must not be sent back to its start.
    this.#sink.lengthen(Math.min(this.#media.currentTime, this.#last.time + LONGEST_FRAGMENT));
    void this.#keepMeasuring();
    while (!this.#sink.closed.aborted) {
      const from = this.#sink.spanAtViewer()?.end ?? this.#media.currentTime;
      const run = this.#untilViewerLeaves(from);
      try {
        await this.#readOn(from, run);
        this.#sink.end();
        atEnd();
        await pause(run);
      } catch (error) {
        if (!run.aborted || this.#media.error) throw error;
      }
    }
  }

  /** A signal that aborts when the viewer seeks away from what is buffered up to the time `from`. */
  #untilViewerLeaves(from: number): AbortSignal {
    const leaving = new AbortController();
    const signal = AbortSignal.any([leaving.signal, this.#sink.closed]);
    const check = (): void => {
      const time = this.#media.currentTime;
      const { start, end } = this.#sink.spanAtViewer() ?? { start: time, end: time };
      if (from < start - INSTANT || from > end + INSTANT) leaving.abort();
    };
    this.#media.addEventListener("seeking", check, { signal });
    return signal;
  }

  async #readOn(time: number, until: AbortSignal): Promise<void> {
    if (time > this.#last.time + LONGEST_FRAGMENT) await this.#measure(until);
    const { offset } = await this.#search(until).before(time, this.#last);
    this.#sink.interrupt();
    await this.#sink.append(this.#head.bytes.subarray(0, this.#head.format.first.offset), until);
    this.#position = offset;
    const reader = readerUntil(this.#file.stream({ start: offset, since: this.#since }), until);
    for (let part; (part = (await reader.read()).value); ) {
      await this.#sink.append(part, until);
      this.#position += part.length;
    }
    until.throwIfAborted();
  }

  async #keepMeasuring(): Promise<void> {
    const { closed } = this.#sink;
    let measured: FeedState | undefined;
    while (!closed.aborted && !measured?.isFinal) {
      await sleep(MEASURE_EVERY, closed);
      const { state } = this.#file;
      // What cannot be read here fails the run when that gets there.
      const isBehind = state !== measured && this.#position < state.size;
      if (isBehind) await this.#measure(closed).catch(() => undefined);
      measured = state;
    }
  }

  async #measure(until: AbortSignal): Promise<void> {
    const last = await this.#search(until).last(this.#last, this.#file.state.size);
    if (last.offset > this.#last.offset) this.#last = last;
    this.#sink.lengthen(this.#last.time + INSTANT);
  }

  #search(until: AbortSignal): Search {
    return new Search(this.#head.format, async (start, end) => {
      const reader = readerUntil(this.#file.stream({ start, end, since: this.#since }), until);
      const parts = [];
      for (let part; (part = (await reader.read()).value); ) parts.push(part);
      until.throwIfAborted();
      return new Uint8Array(await new Blob(parts).arrayBuffer());
    });
  }
}

/** A reader whose stream is cancelled, and so ends, when `until` aborts. */
export function readerUntil(
  stream: ReadableStream<Bytes>,
  until: AbortSignal,
): ReadableStreamDefaultReader<Bytes> {
  const reader = stream.getReader();
  const cancel = (): void => void reader.cancel().catch(() => undefined);
  const forget = (): void => {
    until.removeEventListener("abort", cancel);
  };
  if (until.aborted) cancel();
  until.addEventListener("abort", cancel);
  reader.closed.then(forget, forget);
  return reader;
}
