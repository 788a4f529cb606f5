// What outlives a reload or a change of mirrors: it is kept for as long as the tab is open.

/** The same, for where there is no `sessionStorage`. */
const kept = new Map<string, string>();

export function recall(key: string): unknown {
  let text = kept.get(key);
  try {
    text ??= sessionStorage.getItem(`baostream player ${key}`) ?? undefined;
  } catch {
    // Then a reload forgets it.
  }
  return text === undefined ? undefined : JSON.parse(text);
}

export function keep(key: string, value: unknown): void {
  const text = JSON.stringify(value);
  if (kept.get(key) === text) return;
  kept.set(key, text);
  try {
    sessionStorage.setItem(`baostream player ${key}`, text);
  } catch {
    // As above.
  }
}
