// A feed, as a viewer sees it: on the air, silent, over, or begun anew.

import type { Failure, VerifiedFeed } from "../page/index.js";
import { sleep } from "../page/wait.js";

/** How often a feed that has ended is asked whether it has begun again. */
const ASK_EVERY = 3000;

export class Broadcast {
  readonly feed: VerifiedFeed;
  /** Why the feed or its file cannot be read just now. The package goes on trying. */
  failure: Failure | undefined;
  /** What is on now does not continue what is being played. */
  hasRestarted = false;
  /** When the feed last named new content. */
  #changedAt = performance.now();

  /** `reopen` reads the newest state of `feed` once. */
  constructor(feed: VerifiedFeed, reopen: () => Promise<VerifiedFeed>, signal: AbortSignal) {
    this.feed = feed;
    let { hash } = feed.state;
    feed.addEventListener("update", () => {
      // A publisher also signs the same content again, before its feed expires.
      if (feed.state.hash !== hash) this.#changedAt = performance.now();
      hash = feed.state.hash;
      this.failure = undefined;
    });
    let supplied = 0;
    feed.addEventListener("progress", () => {
      // A mirror may still have the old files. What it gets right with no bytes is the feed itself.
      const total = feed.mirrors.reduce((sum, { bytes }) => sum + bytes, 0);
      const isGood = feed.mirrors.some(({ state }) => state === "good");
      if (isGood && total === supplied) this.failure = undefined;
      supplied = total;
    });
    feed.addEventListener("failure", ({ detail }) => {
      this.failure = detail;
    });
    void this.#watchForRestart(reopen, signal);
  }

  get isOn(): boolean {
    return !this.feed.state.isFinal || this.hasRestarted;
  }

  /** For how many milliseconds it has had nothing new. */
  get silentFor(): number {
    return performance.now() - this.#changedAt;
  }

  async #watchForRestart(reopen: () => Promise<VerifiedFeed>, signal: AbortSignal): Promise<void> {
    for (;;) {
      await sleep(ASK_EVERY, signal);
      if (signal.aborted || this.hasRestarted) return;
      if (!this.feed.state.isFinal) continue;
      const newest = await reopen().catch(() => undefined);
      newest?.close();
      if (newest?.state.isFinal === false) this.hasRestarted = true;
    }
  }
}
