// Verified reads against a plain `fetch` of the same file, and verification against blake3's own
// wasm SIMD hash, in the browser that ENGINE names. It needs `npm run build`, and the command.

import { randomBytes } from "node:crypto";
import { copyFileSync, mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { loadavg, tmpdir } from "node:os";
import { join } from "node:path";
import { bundle, compileWasm, withVerifier } from "../scripts/compile.js";
import { launch } from "../test/harness/browser.js";
import { staticHost } from "../test/harness/hosts.js";
import { dist, publish } from "../test/harness/programs.js";
import { cpuTime } from "./cpu.js";

const MIB = 128;
const ROUNDS = Number(process.env.ROUNDS ?? 9);
/** Each contender's label, the one that it is compared with, and its target. */
const ROWS = {
  peer: ["blake3::hash, wasm SIMD"],
  verify: ["verification, from memory", "peer", 0.6],
  plain: ["plain fetch, over loopback"],
  page: ["blob.fetch()", "plain", 0.8],
  inPage: ["blob.fetch(), with no thread", "plain"],
  worker: ["fetch(blob.url)", "plain", 0.5],
};

/** Runs in a page, and gives it `window.contenders`. Each reads all once, and returns the size. */
async function prepare({ url, hash }) {
  const bench = await import("/page.js");
  const baostream = await import("/baostream.js");
  await baostream.register();
  // A second copy of the package finds no `Worker`, as on a page that forbids one.
  const { Worker } = window;
  window.Worker = undefined;
  const threadless = await import("/baostream.js?threadless");
  await threadless.open(url, { hash });
  window.Worker = Worker;
  const open = (library) => library.open(url, { hash });
  window.contenders = {
    ...(await bench.prepare(url, hash, "/peer.wasm")),
    plain: async () => bench.drain(await fetch(url)),
    page: async () => bench.drain(await (await open(baostream)).fetch()),
    inPage: async () => bench.drain(await (await open(threadless)).fetch()),
    worker: async () => bench.drain(await fetch((await open(baostream)).url)),
  };
  return navigator.userAgent;
}

/** Runs in a page. Returns the contender's time in ms. */
async function time([name, size]) {
  const start = performance.now();
  if ((await window.contenders[name]()) !== size) throw new Error(`${name} went wrong`);
  return performance.now() - start;
}

/** Each contender's runs, taken in turns. */
async function race(page, pid) {
  const runs = {};
  for (let round = 0; round <= ROUNDS; round++) {
    for (const name of Object.keys(ROWS)) {
      const before = cpuTime(pid);
      const wall = await page.evaluate(time, [name, MIB << 20]);
      const after = cpuTime(pid);
      const run = { wall, page: after.page - before.page, all: after.all - before.all };
      // The first round warms up the compiler.
      if (round > 0) (runs[name] ??= []).push(run);
    }
  }
  return runs;
}

function print(runs) {
  const median = (name, key) => runs[name].map((run) => run[key]).sort((a, b) => a - b)[ROUNDS >> 1];
  const column = (figure) => figure.toFixed(0).padStart(10);
  console.log(`${MIB} MiB, 16 KiB groups, medians of ${ROUNDS}, load ${loadavg()[0].toFixed(1)}`);
  console.log(`${"".padEnd(30)}     MiB/s   page ms    all ms`);
  for (const [name, [label, rival, target]] of Object.entries(ROWS)) {
    const figures = [(MIB * 1000) / median(name, "wall"), median(name, "page"), median(name, "all")];
    let line = label.padEnd(30) + figures.map(column).join("");
    const ratio = rival && median(rival, "wall") / median(name, "wall");
    if (rival) line += `  ${ratio.toFixed(2)}`;
    if (target) line += `; ${target} is ${ratio >= target ? "met" : "missed"}`;
    console.log(line);
  }
}

const peer = compileWasm(["--example", "blake3-peer"], "examples/blake3_peer.wasm");
const verifier = withVerifier();
const folder = mkdtempSync(join(tmpdir(), "baostream-bench-"));
const browser = await launch();
const host = await staticHost(folder, { pages: { "/": `<!doctype html>${browser.remote}` } });
try {
  await bundle("bench/page.ts", { ...verifier, format: "esm", outdir: folder });
  copyFileSync(peer, join(folder, "peer.wasm"));
  for (const name of ["baostream.js", "baostream-worker.js"])
    copyFileSync(join(dist, name), join(folder, name));
  writeFileSync(join(folder, "blob"), randomBytes(MIB << 20));
  const hash = publish(join(folder, "blob"));

  const page = await browser.goto(host.origin);
  console.log(await page.evaluate(prepare, { url: `${host.origin}/blob`, hash }));
  print(await race(page, browser.pid));
} finally {
  await browser.close();
  host.close();
  rmSync(folder, { recursive: true });
}
