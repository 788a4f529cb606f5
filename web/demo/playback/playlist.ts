// Plays HLS.

import { Events } from "hls.js";
import type Hls from "hls.js";
import type { Fragment } from "hls.js";
import { failureOf } from "../../page/failure.js";
import { playHls } from "../../page/hls.js";
import type { Files } from "../../page/index.js";
import { badPlaylist, ofFailure, unplayable } from "../advice.js";
import type { Attempt } from "../attempt.js";
import type { Position } from "../state.js";
import { Continuity } from "./continuity.js";
import type { Attach } from "./index.js";

export async function preparePlaylist(
  files: Files,
  path: string,
  attempt: Attempt,
): Promise<Attach> {
  try {
    await (await files.fetch(attempt.gap?.path ?? path)).arrayBuffer();
  } catch (error) {
    // With no failure, the folder has no such file: a broadcast has dropped that segment since.
    if (failureOf(error)) throw error;
  }
  return (video, position) => {
    const hls = playHls(video, new Continuity(files, attempt.broadcast), path);
    startAt(hls, position);
    reportErrors(hls, attempt);
    attempt.signal.addEventListener("abort", () => {
      hls.stopLoad();
    });
    return {
      positionAt: (time) => positionAt(hls, time),
      present() {
        const time = hls.liveSyncPosition;
        const segment = hls.latestLevelDetails?.targetduration ?? 0;
        return time === null ? undefined : { time, leeway: Math.max(2 * segment, 4) };
      },
      release() {
        hls.destroy();
      },
    };
  };
}

function positionAt(hls: Hls, time: number): Position | undefined {
  const segments = hls.latestLevelDetails?.fragments ?? [];
  const segment = segments.filter(({ start }) => start <= time).at(-1);
  return segment && { kind: "segment", sequence: segment.sn, offset: time - segment.start };
}

/** If the playlist no longer has the viewer's segment, hls.js starts where it would by itself. */
function startAt(hls: Hls, position: Position): void {
  if (position.kind !== "segment") return;
  hls.once(Events.LEVEL_LOADED, (_, { details }) => {
    const segment = details.fragments.find(({ sn }) => sn === position.sequence);
    if (segment) hls.startLoad(segment.start + position.offset);
  });
}

function reportErrors(hls: Hls, attempt: Attempt): void {
  let missing: Fragment | undefined;
  hls.on(Events.ERROR, (_, { fatal, error, frag, response, networkDetails }) => {
    const failure = failureOf(networkDetails);
    if (failure && (fatal || frag)) {
      missing = fatal ? undefined : frag;
      attempt.suffer(ofFailure(failure));
    } else if (fatal && !attempt.setback) {
      attempt.suffer(response?.text ? badPlaylist(response.text) : unplayable(error.message));
    }
  });
  // hls.js may get the segment after all, or do with that of another quality.
  hls.on(Events.FRAG_BUFFERED, (_, { frag }) => {
    if (frag.type === missing?.type && frag.sn === missing.sn) attempt.setback = undefined;
  });
}
