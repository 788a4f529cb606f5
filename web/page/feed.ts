// A page's handle on a feed: the newest state that its signer has signed.
//
// The gateway's follower makes every choice. This makes its requests and keeps its timers.

import { FEED } from "../core/contract.js";
import type { Cause, FeedState, Opened, Report } from "../core/contract.js";
import { ask } from "./ask.js";
import { openBlob } from "./blob.js";
import type { OpenOptions, VerifiedBlob } from "./blob.js";
import { failureOf } from "./failure.js";
import { fetchUnder, readFolder } from "./folder.js";
import type { Files, VerifiedFolder } from "./folder.js";
import { Handle, locate, newTarget } from "./handle.js";
import type { Mirrors, Target, VerifiedBlobEvents, Watched } from "./handle.js";
import { hear, recall, remember } from "./hear.js";
import type { Reply } from "./hear.js";
import { checkRange, rangeHeader } from "./ranges.js";
import type { ByteRange } from "./ranges.js";
import { nextEvent, sleep } from "./wait.js";

export interface FeedOptions extends Pick<OpenOptions, "worker"> {
  /**
   * The text of a `.pub` file, or `SHA256:…`; several keys go on a line each. It may be left out if
   * a URL has `#signer=`.
   */
  signer?: string | undefined;
  /** Whether to take each newer state, until the final one or `close`. */
  follow?: boolean | undefined;
}

export interface FeedRange extends Partial<ByteRange> {
  /** An earlier state, whose file must be the start of the one that is read. */
  readonly since?: FeedState;
}

export interface VerifiedFeedEvents extends VerifiedBlobEvents {
  /** `state` has changed. */
  update: Event;
}

export interface VerifiedFeed extends Watched<VerifiedFeedEvents>, Files {
  /** The newest state that has been seen. `fetch` reads from its folder. */
  readonly state: FeedState;
  /** Opens the file as it is now. */
  open(options?: Pick<OpenOptions, "type">): Promise<VerifiedBlob>;
  /** Opens the folder as it is now. */
  openFolder(): Promise<VerifiedFolder>;
  /** The file's bytes, and while it is followed, all that is proved to be appended to them. */
  stream(range?: FeedRange): ReadableStream<Uint8Array<ArrayBuffer>>;
}

/** What passes between the page and the follower. src/feed.rs explains each. */
type Happening =
  | "open"
  | { heard: [mirror: number, Reply] }
  | { unread: [Cause[], failures: number] }
  | "wake";
interface Ask {
  mirror: number;
  url: string;
  wait: number;
  timeout: number;
}
interface Answer {
  ids: string[];
  mirrors: string[];
  asks: Ask[];
  report: Report;
  taken: { state: FeedState; text: string; id: string; mark: string } | null;
  retries: boolean;
  wake: number | null;
}

/** How long to wait for a worker that was stopped in the middle of a question. */
const RESTART = 1000;
/** So many reads in a row may miss a live feed's files before that is reported. */
const PASSING_MISSES = 2;

/** Reads a feed from one or more mirrors, and takes the newest that is rightly signed. */
export async function openFeed(
  mirrors: Mirrors,
  { signer, follow = false, worker }: FeedOptions = {},
): Promise<VerifiedFeed> {
  const target = { ...newTarget(mirrors, worker), signer };
  const opened = await consult(target, "open");
  const feed = new FeedHandle(opened, target, follow);
  await feed.start(opened);
  return feed as VerifiedFeed;
}

async function consult(target: Target, event: Happening, ids: string[] = []): Promise<Answer> {
  const newest = ids.map(recall);
  const body = JSON.stringify({ ...target, event, newest, date: Math.floor(Date.now() / 1000) });
  return (await (await ask(FEED, { method: "POST", body }, target.worker)).json()) as Answer;
}

class FeedHandle extends Handle {
  state!: FeedState;
  readonly #ids: string[];
  readonly #follows: boolean;
  /** It has the text of the newest feed, once there is one. */
  #target: Target;
  #folder: Promise<Opened> | undefined;
  readonly #following = new AbortController();
  /** The last question. Each waits for the one before it, so that answers come in order. */
  #question: Promise<unknown> = Promise.resolve();
  #alarm: number | undefined;
  /** It fires `taken` for each feed that the follower gives, even for the same one again. */
  readonly #follower = new EventTarget();
  /** Why there is no first feed. */
  #refusal: Error | undefined;
  /** Whether it has followed a state that was not final. */
  #hasBeenLive = false;
  /** How many reads in a row have not found what a state names. */
  #misses = 0;

  constructor({ ids, mirrors }: Answer, target: Target, follows: boolean) {
    super(mirrors, (news) => news.nonce === target.nonce);
    this.#ids = ids;
    this.#target = target;
    this.#follows = follows;
    this.#following.signal.addEventListener("abort", () => {
      clearTimeout(this.#alarm);
    });
  }

  async start(opened: Answer): Promise<void> {
    this.#carryOut(opened);
    await this.#taken();
    if (this.#refusal) throw this.#refusal;
  }

  override close(): void {
    this.#following.abort();
    super.close();
  }

  open({ type }: Pick<OpenOptions, "type"> = {}): Promise<VerifiedBlob> {
    return openBlob({ ...this.#target, type });
  }

  openFolder(): Promise<VerifiedFolder> {
    return readFolder(this.#target);
  }

  async fetch(path: string, init?: RequestInit): Promise<Response> {
    const { state } = this;
    this.#folder ??= locate({ ...this.#target, under: "" });
    try {
      return await fetchUnder(await this.#folder, this.#target, path, init);
    } catch (error) {
      if (state !== this.state && isMissing(failureOf(error)?.cause)) return this.fetch(path, init);
      this.#folder = undefined;
      throw error;
    }
  }

  stream(range: FeedRange = {}): ReadableStream<Uint8Array> {
    checkRange(range.start ?? 0, range.end);
    const abort = new AbortController();
    const parts = this.#parts(range, abort.signal);
    const source: UnderlyingDefaultSource<Uint8Array> = {
      async pull(stream) {
        const part = await parts.next();
        if (part.done) stream.close();
        else stream.enqueue(part.value);
      },
      cancel() {
        abort.abort();
      },
    };
    return new ReadableStream(source, { highWaterMark: 0 });
  }

  /**
   * A live publisher removes the files of a state when it has signed a later one, and the news of
   * that may still be on its way. So a read that misses them is at first no fault of the mirror.
   */
  protected override take(report: Report): void {
    if (report.deeds.some((deed) => deed.kind === "supplied")) this.#misses = 0;
    if (!this.#hasBeenLive || this.#misses >= PASSING_MISSES) {
      super.take(report);
      return;
    }
    const deeds = report.deeds.filter((it) => it.kind !== "fault" || !isMissing(it.blame.cause));
    const hasMissed = report.failure !== null && isMissing(report.failure.cause);
    if (hasMissed) this.#misses++;
    super.take({ ...report, deeds, failure: hasMissed ? null : report.failure });
  }

  async *#parts(range: FeedRange, signal: AbortSignal): AsyncGenerator<Uint8Array, void> {
    const end = range.end ?? Infinity;
    let offset = range.start ?? 0;
    let failures = 0;
    let last = range.since;
    while (offset < end) {
      const { state } = this;
      if (state.kind === "directory") throw new Error("the feed names a folder, not a file");
      try {
        const { path } = await locate({ ...this.#target, extends: last && [last.hash, last.size] });
        const init = { headers: rangeHeader(offset, range.end), signal };
        const reader = (await ask(path, init, this.#target.worker)).body?.getReader();
        last = state;
        for (let part; (part = (await reader?.read())?.value); offset += part.length) yield part;
      } catch (error) {
        const failure = failureOf(error);
        if (failure?.cause === "rewritten" || signal.aborted) throw error;
        const blames = failure?.mirrors.length ? failure.mirrors : this.mirrors;
        const causes = blames.map(({ cause }) => cause ?? "other");
        if (await this.#retry(state, causes, ++failures)) continue;
        throw error;
      }
      failures = 0;
      if (offset >= end) return;
      while (state === this.state && !this.#following.signal.aborted) await this.#taken();
      if (state === this.state) return;
    }
  }

  /** Says whether to read again after a read of `state` has failed, once it is time for that. */
  async #retry(state: FeedState, causes: Cause[], failures: number): Promise<boolean> {
    const answer = await this.#tell({ unread: [causes, failures] });
    if (answer?.retries && !answer.taken) await this.#taken();
    if (!this.#following.signal.aborted) return answer?.retries === true;
    // The following has ended, perhaps with a final state that has yet to be tried.
    return state !== this.state;
  }

  /** Tells the follower of `event` and carries out its answer, unless the following has ended. */
  #tell(event: Happening): Promise<Answer | undefined> {
    const answer = this.#question.then(async () => {
      while (!this.#following.signal.aborted) {
        const answer = await consult(this.#target, event, this.#ids).catch((error: unknown) => {
          if (this.#target.feed === undefined) this.#refuse(error as Error);
        });
        if (answer) return this.#carryOut(answer);
        await sleep(RESTART, this.#following.signal);
      }
      return undefined;
    });
    this.#question = answer;
    return answer;
  }

  #carryOut(answer: Answer): Answer | undefined {
    if (this.#following.signal.aborted) return undefined;
    const { asks, report, taken, wake } = answer;
    clearTimeout(this.#alarm);
    if (wake !== null) this.#alarm = setTimeout(() => void this.#tell("wake"), wake);
    if (report.deeds.length > 0 || report.failure) super.take(report);
    if (taken) {
      this.#adopt(taken);
    } else if (report.failure && this.#target.feed === undefined) {
      this.#refuse(new Error(report.failure.message, { cause: report.failure }));
    }
    for (const request of asks) void this.#send(request);
    return answer;
  }

  #adopt({ state, text, id, mark }: NonNullable<Answer["taken"]>): void {
    if (text !== this.#target.feed) {
      remember(id, mark);
      this.state = state;
      if (this.#follows && !state.isFinal) this.#hasBeenLive = true;
      this.#folder = undefined;
      this.#target = { ...this.#target, feed: text };
      this.dispatchEvent(new Event("update"));
    }
    this.#follower.dispatchEvent(new Event("taken"));
    if (!this.#follows || state.isFinal) this.#following.abort();
  }

  #refuse(error: Error): void {
    this.#refusal = error;
    this.close();
  }

  async #send({ mirror, url, wait, timeout }: Ask): Promise<void> {
    const { signal } = this.#following;
    if (wait > 0) await sleep(wait, signal);
    if (!signal.aborted) await this.#tell({ heard: [mirror, await hear(url, timeout, signal)] });
  }

  /** Waits until the follower gives a feed, or the following ends. */
  #taken(): Promise<void> {
    return nextEvent(this.#follower, ["taken"], this.#following.signal);
  }
}

function isMissing(cause: Cause | undefined): boolean {
  return cause === "not-found" || cause === "no-outboard";
}
