// What every test file starts from: a browser, a folder and a site with the package.

import assert from "node:assert/strict";
import { AsyncLocalStorage } from "node:async_hooks";
import { createHash } from "node:crypto";
import { mkdtempSync, rmSync, writeFileSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, test as nodeTest } from "node:test";
import { setTimeout } from "node:timers/promises";
import { engine, launch, launchDebugged } from "./browser.js";
import { staticHost } from "./hosts.js";
import { dist, publish } from "./programs.js";

export const MiB = 1 << 20;
export const folder = mkdtempSync(join(tmpdir(), "baostream-web-"));
export const PATIENCE = (process.env.PATIENCE ?? 90) * 1000;
/** What the running test has opened. Some tests run side by side. */
const opened = new AsyncLocalStorage();
/** The browsers start when a test first needs them. */
let browser, debugged;

after(async () => {
  await Promise.all([browser?.close(), debugged?.close()]);
  rmSync(folder, { recursive: true });
});

export function test(name, body, options) {
  return nodeTest(name, { timeout: 2 * PATIENCE, ...options }, (context) => {
    const things = [];
    context.after(() => Promise.all(things.map((thing) => thing.close())));
    return opened.run(things, body);
  });
}

/** A test that runs only in some engines. In the others it is listed as skipped, with the `reason`. */
export function testIn(engines, reason, name, body) {
  return test(name, body, { skip: !engines.includes(engine) && reason });
}

export const testDebugged = (name, body) => testIn(["chromium"], "needs Playwright", name, body);

/** Closes `thing` when the test ends. */
export async function own(thing) {
  opened.getStore().push(await thing);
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

/** The browser under test. */
export async function sharedBrowser() {
  browser ??= await launch();
  return browser;
}

/** A page in Chromium under Playwright. */
export async function debuggedPage(options) {
  debugged ??= await launchDebugged();
  const context = await own(debugged.newContext(options));
  context.setDefaultTimeout(PATIENCE);
  return context.newPage();
}

/**
 * A page with `inPage`'s helpers, on a site of its own that has the files of `root`. Unless
 * `worker` is null, that controls it. Without `isDebugged`, it replaces the test's last page.
 */
export async function sitePage({
  pages,
  worker,
  root = dist,
  head = "",
  hasPackage = true,
  isDebugged,
} = {}) {
  if (!isDebugged) await sharedBrowser();
  const helpers = `<script type="module">
    import * as baostream from "/baostream.js"; (${inPage})(baostream);</script>`;
  const scripts = (hasPackage ? helpers : "") + (isDebugged ? "" : browser.remote);
  const index = `<!doctype html>${head}<video muted></video>${scripts}`;
  const site = await own(staticHost(root, { pages: { "/": index, ...pages } }));
  const page = isDebugged ? await debuggedPage() : await browser.goto(site.origin);
  if (isDebugged) await page.goto(site.origin);
  if (worker !== null) await page.evaluate((worker) => window.baostream.register(worker), worker);
  return Object.assign(page, { site, pid: browser?.pid });
}

/** Opens a blob as `window.blob`, and records its events in `window.events`. */
export function open(page, mirrors, options = {}, opener = "open") {
  return page.evaluate(
    async ([mirrors, options, opener]) => {
      window.blob = await window.baostream[opener](mirrors, options);
      const events = (window.events = { tamper: [], failure: [] });
      for (const type in events)
        window.blob.addEventListener(type, ({ detail }) => events[type].push(detail));
      return navigator.serviceWorker.controller && window.blob.url;
    },
    [mirrors, options, opener],
  );
}

/** Fetches `window.blob`: the status, headers, and the size and digest of what came. */
export const read = (page, headers, method) =>
  page.evaluate((init) => window.read(init), { headers, method });

/** A page that has opened the file `name` on a mirror, and that mirror. */
export async function reading(name, { hash, worker }, options, site) {
  const [page, host] = [await sitePage(site), await mirror(options)];
  await open(page, `${host.origin}/${name}`, { hash, worker });
  return [page, host];
}

export function assertBody({ size, sha256: digest, error }, bytes, label) {
  assert.deepEqual([size, digest, error], [bytes.length, sha256(bytes), undefined], label);
}

/** Waits until `find` finds something in the page. */
export async function until(page, find, argument) {
  for (const deadline = Date.now() + PATIENCE; Date.now() < deadline; await setTimeout(25)) {
    const found = await page.evaluate(find, argument);
    if (found) return found;
  }
  throw new Error(`waited in vain for ${find}`);
}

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
  window.isWhole = (size) => window.blob.verified.some(({ start, end }) => end - start === size);
  window.next = (target, type) =>
    new Promise((resolve, reject) => {
      target.addEventListener(type, resolve, { once: true });
      target.addEventListener("error", () => reject(new Error(target.error?.message ?? "refused")));
    });
  window.load = (url, video = window.video) =>
    window.next(Object.assign(video, { src: url }), "loadeddata");
  window.seek = (time, video) => {
    video.pause();
    video.currentTime = time;
    return window.next(video, "seeked");
  };
  window.picture = (video) => {
    const canvas = Object.assign(document.createElement("canvas"), { width: 160, height: 90 });
    canvas.getContext("2d").drawImage(video, 0, 0);
    return canvas.toDataURL();
  };
}
