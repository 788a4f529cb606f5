// What a page, the worker and the gateway must agree on. The Rust side is in
// src/address.rs, src/cause.rs, src/feed.rs and src/report.rs.

/** The gateway answers for the paths under this one, and a POST to it opens a blob. */
export const PREFIX = "/.baostream/";
/** A POST to this tells a feed's follower what has happened, and asks what to do next. */
export const FEED = "/.baostream/feed";
/** Every response of the gateway has this header. */
export const MARK = "x-baostream";
/** Asks a new worker to replace the old one. */
export const ACTIVATE = "baostream:activate";
/** Asks the active worker to take control of the open pages. */
export const CLAIM = "baostream:claim";
/** Asks the worker for its `Pulse`. Like any event, it also keeps the worker from being stopped. */
export const PING = "baostream:ping";
/** The `BroadcastChannel` on which the worker sends each `News` and `Pulse`. */
export const CHANNEL = "baostream";

export interface Opened {
  path: string;
  key: string;
  hash: string;
  mirrors: string[];
}

/** A report on the address `key`. Those opened from one folder or feed share a `nonce`. */
export interface News {
  key: string;
  nonce: string;
  report: Report;
}

/** The addresses that a worker has open requests for. `run` is new each time it starts. */
export interface Pulse {
  script: string;
  run: number;
  keys: string[];
}

/** What has happened since the last report. */
export interface Report {
  size: number | null;
  verified: { start: number; end: number }[];
  /** All the mirrors, if a pin has named more than the page did. */
  mirrors: string[] | null;
  deeds: Deed[];
  failure: Failure | null;
}

export type Deed =
  | { kind: "supplied"; mirror: number; bytes: number }
  | { kind: "fault"; mirror: number; blame: Blame; tampered: boolean; proved: boolean };

/** What keeps bytes from the page. docs/browser.md explains each. */
export type Cause =
  | "tampered"
  | "cut-short"
  | "wrong-hash"
  | "no-outboard"
  | "cors"
  | "refused"
  | "web-page"
  | "server-error"
  | "not-found"
  | "stalled"
  | "unreachable"
  | "not-a-folder"
  | "bad-feed"
  | "stale-feed"
  | "rewritten"
  | "not-streamable"
  | "stopped"
  | "other";

/** What is wrong with one mirror. */
export interface Blame {
  readonly url: string;
  readonly cause: Cause;
  /** It is worded to follow the mirror's name. */
  readonly fault: string;
  /** The file of a folder that this is about. */
  readonly path?: string;
}

export interface Failure {
  /** The offset that could not be read, and what stopped each mirror. */
  readonly message: string;
  /** Whether any mirror sent bytes that failed verification. */
  readonly tampered: boolean;
  /** The most telling of the causes. */
  readonly cause: Cause;
  /** The file that could not be read, if it is one of a folder. */
  readonly path?: string;
  /** The first byte that could not be read. */
  readonly offset: number;
  /** What stopped each mirror, if they are to blame. */
  readonly mirrors: readonly Blame[];
}

/** What a feed's signer has signed. */
export interface FeedState {
  /** It is higher in each later state. */
  readonly sequence: number;
  /** When it was signed, and from when on it is not believed, in seconds since 1970. */
  readonly time: number;
  readonly expires: number | null;
  /** The hash and the size of the file as it then was, or of the directory. */
  readonly hash: string;
  readonly size: number;
  readonly fileName: string;
  readonly kind: "file" | "directory" | "growing";
  /** Whether followers stop here. */
  readonly isFinal: boolean;
}
