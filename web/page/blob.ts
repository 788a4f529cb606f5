// A page's handle on one blob.

import type { Opened, Report } from "../core/contract.js";
import { NO_WORKER, ask } from "./ask.js";
import { Handle, locate, newTarget } from "./handle.js";
import type { Mirrors, Target, Watched } from "./handle.js";
import { controller } from "./news.js";
import { checkRange, rangeHeader, union } from "./ranges.js";
import type { ByteRange } from "./ranges.js";

export interface OpenOptions {
  /** The BLAKE3 hash, as hex or as a CID. It may be left out if a URL has it. */
  hash?: string | undefined;
  /** The media type. By default it follows the file's extension. */
  type?: string | undefined;
  /** Whether `fetch` and `stream` verify in the service worker, and not in the page. */
  worker?: boolean | undefined;
}

export interface VerifiedBlob extends Watched {
  /**
   * For the `src` of a media element or an image. It exists only inside the service worker,
   * so reading this throws unless one controls the page.
   */
  readonly url: string;
  /** The hash, in lower-case hex. */
  readonly hash: string;
  /** The length in bytes, once it has been verified. */
  readonly size: number | undefined;
  /** The ranges that have been verified so far, in order. */
  readonly verified: readonly ByteRange[];
  /**
   * Fetches the blob, or the part that a `Range` header names. The promise, or later
   * the body, is rejected if the bytes cannot be had.
   */
  fetch(init?: RequestInit): Promise<Response>;
  /** The bytes of the blob, or as much of `range` as lies within it. */
  stream(range?: Partial<ByteRange>): ReadableStream<Uint8Array<ArrayBuffer>>;
}

/** Opens a blob on one or more mirrors. None is contacted until the blob is read. */
export function open(
  mirrors: Mirrors,
  { hash, type, worker }: OpenOptions = {},
): Promise<VerifiedBlob> {
  return openBlob({ ...newTarget(mirrors, worker), hash, type });
}

export async function openBlob(target: Target): Promise<VerifiedBlob> {
  return new BlobHandle(await locate(target), target.worker) as VerifiedBlob;
}

class BlobHandle extends Handle {
  readonly hash: string;
  size: number | undefined;
  verified: ByteRange[] = [];
  readonly #path: string;
  readonly #inWorker: boolean | undefined;

  constructor({ path, key, hash, mirrors }: Opened, inWorker: boolean | undefined) {
    super(mirrors, (news) => news.key === key);
    this.hash = hash;
    this.#path = path;
    this.#inWorker = inWorker;
  }

  get url(): string {
    if (!controller()) throw new Error(NO_WORKER);
    return location.origin + this.#path;
  }

  fetch(init?: RequestInit): Promise<Response> {
    return ask(this.#path, init, this.#inWorker);
  }

  stream({ start = 0, end }: Partial<ByteRange> = {}): ReadableStream<Uint8Array> {
    checkRange(start, end);
    const headers = rangeHeader(start, end);
    const abort = new AbortController();
    let reader: ReadableStreamDefaultReader<Uint8Array> | undefined;
    const source: UnderlyingDefaultSource<Uint8Array> = {
      pull: async (stream) => {
        if (end === undefined || start < end) {
          reader ??= (await this.fetch({ headers, signal: abort.signal })).body?.getReader();
        }
        const part = (await reader?.read())?.value;
        if (part) stream.enqueue(part);
        else stream.close();
      },
      cancel: () => {
        abort.abort();
      },
    };
    return new ReadableStream(source, { highWaterMark: 0 });
  }

  protected override take(report: Report): void {
    this.size = report.size ?? this.size;
    this.verified = union([...this.verified, ...report.verified]);
    super.take(report);
  }
}
