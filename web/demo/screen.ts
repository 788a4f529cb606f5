// The video element, and the viewer's place in it. The place outlives each source.

import type { Place, Playback, Position } from "./state.js";

/** An end that comes more than so many seconds early is not the video's own. */
const EARLY_END = 2;

export class Screen {
  readonly video: HTMLVideoElement;
  playback: Playback | undefined;
  #place: Place;
  /** The element's time and duration while it was last sound. */
  time = 0;
  duration = 0;
  /** Until a new source has shown a frame, the element's time is not yet the viewer's. */
  #hasShownFrame = false;
  /** When the picture last moved, or stood because the viewer wanted that. */
  #wellAt = performance.now();
  /** The viewer has chosen a place that only the next source is to go to. */
  #isAheadOfSource = false;
  /** When the element was given its present source. */
  loadedAt = 0;
  readonly #onSeek: () => void;

  /** It calls `onSeek` when the viewer has chosen another place. */
  constructor(video: HTMLVideoElement, place: Place, onSeek: () => void, signal: AbortSignal) {
    this.video = video;
    this.#place = place;
    this.#onSeek = onSeek;
    const followSeek = (): void => {
      // A source seeks too: to the place that it was given, and over tiny holes.
      const isStarting = !this.#hasShownFrame && !video.error;
      const isNear = Math.abs(video.currentTime - this.time) < 0.5;
      if (!isStarting && !isNear && !this.#isAheadOfSource) this.#moveTo(video.currentTime);
    };
    video.addEventListener("seeking", followSeek, { signal });
    signal.addEventListener("abort", () => {
      this.playback?.release?.();
      video.removeAttribute("src");
      video.load();
    });
  }

  get place(): Place {
    return this.#place;
  }

  /** Whether the present source has shown a frame, or as much as it will without a click. */
  get hasStarted(): boolean {
    const { paused, seeking, readyState, error } = this.video;
    return this.#hasShownFrame || (paused && !seeking && readyState > 0 && !error);
  }

  /** For how many milliseconds the picture has stood still against the viewer's will. */
  get stuckFor(): number {
    return performance.now() - this.#wellAt;
  }

  /** A browser may take a broken response for the end of the video. */
  get hasEndedEarly(): boolean {
    return this.video.ended && this.time < this.duration - EARLY_END;
  }

  /** Brings the place up to date with the element. Says whether the video has played on. */
  observe(): boolean {
    const { readyState, error, ended, paused, seeking, currentTime, duration } = this.video;
    if (!this.playback || this.#isAheadOfSource) return false;
    if (readyState === 0 || error || ended) return false;
    if (Number.isFinite(duration)) this.duration = duration;
    this.#place = { ...this.#place, isPaused: paused };
    if (seeking) return false;
    const hasPlayed = this.#hasShownFrame && currentTime !== this.time;
    const isFirstFrame = !this.#hasShownFrame && readyState >= HTMLMediaElement.HAVE_CURRENT_DATA;
    if (isFirstFrame) this.#hasShownFrame = true;
    if (hasPlayed || isFirstFrame || paused) this.#wellAt = performance.now();
    if (hasPlayed || isFirstFrame) this.#note(currentTime);
    return hasPlayed;
  }

  /** Has `attach` give the element another source, at the viewer's place. */
  load(attach: (video: HTMLVideoElement, position: Position) => Playback): void {
    this.observe();
    const { video } = this;
    // A new source resets the speed to the default one.
    video.defaultPlaybackRate = video.playbackRate;
    this.playback?.release?.();
    this.#hasShownFrame = false;
    this.#isAheadOfSource = false;
    this.loadedAt = performance.now();
    this.playback = attach(video, this.#place.position);
    // Without a click the browser may refuse to start, and then shows its play button.
    if (!this.#place.isPaused) video.play().catch(() => undefined);
  }

  /** These work on an element that has failed too, whose own controls do not. */
  seek(time: number): void {
    const target = Math.min(Math.max(time, 0), this.duration || Infinity);
    this.#moveTo(target);
    if (!this.#isAheadOfSource) this.video.currentTime = target;
  }

  setPaused(isPaused: boolean): void {
    this.#place = { ...this.#place, isPaused };
    if (isPaused) this.video.pause();
    else this.video.play().catch(() => undefined);
  }

  /** Keeps the place as it is for the next source, wherever the present one may go. */
  leaveSource(): void {
    this.#isAheadOfSource = true;
  }

  /** The next source is to start at the present of its broadcast. */
  aimAtPresent(): void {
    this.#place = { position: { kind: "present" }, isPaused: false };
    this.#wellAt = performance.now();
  }

  #moveTo(time: number): void {
    this.#note(time);
    this.#wellAt = performance.now();
    this.#onSeek();
  }

  #note(time: number): void {
    this.time = time;
    const position = this.playback?.positionAt(time) ?? this.#place.position;
    this.#place = { ...this.#place, position };
  }
}
