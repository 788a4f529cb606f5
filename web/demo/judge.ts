// Says what state an attempt is in that has not failed.

import { noAnswer, ofFailure, ofFaults, pausedBroadcast } from "./advice.js";
import type { Trouble } from "./advice.js";
import type { Attempt } from "./attempt.js";
import type { Screen } from "./screen.js";
import type { State } from "./state.js";

/** When the picture has stood still for so long, the viewer is told why. */
const PATIENCE = 4000;
/** A broadcast is no longer called live when it has been silent for so long, or for its leeway. */
const SILENCE = 6000;

export function judge(attempt: Attempt, screen: Screen, wasLive: boolean): State {
  const { broadcast, isAttached } = attempt;
  if (isAttached && screen.video.ended) return { phase: "ended", wasLive };
  if (screen.stuckFor > PATIENCE) return { phase: "waiting", reason: whyStuck(attempt) };
  if (!isAttached || !screen.hasStarted) return { phase: "connecting" };
  if (!broadcast?.isOn) return { phase: "playing" };
  if (broadcast.hasRestarted) return { phase: "live", isBehind: true };

  const { time, leeway } = screen.playback?.present?.() ?? { time: 0, leeway: 0 };
  const isBehind = screen.place.isPaused || screen.time < time - leeway;
  const isSilent = broadcast.silentFor > Math.max(SILENCE, leeway * 1000);
  return isSilent ? { phase: "waiting", isBehind } : { phase: "live", isBehind };
}

function whyStuck({ broadcast, evidence, isAttached }: Attempt): Trouble {
  // Wrong bytes come quickly. If they matter here, the attempt fails and does not wait.
  const failure = broadcast?.failure;
  if (failure && failure.cause !== "tampered") return ofFailure(failure);
  const fault = ofFaults(evidence.faults.filter(({ cause }) => cause !== "tampered"));
  if (fault) return fault;
  return isAttached && broadcast?.isOn ? pausedBroadcast() : noAnswer();
}
