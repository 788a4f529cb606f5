// What a page and the worker must agree on. The Rust side is in src/address.rs and
// src/report.rs.

/** The worker answers for the paths under this one, and a POST to it opens a blob. */
export const PREFIX = "/.baostream/";
/** Every response of the worker has this header. */
export const MARK = "x-baostream";
/** Asks a new worker to replace the old one. */
export const ACTIVATE = "baostream:activate";
/** Asks the active worker to take control of the open pages. */
export const CLAIM = "baostream:claim";

export interface Opened {
  path: string;
  channel: string;
  hash: string;
  mirrors: string[];
}

/** What has happened since the last report. */
export interface Report {
  size: number | null;
  verified: { start: number; end: number }[];
  deeds: Deed[];
  failure: { message: string; tampered: boolean } | null;
}

export type Deed =
  | { kind: "supplied"; mirror: number; bytes: number }
  | { kind: "fault"; mirror: number; message: string; tampered: boolean; proved: boolean };
