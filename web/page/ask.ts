// Puts a request to a gateway: the page's own, or the one in the service worker.

import wasm from "baostream.wasm";
import { MARK } from "../core/contract.js";
import type { Failure } from "../core/contract.js";
import { Driver } from "../core/driver.js";
import { guard } from "./body.js";
import { reportedFailure } from "./broken.js";
import { controller, listenToWorker, spread } from "./news.js";
import { Thread } from "./thread.js";

export const NO_WORKER = "baostream's worker does not control this page; await register() first";

type Gateway = Pick<Driver, "handle">;

let own: Promise<Gateway | undefined> | undefined;

/**
 * The page's own gateway, unless its Content-Security-Policy forbids wasm. It runs in a thread of
 * its own where there can be one.
 */
function ownGateway(): Promise<Gateway | undefined> {
  return (own ??= WebAssembly.compile(wasm).then(
    async (module) => (await Thread.start(module)) ?? new Driver(module, { report: spread }),
    () => undefined,
  ));
}

/** Rejects if the gateway answers with a problem. The error's `cause` is the `Failure`, if any. */
export async function ask(path: string, init?: RequestInit, inWorker = false): Promise<Response> {
  if (controller()) listenToWorker();
  const gateway = inWorker ? undefined : await ownGateway();
  if (!gateway && !controller()) {
    throw new Error(
      inWorker ? NO_WORKER : `this page may not run wasm with SIMD, and ${NO_WORKER}`,
    );
  }
  const askedAt = performance.now();
  const explain = async (error: unknown): Promise<unknown> => {
    if (gateway || init?.signal?.aborted) return error;
    const cause = await reportedFailure(path, askedAt);
    return cause ? new Error(cause.message, { cause }) : error;
  };
  // A request needs an absolute URL, but nothing is sent to this one.
  const response = await (gateway?.handle(new Request(`https://baostream.invalid${path}`, init)) ??
    fetch(location.origin + path, init).catch(async (error: unknown) => {
      throw await explain(error);
    }));
  if (!response.headers.has(MARK)) throw new Error(NO_WORKER);
  if (response.headers.get("content-type") === "application/problem+json") {
    const { detail, failure } = (await response.json()) as { detail: string; failure?: Failure };
    throw new Error(detail, { cause: failure });
  }
  if (init?.method !== undefined && init.method.toUpperCase() !== "GET") return response;
  return guard(response, explain);
}
