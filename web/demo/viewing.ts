// Plays what was chosen, through as many attempts as that takes, and says what state that is in.

import { failure, failureOf } from "../page/failure.js";
import { register } from "../page/index.js";
import { TroubleError, ofError, ofFailure, unplayable, withoutWorker } from "./advice.js";
import type { Trouble } from "./advice.js";
import { Attempt } from "./attempt.js";
import type { Gap } from "./attempt.js";
import { subjectOf } from "./choice.js";
import type { Choice } from "./choice.js";
import { Evidence } from "./evidence.js";
import type { Caught, FileMap } from "./evidence.js";
import { judge } from "./judge.js";
import { keep, recall } from "./memory.js";
import { prepare } from "./playback/index.js";
import { Resolver } from "./resolve.js";
import type { Listing } from "./resolve.js";
import { Screen } from "./screen.js";
import { FIRST_PLACE } from "./state.js";
import type { Place, State } from "./state.js";

const REVIEW_EVERY = 200;
/** A picture that has stood still for so long will not get over its source's setback. */
const STUCK = 1500;
/** The longest wait between two attempts. */
const LONGEST_REST = 8000;

/** Why there is no service worker, or `undefined` once there is one. */
const noWorker = register("baostream-worker.js").catch((error: unknown) => (error as Error).message);

export class Viewing {
  readonly choice: Choice;
  readonly screen: Screen;
  readonly evidence: Evidence;
  state: State = { phase: "connecting" };
  listing: Listing | undefined;
  /** Whether a broadcast was on when the feed was last read. */
  isOnAir = false;
  readonly #draw: (viewing: Viewing) => void;
  readonly #life = new AbortController();
  #attempt: Attempt;
  /**
   * What ended the last attempt. It stands until there is a picture again, or the viewer moves. One
   * that lay in the browser also gives way to a mirror's fault.
   */
  #trouble: Trouble | undefined;
  #failures = 0;
  #rest: number | undefined;
  /** When the viewer chose a place that has yet to play. */
  #soughtAt = 0;
  #wasLive = false;

  constructor(choice: Choice, video: HTMLVideoElement, draw: (viewing: Viewing) => void) {
    const { signal } = this.#life;
    this.choice = choice;
    this.#draw = draw;
    const kept = recall(this.#fileKey) as { place: Place; map?: FileMap } | undefined;
    this.evidence = new Evidence(kept?.map, recall(subjectOf(choice)) as Caught | undefined);
    this.screen = new Screen(video, kept?.place ?? FIRST_PLACE, this.#followSeek.bind(this), signal);

    const review = this.#review.bind(this);
    const timer = setInterval(review, REVIEW_EVERY);
    signal.addEventListener("abort", () => {
      clearInterval(timer);
    });
    // A hidden tab has few timers, but all the events.
    for (const type of ["timeupdate", "loadeddata", "pause", "play", "ended"]) {
      video.addEventListener(type, review, { signal });
    }
    addEventListener("pagehide", review, { signal });
    video.addEventListener("error", () => void this.#explainError(), { signal });
    const retryIfFailed = (): void => {
      if (this.#trouble?.isFinal === false) this.retry();
    };
    addEventListener("online", retryIfFailed, { signal });

    this.#attempt = new Attempt(this.evidence, undefined);
    void this.#run(this.#attempt);
    review();
  }

  end(): void {
    this.#review();
    clearTimeout(this.#rest);
    this.#attempt.end();
    this.#life.abort();
  }

  /** Drops the present attempt, and makes another at once. */
  retry(): void {
    this.#restart(this.#trouble?.gap);
  }

  goLive(): void {
    const present = this.screen.playback?.present?.();
    const { broadcast, isAttached, setback } = this.#attempt;
    const isSound = isAttached && !setback && !this.#trouble;
    if (present && isSound && !broadcast?.hasRestarted) {
      this.screen.seek(present.time);
      this.screen.setPaused(false);
      return;
    }
    this.screen.aimAtPresent();
    this.#startAfresh();
  }

  get #fileKey(): string {
    return `${subjectOf(this.choice)} ${this.choice.file}`;
  }

  async #run(attempt: Attempt): Promise<void> {
    try {
      const whyNoWorker = await noWorker;
      const onListing = (listing: Listing): void => void (this.listing = listing);
      const resolver = new Resolver(this.choice, attempt, whyNoWorker === undefined, onListing);
      const source = await resolver.resolve();
      if (source.kind === "file" && whyNoWorker !== undefined) {
        throw new TroubleError(withoutWorker(whyNoWorker));
      }
      if (source.kind !== "file") this.evidence.map = undefined;
      const attach = await prepare(source, attempt);
      attempt.signal.throwIfAborted();
      this.screen.load(attach);
      attempt.isAttached = true;
    } catch (error) {
      if (attempt.signal.aborted) return;
      this.evidence.noteRefusal(failureOf(error)?.mirrors ?? []);
      this.#fail(ofError(error));
    }
    this.#review();
  }

  #restart(gap: Gap | undefined): void {
    clearTimeout(this.#rest);
    this.#attempt.end();
    this.#attempt = new Attempt(this.evidence, gap);
    void this.#run(this.#attempt);
  }

  /** Makes another attempt, for which what has failed no longer matters. */
  #startAfresh(): void {
    this.screen.leaveSource();
    this.#trouble = undefined;
    this.#restart(undefined);
  }

  #fail(trouble: Trouble): void {
    const { broadcast } = this.#attempt;
    if (broadcast) this.isOnAir = broadcast.isOn;
    this.#attempt.end();
    // Whatever is wrong with a broadcast, its next state may be right.
    const isFinal = trouble.isFinal && !this.isOnAir;
    // A retry that fails before it gets to the gap must not make the next one skip that.
    const gap = this.#attempt.isAttached ? trouble.gap : this.#attempt.gap;
    this.#trouble = { ...trouble, isFinal, gap };
    if (isFinal) return;
    const wait = Math.min(1000 * 2 ** this.#failures++, LONGEST_REST);
    this.#rest = setTimeout(this.retry.bind(this), wait);
  }

  #followSeek(): void {
    this.#soughtAt = performance.now();
    if (this.#trouble?.isFinal === false) this.#startAfresh();
  }

  async #explainError(): Promise<void> {
    const attempt = this.#attempt;
    if (!attempt.isAttached) return;
    const { code, message = "" } = this.screen.video.error ?? {};
    const found = await this.screen.playback?.explain?.().catch(ofError);
    if (attempt.signal.aborted) return;
    const isBroken = code === MediaError.MEDIA_ERR_NETWORK;
    const guess = isBroken ? ofFailure(failure("other", message)) : unplayable(message);
    this.#giveUp(attempt.setback?.trouble ?? found ?? guess);
    this.#review();
  }

  /** Ends an attempt that cannot go on. If the viewer has since gone elsewhere, that is no failure. */
  #giveUp(trouble: Trouble): void {
    const { setback } = this.#attempt;
    if (setback && setback.at < this.#soughtAt) this.#startAfresh();
    else this.#fail(trouble);
  }

  #review(): void {
    if (this.#life.signal.aborted) return;
    const { screen, evidence } = this;
    const hasPlayed = screen.observe();
    if (this.#attempt.isAttached && !this.#attempt.signal.aborted) this.#steer(hasPlayed);
    const attempt = this.#attempt;
    const waitsForMirrors = !attempt.signal.aborted && evidence.faults.length > 0;
    if (this.#trouble?.isLocal && waitsForMirrors) this.#trouble = undefined;
    if (this.#trouble) this.state = { phase: "failed", trouble: this.#trouble };
    else this.state = judge(attempt, screen, this.#wasLive);
    // A video that has been watched to its end starts over, when it is chosen again.
    const place = this.state.phase === "ended" ? FIRST_PLACE : screen.place;
    keep(this.#fileKey, { place, map: evidence.map });
    keep(subjectOf(this.choice), evidence.caught);
    this.#draw(this);
  }

  /** Decides whether the attempt that feeds the element can go on. */
  #steer(hasPlayed: boolean): void {
    const { screen, evidence } = this;
    const { broadcast, setback } = this.#attempt;
    this.isOnAir = broadcast?.isOn ?? false;
    this.#wasLive ||= this.isOnAir;
    if (hasPlayed) {
      this.#failures = 0;
      this.#soughtAt = 0;
    }
    if (hasPlayed || (screen.hasStarted && !setback)) this.#trouble = undefined;
    const quietFor = performance.now() - Math.max(screen.loadedAt, evidence.grownAt);
    const isStuck = screen.stuckFor > STUCK && quietFor > STUCK;
    if (broadcast?.hasRestarted && (isStuck || screen.video.ended)) {
      this.goLive();
    } else if (this.#attempt.isOutdated && isStuck) {
      this.#startAfresh();
    } else if (setback && (screen.video.ended ? screen.hasEndedEarly : isStuck)) {
      this.#giveUp(setback.trouble);
    }
  }
}
