// Makes the gateway's requests to mirrors, and tells it what comes back.

import type { Command, Send, Upstream } from "./messages.js";

type Tell = (command: Command, payload?: Uint8Array) => void;

interface Connection {
  abort: AbortController;
  body?: ReadableStreamDefaultReader<Uint8Array> | undefined;
}

export class Mirrors {
  readonly #open = new Map<string, Connection>();
  readonly #tell: Tell;

  constructor(tell: Tell) {
    this.#tell = tell;
  }

  send({ upstream, method, url, range, fresh }: Send): void {
    const connection: Connection = { abort: new AbortController() };
    this.#open.set(upstream.join(), connection);
    const sent = fetch(url, {
      method,
      headers: range === null ? {} : { range },
      // "reload" also replaces what the cache holds, where "no-store" would leave it.
      cache: fresh ? "reload" : "default",
      credentials: "omit",
      referrerPolicy: "no-referrer",
      signal: connection.abort.signal,
    });
    this.#await(upstream, sent, ({ status, redirected, url, headers, body }) => {
      connection.body = body?.getReader();
      const redirect = redirected ? url : null;
      this.#tell({ head: [upstream, status, redirect, Object.fromEntries(headers)] });
    });
  }

  read(upstream: Upstream): void {
    const body = this.#open.get(upstream.join())?.body;
    this.#await(upstream, Promise.resolve(body?.read()), (part) => {
      if (part?.value) this.#tell({ body: upstream }, part.value);
      else this.#tell({ end: upstream });
    });
  }

  close(upstream: Upstream): void {
    this.#open.get(upstream.join())?.abort.abort();
    this.#open.delete(upstream.join());
  }

  closeAll(): void {
    for (const { abort } of this.#open.values()) abort.abort();
    this.#open.clear();
  }

  #await<T>(upstream: Upstream, step: Promise<T>, then: (value: T) => void): void {
    const isOpen = (): boolean => this.#open.has(upstream.join());
    step.then(
      (value) => {
        if (isOpen()) then(value);
      },
      (error: unknown) => {
        const reason = error instanceof Error ? error.message : "no answer";
        if (isOpen()) this.#tell({ failed: [upstream, reason] });
      },
    );
  }
}
