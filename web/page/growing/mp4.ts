// Fragmented MP4: a `moov` box that describes the tracks, and then a `moof` for each fragment.

import { notStreamable, numberAt, offsetsOf } from "./format.js";
import type { Format, Fragment } from "./format.js";

/** A `moof` begins with an `mfhd` of 16 bytes, which tells it from the same letters in a picture. */
const MARK = "moof\0\0\0\x10mfhd";
/** The flag of a `tfhd` that counts offsets from the start of the file, as browsers do not allow. */
const ABSOLUTE_OFFSETS = 1;

interface Box {
  type: string;
  offset: number;
  /** As much of its content as there is. */
  body: Uint8Array;
}

export function isMp4(bytes: Uint8Array): boolean {
  return boxesIn(bytes)[0]?.type === "ftyp";
}

/** The format, unless it takes more of the file than `bytes` to tell. */
export function readMp4(bytes: Uint8Array): Format | undefined {
  const media = boxesIn(bytes).find(({ type }) => type === "moof" || type === "mdat");
  if (media?.type === "mdat") throw notStreamable("this MP4 is not made of fragments");
  if (!media) return undefined;
  if (numberAt(find(media.body, "traf", "tfhd"), 0, 4) & ABSOLUTE_OFFSETS) {
    throw notStreamable("this MP4 was written without +default_base_moof");
  }
  const scales = timeScales(find(bytes, "moov"));
  const fragmentsIn = (part: Uint8Array): Fragment[] => {
    const fragments = [];
    for (const at of offsetsOf(MARK, part)) {
      const time = timeOf(part.subarray(at + 4), scales);
      if (at >= 4 && Number.isFinite(time)) fragments.push({ offset: at - 4, time });
    }
    return fragments;
  };
  const time = timeOf(media.body, scales);
  if (!Number.isFinite(time)) return undefined;
  return { container: "mp4", first: { offset: media.offset, time }, fragmentsIn };
}

/** How many ticks each track has in a second, by its number. */
function timeScales(moov: Uint8Array): Map<number, number> {
  const scales = new Map<number, number>();
  for (const { body } of boxesIn(moov).filter(({ type }) => type === "trak")) {
    scales.set(afterDates(find(body, "tkhd")), afterDates(find(body, "mdia", "mdhd")));
  }
  return scales;
}

/** The number after the two dates of a `tkhd` or an `mdhd`. In version 1 those are twice as long. */
function afterDates(body: Uint8Array): number {
  return numberAt(body, body[0] === 1 ? 20 : 12, 4);
}

/** When the fragment with this content of its `moof` starts, or NaN. */
function timeOf(moof: Uint8Array, scales: Map<number, number>): number {
  const track = numberAt(find(moof, "traf", "tfhd"), 4, 4);
  const tfdt = find(moof, "traf", "tfdt");
  return numberAt(tfdt, 4, tfdt[0] === 1 ? 8 : 4) / (scales.get(track) ?? NaN);
}

/** The content of the first box at this path. It is empty if there is none. */
function find(bytes: Uint8Array, ...path: string[]): Uint8Array {
  let content = bytes;
  for (const wanted of path) {
    content = boxesIn(content).find(({ type }) => type === wanted)?.body ?? new Uint8Array();
  }
  return content;
}

function boxesIn(bytes: Uint8Array): Box[] {
  const boxes = [];
  for (let offset = 0; offset + 8 <= bytes.length; ) {
    const size = numberAt(bytes, offset, 4);
    const type = String.fromCharCode(...bytes.subarray(offset + 4, offset + 8));
    boxes.push({ type, offset, body: bytes.subarray(offset + 8, offset + size) });
    // Only an `mdat` has such a size, which stands for a very long or an unknown one.
    if (size < 8) break;
    offset += size;
  }
  return boxes;
}
