// The service worker's life: it stays while a body is open, and its end is never taken for
// the end of a body.

import assert from "node:assert/strict";
import { setTimeout } from "node:timers/promises";
import { IDLE } from "../harness/browser.js";
import {
  MiB,
  assertBody,
  blobFile,
  read,
  reading,
  test,
  testDebugged,
  testIn,
  until,
} from "../harness/index.js";

const data = { ...blobFile("worker.bin", 3 * MiB), worker: true };
const hang = [MiB, 2 * MiB];
const testIdle = (name, body) => testIn(["firefox"], "needs a short idle time", name, body);

const start = (page) =>
  page.evaluate(async () => void (window.body = (await window.blob.fetch()).body.getReader()));
const rest = (page) => page.evaluate(() => window.drain(window.body));
const failure = (page) => until(page, () => window.events.failure[0]?.cause);

test("a body from the worker breaks before a wrong byte", async () => {
  const [page, host] = await reading("worker.bin", data);
  assertBody(await read(page), data.bytes);
  host.flip = 2 * MiB;
  const { size, error } = await read(page);
  assert.ok(error && size <= 2 * MiB);
  assert.equal(await failure(page), "tampered");
});

test("a body that is told to wait goes on when its mirror is back", async () => {
  const [page, host] = await reading("worker.bin", data, { hang });
  await page.evaluate(async () => {
    window.body = window.drain((await fetch(`${window.blob.url}?wait`)).body.getReader());
  });
  await host.hung();
  host.answer = () => [404];
  host.cut();
  assert.equal(await failure(page), "not-found");
  Object.assign(host, { hang: undefined, answer: undefined });
  assertBody(await page.evaluate(() => window.body), data.bytes);
});

test("a body that waits at damage does not hold up one that reads past it", async () => {
  const [page] = await reading("worker.bin", data, { flip: 100_000 });
  const readBoth = async (start) => {
    const from = (start) => fetch(`${window.blob.url}?wait`, { headers: { range: `bytes=${start}-` } });
    // Firefox shows no response before its first byte, and the damaged one has none.
    from(100_000).then(({ body }) => window.drain(body.getReader()), Boolean);
    return window.drain((await from(start)).body.getReader());
  };
  assertBody(await page.evaluate(readBoth, 200_000), data.bytes.subarray(200_000));
});

test("a page that may not run wasm reads through the worker", async () => {
  // A real policy would also forbid the `eval` through which the test drives the page.
  const head = `<script>WebAssembly.compile = () => Promise.reject(new Error("forbidden"));</script>`;
  const [page] = await reading("worker.bin", { hash: data.hash }, {}, { head });
  assertBody(await read(page), data.bytes);
});

testIdle("an open body keeps the worker alive", async () => {
  // The worker waits for the mirror, and so gets no event but the page's.
  const [page, host] = await reading("worker.bin", data, { hang });
  await page.evaluate(
    async () => void (window.body = (await fetch(window.blob.url)).body.getReader()),
  );
  await host.hung();
  await setTimeout(2.5 * IDLE * 1000);
  host.hang = undefined;
  host.cut();
  assertBody(await rest(page), data.bytes);
  assert.deepEqual(await page.evaluate(() => window.events.failure), []);
});

testIdle("if the worker idles out, a short body rejects and the page is told", async () => {
  const [page] = await reading("worker.bin", data, { hang });
  await page.evaluate(() => void (window.ServiceWorker.prototype.postMessage = () => {}));
  await start(page);
  assert.ok((await rest(page)).error);
  await read(page, {}, "HEAD");
  assert.equal(await failure(page), "stopped");
});

testIdle("if the worker idles out before it has answered, the read rejects with that cause", async () => {
  const [page] = await reading("worker.bin", data, { hang: [0, Infinity] });
  const cause = await page.evaluate(async () => {
    // A page's own pings would keep the worker alive, but one must start the next worker.
    const { postMessage } = window.ServiceWorker.prototype;
    window.ServiceWorker.prototype.postMessage = () => {};
    const { fetch } = window;
    window.fetch = (...args) =>
      fetch(...args).finally(() => (window.ServiceWorker.prototype.postMessage = postMessage));
    return window.blob.fetch().then(Boolean, (error) => error.cause?.cause ?? error.message);
  });
  assert.equal(cause, "stopped");
});

testDebugged("a body breaks when the worker is stopped, and the URL works again", async () => {
  const [page, host] = await reading("worker.bin", data, { hang }, { isDebugged: true });
  await start(page);
  await host.hung();
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("ServiceWorker.enable");
  await devtools.send("ServiceWorker.stopAllWorkers");
  assert.ok((await rest(page)).error);
  assert.equal(await failure(page), "stopped");
  host.hang = undefined;
  assertBody(await read(page), data.bytes);
});
