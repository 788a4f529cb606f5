// What every test file starts from: a browser, a folder and a site with the package.

import { createHash } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, afterEach, test as nodeTest } from "node:test";
import { launch } from "./browser.js";
import { staticHost } from "./hosts.js";
import { dist, publish } from "./programs.js";

export const MiB = 1 << 20;
export const folder = mkdtempSync(join(tmpdir(), "baostream-web-"));
const browser = await launch();
const opened = [];

afterEach(() => Promise.all(opened.splice(0).map((thing) => thing.close())));
after(async () => {
  await browser.close();
  rmSync(folder, { recursive: true });
});

export const test = (name, body) => nodeTest(name, { timeout: 120_000 }, body);

/** Closes `thing` when the test ends. */
export async function own(thing) {
  opened.push(await thing);
  return thing;
}

export const mirror = (options) => own(staticHost(folder, options));

/** Writes and publishes `size` bytes that look random. */
export function blobFile(name, size, ...args) {
  return file(name, createHash("shake128", { outputLength: size }).update(name).digest(), ...args);
}

export function file(name, bytes, ...args) {
  writeFileSync(join(folder, name), bytes);
  return { bytes, hash: publish(join(folder, name), ...args), path: join(folder, name) };
}

export const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");

export async function newPage(options) {
  const context = await own(browser.newContext(options));
  context.setDefaultTimeout(90_000);
  return context.newPage();
}

/** A page of a site that has the package, with `inPage`'s helpers, under a worker. */
export async function sitePage({ pages, worker } = {}) {
  const index = `<video muted></video><script type="module">
    import * as baostream from "/baostream.js"; (${inPage})(baostream);</script>`;
  const site = await own(staticHost(dist, { pages: { "/": index, ...pages } }));
  const page = await newPage();
  await page.goto(site.origin);
  await page.evaluate((worker) => window.baostream.register(worker), worker);
  return Object.assign(page, { site });
}

/** Opens a blob as `window.blob`, and records its events in `window.events`. */
export function open(page, mirrors, options) {
  return page.evaluate(
    async ([mirrors, options]) => {
      window.blob = await window.baostream.open(mirrors, options);
      const events = (window.events = { tamper: [], failure: [] });
      for (const type in events)
        window.blob.addEventListener(type, ({ detail }) => events[type].push(detail));
      return window.blob.url;
    },
    [mirrors, options],
  );
}

/** Fetches `window.blob`: the status, headers, and the size and digest of what came. */
export const read = (page, headers, method) =>
  page.evaluate((init) => window.read(init), { headers, method });

/** Waits until `find` finds something in the page. */
export const until = async (page, find, argument) =>
  (await page.waitForFunction(find, argument)).jsonValue();

function inPage(baostream) {
  window.baostream = baostream;
  window.video = document.querySelector("video");
  window.drain = async (reader, parts = []) => {
    let error;
    try {
      for (let part; (part = (await reader?.read())?.value);) parts.push(part);
    } catch (caught) {
      error = caught.message;
    }
    const bytes = await new Blob(parts).arrayBuffer();
    const digest = new Uint8Array(await crypto.subtle.digest("SHA-256", bytes));
    const hex = Array.from(digest, (byte) => byte.toString(16).padStart(2, "0")).join("");
    return { size: bytes.byteLength, sha256: hex, error };
  };
  window.read = async (init) => {
    const { status, headers, body } = await window.blob.fetch(init);
    return {
      status,
      headers: Object.fromEntries(headers),
      ...(await window.drain(body?.getReader())),
    };
  };
  window.next = (target, type) =>
    new Promise((resolve, reject) => {
      target.addEventListener(type, resolve, { once: true });
      target.addEventListener("error", () => reject(new Error(target.error?.message ?? "refused")));
    });
  window.load = (url, video = window.video) =>
    window.next(Object.assign(video, { src: url }), "loadeddata");
  window.frameAt = async (time, video = window.video) => {
    video.pause();
    video.currentTime = time;
    await window.next(video, "seeked");
    const canvas = Object.assign(document.createElement("canvas"), { width: 160, height: 90 });
    // "seeked" can come before the new frame does. There are ten frames in a second.
    for (let isThere = false; !isThere; await new Promise(requestAnimationFrame)) {
      const frame = new VideoFrame(video);
      isThere = Math.round(frame.timestamp / 1e5) === Math.floor(time * 10);
      canvas.getContext("2d").drawImage(frame, 0, 0);
      frame.close();
    }
    return canvas.toDataURL();
  };
}
