// Brings the gateways' reports to the page's handles, and watches over the service worker.

import { CHANNEL, PING } from "../core/contract.js";
import type { News, Pulse } from "../core/contract.js";
import { failure } from "./failure.js";

/**
 * Firefox stops a worker 30 s after its last event, and closes its bodies as if they were whole.
 * In a background tab it may delay a timer by 15 s.
 */
const PING_EVERY = 2000;

const STOPPED = failure(
  "stopped",
  "the browser stopped baostream's service worker, so an open response may be cut short",
);

export const listeners = new Set<(news: News) => void>();

let channel: BroadcastChannel | undefined;
let last: Pulse | undefined;
let pinging: number | undefined;

export function spread(news: News): void {
  // A listener may start a request, which must not happen within the gateway's step.
  queueMicrotask(() => {
    for (const listener of [...listeners]) listener(news);
  });
}

/** The service worker that controls this page, if there is one. */
export function controller(): ServiceWorker | undefined {
  const { navigator } = globalThis as { navigator?: Partial<Navigator> };
  return navigator?.serviceWorker?.controller ?? undefined;
}

/** From now on, takes in the worker's reports, and keeps it alive while it has a request open. */
export function listenToWorker(): void {
  channel ??= new BroadcastChannel(CHANNEL);
  channel.onmessage = ({ data }: MessageEvent<News | Pulse>) => {
    if ("report" in data) spread(data);
    else if (data.script === controller()?.scriptURL) takePulse(data);
  };
}

function takePulse(pulse: Pulse): void {
  const lost = new Set(pulse.run === last?.run ? [] : last?.keys);
  for (const key of lost) {
    const report = { size: null, verified: [], mirrors: null, deeds: [], failure: STOPPED };
    spread({ key, nonce: "", report });
  }
  last = pulse;
  if (pulse.keys.length > 0) {
    pinging ??= setInterval(() => controller()?.postMessage(PING), PING_EVERY);
  } else {
    clearInterval(pinging);
    pinging = undefined;
  }
}
