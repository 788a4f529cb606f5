// What the player says when it cannot go on, and what to do about it.

import type { Cause, Failure } from "../page/index.js";

/** A reason to stop. */
export interface Trouble {
  title: string;
  /** What to do. */
  advice: string;
  /** The exact fault, for whoever runs the mirror. */
  detail: string;
  /** Whether trying again is of no use. */
  isFinal: boolean;
}

const ADVICE: Record<Cause, [title: string, advice: string]> = {
  tampered: [
    "A mirror has tampered with the file",
    "Its copy is forged or damaged, and none of the wrong bytes was played. Add another mirror.",
  ],
  "wrong-hash": [
    "The hash does not match this file",
    "Nothing from the mirror fits it. Check the hash with whoever gave it to you. If it is right, the mirror has another file or a stale outboard.",
  ],
  "no-outboard": [
    "The file has no outboard",
    "The host has the file, but not its proof. Run “baostream publish FILE”, and upload FILE.obao beside it.",
  ],
  cors: [
    "The host lacks CORS headers",
    "It is up, but does not let this page read it. It must send “Access-Control-Allow-Origin: *” and “Access-Control-Expose-Headers: Content-Range”, on errors too: without them a missing file or outboard looks the same.",
  ],
  refused: [
    "The host refuses access",
    "The file is private, or its link has expired. Ask for a new signed link.",
  ],
  "not-found": [
    "No mirror has the file",
    "Check the URL. A feed may not have begun yet. A server also says so when the hash is wrong, and a site when it lacks the outboard.",
  ],
  unreachable: [
    "The host cannot be reached",
    "The browser does not say why. The host or your network may be down, its name or certificate may be wrong, or the browser may block it, as it does HTTP from an HTTPS page. Check the URL, or add a mirror.",
  ],
  "not-a-folder": ["This is not a folder", "The hash is that of a file. Give the file's own URL."],
  "bad-feed": [
    "The feed is not the signer's",
    "Check the key with whoever gave it to you. If it is right, the mirror has forged or mixed up the feed: add another.",
  ],
  "stale-feed": [
    "The feed is out of date",
    "It has expired, or is older than one that this browser has seen. Its signer may have stopped, or the mirror is behind. Check your clock too.",
  ],
  rewritten: [
    "The signer has rewritten the file",
    "It no longer starts with what you have seen. Press Watch to play the new one from its start.",
  ],
  stopped: ["The browser has stopped the verifier", "It is being started again."],
  other: ["No mirror can supply the file", "Wait for it to recover, or add another mirror."],
};

/** The failure that the package gave as the cause of `error`, if it did. */
export function failureOf(error: unknown): Failure | undefined {
  return error instanceof Error ? (error.cause as Failure | undefined) : undefined;
}

/** The failure of a read for which no cause is known. */
export function unexplained(message: string): Failure {
  return { cause: "other", message, tampered: false, offset: 0, mirrors: [] };
}

export function ofFailure({ cause, message }: Failure): Trouble {
  const isOffline = cause === "unreachable" && !navigator.onLine;
  const [title, advice] = isOffline
    ? ["You are offline", "It goes on when the network is back."]
    : ADVICE[cause];
  return { title, advice, detail: message, isFinal: ["not-a-folder", "rewritten"].includes(cause) };
}

export function ofError(error: unknown): Trouble {
  const failure = failureOf(error);
  if (failure) return ofFailure(failure);
  const advice = error instanceof Error ? error.message : String(error);
  return { title: "Cannot start", advice, detail: "", isFinal: true };
}

export function unplayable(detail = ""): Trouble {
  const advice =
    "The bytes match the hash, but this browser cannot play them. Try another browser, or “baostream play URL --player mpv”.";
  return { title: "This browser cannot play the format", advice, detail, isFinal: true };
}

export function withoutWorker(detail: string): Trouble {
  const advice =
    "A video is verified by a service worker. That needs HTTPS or localhost, and some browsers forbid it in a private window. “baostream play URL” needs neither.";
  return { title: "This page cannot verify video here", advice, detail, isFinal: true };
}

export function badFolder(advice: string): Trouble {
  return { title: "Cannot play this folder", advice, detail: "", isFinal: true };
}
