// The programs that make and serve the tests' files.

import { execFileSync, spawn } from "node:child_process";
import { join } from "node:path";
import { createInterface } from "node:readline";

export const web = join(import.meta.dirname, "../..");
export const dist = join(web, "dist");
const baostream = process.env.BAOSTREAM ?? join(web, "../target/debug/baostream");

/** Runs `baostream publish`, and returns the hash. */
export function publish(...args) {
  return JSON.parse(execFileSync(baostream, ["publish", "--json", ...args])).hash;
}

/** Runs `baostream serve`, and returns the first URL that it prints. */
export async function serve(...args) {
  const child = spawn(baostream, ["serve", ...args, "--listen", "127.0.0.1:0"]);
  let log = "";
  child.stderr.on("data", (text) => (log += text));
  for await (const line of createInterface(child.stdout)) {
    const [url] = line.split("  ");
    return { url, origin: new URL(url).origin, close: () => child.kill() };
  }
  throw new Error(`baostream serve ended: ${log}`);
}

export function ffmpeg(args, output) {
  execFileSync("ffmpeg", ["-v", "error", ...args.split(" "), output]);
}

/**
 * A minute of video whose every frame differs. It is padded to 1 MB a second, so that
 * a player cannot buffer it all, and has its index at the end.
 */
export function makeVideo(path) {
  const rate = "-b:v 8M -maxrate 8M -bufsize 1M -x264-params nal-hrd=cbr";
  ffmpeg(
    `-f lavfi -i testsrc2=s=160x90:r=10:d=60 -c:v libx264 -preset ultrafast -g 10 ${rate}`,
    path,
  );
}
