// The player as `baostream serve --web` hosts it, with a real keyboard and mouse.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { clip, hlsSite, key } from "../harness/clips.js";
import { debuggedPage, folder, mirror, own, testDebugged, until } from "../harness/index.js";
import { dist, publish, push, serve } from "../harness/programs.js";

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

testDebugged("a feed's page offers nothing if the link names another signer", async () => {
  const token = join(folder, "token");
  writeFileSync(token, "a-token-for-this-test");
  const store = ["--store", join(folder, "store"), "--write-token-file", token];
  const [server, page] = [await own(serve(...store, "--web", dist)), await debuggedPage()];
  const link = push(clip, server.origin, "--token-file", token, "--feed", "tv", "--identity", key.path);
  const warning = page.getByText("names another signer");
  await page.goto(link);
  await page.getByText("Play verified").first().waitFor();
  assert.equal(await warning.isVisible(), false);

  await page.goto("about:blank");
  await page.goto(link.replace(/SHA256.*/, `SHA256:${"A".repeat(43)}`));
  await warning.waitFor();
  assert.equal(await page.locator("a.watch, button, pre, main a").count(), 0);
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
