// Why a body from the service worker has broken. The browser does not pass on the worker's error,
// so this looks for the report that the worker has sent beside it.

import { PREFIX } from "../core/contract.js";
import type { Failure } from "../core/contract.js";
import { listeners } from "./news.js";
import { nextEvent } from "./wait.js";

/** The report may come after the break. That of a stopped worker takes until the next ping. */
const REPORT_WAIT = 2500;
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
