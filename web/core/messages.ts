// What passes between the script and the wasm module. src/message.rs explains each.

import type { Failure, News } from "./contract.js";

export type Upstream = [session: number, request: number];
/** Bytes in the module's memory. */
export type Payload = [address: number, length: number];
type HeaderValues = Record<string, string>;

export interface PageRequest {
  id: number;
  method: string;
  path: string;
  destination: string;
  headers: HeaderValues;
  waits: boolean;
}

export type Outage = "cors" | "unreachable" | "broke" | "overflow";

export type Command =
  | { request: PageRequest }
  | { pull: number }
  | { cancel: number }
  | { head: [Upstream, status: number, redirect: string | null, HeaderValues] }
  | { body: Upstream }
  | { end: Upstream }
  | { failed: [Upstream, Outage] }
  | "tick";

export interface Send {
  upstream: Upstream;
  method: string;
  url: string;
  range: string | null;
  fresh: boolean;
}

export type Effect =
  | {
      do: "respond";
      id: number;
      status: number;
      headers: HeaderValues;
      body: Payload;
      follows: boolean;
    }
  | { do: "chunk"; id: number; bytes: Payload; last: boolean }
  | { do: "break"; id: number; failure: Failure }
  | ({ do: "send" } & Send)
  | { do: "read"; upstream: Upstream }
  | { do: "close"; upstream: Upstream }
  | ({ do: "report" } & News)
  | { do: "wake"; ms: number };
