// The demo page, as `baostream serve --web` hosts it.

import assert from "node:assert/strict";
import { join } from "node:path";
import { blobFile, folder, mirror, newPage, own, test, until } from "./harness/index.js";
import { dist, makeVideo, publish, serve } from "./harness/programs.js";

const path = join(folder, "movie.mp4");
makeVideo(path);
const hash = publish(path);

async function demo(query = [], options = {}) {
  const [server, page] = [await own(serve(path, "--web", dist)), await newPage(options)];
  await page.goto(`${server.origin}/web/?${new URLSearchParams(query)}`);
  return [page, server];
}

async function submit(page, url, hash, more = "") {
  await page.getByLabel("URL", { exact: true }).fill(url);
  await page.getByLabel("BLAKE3 hash").fill(hash);
  await page.getByLabel("More mirrors").fill(more);
  await page.getByRole("button", { name: "Watch" }).click();
}

const plays = (page) => until(page, () => document.querySelector("video").currentTime > 0.2);
const says = (page, text) => page.getByRole("alert").getByText(text).waitFor();

test("it plays what is typed in, and maps the verified ranges", async () => {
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

test("it stops and says why when no honest source is left, and can start again", async () => {
  const liar = await mirror({ flip: 2_000_000 });
  const [page, server] = await demo({ url: `${liar.origin}/movie.mp4`, hash });
  await page.evaluate(
    () =>
      void document
        .querySelector("video")
        .play()
        .catch(() => {}),
  );
  await says(page, "No honest source is left");
  await says(page, "sent wrong data at offset 1998848");
  assert.equal(await page.locator("#mirrors .pill").textContent(), "Tampered");
  assert.equal(await page.evaluate(() => document.querySelector("video").readyState), 0);

  await submit(page, `${liar.origin}/movie.mp4`, hash, server.url);
  await plays(page);
  assert.equal(await page.getByRole("alert").isVisible(), false);
});

test("it tells a missing file from one that is no video", async () => {
  const [[page], host] = [await demo(), await mirror()];
  await submit(page, `${host.origin}/gone.mp4`, hash);
  await says(page, "No mirror has the video");
  await submit(page, `${host.origin}/noise`, blobFile("noise", 50_000).hash);
  await says(page, "this browser cannot play them");
});

test("text stays text, and fits a narrow screen", async () => {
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
