// The two compilers: cargo for wasm, and esbuild for scripts.

import { execFileSync } from "node:child_process";
import { join } from "node:path";
import { build, buildSync } from "esbuild";

export const root = join(import.meta.dirname, "..");

// A folder of its own, since the wasm toolchain need not be the default one.
const targetDir = join(root, "../target/web");
const TARGET = "wasm32-unknown-unknown";
const COMMON = { absWorkingDir: root, bundle: true, target: "es2022" };

/**
 * Builds one of the crate's targets, and returns the path of its module.
 * @param {string[]} selection cargo's arguments that name the target
 * @param {string} output the module's path within the profile's folder
 * @returns {string}
 */
export function compileWasm(selection, output) {
  const where = ["--target", TARGET, "--profile", "wasm", "--target-dir", targetDir];
  try {
    execFileSync("cargo", ["rustc", ...selection, "--crate-type", "cdylib", ...where], {
      cwd: root,
      stdio: ["ignore", process.stderr, process.stderr],
    });
  } catch {
    console.error(`cargo failed. If the wasm target is missing: rustup target add ${TARGET}`);
    process.exit(1);
  }
  return join(targetDir, TARGET, "wasm", output);
}

/**
 * Builds the verifier and the thread that runs it, and returns the options that bundle them into a script.
 * @returns {import("esbuild").BuildOptions}
 */
export function withVerifier() {
  const module = compileWasm(["--lib"], "baostream_web.wasm");
  const thread = join(targetDir, "thread.txt");
  buildSync({ ...COMMON, entryPoints: ["thread/index.ts"], minify: true, outfile: thread });
  const alias = { "baostream.wasm": module, "baostream-thread.txt": thread };
  return { alias, loader: { ".wasm": "binary" }, format: "iife" };
}

/**
 * Bundles a script with all that it imports.
 * @param {string} entry
 * @param {import("esbuild").BuildOptions} options
 */
export function bundle(entry, options) {
  return build({ ...COMMON, entryPoints: [entry], ...options });
}
