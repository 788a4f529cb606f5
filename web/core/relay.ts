// What passes between a page and its verifying thread.

import type { News } from "./contract.js";

/** How many bytes of a body the thread may send ahead of the page's reader. */
export const WINDOW = 2 << 20;

export type ToThread =
  | { kind: "start"; module: WebAssembly.Module }
  | {
      kind: "request";
      id: number;
      url: string;
      method: string;
      headers: Record<string, string>;
      body: ArrayBuffer | null;
    }
  /** The page has room for so many more bytes of a body. */
  | { kind: "room"; id: number; bytes: number }
  | { kind: "cancel"; id: number };

export type FromThread =
  | { kind: "ready" }
  | { kind: "news"; news: News }
  | { kind: "head"; id: number; status: number; headers: Record<string, string>; hasBody: boolean }
  | { kind: "part"; id: number; bytes: Uint8Array<ArrayBuffer> }
  | { kind: "end"; id: number }
  | { kind: "error"; id: number; message: string; cause: unknown };
