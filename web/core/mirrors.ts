// Makes the gateway's requests to mirrors, and tells it what comes back.

import type { Command, Outage, Send, Upstream } from "./messages.js";

type Tell = (command: Command, parts?: readonly Uint8Array[]) => void;

/**
 * A browser goes on receiving a body that nobody reads, and keeps all of it. So each body is
 * read as it comes, and is cut off when so much of it waits. No honest answer to a range is longer.
 */
const MAX_UNREAD = 33 << 20;
/** The most that goes into the module at once. */
const MAX_STEP = 1 << 20;

interface Connection {
  readonly upstream: Upstream;
  readonly abort: AbortController;
  /** The parts that wait for the gateway, and their size. */
  readonly parts: Uint8Array[];
  unread: number;
  /** What follows those parts, once the body is over. */
  ending?: Command;
  isWanted: boolean;
}

export class Mirrors {
  readonly #open = new Map<string, Connection>();
  readonly #tell: Tell;

  constructor(tell: Tell) {
    this.#tell = tell;
  }

  send(request: Send): void {
    const { upstream } = request;
    const abort = new AbortController();
    const connection = { upstream, abort, parts: [], unread: 0, isWanted: false };
    this.#open.set(upstream.join(), connection);
    void this.#receive(connection, request);
  }

  read(upstream: Upstream): void {
    const connection = this.#open.get(upstream.join());
    if (!connection) return;
    connection.isWanted = true;
    // The step that asks for this is not over yet.
    queueMicrotask(() => {
      this.#pass(connection);
    });
  }

  close(upstream: Upstream): void {
    this.#open.get(upstream.join())?.abort.abort();
    this.#open.delete(upstream.join());
  }

  closeAll(): void {
    for (const { upstream } of this.#open.values()) this.close(upstream);
  }

  async #receive(connection: Connection, { method, url, range, fresh }: Send): Promise<void> {
    const { upstream, abort } = connection;
    const response = await fetch(url, {
      ...ANONYMOUS,
      method,
      headers: range === null ? {} : { range },
      // "reload" also replaces what the cache holds, where "no-store" would leave it.
      cache: fresh ? "reload" : "default",
      signal: abort.signal,
    }).catch(async () => {
      if (abort.signal.aborted) return "broke";
      const [refusal, outage] = await Promise.all([refusalOf(url, range), diagnose(url)]);
      return refusal ?? outage;
    });
    if (abort.signal.aborted) return;
    if (typeof response === "string") {
      this.#tell({ failed: [upstream, response] });
      return;
    }
    const { status, redirected, headers, body } = response;
    const redirect = redirected ? response.url : null;
    this.#tell({ head: [upstream, status, redirect, Object.fromEntries(headers)] });
    connection.ending = await this.#gather(connection, body).catch((): Command => ({
      failed: [upstream, "broke"],
    }));
    this.#pass(connection);
  }

  async #gather(connection: Connection, body: ReadableStream<Uint8Array> | null): Promise<Command> {
    const { upstream, parts } = connection;
    for await (const part of body ? partsOf(body) : []) {
      parts.push(part);
      connection.unread += part.length;
      this.#pass(connection);
      // The next part overwrites this one.
      const waiting = parts.pop();
      if (waiting) parts.push(waiting.slice());
      if (connection.unread > MAX_UNREAD) return { failed: [upstream, "overflow"] };
    }
    return { end: upstream };
  }

  /** Gives the gateway what has come, if it has asked for that. */
  #pass(connection: Connection): void {
    const { upstream, abort, parts, ending } = connection;
    const command = parts.length > 0 ? { body: upstream } : ending;
    if (!command || !connection.isWanted || abort.signal.aborted) return;
    const taken: Uint8Array[] = [];
    for (let room = MAX_STEP, part; room > 0 && (part = parts.shift()); room -= part.length) {
      if (part.length > room) parts.unshift(part.subarray(room));
      taken.push(part.subarray(0, room));
      connection.unread -= Math.min(room, part.length);
    }
    connection.isWanted = false;
    this.#tell(command, taken);
  }
}

/** The parts of a body, if it can be in one buffer: new memory for each costs as much as hashing. */
async function* partsOf(body: ReadableStream<Uint8Array>): AsyncGenerator<Uint8Array, void> {
  let reader;
  try {
    reader = body.getReader({ mode: "byob" });
  } catch {
    // Safari has no such reader, and its own ignores the buffer.
    reader = body.getReader();
  }
  try {
    for (let buffer = new ArrayBuffer(MAX_STEP); ;) {
      const { done, value } = await reader.read(new Uint8Array(buffer));
      if (done) return;
      yield value;
      buffer = value.buffer as ArrayBuffer;
    }
  } finally {
    await reader.cancel();
  }
}

/** A mirror gets no cookie, and is not told which page reads from it. */
export const ANONYMOUS = { credentials: "omit", referrerPolicy: "no-referrer" } as const;

/** How long a request may take that only asks why another has failed. */
const DIAGNOSIS = 3000;

/**
 * The 416 that the host has sent, if `range` starts past the end of its file. nginx repeats its
 * CORS headers on that answer, and a browser then hides it.
 */
async function refusalOf(url: string, range: string | null): Promise<Response | undefined> {
  const start = Number(/\d+/.exec(range ?? "")?.[0] ?? 0);
  if (start === 0) return undefined;
  const signal = AbortSignal.timeout(DIAGNOSIS);
  const init = { ...ANONYMOUS, method: "HEAD", cache: "no-store", signal } as const;
  const response = await fetch(url, init).catch(() => undefined);
  const size = response?.ok ? response.headers.get("content-length") : null;
  if (size === null || Number(size) > start) return undefined;
  return new Response(null, { status: 416, headers: { "content-range": `bytes */${size}` } });
}

/**
 * A browser does not say why a request failed. But if the host answers one whose response the
 * script does not ask to see, then it is up, and its CORS headers are the trouble.
 */
export function diagnose(url: string): Promise<Outage> {
  const signal = AbortSignal.timeout(DIAGNOSIS);
  return fetch(url, {
    ...ANONYMOUS,
    method: "HEAD",
    mode: "no-cors",
    cache: "no-store",
    signal,
  }).then(
    ({ type }) => (type === "opaque" ? "cors" : "broke"),
    () => "unreachable",
  );
}
