// `baostream/hls`: plays HLS from a folder or a feed, through hls.js.

import Hls, { LoadStats } from "hls.js";
import type {
  HlsConfig,
  Loader,
  LoaderCallbacks,
  LoaderConfiguration,
  LoaderContext,
} from "hls.js";
import { failureOf } from "./failure.js";
import type { Files } from "./folder.js";

/** hls.js resolves a playlist's paths against this. Nothing is sent to it. */
const BASE = "https://baostream.invalid/folder/";

/**
 * Plays the playlist at `path` in `media`. All that hls.js loads comes from `files`, verified,
 * and a URL that leads outside them is refused. It needs no service worker.
 */
export function playHls(
  media: HTMLMediaElement,
  files: Files,
  path: string,
  config?: Partial<HlsConfig>,
): Hls {
  if (!Hls.isSupported()) {
    throw new Error("this browser has no Media Source Extensions, which HLS needs");
  }
  const hls = new Hls({ ...config, loader: loaderOf(files) });
  hls.loadSource(BASE + path.split("/").map(encodeURIComponent).join("/"));
  hls.attachMedia(media);
  return hls;
}

function loaderOf(files: Files): HlsConfig["loader"] {
  return class implements Loader<LoaderContext> {
    context: LoaderContext | null = null;
    stats = new LoadStats();
    readonly #abort = new AbortController();
    #callbacks: LoaderCallbacks<LoaderContext> | undefined;

    /** The gateway has its own timeouts, so those of hls.js do not apply. */
    load(context: LoaderContext, _: LoaderConfiguration, on: LoaderCallbacks<LoaderContext>): void {
      const { stats } = this;
      this.context = context;
      this.#callbacks = on;
      stats.loading.start = performance.now();
      this.#read(context).then(
        (bytes) => {
          stats.loading.end = performance.now();
          stats.loaded = stats.total = bytes.byteLength;
          const data = decode(bytes, context.responseType);
          this.#finish()?.onSuccess({ url: context.url, data, code: 200 }, stats, context, null);
        },
        (error: unknown) => {
          const text = error instanceof Error ? error.message : String(error);
          // hls.js hands this on in its error events, as `networkDetails`.
          const details = error as Response;
          this.#finish()?.onError({ code: statusOf(error), text }, context, details, stats);
        },
      );
    }

    abort(): void {
      this.#abort.abort();
      const on = this.#finish();
      if (!on || !this.context) return;
      this.stats.aborted = true;
      on.onAbort?.(this.stats, this.context, null);
    }

    destroy(): void {
      this.#finish();
      this.#abort.abort();
    }

    /** The callbacks, of which only one may be called. */
    #finish(): LoaderCallbacks<LoaderContext> | undefined {
      const callbacks = this.#callbacks;
      this.#callbacks = undefined;
      return callbacks;
    }

    async #read({ url, rangeStart = 0, rangeEnd }: LoaderContext): Promise<ArrayBuffer> {
      const { origin, pathname } = new URL(url);
      if (!(origin + pathname).startsWith(BASE)) {
        throw new Error(`the playlist names ${url}, which lies outside the verified folder`);
      }
      const path = decodeURIComponent((origin + pathname).slice(BASE.length));
      const range = rangeEnd && { range: `bytes=${String(rangeStart)}-${String(rangeEnd - 1)}` };
      const response = await files.fetch(path, {
        headers: range || {},
        signal: this.#abort.signal,
      });
      if (!response.ok) throw new Error(`the playlist names a range that ${path} does not have`);
      this.stats.loading.first = performance.now();
      return response.arrayBuffer();
    }
  };
}

/** hls.js tries again after a 503, and gives up after a 404. */
function statusOf(error: unknown): number {
  const failure = failureOf(error);
  return failure && !failure.tampered ? 503 : 404;
}

function decode(bytes: ArrayBuffer, type: string): ArrayBuffer | string {
  return type === "arraybuffer" ? bytes : new TextDecoder().decode(bytes);
}
