// The player's model: its state, and the viewer's place.
//
// The two are independent. A retry changes the source and the state, and only the viewer or the
// passing of time changes the place.

import type { Trouble } from "./advice.js";

export type State =
  /** There is no picture yet, and it is too early to complain. */
  | { phase: "connecting" }
  | { phase: "playing" }
  /** A broadcast is on. A viewer who `isBehind` can jump to the present. */
  | { phase: "live"; isBehind: boolean }
  /** Nothing has failed for good, but the picture stands still. */
  | { phase: "waiting"; reason: Trouble }
  /** A broadcast has had nothing new, but the viewer still has something to watch. */
  | { phase: "waiting"; isBehind: boolean }
  | { phase: "ended"; wasLive: boolean }
  /** Unless the `trouble` is final, the player tries again. */
  | { phase: "failed"; trouble: Trouble };

export interface Place {
  readonly position: Position;
  readonly isPaused: boolean;
}

export type Position =
  /** Where a new viewer begins: at the present of live HLS, and at the start of all else. */
  | { kind: "beginning" }
  | { kind: "present" }
  | { kind: "time"; time: number }
  /** Each load of a live playlist counts its time anew, but a segment keeps its number. */
  | { kind: "segment"; sequence: number; offset: number };

export const FIRST_PLACE: Place = { position: { kind: "beginning" }, isPaused: false };

/** What the video element has as its source. */
export interface Playback {
  /** The position that the element's `time` stands for, if it is known. */
  positionAt(time: number): Position | undefined;
  /** In a broadcast, the element's time for the present, and how many seconds still count as that. */
  present?(): { time: number; leeway: number } | undefined;
  /** Why the element has failed, if the source can say more than the element does. */
  explain?(): Promise<Trouble | undefined>;
  /** It is about to be replaced. */
  release?(): void;
}
