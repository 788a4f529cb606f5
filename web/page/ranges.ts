// Ranges of bytes.

/** The bytes from `start` up to, but not including, `end`. */
export interface ByteRange {
  readonly start: number;
  readonly end: number;
}

export function checkRange(start: number, end: number | undefined): void {
  if (![start, end ?? start].every((offset) => Number.isSafeInteger(offset) && offset >= 0)) {
    throw new RangeError("start and end must be whole numbers, and not negative");
  }
}

/** Without an `end`, it asks for all the rest. */
export function rangeHeader(start: number, end?: number): { range: string } {
  return { range: `bytes=${String(start)}-${end ? String(end - 1) : ""}` };
}

/** The same bytes, in order and with no two ranges that touch. */
export function union(ranges: readonly ByteRange[]): ByteRange[] {
  const merged: { start: number; end: number }[] = [];
  for (const range of [...ranges].sort((a, b) => a.start - b.start)) {
    const last = merged.at(-1);
    if (last && range.start <= last.end) last.end = Math.max(last.end, range.end);
    else merged.push({ ...range });
  }
  return merged;
}
