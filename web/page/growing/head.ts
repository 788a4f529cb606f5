// Reads the start of a growing video, which says what it is.

import { notStreamable, offsetsOf } from "./format.js";
import type { Format } from "./format.js";
import { isMp4, readMp4 } from "./mp4.js";
import { isWebm, readWebm } from "./webm.js";

/** A file names its codecs within so many bytes. */
const MAX_HEAD = 1 << 20;

/** Each codec, by the mark that a file's head has for it. Browsers ignore the profile here. */
const CODECS = {
  avcC: "avc1.42E01E",
  hvcC: "hvc1.1.6.L93.B0",
  vpcC: "vp09.00.10.08",
  av1C: "av01.0.04M.08",
  mp4a: "mp4a.40.2",
  dOps: "opus",
  V_VP8: "vp8",
  V_VP9: "vp9",
  V_AV1: "av01.0.04M.08",
  A_OPUS: "opus",
  A_VORBIS: "vorbis",
};

export type Bytes = Uint8Array<ArrayBuffer>;

export interface Head {
  /** All that has been read, which reaches into the first fragment. */
  readonly bytes: Bytes;
  readonly format: Format;
  /** The media type, with the codecs. */
  readonly type: string;
}

export async function readHead(reader: ReadableStreamDefaultReader<Bytes>): Promise<Head> {
  let bytes = new Uint8Array();
  while (bytes.length < MAX_HEAD) {
    const { value } = await reader.read();
    if (!value) break;
    bytes = new Uint8Array(await new Blob([bytes, value]).arrayBuffer());
    let format;
    if (isMp4(bytes)) format = readMp4(bytes);
    else if (isWebm(bytes)) format = readWebm(bytes);
    else if (bytes.length >= 8) break;
    if (format) return { bytes, format, type: typeOf(bytes, format) };
  }
  throw notStreamable("a video plays while it grows only as a fragmented MP4 or a WebM");
}

function typeOf(bytes: Bytes, { container, first }: Format): string {
  const head = bytes.subarray(0, first.offset);
  const codecs = Object.entries(CODECS).filter(([mark]) => offsetsOf(mark, head).length > 0);
  return `video/${container}; codecs="${codecs.map(([, name]) => name).join()}"`;
}
