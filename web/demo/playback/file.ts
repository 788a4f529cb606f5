// Plays a file through its URL in the service worker.

import type { VerifiedBlob } from "../../page/index.js";
import { rangeHeader } from "../../page/ranges.js";
import { notVideo, ofFailure } from "../advice.js";
import type { Trouble } from "../advice.js";
import type { Attempt } from "../attempt.js";
import { SNIFFED, sniff } from "../sniff.js";
import type { Attach } from "./index.js";

export async function prepareFile(blob: VerifiedBlob, attempt: Attempt): Promise<Attach> {
  attempt.evidence.chart(blob);
  const offset = attempt.gap?.offset ?? 0;
  await readRange(blob, offset, offset + 1);
  blob.addEventListener("failure", ({ detail }) => {
    attempt.suffer(ofFailure(detail));
  });
  blob.addEventListener("progress", () => {
    // The worker goes on trying, and may get the bytes after all.
    const gap = attempt.setback?.trouble.gap;
    if (gap && blob.verified.some(({ start, end }) => start <= gap.offset && gap.offset < end)) {
      attempt.setback = undefined;
    }
  });
  return (video, position) => {
    // Chromium gives up the whole video if any response breaks, even far ahead of the viewer.
    video.src = `${blob.url}?wait`;
    if (position.kind === "time") video.currentTime = position.time;
    return { positionAt: (time) => ({ kind: "time", time }), explain: () => explain(blob) };
  };
}

/** If a mirror is at fault, the worker's report of that comes before the answer to this read. */
async function explain(blob: VerifiedBlob): Promise<Trouble | undefined> {
  const kind = sniff(await readRange(blob, 0, SNIFFED));
  return kind === "media" ? undefined : notVideo(kind);
}

export async function readRange(
  blob: VerifiedBlob,
  start: number,
  end: number,
): Promise<Uint8Array> {
  const response = await blob.fetch({ headers: rangeHeader(start, end) });
  return new Uint8Array(await response.arrayBuffer());
}
