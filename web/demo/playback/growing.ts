// Plays a file that is still being written.

import { failureOf } from "../../page/failure.js";
import { playGrowing } from "../../page/index.js";
import type { VerifiedFeed } from "../../page/index.js";
import { ofFailure, unplayable } from "../advice.js";
import type { Attempt } from "../attempt.js";
import { readRange } from "./file.js";
import type { Attach } from "./index.js";

/** The present is so many seconds before the end, so the picture does not wait for each fragment. */
const MARGIN = 2;
/** The end moves on in steps of a fragment, which may be so long. */
const LEEWAY = 10;

export async function prepareGrowing(feed: VerifiedFeed, attempt: Attempt): Promise<Attach> {
  if (attempt.gap) {
    const { offset } = attempt.gap;
    await readRange(attempt.own(await feed.open()), offset, offset + 1);
  }
  const stop = (error: unknown): void => {
    const failure = failureOf(error);
    if (failure?.cause !== "rewritten") {
      attempt.suffer(failure ? ofFailure(failure) : unplayable((error as Error).message));
    } else if (feed.state.isFinal) {
      // An encoder that has finished goes back to the head, to put the duration there.
      attempt.isOutdated = true;
    } else if (attempt.broadcast) {
      attempt.broadcast.hasRestarted = true;
    }
  };
  return (video, position) => {
    const present = (): number => Math.max(0, (video.duration || 0) - MARGIN);
    playGrowing(video, feed).catch(stop);
    if (position.kind === "time") video.currentTime = position.time;
    if (position.kind === "present") {
      const jump = (): void => void (video.currentTime = present());
      video.addEventListener("loadedmetadata", jump, { once: true, signal: attempt.signal });
    }
    return {
      positionAt: (time) => ({ kind: "time", time }),
      present: () => ({ time: present(), leeway: LEEWAY }),
    };
  };
}
