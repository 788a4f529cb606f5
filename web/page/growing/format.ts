// What a player must know of a container that can grow: where its head ends, and its fragments begin.

import { failure } from "../failure.js";

/** A part of the file that can be played without those before it. */
export interface Fragment {
  readonly offset: number;
  /** When it starts, in seconds. */
  readonly time: number;
}

export interface Format {
  readonly container: "mp4" | "webm";
  /** The first fragment. What lies before it is the head. */
  readonly first: Fragment;
  /** The fragments that begin in `bytes`, which may be from anywhere in the file. */
  fragmentsIn(bytes: Uint8Array): Fragment[];
}

/** A fragment states its time within so many bytes of its start. */
export const FRAGMENT_HEAD = 256;

/** Each offset at which `bytes` has the characters of `mark`. */
export function offsetsOf(mark: string, bytes: Uint8Array): number[] {
  const codes = Array.from(mark, (character) => character.charCodeAt(0));
  const first = mark.charCodeAt(0);
  const offsets = [];
  for (let at = bytes.indexOf(first); at >= 0; at = bytes.indexOf(first, at + 1)) {
    if (codes.every((code, index) => bytes[at + index] === code)) offsets.push(at);
  }
  return offsets;
}

/** The big-endian number in `length` bytes from `offset` on, or NaN if `bytes` ends before that. */
export function numberAt(bytes: Uint8Array, offset: number, length: number): number {
  if (!(offset + length <= bytes.length)) return NaN;
  return bytes.subarray(offset, offset + length).reduce((sum, byte) => sum * 256 + byte, 0);
}

export function notStreamable(why: string): Error {
  const message = `${why}; for ffmpeg, use -movflags frag_keyframe+empty_moov+default_base_moof`;
  return new Error(message, { cause: failure("not-streamable", message) });
}
