// What the player says when it cannot go on, and what to do about it.

import { failureOf } from "../page/failure.js";
import type { Blame, Cause, Failure } from "../page/index.js";
import type { Gap } from "./attempt.js";
import type { Content } from "./sniff.js";

/** A reason to stop, or to wait. */
export interface Trouble {
  title: string;
  /** What to do. */
  advice: string;
  /** The exact fault, for whoever runs the mirror. */
  detail: string;
  /** Whether trying again is of no use. */
  isFinal: boolean;
  /** Whether it lay in the browser, and so says nothing of the mirrors. */
  isLocal?: boolean;
  gap?: Gap | undefined;
}

export class TroubleError extends Error {
  readonly trouble: Trouble;

  constructor(trouble: Trouble) {
    super(trouble.title);
    this.trouble = trouble;
  }
}

const ADVICE: Record<Cause, [title: string, advice: string]> = {
  tampered: [
    "A mirror has tampered with the file",
    "Its copy is forged or damaged, and none of the wrong bytes was played. Add another mirror.",
  ],
  "cut-short": [
    "The mirror's copy is cut short",
    "Its upload may have broken off, or still be going on. Upload the file again, or add another mirror.",
  ],
  "wrong-hash": [
    "The hash does not match this file",
    "Nothing from the mirror fits it. Check the hash with whoever gave it to you. If it is right, the mirror has another file or a stale outboard.",
  ],
  "no-outboard": [
    "The file has no outboard",
    "The host has the file, but not its proof. Run “baostream publish FILE”, and upload FILE.obao beside it, as readable as the file.",
  ],
  cors: [
    "The host lacks CORS headers",
    "It is up, but does not let this page read it. It must send “Access-Control-Allow-Origin: *” and “Access-Control-Expose-Headers: Content-Range”, on errors too: without them a missing file or an error page looks the same.",
  ],
  refused: [
    "The host refuses access",
    "The file is private, or its link has expired. Ask for a new signed link.",
  ],
  "web-page": [
    "The host sends a web page in place of the file",
    "It may be down for maintenance, or want you to log in, or the URL may be that of a page about the file. Open the URL to see.",
  ],
  "server-error": [
    "The host reports an error of its own",
    "It is broken or overloaded. Wait for it to recover, or add another mirror.",
  ],
  stalled: [
    "The host is not answering",
    "It sends nothing, or your connection is down. Wait for it, or add another mirror.",
  ],
  "not-found": [
    "No mirror has the file",
    "Check the URL. A server also says so when the hash is wrong, and a site when it lacks the outboard.",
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
    "It no longer starts with what you have seen. The player goes on with the new one.",
  ],
  "not-streamable": [
    "This file cannot be played while it grows",
    "The encoder must write a WebM, or an MP4 with “-movflags frag_keyframe+empty_moov+default_base_moof”. As it is, it plays when it is finished.",
  ],
  stopped: ["The browser has stopped the verifier", "It is being started again."],
  other: ["No mirror can supply the file", "Wait for it to recover, or add another mirror."],
};

const NOT_VIDEO: Record<Exclude<Content, "media">, string> = {
  text: "It is a text file.",
  playlist: "It is a playlist, which needs its segments. Give the URL and the hash of its folder.",
  empty: "It is empty.",
  other: "It does not start as any known kind of video or audio does.",
};

export function ofFailure(failure: Failure): Trouble {
  const { cause, message, mirrors } = failure;
  const gap = mirrors.length > 0 ? failure : undefined;
  const isFinal = cause === "not-a-folder";
  return { ...ofCause(cause), detail: message, isFinal, isLocal: cause === "stopped", gap };
}

/** The trouble of mirrors that are still being tried, if they have any. */
export function ofFaults(faults: Blame[]): Trouble | undefined {
  const detail = faults.map(({ url, fault }) => `the mirror ${url} ${fault}`).join("; ");
  return faults[0] && { ...ofCause(faults[0].cause), detail, isFinal: false };
}

function ofCause(cause: Cause): Pick<Trouble, "title" | "advice"> {
  if ((cause === "unreachable" || cause === "stalled") && !navigator.onLine) {
    return { title: "You are offline", advice: "It goes on when the network is back." };
  }
  const [title, advice] = ADVICE[cause];
  return { title, advice };
}

export function ofError(error: unknown): Trouble {
  if (error instanceof TroubleError) return error.trouble;
  const failure = failureOf(error);
  if (failure) return ofFailure(failure);
  const advice = error instanceof Error ? error.message : String(error);
  // That is how `fetch` and `import` fail, as for a part of the player that has yet to be loaded.
  const isPassing = error instanceof TypeError;
  return { title: "Cannot start", advice, detail: "", isFinal: !isPassing, isLocal: true };
}

export function noAnswer(): Trouble {
  const advice = "It is slow or stuck, or your connection is. Wait for it, or add another mirror.";
  return { title: "Waiting for the host", advice, detail: "", isFinal: false };
}

export function pausedBroadcast(): Trouble {
  const advice =
    "It may be paused, or its encoder or its host may be slow or stuck. The video goes on as soon as there is more.";
  return { title: "Waiting for the broadcast", advice, detail: "", isFinal: false };
}

export function noFeedYet({ message }: Failure): Trouble {
  const advice = "If it has yet to begin, the player joins it when it does. Otherwise check the URL.";
  return { title: "There is no such feed yet", advice, detail: message, isFinal: false };
}

export function hashForSigner(): Trouble {
  const advice =
    "A feed's hash changes, so it is checked against its signer's key. Give the text of the .pub file, or its SHA256:… fingerprint.";
  return { title: "A feed needs its signer, and not a hash", advice, detail: "", isFinal: true };
}

export function signerForHash(): Trouble {
  const advice =
    "Only a feed has a signer, and its URL ends in /feeds/NAME. For a file or a folder, give its BLAKE3 hash.";
  return { title: "This URL needs a hash, and not a signer", advice, detail: "", isFinal: true };
}

export function notVideo(content: keyof typeof NOT_VIDEO): Trouble {
  const advice = `${NOT_VIDEO[content]} “baostream get URL” downloads any file.`;
  return { title: "This file is not a video", advice, detail: "", isFinal: true };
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

export function nothingToPlay(path: string, isLive: boolean): Trouble {
  const title = isLive ? "The broadcast has nothing to play yet" : "Cannot play this folder";
  const advice = `It has no video, audio or playlist${path && ` at ${path}`}.`;
  return { title, advice, detail: "", isFinal: true };
}

export function badPlaylist(advice: string): Trouble {
  return { title: "Cannot play this playlist", advice, detail: "", isFinal: true };
}
