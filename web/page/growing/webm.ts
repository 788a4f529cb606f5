// WebM: a head that describes the tracks, and then a cluster for each fragment.

import { numberAt, offsetsOf } from "./format.js";
import type { Format, Fragment } from "./format.js";

/** The ids of Matroska's elements. */
const EBML = 0x1a45dfa3;
const CLUSTER = "\x1f\x43\xb6\x75";
const TIMESTAMP_SCALE = "\x2a\xd7\xb1";
const CRC = 0xbf;
const TIMESTAMP = 0xe7;

/** Nanoseconds in a tick, if the head does not say. */
const DEFAULT_SCALE = 1e6;

export function isWebm(bytes: Uint8Array): boolean {
  return numberAt(bytes, 0, 4) === EBML;
}

/** The format, unless it takes more of the file than `bytes` to tell. */
export function readWebm(bytes: Uint8Array): Format | undefined {
  const head = bytes.subarray(0, offsetsOf(CLUSTER, bytes)[0]);
  const [scaleAt] = offsetsOf(TIMESTAMP_SCALE, head);
  const scale = scaleAt === undefined ? DEFAULT_SCALE : valueAt(head, scaleAt + 3);
  const fragmentsIn = (part: Uint8Array): Fragment[] => {
    const fragments = [];
    for (const offset of offsetsOf(CLUSTER, part)) {
      const time = (ticksOf(part, offset) * scale) / 1e9;
      if (Number.isFinite(time)) fragments.push({ offset, time });
    }
    return fragments;
  };
  const [first] = fragmentsIn(bytes);
  return first && { container: "webm", first, fragmentsIn };
}

/** The timestamp of the cluster at `offset`, or NaN if those bytes only look like its id. */
function ticksOf(bytes: Uint8Array, offset: number): number {
  let at = offset + CLUSTER.length;
  // The cluster's size has one byte more than it has leading zeros.
  at += Math.clz32(bytes[at] ?? 0) - 23;
  if (bytes[at] === CRC) at += 6;
  return bytes[at] === TIMESTAMP ? valueAt(bytes, at + 1) : NaN;
}

/** The number that follows the one byte of its size at `offset`, or NaN. */
function valueAt(bytes: Uint8Array, offset: number): number {
  const size = (bytes[offset] ?? 0) - 0x80;
  return size >= 0 && size <= 8 ? numberAt(bytes, offset + 1, size) : NaN;
}
