// Hosts on loopback, honest and not. Each has a port, and so an origin, of its own.

import { EventEmitter, once } from "node:events";
import { createServer } from "node:http";
import send from "send";

const CORS = {
  "access-control-allow-origin": "*",
  "access-control-expose-headers": "Content-Range",
};

export async function listen(handler, port = 0) {
  const server = createServer(handler).listen(port, "127.0.0.1");
  await once(server, "listening");
  const close = () => server.close().closeAllConnections();
  return { origin: `http://127.0.0.1:${server.address().port}`, close };
}

/**
 * A static host for `root`. Its options may be changed while it runs:
 * - `flip`: the offset of a wrong byte in each file but the outboards
 * - `hang`: an answer with data in this `[from, to)` stops before that
 * - `cors`, `ranges`, `maxAge`: its headers, and whether it obeys `Range`
 * - `answer`: a function of the request's path that may give `[status, headers, body]` to send instead.
 *   If it gives a promise, the host waits for that
 * - `pages`: scripts and pages by path, beside the files
 */
export async function staticHost(root, options = {}) {
  const host = { cors: CORS, ranges: true, maxAge: 0, log: [], ...options };
  const [hanging, changes] = [new Set(), new EventEmitter()];
  // Waits until a request hangs that reaches `offset`.
  host.hung = async (offset = 0) => {
    while (![...hanging].some(({ last }) => last >= offset)) await once(changes, "change");
  };
  // The limit is under the 30 s after which a stalled request is dropped anyway.
  host.dropped = async (signal = AbortSignal.timeout(20_000)) => {
    while (hanging.size > 0) await once(changes, "change", { signal });
  };
  host.cut = () => hanging.forEach(({ socket }) => socket.destroy());
  const server = await listen(async (request, response) => {
    const path = new URL(request.url, "http://host").pathname;
    const isData = !path.endsWith(".obao");
    const [start, last] = (host.ranges && request.headers.range?.match(/\d+/g)?.map(Number)) || [0];
    const asked = { path, isData, start, last, headers: request.headers, socket: request.socket };
    host.log.push(asked);
    response.setHeaders(new Headers(host.cors));
    if (!host.maxAge) response.setHeader("cache-control", "no-store");
    const answer = await host.answer?.(path);
    if (answer) return response.writeHead(answer[0], answer[1]).end(answer[2]);
    if (host.pages?.[path]) {
      const type = path.endsWith(".js") ? "text/javascript" : "text/html";
      return response.writeHead(200, { "content-type": type }).end(host.pages[path]);
    }
    if (isData && host.hang && last >= host.hang[0] && start < host.hang[1]) {
      hanging.add(asked);
      response.on("close", () => hanging.delete(asked) && changes.emit("change"));
      changes.emit("change");
      if (start >= host.hang[0]) return;
      stopAfter(response, host.hang[0] - start);
    }
    if (isData && host.flip !== undefined) flipByte(response, host.flip - start);
    send(request, path, { root, acceptRanges: host.ranges, maxAge: host.maxAge })
      .on("error", (error) => response.writeHead(error.status).end())
      .pipe(response);
  }, host.port);
  return Object.assign(host, server);
}

/** Passes on what `origin` answers, with a wrong byte at `offset` of each body. */
export function tamperingProxy(origin, offset) {
  return listen(async (request, response) => {
    const answer = await fetch(origin + request.url);
    const body = new Uint8Array(await answer.arrayBuffer());
    flipByte(response, offset);
    response.writeHead(answer.status, Object.fromEntries(answer.headers)).write(body);
    response.end();
  });
}

function stopAfter(response, count) {
  const write = response.write.bind(response);
  response.end = () => response;
  response.write = (chunk) => {
    const part = chunk.subarray(0, count);
    count -= part.length;
    return part.length === 0 || write(part);
  };
}

function flipByte(response, offset) {
  const write = response.write.bind(response);
  response.write = (chunk, ...rest) => {
    if (offset >= 0 && offset < chunk.length) chunk[offset] ^= 1;
    offset -= chunk.length;
    return write(chunk, ...rest);
  };
}
