// Draws the picture, the line under it that names the state, and the notice that explains that.

import type { Trouble } from "../advice.js";
import type { State } from "../state.js";
import type { Viewing } from "../viewing.js";
import { element, show, write, label } from "./dom.js";
import type { Tone, Verdict } from "./dom.js";
import { clock, sentence } from "./words.js";

type Notice = Pick<Trouble, "title" | "advice" | "detail"> & { tone: Tone };

const ENDED: Notice = {
  title: "The broadcast has ended",
  advice: "If it starts again, this page joins it.",
  detail: "",
  tone: "plain",
};

const slider = element("#elsewhere", HTMLInputElement);

export function drawState({ state, screen, isOnAir }: Viewing): void {
  const notice = noticeOf(state);
  const hasPicture = screen.video.readyState > 0;
  show("#video", hasPicture || !notice);
  show("#bar", true);
  label("#phase", verdictOf(state, screen.place.isPaused));

  const mayRecover = state.phase === "failed" && !state.trouble.isFinal;
  const isBehind = "isBehind" in state && state.isBehind;
  show("#go-live", isBehind || (mayRecover && isOnAir && hasPicture));
  show("#retry", mayRecover || state.phase === "waiting");

  // An element that has failed has no controls to get past the damage with.
  const maySkip = mayRecover && state.trouble.gap !== undefined && screen.duration > 0;
  if (maySkip && !slider.matches(":focus, :active")) {
    slider.max = String(Math.floor(screen.duration));
    slider.valueAsNumber = screen.time;
  }
  write("#elsewhere-time", `${clock(slider.valueAsNumber)} of ${clock(screen.duration)}`);
  show("#skip", maySkip);

  show("#notice", notice !== undefined);
  if (!notice) return;
  const box = element("#notice", HTMLElement);
  box.classList.toggle("below", hasPicture);
  box.dataset.tone = notice.tone;
  write("#notice-title", notice.title);
  write("#notice-text", sentence(notice.advice));
  write("#notice-detail", sentence(notice.detail));
}

function verdictOf(state: State, isPaused: boolean): Verdict {
  switch (state.phase) {
    case "connecting":
      return ["Connecting", "plain"];
    case "playing":
      return isPaused ? ["Paused", "plain"] : ["Playing", "good"];
    case "live":
      return state.isBehind ? ["Behind the broadcast", "plain"] : ["Live", "live"];
    case "waiting":
      return ["reason" in state ? "Waiting" : "The broadcast has paused", "warn"];
    case "ended":
      return ["Ended", "plain"];
    case "failed":
      return [state.trouble.isFinal ? "Stopped" : "Stopped for now, will try again", "bad"];
  }
}

function noticeOf(state: State): Notice | undefined {
  if (state.phase === "failed") return { ...state.trouble, tone: "bad" };
  if ("reason" in state) return { ...state.reason, tone: "warn" };
  if (state.phase === "ended" && state.wasLive) return ENDED;
  return undefined;
}
