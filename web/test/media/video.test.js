// A <video> on one origin, with its media on others.

import assert from "node:assert/strict";
import { join } from "node:path";
import { listen, tamperingProxy } from "../harness/hosts.js";
import {
  MiB,
  folder,
  mirror,
  open,
  own,
  sitePage,
  test,
  testDebugged,
  until,
} from "../harness/index.js";
import { makeVideo, publish, serve } from "../harness/programs.js";

const path = join(folder, "movie.mp4");
makeVideo(path);
const hash = publish(path);
const movieOn = (host) => `${host.origin}/movie.mp4`;

const load = (page) => page.evaluate(() => window.load(window.blob.url));

async function playsPast(page, time) {
  await page.evaluate(() => window.video.play());
  await until(page, (time) => window.video.currentTime > time, time);
}

/** Seeks to each time, and waits for the frame that the plain file has there. */
async function showsTrueFrames(page, times) {
  const loadPlain = async (url) => {
    window.plain = Object.assign(document.createElement("video"), { crossOrigin: "" });
    await window.load(url, document.body.appendChild(window.plain));
    return window.picture(window.plain);
  };
  const seek = (time) =>
    Promise.all([window.video, window.plain].map((it) => window.seek(time, it)));
  // "seeked" can come before the new frame does.
  const newSharedFrame = (old) => {
    const [shown, expected] = [window.video, window.plain].map(window.picture);
    return shown === expected && shown !== old && shown;
  };
  let frame = await page.evaluate(loadPlain, movieOn(await mirror()));
  for (const time of times) {
    await page.evaluate(seek, time);
    frame = await until(page, newSharedFrame, frame);
  }
}

const kinds = {
  "a static host": {
    honest: async () => movieOn(await mirror()),
    lying: async () => movieOn(await mirror({ flip: 200_000 })),
  },
  "a baostream server": {
    honest: async () => (await own(serve(path))).url,
    lying: async () =>
      `${(await own(tamperingProxy((await own(serve(path))).origin, 200_000))).origin}/`,
  },
};

for (const [kind, { honest, lying }] of Object.entries(kinds)) {
  test(`plays and seeks from ${kind}`, async () => {
    const page = await sitePage();
    await open(page, await honest(), { hash });
    await load(page);
    await playsPast(page, 0.3);
    await showsTrueFrames(page, [50.55, 20.05, 59.55]);
    await until(page, () => window.blob.mirrors[0].state === "good");
    assert.deepEqual(await page.evaluate(() => window.events), { tamper: [], failure: [] });
  });

  test(`refuses a tampered video from ${kind}`, async () => {
    const page = await sitePage();
    await open(page, await lying(), { hash });
    await page.evaluate(
      () => void Object.assign(window.video, { src: window.blob.url, autoplay: true }),
    );
    await until(page, () => window.video.error && window.events.failure[0]);
    const { tamper, failure } = await page.evaluate(() => window.events);
    assert.equal(failure[0].tampered, true);
    assert.match(failure[0].message, /127\.0\.0\.1.* sent wrong data at offset 196608/);
    assert.ok(tamper.length > 0);
    assert.equal(await page.evaluate(() => window.blob.mirrors[0].state), "lied");
    assert.ok((await page.evaluate(() => window.video.currentTime)) < 0.3);
  });

  test(`recovers through a second mirror when ${kind} lies`, async () => {
    const page = await sitePage();
    await open(page, [await lying(), await slowToStart(await honest(), page)], { hash });
    await load(page);
    await playsPast(page, 0.5);
    await showsTrueFrames(page, [0.15, 0.25, 40.05]);
    await until(page, () => window.blob.mirrors.map(({ state }) => state).join() === "lied,good");
    assert.deepEqual(await page.evaluate(() => window.events.failure), []);
  });
}

/** Holds back the mirror at `url` until tampering is seen, so that the liar gets the work. */
async function slowToStart(url, page) {
  const { origin, pathname } = new URL(url);
  const gate = await own(
    listen(async (request, response) => {
      await until(page, () => window.events.tamper[0]).catch(() => {});
      response
        .writeHead(307, { location: origin + request.url, "access-control-allow-origin": "*" })
        .end();
    }),
  );
  return gate.origin + pathname;
}

test("a seek cancels the requests for the old place", async () => {
  // Firefox does not seek while its decoder waits, so what hangs is only being read ahead.
  const [page, host] = [await sitePage(), await mirror({ hang: [5 * MiB, 20 * MiB] })];
  await open(page, movieOn(host), { hash });
  await load(page);
  await playsPast(page, 0.1);
  await host.hung();
  await page.evaluate(() => window.video.pause());
  await showsTrueFrames(page, [45.05]);
  await host.dropped();
});

testDebugged("playing goes on when the worker is stopped", async () => {
  const page = await sitePage({ isDebugged: true });
  const host = await mirror({ hang: [2 * MiB, 50 * MiB] });
  await open(page, movieOn(host), { hash });
  await load(page);
  await playsPast(page, 0.1);
  await host.hung();
  const probes = () => host.log.filter(({ isData, start }) => !isData && start === 0).length;
  const before = probes();

  host.hang = undefined;
  const devtools = await page.context().newCDPSession(page);
  await devtools.send("ServiceWorker.enable");
  await devtools.send("ServiceWorker.stopAllWorkers");
  await page.evaluate(() => (window.video.playbackRate = 4));
  await playsPast(page, 6);
  await showsTrueFrames(page, [30.05]);
  assert.ok(probes() > before, "a new worker has started from the URL alone");
  const reaches = (offset) =>
    window.blob.verified[0].start === 0 && window.blob.mirrors[0].bytes > offset;
  await until(page, reaches, 5 * MiB);
});

testDebugged("after a hard reload nothing plays until the worker is back", async () => {
  const [page, host] = [await sitePage({ isDebugged: true }), await mirror()];
  const url = await open(page, movieOn(host), { hash });
  const devtools = await page.context().newCDPSession(page);
  await Promise.all([
    page.waitForEvent("load"),
    devtools.send("Page.reload", { ignoreCache: true }),
  ]);
  assert.equal(await page.evaluate(() => navigator.serviceWorker.controller), null);

  await assert.rejects(page.evaluate((url) => window.load(url), url));
  await open(page, movieOn(host), { hash });
  await assert.rejects(load(page), /await register\(\) first/);
  assert.deepEqual(host.log, []);

  await page.evaluate(() => window.baostream.register());
  await page.evaluate((url) => window.load(url), url);
  await playsPast(page, 0.1);
});

test("plays from a host that ignores ranges", async () => {
  const page = await sitePage();
  await open(page, movieOn(await mirror({ ranges: false })), { hash });
  await load(page);
  await showsTrueFrames(page, [10.05, 2.05]);
});
