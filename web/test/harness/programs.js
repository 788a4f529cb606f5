// The programs that make and serve the tests' files.

import { execFile, execFileSync, spawn } from "node:child_process";
import { once } from "node:events";
import { existsSync, mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { createInterface } from "node:readline";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { listen } from "./hosts.js";

export const web = join(import.meta.dirname, "../..");
export const dist = join(web, "dist");
const baostream = process.env.BAOSTREAM ?? join(web, "../target/debug/baostream");

/** Runs `baostream publish`, and returns the hash. */
export function publish(...args) {
  return JSON.parse(execFileSync(baostream, ["publish", "--json", ...args])).hash;
}

/** Runs `baostream push`, and returns the URL that it prints. */
export function push(...args) {
  const env = { ...process.env, XDG_STATE_HOME: mkdtempSync(join(tmpdir(), "baostream-state-")) };
  try {
    return JSON.parse(execFileSync(baostream, ["push", "--json", ...args], { env })).url;
  } finally {
    rmSync(env.XDG_STATE_HOME, { recursive: true });
  }
}

/** Runs `baostream pin`, and returns the hash. The host is in this process, so it cannot block. */
export async function pin(...args) {
  const { stdout } = await promisify(execFile)(baostream, ["pin", "--json", ...args]);
  return JSON.parse(stdout).hash;
}

/** Runs `baostream serve`, and returns the first line that it prints, and the URL in that. */
export async function serve(...args) {
  const child = spawn(baostream, ["serve", ...args, "--listen", "127.0.0.1:0"]);
  let log = "";
  child.stderr.on("data", (text) => (log += text));
  for await (const line of createInterface(child.stdout)) {
    const [url] = line.split("  ");
    return { line, url, origin: new URL(url).origin, close: () => child.kill() };
  }
  throw new Error(`baostream serve ended: ${log}`);
}

/** Runs `baostream publish --follow`, until its first feed is on `site`. Closing it ends the feed. */
export function follow(path, site, name, key) {
  const args = ["publish", path, "--out", site, "--feed", name, "--identity", key.path, "--follow"];
  const env = { ...process.env, XDG_STATE_HOME: join(site, "state") };
  const feed = join(site, "feeds", name);
  const text = () => (existsSync(feed) ? readFileSync(feed, "utf8") : "");
  const old = text();
  return start(baostream, args, env, () => text() !== old, "SIGINT");
}

/** Serves `root` with nginx and these `directives`. */
export async function nginx(root, directives) {
  const { origin, close } = await listen();
  close();
  const temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"];
  writeFileSync(
    join(root, "nginx.conf"),
    `daemon off; master_process off; pid nginx.pid; events {}
    http { access_log off; ${temporary.map((name) => `${name}_temp_path nginx;`).join(" ")}
      server { listen ${new URL(origin).host}; root .; ${directives} } }`,
  );
  const args = ["-p", root, "-c", "nginx.conf", "-e", "stderr"];
  const isUp = () => fetch(origin, { method: "HEAD" }).catch(() => false);
  return { origin, ...(await start("nginx", args, process.env, isUp)) };
}

/** Starts a program, and waits until it `isReady`. Closing it sends `signal`. */
async function start(program, args, env, isReady, signal = "SIGTERM") {
  const child = spawn(program, args, { env, stdio: ["ignore", "ignore", "pipe"] });
  const exited = once(child, "exit");
  let log = "";
  child.stderr.on("data", (text) => (log += text));
  while (!(await isReady())) {
    if (await Promise.race([exited, setTimeout(25)])) throw new Error(`${program} ended: ${log}`);
  }
  return { close: (by = signal) => (child.kill(by), exited) };
}

export const node = (args, options) => promisify(execFile)(process.execPath, args, options);

export function ffmpeg(args, ...rest) {
  execFileSync("ffmpeg", ["-v", "error", ...args.split(" "), ...rest]);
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

/** Eight seconds of HLS in a new folder: `list.m3u8`, and `list0.ts` to `list3.ts`. */
export function makeHls(folder) {
  mkdirSync(folder);
  const hls = "-g 10 -hls_time 2 -hls_playlist_type vod";
  ffmpeg(
    `-f lavfi -i testsrc2=s=160x90:r=10:d=8 -c:v libx264 -preset ultrafast ${hls}`,
    join(folder, "list.m3u8"),
  );
}
