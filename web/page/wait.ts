// Waits that a signal can end. They then resolve, and leave no listener or timer behind.

/** Waits for an event of one of these `types`. */
export function nextEvent(target: EventTarget, types: string[], until: AbortSignal): Promise<void> {
  return pause(until, (wake, signal) => {
    for (const type of types) target.addEventListener(type, wake, { signal });
  });
}

export function sleep(ms: number, until: AbortSignal): Promise<void> {
  return pause(until, (wake, signal) => {
    const timer = setTimeout(wake, ms);
    signal.addEventListener("abort", () => {
      clearTimeout(timer);
    });
  });
}

/** Waits until `arm` wakes it or `until` aborts. The signal that `arm` gets then aborts too. */
export async function pause(
  until: AbortSignal,
  arm?: (wake: () => void, over: AbortSignal) => void,
): Promise<void> {
  if (until.aborted) return;
  const over = new AbortController();
  await new Promise<unknown>((resolve) => {
    until.addEventListener("abort", resolve, { signal: over.signal });
    arm?.(() => {
      resolve(undefined);
    }, over.signal);
  });
  over.abort();
}
