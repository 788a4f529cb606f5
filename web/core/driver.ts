// Carries out what the gateway decides.

import type { News } from "./contract.js";
import { Gateway } from "./gateway.js";
import type { Command, Effect } from "./messages.js";
import { Mirrors } from "./mirrors.js";

/** A page's request. Its functions settle what the page is waiting for now. */
interface Exchange {
  /** Its signal works only for as long as the request is kept. */
  request: Request;
  respond: (response: Response) => void;
  deliver?: (bytes: Uint8Array<ArrayBuffer>, last: boolean) => void;
  fail: (error: unknown) => void;
  isWaiting: boolean;
}

export interface Listener {
  report(news: News): void;
  /** A request has begun or ended, and these are open now. */
  change?(requests: Request[]): void;
}

/** In Node.js, a timer can be told not to keep the program running. */
type Timer = number & { ref?(): void; unref?(): void };

export class Driver {
  readonly #module: WebAssembly.Module;
  readonly #listener: Listener;
  #gateway: Gateway;
  readonly #mirrors = new Mirrors(this.#step.bind(this));
  readonly #exchanges = new Map<number, Exchange>();
  #lastId = 0;
  #alarm: { at: number; timer: Timer } = { at: Infinity, timer: 0 };

  constructor(module: WebAssembly.Module, listener: Listener) {
    this.#module = module;
    this.#listener = listener;
    this.#gateway = new Gateway(module);
  }

  async handle(request: Request): Promise<Response> {
    const { method, destination, signal } = request;
    const body = method === "POST" ? [new Uint8Array(await request.arrayBuffer())] : [];
    const id = ++this.#lastId;
    const { pathname: path, searchParams } = new URL(request.url);
    const waits = searchParams.has("wait");
    const headers = Object.fromEntries(request.headers);
    signal.throwIfAborted();
    signal.addEventListener("abort", () => {
      this.#exchanges.get(id)?.fail(signal.reason);
      this.#cancel(id);
    });
    return new Promise((respond, fail) => {
      this.#exchanges.set(id, { request, respond, fail, isWaiting: true });
      this.#noteChange();
      this.#step({ request: { id, method, path, destination, headers, waits } }, body);
    });
  }

  #cancel(id: number): void {
    this.#end(id);
    this.#step({ cancel: id });
  }

  #end(id: number): void {
    if (this.#exchanges.delete(id)) this.#noteChange();
  }

  #noteChange(): void {
    this.#listener.change?.(Array.from(this.#exchanges.values(), ({ request }) => request));
  }

  #step(command: Command, parts?: readonly Uint8Array[]): void {
    try {
      for (const effect of this.#gateway.step(command, parts)) this.#perform(effect);
    } catch (error) {
      // After a trap the module's state is unknown. Every URL still works in a new one.
      for (const [id, exchange] of this.#exchanges) {
        exchange.fail(error);
        this.#end(id);
      }
      this.#mirrors.closeAll();
      this.#gateway = new Gateway(this.#module);
      console.error(error);
    }
    const { timer } = this.#alarm;
    if ([...this.#exchanges.values()].some(({ isWaiting }) => isWaiting)) timer.ref?.();
    else timer.unref?.();
  }

  #perform(effect: Effect): void {
    switch (effect.do) {
      case "respond": {
        const exchange = this.#exchanges.get(effect.id);
        if (!exchange) return;
        const whole = effect.body[1] > 0 ? this.#gateway.copy(effect.body) : null;
        const body = effect.follows ? this.#stream(effect.id, exchange) : whole;
        exchange.respond(new Response(body, { status: effect.status, headers: effect.headers }));
        exchange.isWaiting = false;
        if (!effect.follows) this.#end(effect.id);
        return;
      }
      case "chunk":
        this.#exchanges.get(effect.id)?.deliver?.(this.#gateway.copy(effect.bytes), effect.last);
        if (effect.last) this.#end(effect.id);
        return;
      case "break":
        this.#exchanges
          .get(effect.id)
          ?.fail(new Error(effect.failure.message, { cause: effect.failure }));
        this.#end(effect.id);
        return;
      case "send":
        this.#mirrors.send(effect);
        return;
      case "read":
        this.#mirrors.read(effect.upstream);
        return;
      case "close":
        this.#mirrors.close(effect.upstream);
        return;
      case "report":
        this.#listener.report(effect);
        return;
      case "wake":
        this.#wakeWithin(effect.ms);
    }
  }

  /** A body that queues nothing, so that the page's pace reaches the gateway. */
  #stream(id: number, exchange: Exchange): ReadableStream<Uint8Array> {
    const source: UnderlyingDefaultSource<Uint8Array> = {
      start: (controller) => {
        exchange.fail = (error) => {
          controller.error(error);
        };
      },
      // While its promise is pending, `enqueue` cannot call it again in mid-step.
      pull: (controller) =>
        new Promise((resolve) => {
          exchange.isWaiting = true;
          exchange.deliver = (bytes, last) => {
            exchange.isWaiting = false;
            controller.enqueue(bytes);
            if (last) controller.close();
            resolve();
          };
          this.#step({ pull: id });
        }),
      cancel: () => {
        this.#cancel(id);
      },
    };
    return new ReadableStream(source, { highWaterMark: 0 });
  }

  #wakeWithin(ms: number): void {
    const at = performance.now() + ms;
    if (this.#alarm.at <= at) return;
    clearTimeout(this.#alarm.timer);
    const timer = setTimeout(() => {
      this.#alarm.at = Infinity;
      this.#step("tick");
    }, ms);
    this.#alarm = { at, timer };
  }
}
