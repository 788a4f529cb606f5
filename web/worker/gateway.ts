// Calls the wasm module.

import wasm from "baostream.wasm";
import type { Command, Effect, Payload } from "./messages.js";

interface Exports {
  memory: WebAssembly.Memory;
  baostream_reserve(length: number): number;
  baostream_step(now: number, jsonLength: number, length: number): number;
}

const encoder = new TextEncoder();
const decoder = new TextDecoder();

export class Gateway {
  readonly #exports = new WebAssembly.Instance(new WebAssembly.Module(wasm))
    .exports as unknown as Exports;

  step(command: Command, payload: Uint8Array = new Uint8Array()): Effect[] {
    const json = encoder.encode(JSON.stringify(command));
    const length = json.length + payload.length;
    // A pointer comes out as a signed number.
    const input = this.#view([this.#exports.baostream_reserve(length) >>> 0, length]);
    input.set(json);
    input.set(payload, json.length);
    const output = this.#exports.baostream_step(performance.now(), json.length, length) >>> 0;
    const size = new DataView(this.#exports.memory.buffer).getUint32(output, true);
    return JSON.parse(decoder.decode(this.#view([output + 4, size]))) as Effect[];
  }

  /** Copies out the bytes of an effect, which last only until the next step. */
  copy(payload: Payload): Uint8Array<ArrayBuffer> {
    return this.#view(payload).slice();
  }

  #view([address, length]: Payload): Uint8Array<ArrayBuffer> {
    return new Uint8Array(this.#exports.memory.buffer, address, length);
  }
}
