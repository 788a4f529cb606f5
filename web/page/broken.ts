// Why an answer from the service worker has broken. The browser does not pass on the worker's error,
// so this looks for the report that the worker has sent beside it.

import { PING, PREFIX } from "../core/contract.js";
import type { Failure } from "../core/contract.js";
import { controller, listeners } from "./news.js";
import { nextEvent } from "./wait.js";

/** The report may come after the break. That of a stopped worker waits for the next to start. */
const REPORT_WAIT = 5000;
/** So many of the latest failures are kept. */
const KEPT = 16;

const latest: { key: string; failure: Failure; at: number }[] = [];
const arrivals = new EventTarget();

listeners.add(({ key, report: { failure } }) => {
  if (!failure) return;
  latest.unshift({ key, failure, at: performance.now() });
  latest.splice(KEPT);
  arrivals.dispatchEvent(new Event("failure"));
});

/** The failure of a request for `path` that was made at `askedAt`, if one is reported in time. */
export async function reportedFailure(path: string, askedAt: number): Promise<Failure | undefined> {
  controller()?.postMessage(PING);
  const timeout = AbortSignal.timeout(REPORT_WAIT);
  const decoded = decodeURIComponent(path);
  for (;;) {
    for (const { key, failure, at } of latest) {
      const isOfFile = decoded.startsWith(`${PREFIX}${key}/`) && decoded.endsWith(failure.path ?? "");
      if (isOfFile && at >= askedAt) return failure;
    }
    if (timeout.aborted) return undefined;
    await nextEvent(arrivals, ["failure"], timeout);
  }
}
