// Hands a video's bytes to a media element, through Media Source Extensions.

import { nextEvent } from "../wait.js";
import type { Bytes } from "./head.js";

/** How many seconds are buffered ahead of the viewer. */
const AHEAD = 60;
/** Times that differ by less than this count as the same. */
export const INSTANT = 0.1;

/** A stretch of the video, in seconds. */
export interface Span {
  start: number;
  end: number;
}

export class Sink {
  readonly #media: HTMLMediaElement;
  readonly #source = new MediaSource();
  readonly #closing = new AbortController();
  #buffer: SourceBuffer | undefined;
  /** The video is known to be at least so long. */
  #duration = 0;

  /** It becomes the source of `media` at once. */
  constructor(media: HTMLMediaElement) {
    this.#media = media;
    const url = URL.createObjectURL(this.#source);
    const close = (): void => {
      URL.revokeObjectURL(url);
      this.#closing.abort();
    };
    this.#source.addEventListener("sourceclose", close);
    media.src = url;
    // A source that is replaced before it has opened never fires `sourceclose`.
    const closeIfReplaced = (): void => {
      if (media.src !== url) close();
    };
    for (const type of ["emptied", "loadstart"]) {
      media.addEventListener(type, closeIfReplaced, { signal: this.closed });
    }
  }

  /** It aborts when the element gets another source. */
  get closed(): AbortSignal {
    return this.#closing.signal;
  }

  async open(type: string): Promise<void> {
    if (this.#source.readyState !== "open") {
      await nextEvent(this.#source, ["sourceopen"], this.closed);
    }
    this.#buffer = this.#source.addSourceBuffer(type);
  }

  /** Appends `bytes` once there is room for them, unless `until` aborts first. */
  async append(bytes: Bytes, until: AbortSignal): Promise<void> {
    const buffer = this.#buffer;
    if (!buffer) throw new Error("the sink is not open");
    for (;;) {
      until.throwIfAborted();
      const before = this.#spans();
      if (this.#tryAppend(buffer, bytes)) {
        await nextEvent(buffer, ["updateend"], this.closed);
        if (this.#source.readyState !== "open") throw new Error("the video cannot be decoded");
        this.#skipHole(before);
        this.lengthen(this.#duration);
        return;
      }
      await nextEvent(this.#media, ["timeupdate", "seeking"], until);
    }
  }

  /** Drops any half of a fragment, since the next bytes are from another place. */
  interrupt(): void {
    if (this.#source.readyState === "open") this.#buffer?.abort();
  }

  /** Lets the viewer seek as far as `duration`. */
  lengthen(duration: number): void {
    this.#duration = Math.max(this.#duration, duration);
    const isFree = this.#source.readyState === "open" && !this.#buffer?.updating;
    const isLongEnough = this.#source.duration >= this.#duration;
    if (isFree && this.#duration > 0 && !isLongEnough) this.#source.duration = this.#duration;
  }

  /** There are no more bytes. With an `error`, the element fails. */
  end(error?: EndOfStreamError): void {
    if (this.#source.readyState === "open" && !this.#buffer?.updating) {
      this.#source.endOfStream(error);
    }
  }

  /** What is buffered around the viewer, if anything is. */
  spanAtViewer(): Span | undefined {
    const time = this.#media.currentTime;
    return this.#spans().find(({ start, end }) => start <= time + INSTANT && time <= end + INSTANT);
  }

  /** Says whether there was room. The browser makes that by dropping what has been played. */
  #tryAppend(buffer: SourceBuffer, bytes: Bytes): boolean {
    const end = this.spanAtViewer()?.end ?? 0;
    if (end > this.#media.currentTime + AHEAD) return false;
    try {
      buffer.appendBuffer(bytes);
      return true;
    } catch (error) {
      if ((error as Error).name === "QuotaExceededError") return false;
      throw error;
    }
  }

  /** A video may not begin at 0, nor a fragment with a key frame. The viewer would wait for ever. */
  #skipHole(before: Span[]): void {
    const grown = this.#spans().find(({ end }) => !before.some((span) => span.end === end));
    if (grown && !this.spanAtViewer() && grown.start > this.#media.currentTime) {
      this.#media.currentTime = grown.start;
    }
  }

  #spans(): Span[] {
    const { buffered } = this.#media;
    const span = (_: unknown, index: number): Span => ({
      start: buffered.start(index),
      end: buffered.end(index),
    });
    return Array.from({ length: buffered.length }, span);
  }
}
