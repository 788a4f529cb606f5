// Folders: their lists and members, and HLS under one hash.

import assert from "node:assert/strict";
import { mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { build } from "esbuild";
import { blobFile, folder, mirror, open, read, sitePage, test, until } from "../harness/index.js";
import { dist, makeHls, publish, web } from "../harness/programs.js";

const NAME = "a #1 é%41.vtt";
const tree = join(folder, "tree");
mkdirSync(join(tree, "sub"), { recursive: true });
writeFileSync(join(tree, "sub", NAME), "first");
writeFileSync(join(tree, "b.html"), "second");
const hash = publish(tree, "--out", folder);

const hls = join(folder, "hls");
makeHls(hls);
const list = readFileSync(join(hls, "list.m3u8"), "utf8");
writeFileSync(join(hls, "outside.m3u8"), list.replace("list0.ts", "http://127.0.0.1/list0.ts"));
const stream = publish(hls, "--out", folder);
const { outputFiles } = await build({
  stdin: {
    contents: `export { default as Hls } from "hls.js"; export * from "${dist}/hls.js";`,
    resolveDir: web,
  },
  bundle: true,
  format: "esm",
  write: false,
});
const pages = { "/player.js": outputFiles[0].text };

test("a folder lists its files and reads them, with no worker", async () => {
  const [page, host] = [await sitePage({ worker: null }), await mirror()];
  const paths = () => page.evaluate(() => window.blob.files.map(({ path, size }) => [path, size]));
  const text = (path) =>
    page.evaluate(async (path) => (await window.blob.fetch(path)).text(), path);
  await open(page, `${host.origin}/`, { hash }, "openFolder");
  assert.deepEqual(await paths(), [
    ["b.html", 6],
    [`sub/${NAME}`, 5],
  ]);
  assert.equal(await text(`sub/${NAME}`), "first");

  await open(page, `${host.origin}/dirs/${hash}/sub/`, {}, "openFolder");
  assert.deepEqual(await paths(), [[NAME, 5]]);
  const opened = async (path) => (await (await window.blob.open(path)).fetch()).text();
  assert.equal(await page.evaluate(opened, NAME), "first");
  for (const path of ["../b.html", "..", "nothing"]) await assert.rejects(text(path), /no member/);
});

test("a directory's members are found by relative URLs", async () => {
  const [page, host] = [await sitePage(), await mirror()];
  const url = await open(page, `${host.origin}/dirs/${hash}/sub/${encodeURIComponent(NAME)}`);
  const get = (path) =>
    page.evaluate(async (url) => {
      const response = await fetch(url);
      return [response.status, response.headers.get("content-type"), await response.text()];
    }, new URL(path, url).href);
  assert.deepEqual(await get(""), [200, "text/vtt", "first"]);
  assert.deepEqual(await get("../b.html"), [200, "application/octet-stream", "second"]);
  assert.equal((await get("nothing"))[0], 404);

  const plain = publish(blobFile("plain", 50_000).path, "--out", folder);
  await open(page, `${host.origin}/dirs/${plain}/a`);
  await assert.rejects(read(page), /not a directory/);
});

test("a file that is changed at its very start is tampering, and its path is named", async () => {
  const source = join(folder, "changed");
  const names = [`<b>"small".ts`, "large.ts"];
  mkdirSync(source);
  writeFileSync(join(source, names[0]), Buffer.alloc(1000, "small"));
  writeFileSync(join(source, names[1]), Buffer.alloc(100_000, "large"));
  const changed = publish(source, "--out", folder);
  const [page, host] = [await sitePage({ worker: null }), await mirror()];
  await open(page, `${host.origin}/dirs/${changed}/`, {}, "openFolder");
  host.flip = 10;
  for (const [index, name] of names.entries()) {
    await assert.rejects(page.evaluate(async (name) => (await window.blob.fetch(name)).text(), name));
    const failure = await until(page, (index) => window.events.failure[index], index);
    assert.deepEqual([failure.cause, failure.tampered, failure.path], ["tampered", true, name]);
    assert.ok(failure.message.includes(JSON.stringify(name)), failure.message);
  }
  const paths = await page.evaluate(() => window.events.tamper.map(({ path }) => path));
  assert.deepEqual(paths, names);
  assert.equal(await page.evaluate(() => window.blob.mirrors[0].state), "lied");
});

async function seeksAndPlays(page) {
  await until(page, () => window.video.readyState >= 2);
  await page.evaluate(() => Object.assign(window.video, { currentTime: 6.5 }).play());
  await until(page, () => window.video.currentTime > 6.8);
}

test("playHls plays a folder with no worker, and nothing outside it", async () => {
  const [page, host] = [await sitePage({ pages, worker: null }), await mirror()];
  await open(page, `${host.origin}/dirs/${stream}/`, {}, "openFolder");
  const play = async (path) => {
    window.hls?.destroy();
    window.hls = (await import("/player.js")).playHls(window.video, window.blob, path);
    window.hls.on("hlsError", (_, { response }) => (window.refusal ??= response?.text));
  };
  await page.evaluate(play, "list.m3u8");
  await seeksAndPlays(page);
  await page.evaluate(play, "outside.m3u8");
  assert.match(await until(page, () => window.refusal), /outside the verified folder/);
});

test("hls.js plays a member's URL", async () => {
  const [page, host] = [await sitePage({ pages }), await mirror()];
  await open(page, `${host.origin}/dirs/${stream}/list.m3u8`);
  await page.evaluate(async () => {
    const player = new (await import("/player.js")).Hls();
    player.loadSource(window.blob.url);
    player.attachMedia(window.video);
  });
  await seeksAndPlays(page);
});
