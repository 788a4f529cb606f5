// What passes between the script and the wasm module. src/message.rs explains each.

import type { Report } from "../page/contract.js";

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
}

export type Command =
  | { request: PageRequest }
  | { pull: number }
  | { cancel: number }
  | { head: [Upstream, status: number, redirected: boolean, HeaderValues] }
  | { body: Upstream }
  | { end: Upstream }
  | { failed: [Upstream, reason: string] }
  | "tick";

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
  | { do: "break"; id: number; reason: string }
  | { do: "send"; upstream: Upstream; url: string; range: string | null; fresh: boolean }
  | { do: "read"; upstream: Upstream }
  | { do: "close"; upstream: Upstream }
  | { do: "report"; channel: string; report: Report }
  | { do: "wake"; ms: number };
