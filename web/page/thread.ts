// The page's side of its verifying thread.

import script from "baostream-thread.txt";
import { WINDOW } from "../core/relay.js";
import type { FromThread, ToThread } from "../core/relay.js";
import { spread } from "./news.js";

type Reply = Exclude<FromThread, { kind: "ready" | "news" }>;

/** The replies to one request, in order. */
class Inbox {
  readonly #replies: Reply[] = [];
  #wake: (() => void) | undefined;

  put(reply: Reply): void {
    this.#replies.push(reply);
    this.#wake?.();
  }

  /** It throws an error that the thread has sent, and the reason of `signal` once that aborts. */
  async take(signal: AbortSignal): Promise<Reply> {
    for (;;) {
      signal.throwIfAborted();
      const reply = this.#replies.shift();
      if (reply?.kind === "error") throw new Error(reply.message, { cause: reply.cause });
      if (reply) return reply;
      await new Promise<void>((wake) => (this.#wake = wake));
    }
  }
}

export class Thread {
  readonly #worker: Worker;
  /** The request is kept, since its signal works only for as long as it is. */
  readonly #open = new Map<number, { inbox: Inbox; request: Request }>();
  #lastId = 0;

  /** It gives nothing outside a page, in Firefox, or if the page's policy forbids such a worker. */
  static async start(module: WebAssembly.Module): Promise<Thread | undefined> {
    // Elsewhere no viewer waits for the thread, and a worker would keep a program from ending.
    if (typeof document === "undefined") return undefined;
    // A worker in Firefox receives far more slowly than a page, and may leave aborted requests open.
    if (navigator.userAgent.includes("Gecko/")) return undefined;
    const url = URL.createObjectURL(new Blob([script], { type: "text/javascript" }));
    try {
      const worker = new Worker(url, { name: "baostream" });
      await new Promise((resolve, reject) => {
        worker.onmessage = resolve;
        worker.onerror = reject;
        worker.postMessage({ kind: "start", module } satisfies ToThread);
      });
      return new Thread(worker);
    } catch {
      return undefined;
    } finally {
      URL.revokeObjectURL(url);
    }
  }

  private constructor(worker: Worker) {
    this.#worker = worker;
    worker.onmessage = ({ data }: MessageEvent<FromThread>) => {
      if (data.kind === "news") spread(data.news);
      if (data.kind === "news" || data.kind === "ready") return;
      this.#open.get(data.id)?.inbox.put(data);
      if (data.kind === "end" || data.kind === "error") this.#open.delete(data.id);
    };
  }

  async handle(request: Request): Promise<Response> {
    const { url, method, signal } = request;
    const body = method === "POST" ? await request.arrayBuffer() : null;
    signal.throwIfAborted();
    const id = ++this.#lastId;
    const inbox = new Inbox();
    this.#open.set(id, { inbox, request });
    signal.addEventListener("abort", () => {
      this.#send({ kind: "cancel", id });
    });
    const headers = Object.fromEntries(request.headers);
    this.#send({ kind: "request", id, url, method, headers, body });
    const head = await inbox.take(signal);
    if (head.kind !== "head") throw new Error("the verifying thread has sent no head");
    return new Response(head.hasBody ? this.#body(id, inbox, signal) : null, head);
  }

  #body(id: number, inbox: Inbox, signal: AbortSignal): ReadableStream<Uint8Array> {
    /** The room that the thread has yet to be told of. It is told in steps, to save messages. */
    let freed = WINDOW;
    const source: UnderlyingDefaultSource<Uint8Array> = {
      pull: async (stream) => {
        if (freed >= WINDOW / 2) {
          this.#send({ kind: "room", id, bytes: freed });
          freed = 0;
        }
        const reply = await inbox.take(signal);
        if (reply.kind !== "part") {
          stream.close();
          return;
        }
        freed += reply.bytes.length;
        stream.enqueue(reply.bytes);
      },
      cancel: () => {
        this.#send({ kind: "cancel", id });
      },
    };
    return new ReadableStream(source, { highWaterMark: 0 });
  }

  #send(message: ToThread): void {
    this.#worker.postMessage(message);
  }
}
