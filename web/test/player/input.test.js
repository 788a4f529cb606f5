// The player as `baostream serve --web` hosts it, with a real keyboard and mouse.

import assert from "node:assert/strict";
import { clip, hlsSite } from "../harness/clips.js";
import { debuggedPage, mirror, own, testDebugged, until } from "../harness/index.js";
import { dist, publish, serve } from "../harness/programs.js";

const hash = publish(clip);

async function demo(query = [], options = {}) {
  const [server, page] = [await own(serve(clip, "--web", dist)), await debuggedPage(options)];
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

testDebugged("the server's page copies a hash, and is one click from playing", async () => {
  const [page, server] = await demo([], { permissions: ["clipboard-read", "clipboard-write"] });
  await page.goto(server.origin);
  await page.getByRole("button", { name: "Copy Hash" }).click();
  await until(page, async (hash) => (await navigator.clipboard.readText()) === hash, hash);
  await page.getByText("Play verified").click();
  await plays(page);
  assert.match(await page.locator("video").getAttribute("src"), /\/\.baostream\//);
});

testDebugged("it plays what is typed in, and works by keyboard", async () => {
  const [[page], site] = [await demo(), await hlsSite()];
  await page.keyboard.press("Tab");
  await page.keyboard.insertText(site.url);
  await page.keyboard.press("Enter");
  await plays(page);
  await page.keyboard.press("Space");
  await page.keyboard.press("ArrowRight");
  const state = () => ["paused", "currentTime"].map((key) => document.querySelector("video")[key]);
  const [isPaused, time] = await page.evaluate(state);
  assert.ok(isPaused && time > 5);

  const other = `${(await mirror()).origin}/`;
  await submit(page, site.url, "", `\n ${other}\r\n\n`);
  const query = { url: site.url, mirror: other };
  assert.deepEqual([...new URL(page.url()).searchParams], Object.entries(query));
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
