// The player with files and folders: damage, outages, and what it keeps through them.

import assert from "node:assert/strict";
import { copyFileSync, mkdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { clip, emptySite, fileSite, flip, hlsSite } from "../harness/clips.js";
import { staticHost } from "../harness/hosts.js";
import { own, test } from "../harness/index.js";
import { player, playerSuite } from "../harness/player.js";
import { publish, serve } from "../harness/programs.js";

const TAMPERED = "A mirror has tampered with the file";
/** A byte in the clip's fourth second. */
const EARLY = 150_000;

playerSuite("the player, with files and folders", () => {
  test("tampering is named steadily through each retry, and it plays after a repair", async () => {
    const site = await fileSite({ flip: EARLY });
    const it = await player({ url: site.url, hash: site.hash });
    const stopped = await it.says(TAMPERED);
    assert.match(stopped.notice, /sent wrong data at offset 147456/);
    assert.equal(stopped.isGreen, false);
    const shown = await it.record("#notice-title, #mirrors .pill, #status");
    const tries = () => site.log.filter(({ isData, start }) => !isData && start === 0).length;
    const before = tries();
    await it.until(() => tries() > before + 1);
    assert.deepEqual(await shown(), [`${TAMPERED}, Forged bytes refused, Tampered`]);

    site.flip = undefined;
    await it.click("#retry");
    const { badge, mirrors } = await it.playsFrom(stopped.time);
    assert.deepEqual([badge, mirrors], ["Forged bytes refused", ["Tampered"]]);
  });

  test("what lies before a damaged block plays, and so does what lies after it", async () => {
    // That is in the 31st second.
    const site = await fileSite({ flip: 1_040_000 });
    const it = await player({ url: site.url, hash: site.hash });
    await it.until(({ badge }) => badge === "Forged bytes refused");
    await it.playsFrom(1);
    await it.video({ currentTime: 29 });
    await it.says(TAMPERED);
    await it.slideTo(80);
    await it.playsFrom(81);
  });

  test("what lies after a damaged block plays, if that is at the start", async () => {
    const site = await fileSite({ flip: EARLY });
    const it = await player({ url: site.url, hash: site.hash });
    await it.says(TAMPERED);
    await it.slideTo(100);
    await it.playsFrom(101);
  });

  test("after a damaged segment, a sound part plays", async () => {
    const site = await hlsSite();
    flip(site.blobOf("audio-2.ts"), 100);
    const it = await player({ url: site.url });
    assert.match((await it.says(TAMPERED)).notice, /"audio-2\.ts"/);
    await it.video({ currentTime: 20 });
    await it.playsFrom(21);
  });

  test("a replaced segment is tampering for good, and its path is named", async () => {
    const site = await hlsSite();
    const [victim, other] = ["360p-2.ts", "360p-9.ts"].map(site.blobOf);
    for (const suffix of ["", ".obao"]) copyFileSync(other + suffix, victim + suffix);
    const it = await player({ url: site.url });
    const { notice, mirrors, details } = await it.says(TAMPERED);
    assert.match(notice, /"360p-2\.ts"/);
    assert.deepEqual(mirrors, ["Tampered"]);
    assert.match(details[0], /360p-2\.ts/);

    publish(site.source, "--out", site.root);
    await it.click("#retry");
    assert.equal((await it.playsFrom(2.2)).badge, "Forged bytes refused");
    await it.reload();
    const later = await it.playsFrom(2.2);
    assert.deepEqual([later.badge, later.mirrors], ["Forged bytes refused", ["Tampered"]]);
  });

  test("a mirror is not called verified, and stays suspect when right data follows wrong", async () => {
    const site = await fileSite();
    const it = await player({ url: site.url, hash: site.hash });
    await it.playsFrom(0);
    const { phase, badge, mirrors } = await it.until(({ cells }) => cells > 0);
    assert.deepEqual([phase, badge, mirrors], ["Playing", "No tampering seen", ["No fault so far"]]);

    // Only the first answer with this byte is wrong, so the mirror is never proved to lie.
    const liar = await fileSite();
    const hasByte = ({ isData, start, last }) => isData && start <= EARLY && last >= EARLY;
    const flip = () => (liar.log.filter(hasByte).length > 1 ? undefined : EARLY);
    Object.defineProperty(liar, "flip", { get: flip });
    await it.submit({ url: liar.url, hash: liar.hash });
    await it.until(({ badge }) => badge === "Forged bytes refused");
    assert.deepEqual((await it.playsFrom(0)).mirrors, ["Suspect"]);
  });

  test("a host that hangs is named while the player still waits for it", async () => {
    const site = await fileSite({ hang: [0, Infinity] });
    const it = await player({ url: site.url, hash: site.hash });
    const { phase, mirrors } = await it.says("The host is not answering");
    assert.deepEqual([phase, mirrors], ["Waiting", ["Silent"]]);
    site.hang = undefined;
    await it.click("#retry");
    await it.playsFrom(0);
  });

  test("a passing failure of the browser's does not hide that the host hangs", async () => {
    const site = await fileSite({ hang: [0, Infinity] });
    const it = await player();
    await it.run(({ defaultView: frame }) => {
      const { fetch } = frame;
      frame.fetch = () => {
        frame.fetch = fetch;
        return Promise.reject(new frame.TypeError("the browser has dropped it"));
      };
    });
    await it.submit({ url: site.url, hash: site.hash });
    await it.says("Cannot start");
    assert.equal((await it.says("The host is not answering")).phase, "Waiting");
  });

  test("a host that hangs in the middle of a folder is noticed too", async () => {
    const site = await hlsSite();
    const hanging = site.blobOf("360p-1.ts").slice(site.root.length);
    const hang = () => (site.log.at(-1).path === hanging ? [0, Infinity] : undefined);
    Object.defineProperty(site, "hang", { get: hang });
    const it = await player({ url: site.url });
    const { phase, isGreen } = await it.until(({ title, time }) => title && time > 0.5);
    assert.deepEqual([phase, isGreen], ["Waiting", false]);
  });

  test("a folder plays its master playlist, and keeps the file that is chosen", async () => {
    const name = `<img src=x id=x>"&.mp4`;
    const site = await hlsSite({ [name]: readFileSync(clip) });
    const it = await player({ url: site.url });
    assert.equal((await it.playsFrom(0)).chosen, "master.m3u8");
    await it.pause();
    await it.video({ currentTime: 20.5 });
    await it.until(({ isSeeking }) => !isSeeking);
    await it.reload();
    const { time } = await it.until(({ phase, isSeeking }) => phase === "Paused" && !isSeeking);
    assert.ok(Math.abs(time - 20.5) < 0.2, `it is at ${time}`);

    await it.click('#files [value$=".mp4"]');
    await it.until(({ chosen, duration }) => chosen === name && duration > 100);
    await it.run((document) => void (document.button = document.querySelector("#files button")));
    await it.submit({ more: `${(await own(staticHost(site.root))).origin}/` });
    await it.until(({ mirrors, duration }) => mirrors.length === 2 && duration > 100);
    assert.ok(await it.run((document) => document.button.isConnected), "the buttons are the same");
    await it.reload();
    assert.equal((await it.playsFrom(0)).chosen, name);
    assert.equal(await it.run((document) => document.querySelectorAll("#x").length), 0);
  });

  test("a line of serve, a line of publish and a player's link may be pasted", async () => {
    const site = await hlsSite();
    const server = await own(serve(site.source));
    const it = await player();
    const field = () => it.run((document) => document.querySelector("#url").value);
    await it.submit({ url: server.line });
    await it.playsFrom(0);
    assert.equal(await field(), server.url);

    const file = await fileSite();
    await it.submit({ url: file.url, hash: `${file.hash}  clip.mp4` });
    await it.until(({ duration }) => duration > 100);

    const query = new URLSearchParams({ url: `..${new URL(site.url).pathname}`, file: "360p.m3u8" });
    await it.submit({ url: `${site.origin}/web?${query}` });
    await it.until(({ chosen, time }) => chosen === "360p.m3u8" && time > 0);
    assert.equal(await field(), site.url);
  });

  test("a folder's video plays through its pin, from a host that has no outboards", async () => {
    const site = await emptySite();
    mkdirSync(join(site.root, "archive"));
    copyFileSync(clip, join(site.root, "archive/movie.mp4"));
    const hash = publish(join(site.root, "archive"));
    const it = await player({ url: `${site.origin}/archive.pin`, hash });
    await it.playsFrom(0);
    await it.until(({ mirrors }) => mirrors[0] === "No fault so far");
  });
});

// Only one frame can have the focus.
playerSuite("the player, alone on its page", () => {
  test("a retry, a mirror and a reload keep the place, the pause, the map and the focus", async () => {
    const site = await fileSite({ hang: [1_000_000, 3_900_000] });
    const it = await player({ url: site.url, hash: site.hash });
    await it.playsFrom(0);
    await it.pause();
    await it.video({ currentTime: 60 });
    await site.hung(1_000_000);
    site.answer = () => [404];
    site.cut();
    const { cells } = await it.until(({ phase }) => phase.startsWith("Stopped"));
    assert.ok(cells > 0);
    const isKept = async (cells) => {
      const seen = await it.until(({ phase, isSeeking }) => phase === "Paused" && !isSeeking);
      assert.deepEqual([seen.time, seen.isPaused, seen.title], [60, true, undefined]);
      assert.ok(seen.cells >= cells);
      return seen.cells;
    };
    await it.run((document) => document.querySelector("#retry").focus());
    Object.assign(site, { hang: undefined, answer: undefined });
    await isKept(cells);
    assert.equal(await it.run((document) => document.activeElement.id), "screen");

    const other = await own(staticHost(site.root));
    await it.submit({ more: `${other.origin}/clip.mp4` });
    assert.ok((await it.view()).cells >= cells);
    assert.equal((await it.until(({ mirrors }) => mirrors.length === 2)).badge, "No tampering seen");
    await isKept(cells);
    await it.reload();
    assert.ok((await it.view()).cells >= cells);
    await isKept(cells);
  });
});
