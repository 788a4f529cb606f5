// What following a feed needs from the browser: a request, and a memory.

import type { Outage } from "../core/messages.js";
import { ANONYMOUS, diagnose } from "../core/mirrors.js";

export type Reply =
  | { response: [status: number, headers: Record<string, string>, text: string] }
  | { outage: Outage }
  | "stalled";

/** No feed is longer. */
const MAX_FEED = 16 << 10;

/** What `url` answers within `timeout` ms, as far as a feed can reach. */
export async function hear(url: string, timeout: number, until: AbortSignal): Promise<Reply> {
  const signal = AbortSignal.any([until, AbortSignal.timeout(timeout)]);
  try {
    // A static host's validators may not tell two feeds of the same second apart.
    const { ok, status, headers, body } = await fetch(url, {
      ...ANONYMOUS,
      cache: "no-store",
      signal,
    });
    const reader = body?.getReader();
    const parts: Uint8Array<ArrayBuffer>[] = [];
    for (let size = 0, part; ok && size <= MAX_FEED && (part = (await reader?.read())?.value);) {
      parts.push(part);
      size += part.length;
    }
    await reader?.cancel();
    const text = await new Blob(parts).slice(0, MAX_FEED + 1).text();
    return { response: [status, Object.fromEntries(headers), text] };
  } catch {
    return signal.aborted ? "stalled" : { outage: await diagnose(url) };
  }
}

/** The newest mark of each feed, for where there is no `localStorage`. */
const marks = new Map<string, string>();

/** The mark of the newest feed `id` that this site has seen. */
export function recall(id: string): string | undefined {
  try {
    return localStorage.getItem(`baostream ${id}`) ?? marks.get(id);
  } catch {
    return marks.get(id);
  }
}

export function remember(id: string, mark: string): void {
  // Another tab may have got further.
  if ((recall(id) ?? "") > mark) return;
  marks.set(id, mark);
  try {
    localStorage.setItem(`baostream ${id}`, mark);
  } catch {
    // Then it is remembered for as long as the page lives.
  }
}
