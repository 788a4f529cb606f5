// Bad input, and what a blob and a mirror must not be able to do.

import assert from "node:assert/strict";
import { file, mirror, open, read, sitePage, test, testDebugged } from "../harness/index.js";

const RUN = "globalThis.ran = true; new BroadcastChannel('ran').postMessage(1);";
const script = file("a.js", RUN);
const html = file("a.html", `<!doctype html><script>${RUN}</script>`);
const svg = file("a.svg", `<svg xmlns="http://www.w3.org/2000/svg"><script>${RUN}</script></svg>`);

/** A URL for the worker, written without `open`. */
function craft(page, options) {
  return `${page.site.origin}/.baostream/${Buffer.from(JSON.stringify(options)).toString("base64url")}/`;
}

test("bad arguments are refused with the cause", async () => {
  const page = await sitePage();
  const [url, { hash }] = [`${(await mirror()).origin}/a.js`, script];
  for (const [mirrors, options, cause] of [
    [[], { hash }, /at least one mirror/],
    [url, {}, /no hash was given/],
    [url, { hash: hash.slice(1) }, /this has 63/],
    [url, { hash: 7 }, /must be text/],
    [`${url}#blake3=${html.hash}`, { hash }, /two hashes/],
    [[url, "cdn.example/a.js"], { hash }, /mirror 2: a URL starts with http/],
    ["javascript:alert(1)", { hash }, /starts with http/],
    [url.replace("//", "//user:secret@"), { hash }, /^(?!.*secret).*password/s],
    [url, { hash, type: "text/html" }, /not "text\/html"/],
  ]) {
    await assert.rejects(open(page, mirrors, options), cause);
  }
});

test("a hash and a URL may be written as people paste them", async () => {
  const page = await sitePage();
  const url = `${(await mirror()).origin}/a.js`;
  for (const [mirrors, options] of [
    [` ${url}\n`, { hash: ` BLAKE3:${script.hash.toUpperCase()}\r\n` }],
    [`${url}?key=a&b=%2F#blake3=${script.hash}`, { hash: "", type: 'Video/MP4; codecs="avc1"' }],
  ]) {
    await open(page, mirrors, options);
    assert.equal((await read(page)).size, RUN.length);
    assert.deepEqual(await page.evaluate(() => [window.blob.hash, window.blob.mirrors[0].url]), [
      script.hash,
      url,
    ]);
  }
});

test("a blob never runs as script, whoever writes its URL", async () => {
  const [page, host] = [await sitePage(), await mirror()];
  await page.evaluate(
    () => void (new BroadcastChannel("ran").onmessage = () => (window.ran = true)),
  );
  for (const [name, { hash }, active] of [
    ["a.js", script, "text/javascript"],
    ["a.html", html, "text/html"],
    ["a.svg", svg, "image/svg+xml"],
  ]) {
    const urlWith = (type) => craft(page, { mirrors: [`${host.origin}/${name}`], hash, type });
    const headersOf = (url) =>
      page.evaluate(async (url) => Object.fromEntries((await fetch(url)).headers), url);
    for (const [type, served] of [
      [undefined, "application/octet-stream"],
      [`video/mp4;, ${active}`, "video/mp4"],
      [active, "application/problem+json"],
      [`video/mp4, ${active}`, "application/problem+json"],
    ]) {
      const headers = await headersOf(urlWith(type));
      assert.equal(headers["content-type"], served);
      assert.equal(headers["x-content-type-options"], "nosniff");
      assert.match(headers["content-security-policy"], /^sandbox;/);
    }

    host.log.length = 0;
    const outcomes = await page.evaluate((url) => {
      const ending = (target) =>
        new Promise((resolve) => {
          for (const type of ["load", "error"]) target.addEventListener(type, () => resolve(type));
        });
      const add = (tag) =>
        ending(document.body.appendChild(Object.assign(document.createElement(tag), { src: url })));
      const imported = import(url).then(
        () => "load",
        () => "error",
      );
      return Promise.all([add("script"), imported, ending(new Worker(url))]);
    }, urlWith());
    assert.deepEqual(outcomes, ["error", "error", "error"]);
    assert.deepEqual(host.log, [], "it is refused before any mirror is asked");
  }
  assert.equal(await page.evaluate(() => window.ran), undefined);
});

testDebugged("a blob cannot be opened as a frame or a page", async () => {
  const [page, host] = [await sitePage({ isDebugged: true }), await mirror()];
  const url = craft(page, { mirrors: [`${host.origin}/a.html`], hash: html.hash });
  const framed = page.waitForResponse(url);
  await page.evaluate(
    (src) => document.body.append(Object.assign(document.createElement("iframe"), { src })),
    url,
  );
  assert.equal((await framed).status(), 403);
  assert.equal((await page.goto(url)).status(), 403);
  assert.deepEqual(host.log, []);
});

test("a mirror gets no cookie and no referrer, even on the site's own origin", async () => {
  const page = await sitePage();
  await page.evaluate(() => (document.cookie = "session=1"));
  await open(page, `${page.site.origin}/account`, { hash: script.hash });
  await assert.rejects(read(page), /has no proof/);
  const { headers } = page.site.log.find(({ path }) => path.startsWith("/account"));
  assert.deepEqual([headers.cookie, headers.referer], [undefined, undefined]);
});

test("a damaged URL gets an error from the worker", async () => {
  const page = await sitePage();
  for (const path of ["", "x", "!/", "e30/"]) {
    assert.equal(
      await page.evaluate(async (path) => (await fetch(`/.baostream/${path}`)).status, path),
      400,
    );
  }
});

test("register names a worker that cannot serve the page, and replaces an old one", async () => {
  const imports = 'importScripts("/baostream-worker.js")';
  const pages = {
    "/js/worker.js": imports,
    "/new.js": imports,
    "/broken.js": "oninstall = (e) => e.waitUntil(Promise.reject())",
  };
  const page = await sitePage({ pages });
  const register = (script) => page.evaluate((script) => window.baostream.register(script), script);
  await assert.rejects(register("/js/worker.js"), /cannot control this page/);
  await assert.rejects(register("/broken.js"), /failed to install/);
  await register("/new.js");
  assert.match(await page.evaluate(() => navigator.serviceWorker.controller.scriptURL), /new\.js$/);
});
