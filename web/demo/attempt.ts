// One try at playing what was chosen, with handles of its own.

import type { Failure } from "../page/index.js";
import type { Trouble } from "./advice.js";
import type { Broadcast } from "./broadcast.js";
import type { Evidence, Handle } from "./evidence.js";

/** What could not be read. A retry leaves the picture alone until that can be. */
export type Gap = Pick<Failure, "path" | "offset">;

/**
 * Something that the source has failed at. A source reads ahead and can often do without, so this
 * ends the attempt only once the picture stands still.
 */
export interface Setback {
  readonly trouble: Trouble;
  readonly at: number;
}

export class Attempt {
  readonly evidence: Evidence;
  /** What stopped the attempt before this one. */
  readonly gap: Gap | undefined;
  broadcast: Broadcast | undefined;
  setback: Setback | undefined;
  /** The source has run dry through no fault, and a new attempt can go on from the same place. */
  isOutdated = false;
  /** Whether the element has its source from this attempt. */
  isAttached = false;
  readonly #ending = new AbortController();

  constructor(evidence: Evidence, gap: Gap | undefined) {
    this.evidence = evidence;
    this.gap = gap;
  }

  get signal(): AbortSignal {
    return this.#ending.signal;
  }

  end(): void {
    this.#ending.abort();
  }

  /** Closes `handle` when the attempt ends. It throws if that has happened. */
  own<T extends Handle>(handle: T): T {
    if (this.signal.aborted) handle.close();
    this.signal.throwIfAborted();
    this.signal.addEventListener("abort", () => {
      handle.close();
    });
    return handle;
  }

  suffer(trouble: Trouble): void {
    this.setback = { trouble, at: performance.now() };
  }
}
