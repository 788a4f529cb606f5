// A page's verifying thread: a dedicated worker that receives and hashes, while the page reads.

import { Driver } from "../core/driver.js";
import type { FromThread, ToThread } from "../core/relay.js";

declare const self: DedicatedWorkerGlobalScope;

/** A request that is being answered. */
interface Answering {
  readonly abort: AbortController;
  /** How many more bytes the page has room for. */
  room: number;
  wake?: () => void;
}

const answering = new Map<number, Answering>();
let driver: Driver | undefined;

function send(message: FromThread, transfer: Transferable[] = []): void {
  self.postMessage(message, transfer);
}

async function answer({ id, url, ...init }: ToThread & { kind: "request" }): Promise<void> {
  const state: Answering = { abort: new AbortController(), room: 0 };
  answering.set(id, state);
  try {
    if (!driver) throw new Error("the thread has not been started");
    const request = new Request(url, { ...init, signal: state.abort.signal });
    const { status, headers, body } = await driver.handle(request);
    send({ kind: "head", id, status, headers: Object.fromEntries(headers), hasBody: body !== null });
    if (body) await pass(id, body.getReader(), state);
    send({ kind: "end", id });
  } catch (error) {
    const { message, cause } = error as Error;
    send({ kind: "error", id, message, cause });
  } finally {
    answering.delete(id);
  }
}

async function pass(
  id: number,
  reader: ReadableStreamDefaultReader<Uint8Array<ArrayBuffer>>,
  state: Answering,
): Promise<void> {
  for (;;) {
    while (state.room <= 0) {
      state.abort.signal.throwIfAborted();
      await new Promise<void>((wake) => (state.wake = wake));
    }
    const { value } = await reader.read();
    if (!value) return;
    state.room -= value.length;
    send({ kind: "part", id, bytes: value }, [value.buffer]);
  }
}

self.onmessage = ({ data }: MessageEvent<ToThread>) => {
  if (data.kind === "start") {
    driver = new Driver(data.module, {
      report(news) {
        send({ kind: "news", news });
      },
    });
    send({ kind: "ready" });
    return;
  }
  if (data.kind === "request") {
    void answer(data);
    return;
  }
  const state = answering.get(data.id);
  if (!state) return;
  if (data.kind === "room") state.room += data.bytes;
  else state.abort.abort();
  state.wake?.();
};
