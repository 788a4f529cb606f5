// The benchmark's side in the browser. It runs the shipped module, with memory in place
// of the network.

import wasm from "baostream.wasm";
import { Gateway } from "../core/gateway.js";
import { locate, newTarget } from "../page/handle.js";

interface Peer {
  memory: WebAssembly.Memory;
  reserve(length: number): number;
  hash(): number;
}

/** A static host's answer to a range request. */
type Host = (
  url: string,
  range: string | null,
) => { headers: Record<string, string>; parts: Uint8Array[] };

/** The size of the parts in which a body arrives. */
const PART = 256 << 10;

async function download(url: string): Promise<Uint8Array<ArrayBuffer>> {
  return new Uint8Array(await (await fetch(url)).arrayBuffer());
}

function hostOf(data: Uint8Array, outboard: Uint8Array): Host {
  return (url, range) => {
    const file = url.endsWith(".obao") ? outboard : data;
    const [first = 0, last = 0] = range?.match(/\d+/g)?.map(Number) ?? [];
    const body = file.subarray(first, last + 1);
    const sent = `bytes ${String(first)}-${String(first + body.length - 1)}/${String(file.length)}`;
    const part = (_: unknown, index: number): Uint8Array =>
      body.subarray(index * PART, (index + 1) * PART);
    return {
      headers: { "content-range": sent },
      parts: Array.from({ length: Math.ceil(body.length / PART) }, part),
    };
  };
}

/**
 * Plans the requests, copies their bodies into the module and verifies them. Like the
 * peer, it copies nothing out. Returns the number of verified bytes.
 */
function verify(gateway: Gateway, host: Host, path: string): number {
  const bodies = new Map<string, Uint8Array[]>();
  const effects = gateway.step({
    request: { id: 1, method: "GET", path, destination: "", headers: {}, waits: false },
  });
  let verified = 0;
  for (const effect of effects) {
    if (effect.do === "send") {
      const { headers, parts } = host(effect.url, effect.range);
      bodies.set(effect.upstream.join(), parts);
      effects.push(...gateway.step({ head: [effect.upstream, 206, null, headers] }));
    } else if (effect.do === "read") {
      const part = bodies.get(effect.upstream.join())?.shift();
      effects.push(
        ...gateway.step(
          part ? { body: effect.upstream } : { end: effect.upstream },
          part && [part],
        ),
      );
    } else if (effect.do === "respond" || effect.do === "chunk") {
      if (effect.do === "chunk") verified += effect.bytes[1];
      effects.push(...gateway.step({ pull: 1 }));
    }
  }
  return verified;
}

/** The contenders. Each goes through the whole blob once, and returns its size. */
export async function prepare(
  url: string,
  hash: string,
  peerUrl: string,
): Promise<Record<string, () => number | Promise<number>>> {
  const data = await download(url);
  const host = hostOf(data, await download(`${url}.obao`));
  const peer = (await WebAssembly.instantiate(await download(peerUrl))).instance
    .exports as unknown as Peer;
  const address = peer.reserve(data.length);
  new Uint8Array(peer.memory.buffer).set(data, address);

  const gateway = new Gateway(await WebAssembly.compile(wasm));
  const open = async (): Promise<string> => (await locate({ ...newTarget(url, false), hash })).path;
  return {
    peer: () => (peer.hash() === parseInt(hash.slice(0, 2), 16) ? data.length : 0),
    verify: async () => verify(gateway, host, await open()),
  };
}

export async function drain(response: Response): Promise<number> {
  const reader = response.body?.getReader();
  let size = 0;
  for (let part; (part = (await reader?.read())?.value);) size += part.length;
  return size;
}
