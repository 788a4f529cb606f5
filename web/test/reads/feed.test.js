// Feeds: which one is believed, and following a file that grows.

import assert from "node:assert/strict";
import { mkdirSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { makeCertifiedKey, makeKey, signFeed } from "../harness/feeds.js";
import { staticHost } from "../harness/hosts.js";
import {
  assertBody,
  folder,
  mirror,
  open,
  own,
  sitePage,
  test,
  testDebugged,
  until,
} from "../harness/index.js";
import { publish } from "../harness/programs.js";

const [key, otherKey] = [makeKey(join(folder, "key")), makeKey(join(folder, "other"))];
const { signer } = key;

/** Publishes `text` on `site`, and signs a feed of it. */
function release(text, fields, { site = folder, by = key } = {}) {
  writeFileSync(join(folder, "content"), text);
  const hash = publish(join(folder, "content"), "--out", site);
  signFeed(site, by, { hash, size: text.length, ...fields });
}

/** The same for a checkpoint of a growing file of one group, which has no tree. */
function checkpoint(text, name, sequence) {
  const run = String(sequence).padStart(32, "0");
  mkdirSync(join(folder, "feeds"), { recursive: true });
  writeFileSync(join(folder, "feeds", `${name}~${run}.data`), text);
  release(text, { name, sequence, kind: "growing", run, edge: "" });
}

const content = (page) => page.evaluate(() => new Response(window.blob.stream()).text());

test("the newest good feed is taken, and a forged one is reported", async () => {
  const sites = ["old", "forged"].map((name) => join(folder, name));
  release("one", { name: "app", sequence: 1 }, { site: sites[0] });
  release("evil", { name: "app", sequence: 3 }, { site: sites[1], by: otherKey });
  release("two", { name: "app", sequence: 2 });
  const page = await sitePage({ worker: null });
  const hosts = await Promise.all([...sites, folder].map((site) => own(staticHost(site))));
  const urls = hosts.map(({ origin }) => `${origin}/feeds/app`);
  await open(page, urls, { signer, follow: true }, "openFeed");
  await until(page, () => window.blob.state.sequence === 2);
  assert.equal(await content(page), "two");

  await assert.rejects(open(page, urls[1], { signer }, "openFeed"), /signed by another key/);
  await assert.rejects(open(page, urls[0], { signer }, "openFeed"), /older than one seen before/);
});

test("a certified key and a spare root are believed, and a revoked key is not", async () => {
  const [first, second] = [1, 2].map((it) => makeCertifiedKey(join(folder, `ci${it}`), key, it));
  const [page, { origin }] = [await sitePage({ worker: null }), await mirror()];
  const options = { signer: signer + otherKey.signer };
  const read = async (text, fields, by) => {
    release(text, { name: "keys", ...fields }, { by });
    await open(page, `${origin}/feeds/keys`, options, "openFeed");
    return content(page);
  };
  const stolen = { serial: 1, sequence: 2 ** 53 - 1 };
  assert.equal(await read("stolen", stolen, first), "stolen");
  assert.equal(await read("mended", { serial: 2, sequence: 1 }, second), "mended");
  await assert.rejects(read("stolen", stolen, first), /is revoked/);
  assert.equal(await read("spare", { sequence: 1, time: 2 }, otherKey), "spare");
});

test("a feed that is not to be believed is refused with the cause", async () => {
  release("old", { name: "expired", sequence: 1, expires: 2 });
  writeFileSync(join(folder, "feeds", "huge"), Buffer.alloc(1 << 20));
  const [page, { origin }] = [await sitePage({ worker: null }), await mirror()];
  const refusal = ([url, signer]) =>
    window.baostream.openFeed(url, { signer }).catch((it) => `${it.cause?.cause}: ${it.message}`);
  for (const [path, given, expected] of [
    ["feeds/expired", signer, /^stale-feed: .* expired/],
    ["feeds/huge", signer, /^bad-feed: .* more than 16 KiB/],
    ["feeds/nothing", signer, /^not-found/],
    ["feeds/expired", "", /needs its signer's public key/],
    ["feeds/expired", "hello", /a signer is one public key/],
    ["expired", signer, /names no feed/],
  ]) {
    assert.match(await page.evaluate(refusal, [`${origin}/${path}`, given]), expected);
  }
});

test("a follower gets what is appended, and stops if the file is rewritten", async () => {
  checkpoint("one ", "log", 1);
  const [page, { origin }] = [await sitePage({ worker: null }), await mirror()];
  await open(page, `${origin}/feeds/log`, { signer, follow: true }, "openFeed");
  await page.evaluate(() => void (window.reader = window.blob.stream().getReader()));
  const next = () =>
    page.evaluate(async () => new TextDecoder().decode((await window.reader.read()).value));
  assert.equal(await next(), "one ");
  checkpoint("one two ", "log", 2);
  assert.equal(await next(), "two ");
  checkpoint("one TWO three", "log", 3);
  await assert.rejects(next(), /does not start with the 8 bytes/);
});

test("a range of a growing file waits for its end, and must extend the state that is given", async () => {
  checkpoint("one ", "range", 1);
  const [page, { origin }] = [await sitePage({ worker: null }), await mirror()];
  await open(page, `${origin}/feeds/range`, { signer, follow: true }, "openFeed");
  await page.evaluate(() => {
    const since = window.blob.state;
    window.part = (start, end) => window.drain(window.blob.stream({ start, end, since }).getReader());
    window.early = window.part(2, 6);
  });
  checkpoint("one two ", "range", 2);
  assertBody(await page.evaluate(() => window.early), "e tw");
  checkpoint("ONE two three", "range", 3);
  await until(page, () => window.blob.state.sequence === 3);
  assert.match((await page.evaluate(() => window.part(8, 9))).error, /does not start with/);
});

test("a follower rides out a failed poll, and a feed that comes before its file", async () => {
  checkpoint("one ", "early", 1);
  const [page, host] = [await sitePage({ worker: null }), await mirror()];
  await open(page, `${host.origin}/feeds/early`, { signer, follow: true }, "openFeed");
  const { cors } = host;
  host.cors = {};
  await until(page, () => window.blob.mirrors[0].cause === "cors");
  host.cors = cors;
  await until(page, () => window.blob.mirrors[0].state === "good");
  assert.deepEqual(await page.evaluate(() => window.events.failure), []);

  const data = join(folder, "feeds", `early~${"1".padStart(32, "0")}.data`);
  renameSync(data, `${data}.away`);
  await page.evaluate(() => void (window.part = window.blob.stream().getReader().read()));
  await until(page, () => window.events.failure.length > 0);
  renameSync(`${data}.away`, data);
  const text = await page.evaluate(async () => new TextDecoder().decode((await window.part).value));
  assert.equal(text, "one ");
});

testDebugged("a feed is followed through a worker that the browser stops", async () => {
  checkpoint("one ", "stopped", 1);
  const [page, { origin }] = [await sitePage({ isDebugged: true }), await mirror()];
  await open(page, `${origin}/feeds/stopped`, { signer, follow: true, worker: true }, "openFeed");
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("ServiceWorker.enable");
  await devtools.send("ServiceWorker.stopAllWorkers");
  release("one two", { name: "stopped", sequence: 2 });
  await until(page, () => window.blob.state.isFinal);
  assert.equal(await content(page), "one two");
});
