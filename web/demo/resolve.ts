// Finds out what a choice names, and opens it: a file, a playlist or a file that grows.

import { ANONYMOUS } from "../core/mirrors.js";
import { failureOf } from "../page/failure.js";
import { readHead } from "../page/growing/head.js";
import { open, openFeed, openFolder } from "../page/index.js";
import type { FolderFile, VerifiedBlob, VerifiedFeed, VerifiedFolder } from "../page/index.js";
import { rangeHeader } from "../page/ranges.js";
import { TroubleError, hashForSigner, noFeedYet, nothingToPlay, signerForHash } from "./advice.js";
import type { Attempt } from "./attempt.js";
import { Broadcast } from "./broadcast.js";
import { subjectOf } from "./choice.js";
import type { Choice } from "./choice.js";
import { keep, recall } from "./memory.js";
import { PLAYLIST, isPlayable, pickFile } from "./pick.js";

export type Source =
  | { kind: "file"; blob: VerifiedBlob }
  | { kind: "playlist"; files: VerifiedFolder | VerifiedFeed; path: string }
  | { kind: "growing"; feed: VerifiedFeed };

/** The files of a folder that the viewer can choose from, and the one that is played. */
export interface Listing {
  readonly files: readonly FolderFile[];
  readonly chosen: string;
}

const DIRECTORY = '{"baostream-dir":';
const FEED = '{"baostream-feed":';
/** Splits a URL into a directory's own, a path in that, and the query. */
const IN_DIRECTORY = /^([^?#]*?\/dirs\/[^/?#]{50,})\/?([^?#]*)(.*)$/s;
/** The same for a feed. */
const IN_FEED = /^([^?#]*?\/feeds\/[\w.-]+)\/?([^?#]*)(.*)$/s;
/** The same for a pin. */
const IN_PIN = /^([^?#]*?[^/]\.pin)(?:\/([^?#]*))?([?#].*)?$/s;
const HAS_HASH = /^\s*(blake3:)?\w{50,}\s*$|#blake3=|\/(blobs|dirs)\/\w{50,}/i;
const SIGNER = /^(SHA256:|ssh-)/;

export class Resolver {
  readonly #choice: Choice;
  readonly #attempt: Attempt;
  /** Whether to read through the service worker, which then has a file's start for the element. */
  readonly #worker: boolean;
  readonly #onListing: (listing: Listing) => void;

  constructor(
    choice: Choice,
    attempt: Attempt,
    worker: boolean,
    onListing: (listing: Listing) => void,
  ) {
    this.#choice = choice;
    this.#attempt = attempt;
    this.#worker = worker;
    this.#onListing = onListing;
  }

  async resolve(): Promise<Source> {
    const { mirrors, hash } = this.#choice;
    const [url, ...others] = mirrors;
    const options = { hash, worker: this.#worker };

    const inFeed = IN_FEED.exec(url)?.[2];
    if (inFeed !== undefined) {
      const hasHash = [hash, ...mirrors].some((text) => HAS_HASH.test(text));
      if (!hasHash) return this.#ofFeed(decodeURIComponent(inFeed));
      // Any file may lie in a folder named `feeds`.
      if (await isFeed(url.replace(IN_FEED, "$1$3"))) throw new TroubleError(hashForSigner());
    }
    if (SIGNER.test(hash)) throw new TroubleError(signerForHash());

    const inDirectory = IN_DIRECTORY.exec(url)?.[2];
    const inPin = IN_PIN.exec(url);
    if (inPin && inDirectory === undefined) {
      const urls = [url.replace(IN_PIN, "$1$3"), ...others];
      const pin = { openFolder: () => openFolder(urls, options), open: () => open(urls, options) };
      return this.#ofPin(pin, decodeURIComponent(inPin[2] ?? ""));
    }
    if (inDirectory === undefined) {
      const blob = this.#watch(await open(mirrors, options));
      const start = await blob.fetch({ headers: rangeHeader(0, DIRECTORY.length) });
      if ((await start.text()) !== DIRECTORY) return { kind: "file", blob };
      blob.close();
    }
    const roots = mirrors.map((mirror) => mirror.replace(IN_DIRECTORY, "$1/$3"));
    return this.#ofFolder(await openFolder(roots, options), decodeURIComponent(inDirectory ?? ""));
  }

  async #ofFeed(path: string): Promise<Source> {
    const roots = this.#choice.mirrors.map((url) => url.replace(IN_FEED, "$1$3"));
    const options = { signer: this.#choice.hash, worker: this.#worker };
    const feed = await openFeed(roots, { ...options, follow: true }).catch((error: unknown) => {
      const failure = failureOf(error);
      throw failure?.cause === "not-found" ? new TroubleError(noFeedYet(failure)) : error;
    });
    this.#watch(feed);
    const reopen = (): Promise<VerifiedFeed> => openFeed(roots, options);
    this.#attempt.broadcast = new Broadcast(feed, reopen, this.#attempt.signal);
    const { kind, fileName } = feed.state;
    const growingKey = `${subjectOf(this.#choice)} has grown`;
    if (kind === "growing") {
      keep(growingKey, true);
      return { kind, feed };
    }
    // Such a file has no index when it is finished, and Firefox could not find the viewer's place.
    if (kind === "file" && recall(growingKey) && (await isInFragments(feed))) {
      return { kind: "growing", feed };
    }
    if (kind === "directory") return this.#ofFolder(await feed.openFolder(), path, feed);
    if (!IN_PIN.test(fileName)) return { kind, blob: this.#attempt.own(await feed.open()) };
    // A pin's data has mirrors of its own.
    feed.close();
    return this.#ofPin(feed, path);
  }

  /** Only the pin itself tells whether it is of a folder or of one file. */
  async #ofPin(pin: Pick<VerifiedFeed, "open" | "openFolder">, path: string): Promise<Source> {
    const folder = await pin.openFolder().catch((error: unknown) => {
      if (failureOf(error)?.cause !== "not-a-folder") throw error;
    });
    if (folder) return this.#ofFolder(folder, path);
    return { kind: "file", blob: this.#watch(await pin.open()) };
  }

  /** `path` is a file of `folder`, or a folder in it to choose from. A playlist follows `feed`. */
  async #ofFolder(folder: VerifiedFolder, path: string, feed?: VerifiedFeed): Promise<Source> {
    // A feed, and a folder, hear of all that is read through them.
    if (feed) this.#attempt.own(folder);
    else this.#watch(folder);
    const wanted = this.#choice.file || path;
    const file = await pickFile(folder, wanted);
    this.#attempt.signal.throwIfAborted();
    const choices = folder.files.filter(isPlayable);
    this.#onListing({ files: choices.length > 1 || !file ? choices : [], chosen: file?.path ?? "" });
    if (!file) throw new TroubleError(nothingToPlay(wanted, feed?.state.isFinal === false));
    if (file.type === PLAYLIST) return { kind: "playlist", files: feed ?? folder, path: file.path };
    return { kind: "file", blob: this.#attempt.own(await folder.open(file.path)) };
  }

  #watch<T extends VerifiedBlob | VerifiedFolder | VerifiedFeed>(handle: T): T {
    this.#attempt.evidence.watch(this.#attempt.own(handle));
    return handle;
  }
}

/** Whether the file of `feed` is one that can be played while it grows. */
async function isInFragments(feed: VerifiedFeed): Promise<boolean> {
  const reader = feed.stream().getReader();
  try {
    await readHead(reader);
    return true;
  } catch (error) {
    if (failureOf(error)?.cause !== "not-streamable") throw error;
    return false;
  } finally {
    reader.cancel().catch(() => undefined);
  }
}

/** Whether `url` seems to be a feed. That is not verified, and only chooses a message. */
async function isFeed(url: string): Promise<boolean> {
  try {
    const { body } = await fetch(url, { ...ANONYMOUS, signal: AbortSignal.timeout(3000) });
    const reader = body?.getReader();
    const start = (await reader?.read())?.value?.subarray(0, FEED.length);
    await reader?.cancel();
    return new TextDecoder().decode(start) === FEED;
  } catch {
    return false;
  }
}
