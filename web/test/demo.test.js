// The player, as `baostream serve --web` hosts it.

import assert from "node:assert/strict";
import { copyFileSync, mkdirSync } from "node:fs";
import { join } from "node:path";
import {
  blobFile,
  folder,
  mirror,
  debuggedPage,
  own,
  testDebugged,
  until,
} from "./harness/index.js";
import { dist, makeHls, makeVideo, publish, serve } from "./harness/programs.js";

const path = join(folder, "movie.mp4");
makeVideo(path);
const hash = publish(path);

async function demo(query = [], options = {}) {
  const [server, page] = [await own(serve(path, "--web", dist)), await debuggedPage(options)];
  await page.goto(`${server.origin}/web/?${new URLSearchParams(query)}`);
  return [page, server];
}

async function submit(page, url, hash, more = "") {
  await page.getByLabel(/^URL/).fill(url);
  await page.getByLabel("BLAKE3 hash").fill(hash);
  await page.getByLabel("More mirrors").fill(more);
  await page.getByRole("button", { name: "Watch" }).click();
}

const plays = (page) => until(page, () => document.querySelector("video").currentTime > 0.2);
const says = (page, text) => page.getByRole("alert").getByText(text).waitFor();

/** A handle on a list of what `selector` says: now, and after each change. */
const record = (page, selector) =>
  page.evaluateHandle((selector) => {
    const texts = [];
    const note = () => {
      const text = Array.from(document.querySelectorAll(selector), (it) => it.textContent);
      if (text.join(", ") !== texts.at(-1)) texts.push(text.join(", "));
    };
    new MutationObserver(note).observe(document.body, { subtree: true, childList: true });
    note();
    return texts;
  }, selector);

testDebugged("it plays what is typed in, and maps the verified ranges", async () => {
  const [page, server] = await demo();
  const second = `${(await mirror()).origin}/movie.mp4`;
  await submit(page, server.url, "", `\n ${second}\r\n\n`);
  await plays(page);
  await page.locator("#map .full").first().waitFor();
  await page.locator("#mirrors").getByText("Verified").first().waitFor();
  assert.equal(await page.locator("#mirrors li").count(), 2);
  assert.deepEqual(
    [...new URL(page.url()).searchParams],
    [
      ["url", server.url],
      ["mirror", second],
    ],
  );
});

testDebugged("the server's page copies a hash, and is one click from playing", async () => {
  const [page, server] = await demo([], { permissions: ["clipboard-read", "clipboard-write"] });
  await page.goto(server.origin);
  await page.getByRole("button", { name: "Copy Hash" }).click();
  await until(page, async (hash) => (await navigator.clipboard.readText()) === hash, hash);
  await page.getByText("Play verified").click();
  await plays(page);
  assert.match(await page.locator("video").getAttribute("src"), /\/\.baostream\//);
});

testDebugged("it stops at tampering, and goes on with another mirror", async () => {
  const liar = await mirror({ flip: 2_000_000 });
  const [page, server] = await demo({ url: `${liar.origin}/movie.mp4`, hash });
  await says(page, "A mirror has tampered with the file");
  await says(page, "sent wrong data at offset 1998848");
  assert.equal(await page.locator("#mirrors .pill").textContent(), "Tampered");

  await submit(page, `${liar.origin}/movie.mp4`, hash, server.url);
  await plays(page);
  assert.equal(await page.getByRole("alert").isVisible(), false);
});

testDebugged("it names tampering through each retry, and goes on after a repair", async () => {
  const liar = await mirror({ flip: 2_000_000 });
  const [page] = await demo({ url: `${liar.origin}/movie.mp4`, hash });
  await says(page, "A mirror has tampered with the file");
  const shown = await record(page, "#notice-title, #mirrors .pill");
  const statuses = await record(page, "#status");
  await until(page, (statuses) => statuses.length > 4 || statuses.includes("Stopped"), statuses);
  assert.deepEqual(await shown.jsonValue(), ["A mirror has tampered with the file, Tampered"]);
  await page.getByRole("button", { name: "Try again now" }).waitFor();

  liar.flip = undefined;
  await until(page, () => document.querySelector("video").currentTime > 3);
  assert.equal(await page.getByRole("alert").isVisible(), false);
  assert.equal(await page.locator("#mirrors .pill").textContent(), "Tampered");
  assert.equal(await page.locator("#status").textContent(), "Forged bytes refused");
  assert.doesNotMatch((await statuses.jsonValue()).join(), /No tampering seen|Verifying/);
});

testDebugged("wrong data stays on the badge and in the row when right data follows", async () => {
  const liar = await mirror();
  // Only the first answer with this byte is wrong, so the mirror is never proved to lie.
  const hasByte = ({ isData, start, last }) => isData && start <= 600_000 && last >= 600_000;
  const flip = () => (liar.log.filter(hasByte).length > 1 ? undefined : 600_000);
  Object.defineProperty(liar, "flip", { get: flip });
  const [page] = await demo({ url: `${liar.origin}/movie.mp4`, hash });
  await until(page, () => document.querySelector("video").currentTime > 1);
  assert.equal(await page.locator("#status").textContent(), "Forged bytes refused");
  assert.match(await page.locator("#mirrors li").textContent(), /Suspect.*offset 589824/s);
});

testDebugged("it tells the causes of a failure apart", async () => {
  const [[page], host] = [await demo(), await mirror()];
  const noise = blobFile("noise", 50_000).hash;
  copyFileSync(path, join(folder, "bare.mp4"));
  const [dead, closed] = [await mirror(), await mirror({ cors: {} })];
  dead.close();
  for (const [url, given, title] of [
    [`${host.origin}/gone.mp4`, hash, "No mirror has the file"],
    [`${host.origin}/noise`, noise, "This browser cannot play the format"],
    [`${host.origin}/movie.mp4`, noise, "The hash does not match this file"],
    [`${host.origin}/bare.mp4`, hash, "The file has no outboard"],
    [`${closed.origin}/movie.mp4`, hash, "The host lacks CORS headers"],
    [`${dead.origin}/movie.mp4`, hash, "The host cannot be reached"],
  ]) {
    await submit(page, url, given);
    await says(page, title);
  }
});

testDebugged("it goes on from the same place when its mirror is back", async () => {
  const host = await mirror({ hang: [3_000_000, 50_000_000] });
  const [page] = await demo({ url: `${host.origin}/movie.mp4`, hash });
  await until(page, () => document.querySelector("video").currentTime > 1);
  host.close();
  await says(page, "The host cannot be reached");
  const time = await page.evaluate(() => document.querySelector("video").currentTime);
  await mirror({ port: new URL(host.origin).port });
  await page.getByRole("alert").waitFor({ state: "hidden" });
  assert.ok((await page.evaluate(() => document.querySelector("video").currentTime)) >= time);
  await until(page, () => document.querySelector("video").currentTime > 3.5);
});

testDebugged("it plays a folder's playlist, and works by keyboard", async () => {
  makeHls(join(folder, "hls"));
  const [[page], server] = [await demo(), await own(serve(join(folder, "hls")))];
  await page.keyboard.press("Tab");
  await page.keyboard.insertText(server.url);
  await page.keyboard.press("Enter");
  await plays(page);
  await page.keyboard.press("Space");
  await page.keyboard.press("ArrowRight");
  const state = () => ["paused", "currentTime"].map((key) => document.querySelector("video")[key]);
  const [isPaused, time] = await page.evaluate(state);
  assert.ok(isPaused && time > 5);
});

testDebugged("text stays text, and fits a narrow screen", async () => {
  const markup = `"><b id=x>${"long".repeat(40)}`;
  const url = `${(await mirror()).origin}/${markup}`;
  const [page] = await demo(
    { url, hash: markup, mirror: `</textarea>${markup}` },
    { viewport: { width: 320, height: 640 } },
  );
  await says(page, "Mirror 2: a URL starts with http");
  assert.equal(await page.getByLabel("BLAKE3 hash").inputValue(), markup);
  await submit(page, url, hash);
  await says(page, "longlong");
  assert.equal(await page.locator("#x").count(), 0);
  assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 320);
});

testDebugged("it plays a folder's video through its pin, from a host that has no outboards", async () => {
  mkdirSync(join(folder, "archive"));
  copyFileSync(path, join(folder, "archive/movie.mp4"));
  const archive = publish(join(folder, "archive"));
  const url = `${(await mirror()).origin}/archive.pin`;
  const [page] = await demo({ url, hash: archive });
  await plays(page);
  await page.locator("#mirrors").getByText("Verified").first().waitFor();
});
