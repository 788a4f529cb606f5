// Verification in Chromium, against blake3's own wasm SIMD hash in the same run.
// It needs `npm run build`, and `cargo build` for the command.

import { randomBytes } from "node:crypto";
import { copyFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { bundle, compileWasm, withVerifier } from "../scripts/compile.js";
import { launch } from "../test/harness/browser.js";
import { staticHost } from "../test/harness/hosts.js";
import { dist, publish } from "../test/harness/programs.js";

const MIB = 128;
const ROUNDS = 9;
const LABELS = {
  peer: "blake3::hash, wasm SIMD",
  verify: "verification",
  read: "verified stream, from memory",
  plain: "plain fetch, over loopback",
  worker: "verified fetch, over loopback",
};

/** Runs in a page. Returns each contender's times in ms, taken in turns. */
async function race({ url, hash, size, rounds }) {
  const [bench, baostream] = [await import("/page.js"), await import("/baostream.js")];
  await baostream.register();
  const network = fetch.bind(window);
  const blob = await baostream.open(url, { hash });
  const contenders = {
    ...(await bench.prepare(url, hash, "/peer.wasm")),
    plain: async () => bench.drain(await network(url)),
    worker: async () => bench.drain(await network(blob.url)),
  };
  const times = {};
  for (let round = 0; round <= rounds; round++) {
    for (const [name, run] of Object.entries(contenders)) {
      const start = performance.now();
      if ((await run()) !== size) throw new Error(`${name} went wrong`);
      // The first round warms up the compiler.
      if (round > 0) (times[name] ??= []).push(performance.now() - start);
    }
  }
  return times;
}

const peer = compileWasm(["--example", "blake3-peer"], "examples/blake3_peer.wasm");
const verifier = withVerifier();
const folder = mkdtempSync(join(tmpdir(), "baostream-bench-"));
const [browser, host] = [
  await launch(),
  await staticHost(folder, { pages: { "/": "<!doctype html>" } }),
];
try {
  await bundle("bench/page.ts", { ...verifier, format: "esm", outdir: folder });
  copyFileSync(peer, join(folder, "peer.wasm"));
  for (const name of ["baostream.js", "baostream-worker.js"])
    copyFileSync(join(dist, name), join(folder, name));
  writeFileSync(join(folder, "blob"), randomBytes(MIB << 20));
  const hash = publish(join(folder, "blob"));

  const page = await browser.newPage();
  await page.goto(host.origin);
  const times = await page.evaluate(race, {
    url: `${host.origin}/blob`,
    hash,
    size: MIB << 20,
    rounds: ROUNDS,
  });
  const speed = (name) => (MIB * 1000) / times[name].sort((a, b) => a - b)[ROUNDS >> 1];
  console.log(`Chromium ${browser.version()}, ${MIB} MiB, 16 KiB groups, medians of ${ROUNDS}`);
  for (const [name, label] of Object.entries(LABELS)) {
    console.log(`${label.padEnd(32)}${speed(name).toFixed(0).padStart(6)} MiB/s`);
  }
  const ratio = speed("verify") / speed("peer");
  const verdict = speed("verify") >= 500 || ratio >= 0.6 ? "met" : "missed";
  console.log(
    `Verification is at ${ratio.toFixed(2)} of the hash. The target, 500 MiB/s or 0.6, is ${verdict}.`,
  );
} finally {
  await browser.close();
  host.close();
  rmSync(folder, { recursive: true });
}
