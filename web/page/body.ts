// A response whose body never ends short, and fails with the real error however it is read.

/**
 * The same response. If its body breaks or ends short, as it may when the worker is stopped, it
 * fails with what `explain` makes of the error.
 */
export function guard(response: Response, explain: (error: unknown) => Promise<unknown>): Response {
  const length = response.headers.get("content-length");
  if (length === null || !response.body) return response;
  const reader = response.body.getReader();
  const outcome: Outcome = {};
  let missing = Number(length);
  const source: UnderlyingDefaultSource<Uint8Array> = {
    async pull(stream) {
      try {
        const { value } = await reader.read();
        missing -= value?.length ?? 0;
        if (value) stream.enqueue(value);
        else if (missing === 0) stream.close();
        else throw new Error(`the body ended ${String(missing)} bytes short`);
      } catch (error) {
        if (outcome.isCancelled) return;
        outcome.error = await explain(error);
        stream.error(outcome.error);
      }
    },
    cancel(reason) {
      outcome.isCancelled = true;
      return reader.cancel(reason);
    },
  };
  return keepError(new Response(new ReadableStream(source, { highWaterMark: 0 }), response), outcome);
}

/** What has stopped a body before its end. */
interface Outcome {
  error?: unknown;
  isCancelled?: boolean;
}

const READERS = ["arrayBuffer", "blob", "bytes", "formData", "json", "text"] as const;

/** Chromium's `arrayBuffer()` and the like replace a body's error with "Failed to fetch". */
function keepError(response: Response, outcome: Outcome): Response {
  for (const name of READERS.filter((name) => name in response)) {
    const read: () => Promise<unknown> = response[name].bind(response);
    const value = (): Promise<unknown> =>
      read().catch((error: unknown) => {
        throw outcome.error ?? error;
      });
    Object.defineProperty(response, name, { value });
  }
  const clone = response.clone.bind(response);
  return Object.defineProperty(response, "clone", { value: () => keepError(clone(), outcome) });
}
