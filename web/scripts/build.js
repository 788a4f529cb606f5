// Builds dist/: the package's two scripts and its types, and the demo page.

import { execFileSync } from "node:child_process";
import { copyFileSync, mkdirSync, rmSync } from "node:fs";
import { basename, join } from "node:path";
import { fileURLToPath } from "node:url";
import { bundle, root, withVerifier } from "./compile.js";

const dist = join(root, "dist");
const verifier = withVerifier();
rmSync(dist, { recursive: true, force: true });
mkdirSync(dist);

await bundle("worker/index.ts", { ...verifier, minify: true, outfile: "dist/baostream-worker.js" });
await bundle("page/index.ts", { format: "esm", outfile: "dist/baostream.js" });
await bundle("demo/main.ts", { format: "esm", outfile: "dist/demo.js" });

const tsc = fileURLToPath(import.meta.resolve("typescript/bin/tsc"));
const types = [
  "--noEmit",
  "false",
  "--declaration",
  "--emitDeclarationOnly",
  "--outDir",
  "dist/types",
];
execFileSync(process.execPath, [tsc, "-p", "page", ...types], { cwd: root, stdio: "inherit" });

for (const file of [
  "demo/index.html",
  "demo/demo.css",
  "demo/icon.svg",
  "../LICENSE-MIT",
  "../LICENSE-APACHE",
]) {
  copyFileSync(join(root, file), join(dist, basename(file)));
}
