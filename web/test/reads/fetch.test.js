// Verified reads: ranges, faulty mirrors, pace and memory.

import assert from "node:assert/strict";
import { closeSync, openSync, writeSync } from "node:fs";
import { join } from "node:path";
import { pipeline } from "node:stream/promises";
import { engine } from "../harness/browser.js";
import { listen } from "../harness/hosts.js";
import {
  MiB,
  assertBody,
  blobFile,
  file,
  folder,
  mirror,
  open,
  own,
  read,
  reading,
  sha256,
  sitePage,
  test,
  testIn,
  until,
} from "../harness/index.js";
import { publish, serve } from "../harness/programs.js";

const N = 3 * MiB + 17;
const data = blobFile("data.bin", N);

/** Zeros, apart from a mark across `line` and one at the end. Most systems store no more. */
function sparseFile(name, line) {
  const [path, size] = [join(folder, name), line + 5 * MiB];
  const descriptor = openSync(path, "w");
  writeSync(descriptor, "across the line", line - 7);
  writeSync(descriptor, "the end", size - 7);
  closeSync(descriptor);
  return { path, size, hash: publish(path) };
}

/** With no thread of its own, the verifier runs in the page, where its memory can be seen. */
const WATCH_MEMORY = `<script>
  window.Worker = undefined;
  const { Instance } = WebAssembly;
  WebAssembly.Instance = function (module) { return (window.instance = new Instance(module)); };
</script>`;

test("ranges and conditions are as RFC 9110 says", async () => {
  const blobs = { [N]: data, 0: blobFile("0", 0), 1: blobFile("1", 1) };
  const [page, host] = [await sitePage(), await mirror()];
  const etag = `"${data.hash}"`;
  for (const [size, headers, status, start = 0, end = status === 200 ? size : 0] of [
    [N, {}, 200],
    [N, { range: "bytes=0-0" }, 206, 0, 1],
    [N, { range: "bytes=0-" }, 206, 0, N],
    [N, { range: `bytes=0-${N + 9}` }, 206, 0, N],
    [N, { range: "BYTES=16383-1000000" }, 206, 16383, 1000001],
    [N, { range: "bytes=-5" }, 206, N - 5, N],
    [N, { range: `bytes=-${N + 9}` }, 206, 0, N],
    [N, { range: "bytes=9-99999999999999999999" }, 206, 9, N],
    [N, { range: `bytes=${N}-` }, 416],
    [N, { range: "bytes=-0" }, 416],
    [N, { range: "bytes=99999999999999999999-" }, 416],
    [N, { range: "bytes=5-2" }, 200],
    [N, { range: "lines=1-2" }, 200],
    [N, { range: "bytes=0-1,5-6" }, 200],
    [N, { range: `bytes=${N}-,5-6` }, 206, 5, 7],
    [N, { range: "bytes=1-2", "if-range": etag }, 206, 1, 3],
    [N, { range: "bytes=1-2", "if-range": `W/${etag}` }, 200],
    [N, { "if-none-match": `"x", W/${etag}` }, 304],
    [N, { "if-match": '"x"' }, 412],
    [0, {}, 200],
    [0, { range: "bytes=0-" }, 200],
    [0, { range: "bytes=-1" }, 200],
    [1, { range: "bytes=0-" }, 206, 0, 1],
    [1, { range: "bytes=1-" }, 416],
  ]) {
    const label = JSON.stringify([size, headers]);
    await open(page, `${host.origin}/${size === N ? "data.bin" : size}`, {
      hash: blobs[size].hash,
    });
    const answer = await read(page, headers);
    assert.equal(answer.status, status, label);
    assertBody(answer, blobs[size].bytes.subarray(start, end), label);
    const range = { 206: `bytes ${start}-${end - 1}/${size}`, 416: `bytes */${size}` }[status];
    assert.equal(answer.headers["content-range"], range, label);
    if (status < 300) assert.equal(answer.headers["content-length"], String(end - start), label);
  }
});

test("HEAD gives the verified size, and other methods are refused", async () => {
  const [page] = await reading("data.bin", data);
  const { status, headers, size } = await read(page, { range: "bytes=0-0" }, "HEAD");
  assert.deepEqual([status, headers["content-length"], size], [200, String(N), 0]);
  assert.equal(await until(page, () => window.blob.size), N);
  await assert.rejects(read(page, {}, "PUT"), /can only be read/);
});

test("progress adds up to the whole blob, whatever the group size", async () => {
  for (const group of ["1k", "16k", "1m"]) {
    const blob = blobFile(group, N, "--group", group);
    const [page] = await reading(group, blob);
    assertBody(await read(page), blob.bytes);
    await until(page, (size) => window.isWhole(size), N);
    assert.deepEqual(await page.evaluate(() => window.blob.verified), [{ start: 0, end: N }]);
    assert.ok((await page.evaluate(() => window.blob.mirrors[0].bytes)) >= N);
  }
});

testIn(["chromium"], "is slow, and the same wasm in all", "offsets pass 2^32", async () => {
  const [page, huge] = [await sitePage(), sparseFile("huge.bin", 2 ** 32)];
  for (const url of [`${(await mirror()).origin}/huge.bin`, (await own(serve(huge.path))).url]) {
    await open(page, url, { hash: huge.hash });
    const answer = await read(page, { range: "bytes=4294967289-4294967303" });
    assertBody(answer, "across the line");
    assert.equal(answer.headers["content-range"], `bytes 4294967289-4294967303/${huge.size}`);
    assertBody(await read(page, { range: "bytes=-7" }), "the end");
    await until(page, (size) => window.blob.verified.at(-1)?.end === size, huge.size);
  }
});

test("a body breaks before a wrong byte, and never just ends", async () => {
  const [page] = await reading("data.bin", data, { flip: 2 * MiB + 5 });
  const { size, sha256: digest, error } = await read(page);
  assert.ok(error && size <= 2 * MiB);
  assert.equal(digest, sha256(data.bytes.subarray(0, size)));
  assert.equal((await until(page, () => window.events.failure[0])).tampered, true);
  await assert.rejects(
    read(page, { range: `bytes=${2 * MiB}-` }),
    /sent wrong data at offset 2097152/,
  );
  assert.equal(await page.evaluate(() => window.events.tamper.length), 1);
});

test("however a tampered body is read, its error has the failure as its cause", async () => {
  const causes = async (range) => {
    const fetch = () => window.blob.fetch({ headers: { range } });
    const reads = [
      async () => (await fetch()).arrayBuffer(),
      async () => (await fetch()).text(),
      async () => (await fetch()).clone().blob(),
      async () => (await fetch()).body.pipeTo(new WritableStream()),
    ];
    const causes = [];
    for (const read of reads) await read().catch((error) => causes.push(error.cause?.cause));
    return causes;
  };
  for (const [worker, head] of [[false], [false, WATCH_MEMORY], [true]]) {
    const [page] = await reading("data.bin", { ...data, worker }, { flip: MiB }, { head });
    const range = `bytes=${MiB - 100_000}-${MiB + 9}`;
    assert.deepEqual(await page.evaluate(causes, range), Array(4).fill("tampered"));
  }
});

test("a read is verified off the page's thread, but for Firefox and a page that forbids it", async () => {
  const watch = WATCH_MEMORY.replace("window.Worker = undefined;", "");
  const policy = `<meta http-equiv="Content-Security-Policy" content="worker-src 'self'">`;
  for (const [head, isInPage] of [
    [watch, engine === "firefox"],
    [policy + watch, true],
  ]) {
    const [page] = await reading("data.bin", data, {}, { head, worker: null });
    assertBody(await read(page), data.bytes);
    assert.equal(await page.evaluate(() => "instance" in window), isInPage);
  }
});

test("a false length is never shown", async () => {
  const short = file("short.bin", data.bytes.subarray(0, N - 1));
  const [page] = await reading("short.bin", data);
  assert.notEqual(short.hash, data.hash);
  await assert.rejects(read(page, {}, "HEAD"), /match the hash/);
  await assert.rejects(read(page, { range: `bytes=${N - 1}-` }), /match the hash/);
  await until(page, () => window.events.failure[0]);
  assert.equal(await page.evaluate(() => window.blob.size), undefined);
});

const testCached = (name, body) => testIn(["chromium"], "needs ranges from a cache", name, body);

testCached("a bad block in the HTTP cache is fetched again past the cache", async () => {
  const [page, host] = await reading("data.bin", data, { flip: MiB, maxAge: "1d" });
  const url = `${host.origin}/data.bin`;
  const plainly = () =>
    page.evaluate(async (url) => window.drain((await fetch(url)).body.getReader()), url);
  const poisoned = await plainly();
  host.flip = undefined;
  assert.notEqual(poisoned.sha256, sha256(data.bytes));
  assert.deepEqual(await plainly(), poisoned, "the cache holds the bad block");

  assertBody(await read(page), data.bytes);
  assert.ok(host.log.some(({ headers }) => headers["cache-control"] === "no-cache"));
  await until(page, (size) => window.isWhole(size), N);
  const { events, mirrors } = await page.evaluate(() => ({
    events: window.events,
    mirrors: window.blob.mirrors,
  }));
  assert.deepEqual([events.tamper.length, events.failure, mirrors[0].state], [1, [], "good"]);
});

test("a refused block is reported once, though another mirror makes up for it", async () => {
  for (let round = 0; round < 5; round++) {
    const [page, bad, good] = [await sitePage(), await mirror({ flip: 100_000 }), await mirror()];
    await open(page, [`${bad.origin}/data.bin`, `${good.origin}/data.bin`], { hash: data.hash });
    assertBody(await read(page), data.bytes);
    await until(page, (size) => window.isWhole(size), N);
    const refused = bad.log.filter(
      ({ isData, start, last }) => isData && start <= 100_000 && last >= 100_000,
    );
    // On a busy machine the first mirror may lose its turn, or its second try, to the other.
    const { tamper } = await page.evaluate(() => window.events);
    assert.ok(tamper.length <= Math.min(1, refused.length));
    if (refused.length < 2) continue;
    assert.deepEqual(
      tamper.map(({ url }) => url),
      [`${bad.origin}/data.bin`],
    );
    return;
  }
  assert.fail("the changed byte was never met");
});

test("mirrors that are down, empty or silent are passed over", async () => {
  const [down, silent, good] = [await mirror(), await mirror({ hang: [0, N] }), await mirror()];
  down.close();
  const page = await sitePage();
  const urls = [
    `${down.origin}/data.bin`,
    `${good.origin}/gone`,
    `${silent.origin}/data.bin`,
    `${good.origin}/data.bin`,
  ];
  await open(page, urls, { hash: data.hash });
  assertBody(await read(page), data.bytes);
  await until(
    page,
    () => window.blob.mirrors[3].state === "good" && window.blob.mirrors[0].state === "failing",
  );
  assert.deepEqual(await page.evaluate(() => window.events), { tamper: [], failure: [] });
});

test("missing CORS headers are named as the cause", async () => {
  const [page, host] = await reading("data.bin", data, {
    cors: { "access-control-allow-origin": "*" },
  });
  await assert.rejects(read(page), /must expose Content-Range/);
  host.cors = {};
  await assert.rejects(read(page), /CORS does not allow it/);
  assert.equal((await until(page, () => window.events.failure[1])).tampered, false);
});

test("an aborted fetch drops its requests, before its first byte and after", async () => {
  const [page, host] = await reading("data.bin", data, { hang: [MiB / 4, 2 * MiB] });
  for (const [start, hasBytes] of [
    [0, true],
    [MiB, false],
  ]) {
    // The range fits the first window, so nothing is asked for after its last byte.
    const last = start + MiB / 2 - 1;
    await page.evaluate(
      async ([range, hasBytes]) => {
        window.abort = new AbortController();
        const response = await window.blob.fetch({
          headers: { range },
          signal: window.abort.signal,
        });
        const reader = response.body.getReader();
        if (hasBytes) await reader.read();
        window.rest = window.drain(reader);
      },
      [`bytes=${start}-${last}`, hasBytes],
    );
    // Chromium can lose the abort of a request that it has yet to send.
    await host.hung(last);
    const { error } = await page.evaluate(() => (window.abort.abort(), window.rest));
    assert.match(error, /abort/);
    await host.dropped();
  }
});

test("a reader that pauses holds up its mirror, and memory stays bounded", async () => {
  const long = sparseFile("long.bin", 256 * MiB);
  const [page, host] = await reading("long.bin", long, {}, { head: WATCH_MEMORY });
  const take = (count) =>
    page.evaluate(async (count) => {
      const reader = (await window.blob.fetch()).body.getReader();
      while (count > 0) count -= (await reader.read()).value.length;
      (window.paused ??= []).push(reader);
    }, count);
  await take(20 * MiB);
  // In the time that this takes, a mirror that was not held up would get far ahead.
  await open(page, `${(await mirror()).origin}/long.bin`, { hash: long.hash });
  await take(128 * MiB);
  const asked = host.log
    .filter(({ isData, start }) => isData && start < 256 * MiB)
    .map(({ last }) => last);
  // Up to 32 MiB are read ahead, and the last request may be as long again.
  assert.ok(Math.max(...asked) < 88 * MiB, `asked up to ${Math.max(...asked)}`);
  const memory = await page.evaluate(() => window.instance.exports.memory.buffer.byteLength);
  assert.ok(memory < 64 * MiB, `${memory} bytes of memory`);
});

test("a mirror whose answer never ends is cut off", async () => {
  const zeros = Buffer.alloc(MiB);
  const honest = await mirror();
  let [sent, unended] = [0, 0];
  // It ignores ranges and has the right bytes at first, so that its answer is kept.
  const endless = await own(
    listen(async (request, response) => {
      response.setHeader("access-control-allow-origin", "*");
      if (request.url.endsWith(".obao")) {
        return response.writeHead(307, { location: honest.origin + request.url }).end();
      }
      unended++;
      const body = async function* () {
        for (yield data.bytes; ; sent += MiB) yield zeros;
      };
      await pipeline(body, response).catch(() => unended--);
    }),
  );
  const page = await sitePage({ head: WATCH_MEMORY });
  await open(page, `${endless.origin}/data.bin`, { hash: data.hash });
  await page.evaluate(async () => void (window.response = await window.blob.fetch()));
  await until(page, () => window.blob.verified.length > 0);
  await until({ evaluate: () => unended === 0 }, "the endless answers to be dropped");
  assert.ok(sent < 256 * MiB, `${sent} bytes were taken`);
  assertBody(await page.evaluate(() => window.drain(window.response.body.getReader())), data.bytes);
  const memory = await page.evaluate(() => window.instance.exports.memory.buffer.byteLength);
  assert.ok(memory < 64 * MiB, `${memory} bytes of memory`);
});

test("a stream gives the part of its range that the blob has", async () => {
  const [page] = await reading("data.bin", data, {}, { worker: null });
  const stream = (range) =>
    page.evaluate((range) => window.drain(window.blob.stream(range).getReader()), range);
  for (const range of [{}, { start: 5 }, { start: 5, end: 5 }, { end: N + 9 }, { start: N + 1 }]) {
    assertBody(await stream(range), data.bytes.subarray(range.start, range.end));
  }
  await assert.rejects(stream({ start: -1 }), /whole numbers/);
});

test("what was read ahead for a dropped request serves the next one", async () => {
  const [page, host] = await reading("data.bin", data);
  await page.evaluate(async () => void (window.response = await window.blob.fetch()));
  await until(page, () => window.blob.verified.some((it) => !it.start && it.end >= 512 << 10));
  await page.evaluate(() => window.response.body.cancel());
  host.close();
  assertBody(
    await read(page, { range: "bytes=100000-499999" }),
    data.bytes.subarray(100000, 500000),
  );
});
