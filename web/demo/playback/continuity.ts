// Stands between hls.js and a folder's playlists, so that each one either goes on or ends.
//
// hls.js waits for ever on a playlist that has no end mark, and cannot follow one that begins anew.

import { failureOf } from "../../page/failure.js";
import type { Files } from "../../page/index.js";
import type { Broadcast } from "../broadcast.js";

const END = "#EXT-X-ENDLIST";

export class Continuity implements Files {
  readonly #files: Files;
  readonly #broadcast: Broadcast | undefined;
  /** The last text of each playlist of segments, by its path. */
  readonly #texts = new Map<string, string>();

  constructor(files: Files, broadcast: Broadcast | undefined) {
    this.#files = files;
    this.#broadcast = broadcast;
    // hls.js never reads a playlist again that has ended, but its encoder may start again.
    broadcast?.feed.addEventListener("update", () => {
      for (const [path, text] of this.#texts) {
        if (text.includes(END)) this.fetch(path).catch(() => undefined);
      }
    });
  }

  async fetch(path: string, init?: RequestInit): Promise<Response> {
    if (!/\.m3u8$/i.test(path)) return this.#files.fetch(path, init);
    const broadcast = this.#broadcast;
    const isLast = broadcast?.feed.state.isFinal ?? true;
    const old = this.#texts.get(path);
    let text = await this.#read(path, init, old);
    if (old === undefined && !text.includes("#EXTINF")) return new Response(text);
    if (broadcast && old !== undefined && !continues(old, text)) {
      broadcast.hasRestarted = true;
      text = ended(old);
    }
    this.#texts.set(path, text);
    return new Response(isLast ? ended(text) : text);
  }

  /** While an encoder starts again, the playlist may be missing or empty. Then the `old` one stands. */
  async #read(path: string, init: RequestInit | undefined, old?: string): Promise<string> {
    try {
      const text = await (await this.#files.fetch(path, init)).text();
      return text.includes("#EXTINF") ? text : (old ?? text);
    } catch (error) {
      if (old === undefined || failureOf(error) || init?.signal?.aborted) throw error;
      return old;
    }
  }
}

/** Whether a player can go on from the playlist `old` to `next`. */
function continues(old: string, next: string): boolean {
  const before = numbersOf(old);
  const after = numbersOf(next);
  if (old.includes(END)) return after.first === before.first && after.end === before.end;
  return before.first <= after.first && after.first <= before.end && before.end <= after.end;
}

/** The number of a playlist's first segment, and of the one that will follow its last. */
function numbersOf(text: string): { first: number; end: number } {
  const first = Number(/^#EXT-X-MEDIA-SEQUENCE:\s*(\d+)/m.exec(text)?.[1] ?? 0);
  return { first, end: first + (text.match(/^#EXTINF/gm)?.length ?? 0) };
}

function ended(text: string): string {
  return text.includes(END) ? text : `${text}\n${END}\n`;
}
