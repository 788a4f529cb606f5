// Pins: data under its own names, verified by one file beside it.

import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { mkdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { folder, mirror, open, sitePage, test } from "../harness/index.js";
import { pin, publish } from "../harness/programs.js";

const NAME = "a #1+é.bin";
const bytes = randomBytes(300_000);
const tree = join(folder, "pinned");
mkdirSync(join(tree, "sub"), { recursive: true });
writeFileSync(join(tree, "sub", NAME), bytes);
writeFileSync(join(tree, "b.txt"), "small");
const hash = publish(tree);

/** Ten bytes from offset 200,000 of the file at `path`, or with none of the blob. */
function part(page, path) {
  return page.evaluate(async (path) => {
    const init = { headers: { range: "bytes=200000-200009" } };
    const response = await (path ? window.blob.fetch(path, init) : window.blob.fetch(init));
    return [...new Uint8Array(await response.arrayBuffer())];
  }, path);
}

test("a folder's pin gives its files from beside it, and names a place that lies", async () => {
  const page = await sitePage({ worker: null });
  const host = await mirror();
  await open(page, `${host.origin}/pinned.pin`, { hash }, "openFolder");
  const paths = await page.evaluate(() => window.blob.files.map(({ path }) => path));
  assert.deepEqual(paths, ["b.txt", `sub/${NAME}`]);
  assert.deepEqual(await part(page, `sub/${NAME}`), [...bytes.subarray(200_000, 200_010)]);
  assert.ok(host.log.every(({ path }) => path.startsWith("/pinned") && !path.endsWith(".obao")));
  const urls = await page.evaluate(() => window.blob.mirrors.map(({ url }) => url));
  assert.deepEqual(urls, [`${host.origin}/pinned/`, `${host.origin}/pinned.pin`]);

  const liar = await mirror({ flip: 200_001 });
  await open(page, `${liar.origin}/pinned.pin/sub/${encodeURIComponent(NAME)}`, { hash });
  await assert.rejects(part(page));
  await open(page, `${host.origin}/pinned.pin`, { hash: "0".repeat(64) }, "openFolder").then(
    () => assert.fail("it took a pin of other content"),
    (error) => assert.match(error.message, /not the hash that was given/),
  );
});

test("a file's pin leads to another host", async () => {
  const page = await sitePage();
  const place = await mirror();
  const host = await mirror();
  const url = `${place.origin}/pinned/sub/${encodeURIComponent(NAME)}`;
  const fileHash = await pin(url, "-o", join(folder, "file.pin"));
  await open(page, `${host.origin}/file.pin`, { hash: fileHash, worker: true });
  assert.deepEqual(await part(page), [...bytes.subarray(200_000, 200_010)]);
  assert.ok(host.log.every(({ path }) => path === "/file.pin"));
});
