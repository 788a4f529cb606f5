// Finds fragments by their time, in a file that has no index, from a few small reads.

import { failureOf } from "../failure.js";
import { FRAGMENT_HEAD } from "./format.js";
import type { Format, Fragment } from "./format.js";

/** A scan reads so much at first, and then twice as much each time. */
const FIRST_READ = 64 << 10;
const LONGEST_READ = 2 << 20;
/** A fragment that starts at most so many seconds before a time is as good as the very one. */
const NEAR = 4;

/** Reads the bytes from `start` up to `end`, which the file has. */
export type Read = (start: number, end: number) => Promise<Uint8Array>;

export class Search {
  readonly #format: Format;
  readonly #read: Read;

  constructor(format: Format, read: Read) {
    this.#format = format;
    this.#read = read;
  }

  /** The last fragment within `size` bytes, given one that is `known`. */
  async last(known: Fragment, size: number): Promise<Fragment> {
    let end = size;
    for (let length = FIRST_READ; end > known.offset; length = longer(length)) {
      const start = Math.max(known.offset, end - length);
      const found = (await this.#between(start, end, size)).at(-1);
      if (found) return found;
      end = start;
    }
    return known;
  }

  /** A fragment to play from in order to get to `time`, given the `last` one. */
  async before(time: number, last: Fragment): Promise<Fragment> {
    if (time >= last.time) return last;
    let low = this.#format.first;
    let high = last;
    while (time - low.time > NEAR && high.offset - low.offset > FIRST_READ) {
      // The guess takes the bit rate for constant. It keeps off the ends, for when that is far from true.
      const share = (time - NEAR - low.time) / (high.time - low.time);
      const distance = (high.offset - low.offset) * Math.min(Math.max(share, 0.05), 0.95);
      const guess = low.offset + Math.ceil(distance);
      const found = await this.#next(guess, high.offset, last.offset);
      if (found && found.time <= time) low = found;
      else high = { offset: guess, time: found?.time ?? high.time };
    }
    if (time - low.time <= NEAR) return low;
    const rest = await this.#between(low.offset, high.offset, last.offset);
    return rest.filter((fragment) => fragment.time <= time).at(-1) ?? low;
  }

  /** The first fragment that begins from `from` up to `to`. */
  async #next(from: number, to: number, size: number): Promise<Fragment | undefined> {
    let start = from;
    for (let length = FIRST_READ; start < to; length = longer(length)) {
      const end = Math.min(to, start + length);
      const [found] = await this.#between(start, end, size);
      if (found) return found;
      start = end;
    }
    return undefined;
  }

  /** The fragments that begin from `start` up to `end`. Nothing past `size` is read. */
  async #between(start: number, end: number, size: number): Promise<Fragment[]> {
    let bytes;
    try {
      bytes = await this.#read(start, Math.min(size, end + FRAGMENT_HEAD));
    } catch (error) {
      // Damage here must not keep the viewer from the sound parts.
      if (failureOf(error)?.tampered) return [];
      throw error;
    }
    const found = this.#format.fragmentsIn(bytes);
    const placed = found.map(({ offset, time }) => ({ offset: start + offset, time }));
    return placed.filter(({ offset }) => offset < end);
  }
}

function longer(length: number): number {
  return Math.min(2 * length, LONGEST_READ);
}
