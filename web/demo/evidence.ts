// What has been learnt of the file and its mirrors, over all attempts. Each attempt's handles
// start afresh.

import type {
  Blame,
  ByteRange,
  MirrorStatus,
  VerifiedBlob,
  VerifiedFeed,
  VerifiedFolder,
} from "../page/index.js";
import { union } from "../page/ranges.js";

export type Handle = VerifiedBlob | VerifiedFolder | VerifiedFeed;

/** What has been verified of one file. */
export interface FileMap {
  readonly hash: string;
  readonly size: number | undefined;
  readonly verified: readonly ByteRange[];
}

/** The mirrors that have sent wrong bytes, as they were then, by `siteOf` their URLs. */
export type Caught = Record<string, MirrorStatus>;

export class Evidence {
  /** A playlist or a growing file has none. */
  map: FileMap | undefined;
  readonly caught: Caught;
  /** When more of the file was last verified. */
  grownAt = 0;
  /** How each mirror stands now, with the bytes of all attempts. */
  #mirrors: MirrorStatus[] = [];

  constructor(map: FileMap | undefined, caught: Caught = {}) {
    this.map = map;
    this.caught = caught;
  }

  /** A mirror that was caught is shown as it was then, whatever it has sent since. */
  get mirrors(): MirrorStatus[] {
    return this.#mirrors.map((mirror) => {
      const { url, bytes } = mirror;
      return { ...(this.caught[siteOf(url)] ?? mirror), url, bytes };
    });
  }

  /** What is wrong with the mirrors now, if it is with all that have been asked. */
  get faults(): Blame[] {
    const faults = [];
    for (const { url, state, cause, fault } of this.#mirrors) {
      if (state === "good") return [];
      if (cause && fault) faults.push({ url, cause, fault });
    }
    return faults;
  }

  get hasCaught(): boolean {
    return Object.keys(this.caught).length > 0;
  }

  /** Takes in what `handle` has learnt and will learn, until it is closed. */
  watch(handle: Handle): void {
    const counted = new Map<string, number>();
    const update = (): void => {
      this.#mirrors = handle.mirrors.map((mirror) => {
        const added = mirror.bytes - (counted.get(mirror.url) ?? 0);
        counted.set(mirror.url, mirror.bytes);
        return this.#merge(mirror, added);
      });
    };
    handle.addEventListener("progress", update);
    // By the next `progress`, right bytes may have cleared the fault from `mirrors`.
    handle.addEventListener("tamper", (event) => {
      this.#catch((event as CustomEvent<MirrorStatus>).detail);
    });
    update();
  }

  /** Draws the map of `blob`. It adds to the one there is, if that is of the same file. */
  chart(blob: VerifiedBlob): void {
    const { hash } = blob;
    const update = (): void => {
      const old = this.map?.hash === hash ? this.map : undefined;
      const verified = union([...(old?.verified ?? []), ...blob.verified]);
      this.map = { hash, size: blob.size ?? old?.size, verified };
    };
    let covered = 0;
    blob.addEventListener("progress", () => {
      const total = blob.verified.reduce((sum, { start, end }) => sum + end - start, 0);
      if (total > covered) this.grownAt = performance.now();
      covered = total;
      update();
    });
    update();
  }

  /** Takes in what has stopped the mirrors. What fails to open has no handle to say so. */
  noteRefusal(blames: readonly Blame[]): void {
    for (const blame of blames) {
      const mirror = this.#merge({ ...blame, state: "failing", bytes: 0 }, 0);
      const index = this.#mirrors.findIndex(({ url }) => siteOf(url) === siteOf(blame.url));
      if (index < 0) this.#mirrors.push(mirror);
      else this.#mirrors[index] = mirror;
    }
  }

  #merge(mirror: MirrorStatus, added: number): MirrorStatus {
    this.#catch(mirror);
    const old = this.#mirrors.find(({ url }) => siteOf(url) === siteOf(mirror.url));
    const latest = old && mirror.state === "unused" ? old : mirror;
    return { ...latest, url: mirror.url, bytes: (old?.bytes ?? 0) + added };
  }

  /** A suspicion never replaces a proof. If the hash is wrong, the mirror may well be honest. */
  #catch(mirror: MirrorStatus): void {
    const site = siteOf(mirror.url);
    const isForgery = mirror.cause === "bad-feed" && mirror.state === "lied";
    const isWrong = mirror.cause === "tampered" || isForgery;
    if (isWrong && this.caught[site]?.state !== "lied") this.caught[site] = mirror;
  }
}

/** A mirror's URL without what it is asked for, which differs between a feed and its files. */
function siteOf(url: string): string {
  return url.replace(/(?<=\/)((blobs|dirs)\/\w{50,}.*|feeds\/[\w.-]+\/?)$/s, "");
}
