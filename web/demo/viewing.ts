// Plays what was asked for, and after a failure tries again from the same place.

import { open, openFeed, openFolder, playGrowing, register } from "../page/index.js";
import type {
  Failure,
  Files,
  FolderFile,
  MirrorStatus,
  VerifiedBlob,
  VerifiedFeed,
  VerifiedFolder,
} from "../page/index.js";
import {
  badFolder,
  failureOf,
  ofError,
  ofFailure,
  unexplained,
  unplayable,
  withoutWorker,
} from "./advice.js";
import type { Trouble } from "./advice.js";
import { element, hideNotice, showFiles, showProgress, showStatus, showTrouble } from "./view.js";

export interface Choice {
  mirrors: string[];
  /** For a feed, its signer. */
  hash: string;
  /** In a folder, the file to play. */
  file: string;
}

const PLAYLIST = "application/vnd.apple.mpegurl";
const DIRECTORY = '{"baostream-dir":';
/** Splits a URL into a directory's own, a path in that, and the query. */
const IN_DIRECTORY = /^([^?#]*?\/dirs\/[^/?#]{50,})\/?([^?#]*)(.*)$/s;
/** The same for a feed. */
const IN_FEED = /^([^?#]*?\/feeds\/[\w.-]+)\/?([^?#]*)(.*)$/s;
/** The same for a pin. */
const IN_PIN = /^([^?#]*?[^/]\.pin)(?:\/([^?#]*))?([?#].*)?$/s;
const HAS_HASH = /^\s*(blake3:)?\w{50,}\s*$|#blake3=|\/(blobs|dirs)\/\w{50,}/i;
const LONGEST_WAIT = 15_000;
/** A body from the worker breaks without a cause. The `failure` event has this long to give it. */
const REPORT_WAIT = 2000;

const video = element("#video", HTMLVideoElement);

export class Viewing {
  readonly #choice: Choice;
  /** Ends the whole viewing, and the present attempt. */
  readonly #life = new AbortController();
  #attempt = new AbortController();
  /** Ends the present attempt with this trouble. */
  #stop: (trouble: Trouble) => void = () => undefined;
  /** Why there is no service worker, if there is none. */
  #noWorker: string | undefined;
  /** What could not be read last. The picture stays until that can be. */
  #gap: { offset: number; path?: string | undefined } = { offset: 0 };
  /** How far the video had got when it failed. */
  #time = 0;
  #failures = 0;
  /** The mirrors that have sent wrong bytes, by position. Each attempt's handles start afresh. */
  readonly #caught = new Map<number, MirrorStatus>();
  #hls: { destroy(): void } | undefined;

  constructor(choice: Choice) {
    this.#choice = choice;
    void this.#run();
  }

  end(): void {
    this.#life.abort();
    this.#attempt.abort();
    this.#hls?.destroy();
    video.hidden = true;
    video.removeAttribute("src");
    video.load();
  }

  async #run(): Promise<void> {
    hideNotice();
    showProgress();
    showFiles([], "");
    showStatus("Connecting", "plain");
    await register("baostream-worker.js").catch((error: unknown) => {
      this.#noWorker = (error as Error).message;
    });
    const hasEnded = (): boolean => this.#life.signal.aborted;
    while (!hasEnded()) {
      const { signal } = (this.#attempt = new AbortController());
      const trouble = await new Promise<Trouble>((stop) => {
        this.#stop = stop;
        this.#start(signal).catch((error: unknown) => {
          stop(ofError(error));
        });
      });
      this.#attempt.abort();
      if (hasEnded()) return;
      this.#time = video.currentTime;
      video.hidden = video.readyState === 0;
      showTrouble(trouble, !video.hidden);
      if (trouble.isFinal) return;
      await this.#rest();
    }
  }

  /** Waits longer after each failure, but not once the network is back or the viewer insists. */
  async #rest(): Promise<void> {
    const resting = new AbortController();
    await new Promise((wake) => {
      setTimeout(wake, Math.min(1000 * 2 ** this.#failures++, LONGEST_WAIT));
      addEventListener("online", wake, resting);
      element("#retry", HTMLElement).addEventListener("click", wake, resting);
    });
    resting.abort();
    if (!this.#life.signal.aborted) showStatus("Trying again", "warn");
  }

  async #start(signal: AbortSignal): Promise<void> {
    const { mirrors, hash } = this.#choice;
    const options = { hash, worker: this.#noWorker === undefined };
    const inFeed = IN_FEED.exec(mirrors[0] ?? "")?.[2];
    if (inFeed !== undefined && ![hash, ...mirrors].some((text) => HAS_HASH.test(text))) {
      const roots = mirrors.map((url) => url.replace(IN_FEED, "$1$3"));
      const feed = await openFeed(roots, { worker: options.worker, signer: hash, follow: true });
      return this.#playFeed(feed, decodeURIComponent(inFeed), signal);
    }
    const path = IN_DIRECTORY.exec(mirrors[0] ?? "")?.[2];
    const inPin = path === undefined && IN_PIN.exec(mirrors[0] ?? "");
    if (inPin) {
      const urls = [`${inPin[1] ?? ""}${inPin[3] ?? ""}`, ...mirrors.slice(1)];
      const pin = { openFolder: () => openFolder(urls, options), open: () => open(urls, options) };
      return this.#playPin(pin, decodeURIComponent(inPin[2] ?? ""), signal);
    }
    if (path === undefined) {
      const blob = this.#follow(await open(mirrors, options), signal);
      const start = await readRange(blob, 0, DIRECTORY.length);
      if (start !== DIRECTORY) return this.#playBlob(blob, signal);
      blob.close();
    }
    const roots = mirrors.map((url) => url.replace(IN_DIRECTORY, "$1/$3"));
    return this.#playFolder(
      await openFolder(roots, options),
      decodeURIComponent(path ?? ""),
      signal,
    );
  }

  async #playFeed(feed: VerifiedFeed, path: string, signal: AbortSignal): Promise<void> {
    this.#follow(feed, signal);
    const { kind, fileName } = feed.state;
    if (kind === "directory") return this.#playFolder(await feed.openFolder(), path, signal, feed);
    if (kind === "file" && IN_PIN.test(fileName)) return this.#playPin(feed, path, signal);
    if (kind === "file") return this.#playBlob(this.#follow(await feed.open(), signal), signal);
    const stop = this.#stop;
    this.#load(signal, (time) => {
      playGrowing(video, feed.stream()).catch((error: unknown) => {
        stop(failureOf(error) ? ofError(error) : unplayable((error as Error).message));
      });
      video.currentTime = time;
    });
  }

  /** Only the pin itself tells whether it is of a folder or of one file. */
  async #playPin(
    pin: Pick<VerifiedFeed, "open" | "openFolder">,
    path: string,
    signal: AbortSignal,
  ): Promise<void> {
    const folder = await pin.openFolder().catch((error: unknown) => {
      if (failureOf(error)?.cause !== "not-a-folder") throw error;
    });
    if (folder) return this.#playFolder(folder, path, signal);
    return this.#playBlob(this.#follow(await pin.open(), signal), signal);
  }

  /** Shows the progress of `handle` and stops on its failure, until `signal` ends that. */
  #follow<T extends VerifiedBlob | VerifiedFolder | VerifiedFeed>(
    handle: T,
    signal: AbortSignal,
  ): T {
    const close = (): void => {
      handle.close();
    };
    if (signal.aborted) close();
    signal.throwIfAborted();
    signal.addEventListener("abort", close);
    // By the next `progress`, right bytes may have cleared the fault from `mirrors`.
    handle.addEventListener("tamper", (event) => {
      const { detail } = event as CustomEvent<MirrorStatus>;
      this.#remember(handle.mirrors.map((it) => (it.url === detail.url ? detail : it)));
    });
    handle.addEventListener("progress", () => {
      this.#remember(handle.mirrors);
      showProgress(handle, this.#caught);
    });
    handle.addEventListener("failure", (event) => {
      const failure = (event as CustomEvent<Failure>).detail;
      this.#gap.offset = failure.offset;
      this.#stop(ofFailure(failure));
    });
    return handle;
  }

  /** Notes which of `mirrors` have sent wrong bytes. A suspicion never replaces a proof. */
  #remember(mirrors: readonly MirrorStatus[]): void {
    for (const [index, mirror] of mirrors.entries()) {
      const isSuspect = mirror.cause === "tampered" && this.#caught.get(index)?.state !== "lied";
      if (isSuspect || mirror.state === "lied") this.#caught.set(index, mirror);
    }
  }

  /** `path` is a file of `folder`, or a folder in it to choose from. A playlist follows `feed`. */
  async #playFolder(
    folder: VerifiedFolder,
    path: string,
    signal: AbortSignal,
    feed?: VerifiedFeed,
  ): Promise<void> {
    if (signal.aborted) folder.close();
    signal.throwIfAborted();
    this.#remember(folder.mirrors);
    const wanted = this.#choice.file || path;
    const choices = folder.files.filter(isPlayable);
    const within = wanted.replace(/([^/])$/, "$1/");
    const file =
      folder.files.find((file) => file.path === wanted) ??
      topmost(choices.filter((file) => file.path.startsWith(within)));
    showFiles(choices.length > 1 || !file ? choices : [], file?.path ?? "");
    const isLive = feed?.state.isFinal === false;
    if (feed || file?.type !== PLAYLIST) folder.close();
    if (file?.type === PLAYLIST) {
      return this.#playList(feed ?? this.#follow(folder, signal), file.path, isLive, signal);
    }
    if (file) return this.#playBlob(this.#follow(await folder.open(file.path), signal), signal);
    const trouble = badFolder(`It has no video, audio or playlist${wanted && ` at ${wanted}`}.`);
    this.#stop({ ...trouble, isFinal: !isLive });
  }

  async #playBlob(blob: VerifiedBlob, signal: AbortSignal): Promise<void> {
    const { offset } = this.#gap;
    await readRange(blob, offset, offset + 1);
    signal.throwIfAborted();
    if (this.#noWorker !== undefined) {
      this.#stop(withoutWorker(this.#noWorker));
      return;
    }
    const stop = this.#stop;
    const explain = async (): Promise<void> => {
      // If a mirror is at fault, the worker's report of that comes before this answer.
      await blob.fetch({ method: "HEAD" }).catch(() => undefined);
      const { code, message = "" } = video.error ?? {};
      const isBroken = code === MediaError.MEDIA_ERR_NETWORK;
      stop(isBroken ? ofFailure(unexplained(message)) : unplayable(message));
    };
    video.addEventListener("error", () => void explain(), { signal });
    this.#load(signal, (time) => {
      video.src = blob.url;
      video.currentTime = time;
    });
  }

  async #playList(
    source: Files,
    path: string,
    isLive: boolean,
    signal: AbortSignal,
  ): Promise<void> {
    const [{ playHls }, { Events }] = await Promise.all([
      import("../page/hls.js"),
      import("hls.js"),
    ]);
    const files: Files = {
      fetch: (path, init) => source.fetch((this.#gap.path = path), init),
    };
    const retried = files.fetch(this.#gap.path ?? path).then(readBody);
    // A live stream may have dropped that segment since.
    await retried.catch((error: unknown) => {
      if (failureOf(error)) throw error;
    });
    signal.throwIfAborted();
    const stop = this.#stop;
    this.#load(signal, (time) => {
      // With -1, hls.js starts a live stream near its end.
      const startPosition = isLive || time === 0 ? -1 : time;
      const hls = (this.#hls = playHls(video, files, path, { startPosition }));
      hls.on(Events.ERROR, (_, { fatal, error, response }) => {
        if (!fatal) return;
        if (response?.text) setTimeout(stop, REPORT_WAIT, badFolder(response.text));
        else stop(unplayable(error.message));
      });
    });
  }

  /** Has `attach` give the video its source, at the time where the last one left off. */
  #load(signal: AbortSignal, attach: (time: number) => void): void {
    // A browser may take a broken response for the end of the video.
    const time = video.ended ? this.#time : video.currentTime;
    const isPaused = video.readyState > 0 && video.paused && !video.ended && !video.error;
    this.#hls?.destroy();
    this.#hls = undefined;
    attach(time);
    video.hidden = false;
    hideNotice();
    showStatus(this.#caught.size > 0 ? "Forged bytes refused" : "Verifying", "good");
    video.addEventListener("playing", () => (this.#failures = 0), { signal });
    // Without a click the browser may refuse to start, and then shows its play button.
    if (!isPaused) video.play().catch(() => undefined);
  }
}

async function readRange(blob: VerifiedBlob, start: number, end: number): Promise<string> {
  const range = `bytes=${String(start)}-${String(end - 1)}`;
  return readBody(await blob.fetch({ headers: { range } }));
}

/** If the body breaks, it rejects with a `Failure`, so that the player tries again. */
async function readBody(response: Response): Promise<string> {
  return response.text().catch(async (error: unknown) => {
    await new Promise((wake) => setTimeout(wake, REPORT_WAIT));
    const { message } = error as Error;
    throw new Error(message, { cause: unexplained(message) });
  });
}

function isPlayable({ type }: FolderFile): boolean {
  const isSegment = ["video/mp2t", "video/iso.segment"].includes(type);
  return type === PLAYLIST || (/^(video|audio)\//.test(type) && !isSegment);
}

/** The playlist nearest to the root, or else such a file. */
function topmost(files: FolderFile[]): FolderFile | undefined {
  const rank = ({ type, path }: FolderFile): number =>
    path.split("/").length + (type === PLAYLIST ? 0 : 1000);
  return [...files].sort((a, b) => rank(a) - rank(b))[0];
}
