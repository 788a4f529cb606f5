// A page's handle on one blob: its URL in the worker, and the worker's news of it.

import { MARK, PREFIX } from "./contract.js";
import type { Deed, Opened, Report } from "./contract.js";

export interface OpenOptions {
  /** The BLAKE3 hash, as hex or as a CID. It may be left out if a URL has it. */
  hash?: string | undefined;
  /** The media type. By default it follows the file's extension. */
  type?: string | undefined;
}

/** The bytes from `start` up to, but not including, `end`. */
export interface ByteRange {
  readonly start: number;
  readonly end: number;
}

export interface MirrorStatus {
  /** Its URL, without the query. */
  readonly url: string;
  /** What it did last. A mirror that has `lied` stays so. */
  readonly state: "unused" | "good" | "failing" | "lied";
  /** The verified bytes that it has supplied. */
  readonly bytes: number;
  /** What is wrong with it, worded to follow its name. */
  readonly fault: string | undefined;
}

export interface Failure {
  /** The offset that could not be read, and what stopped each mirror. */
  readonly message: string;
  /** Whether any mirror sent bytes that failed verification. */
  readonly tampered: boolean;
}

export interface VerifiedBlobEvents {
  /** `size`, `verified` or `mirrors` has changed. */
  progress: Event;
  /** A mirror sent bytes that failed verification. None of them was passed on. */
  tamper: CustomEvent<MirrorStatus>;
  /** A read has failed, because no mirror is left that can serve it. */
  failure: CustomEvent<Failure>;
}

type Listen<Options> = <Type extends keyof VerifiedBlobEvents>(
  type: Type,
  listener: (event: VerifiedBlobEvents[Type]) => void,
  options?: boolean | Options,
) => void;

export interface VerifiedBlob extends EventTarget {
  /** For the `src` of a media element or an image. It exists only inside the worker. */
  readonly url: string;
  /** The hash, in lower-case hex. */
  readonly hash: string;
  /** The length in bytes, once it has been verified. */
  readonly size: number | undefined;
  /** The ranges that have been verified so far, in order. */
  readonly verified: readonly ByteRange[];
  /** The mirrors, in the order given. */
  readonly mirrors: readonly MirrorStatus[];
  /**
   * Fetches the blob, or the part that a `Range` header names. The promise, or later
   * the body, is rejected if the bytes cannot be had.
   */
  fetch(init?: RequestInit): Promise<Response>;
  /** Ends the events. The URL goes on working. */
  close(): void;
  addEventListener: Listen<AddEventListenerOptions> & EventTarget["addEventListener"];
  removeEventListener: Listen<EventListenerOptions> & EventTarget["removeEventListener"];
}

/** Opens a blob on one or more mirrors. None is contacted until the blob is read. */
export async function open(
  mirrors: string | URL | readonly (string | URL)[],
  { hash, type }: OpenOptions = {},
): Promise<VerifiedBlob> {
  const nonce = crypto.getRandomValues(new Uint32Array(2)).join("");
  const body = JSON.stringify({ mirrors: [mirrors].flat(), hash, type, nonce });
  const response = await askWorker(PREFIX, { method: "POST", body });
  return new Handle((await response.json()) as Opened) as VerifiedBlob;
}

/** A path as a URL on this origin, whatever `<base>` says. */
function here(path: string): string {
  return location.origin + path;
}

async function askWorker(path: string, init?: RequestInit): Promise<Response> {
  const controlled = "serviceWorker" in navigator && navigator.serviceWorker.controller;
  const response = controlled && (await fetch(here(path), init));
  if (!response || !response.headers.has(MARK)) {
    throw new Error("baostream's worker does not control this page; await register() first");
  }
  if (response.headers.get("content-type") === "application/problem+json") {
    throw new Error(((await response.json()) as { detail: string }).detail);
  }
  return response;
}

class Handle extends EventTarget {
  readonly url: string;
  readonly hash: string;
  size: number | undefined;
  verified: ByteRange[] = [];
  mirrors: MirrorStatus[];
  readonly #path: string;
  readonly #channel: BroadcastChannel;
  /** The tampering that has been announced. A second try and a failure name it again. */
  readonly #announced = new Set<string>();

  constructor({ path, channel, hash, mirrors }: Opened) {
    super();
    this.#path = path;
    this.url = here(path);
    this.hash = hash;
    this.mirrors = mirrors.map((url) => ({ url, state: "unused", bytes: 0, fault: undefined }));
    this.#channel = new BroadcastChannel(channel);
    this.#channel.onmessage = ({ data }: MessageEvent<Report>) => {
      this.#take(data);
    };
  }

  fetch(init?: RequestInit): Promise<Response> {
    return askWorker(this.#path, init);
  }

  close(): void {
    this.#channel.close();
  }

  #take({ size, verified, deeds, failure }: Report): void {
    this.size = size ?? this.size;
    this.verified = union([...this.verified, ...verified]);
    const events = deeds.flatMap((deed) => this.#note(deed));
    events.push(new Event("progress"));
    if (failure) events.push(new CustomEvent("failure", { detail: failure }));
    for (const event of events) this.dispatchEvent(event);
  }

  #note(deed: Deed): Event[] {
    const old = this.mirrors[deed.mirror];
    if (!old) return [];
    const latest: MirrorStatus =
      deed.kind === "supplied"
        ? { ...old, state: "good", fault: undefined, bytes: old.bytes + deed.bytes }
        : { ...old, state: deed.proved ? "lied" : "failing", fault: deed.message };
    const status = old.state === "lied" ? { ...old, bytes: latest.bytes } : latest;
    this.mirrors = this.mirrors.map((mirror) => (mirror === old ? status : mirror));

    if (deed.kind !== "fault" || !deed.tampered) return [];
    const key = JSON.stringify([deed.mirror, deed.message]);
    if (this.#announced.has(key)) return [];
    this.#announced.add(key);
    return [new CustomEvent("tamper", { detail: status })];
  }
}

function union(ranges: ByteRange[]): ByteRange[] {
  const merged: { start: number; end: number }[] = [];
  for (const range of ranges.sort((a, b) => a.start - b.start)) {
    const last = merged.at(-1);
    if (last && range.start <= last.end) last.end = Math.max(last.end, range.end);
    else merged.push({ ...range });
  }
  return merged;
}
