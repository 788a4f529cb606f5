// The guide's recipes, with the package as a user gets it: packed, and installed in an empty project.

import assert from "node:assert/strict";
import { execFileSync, execSync } from "node:child_process";
import {
  appendFileSync,
  mkdirSync,
  readFileSync,
  renameSync,
  symlinkSync,
  writeFileSync,
} from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { before } from "node:test";
import { build } from "esbuild";
import { makeKey } from "../harness/feeds.js";
import { blobFile, folder, mirror, own, sitePage, test, testIn, until } from "../harness/index.js";
import { ffmpeg, follow, makeHls, nginx, node, publish, serve, web } from "../harness/programs.js";

const guide = readFileSync(join(web, "../docs/browser.md"), "utf8");
/** The tests import the recipe themselves, to learn when it is done. */
const MAIN = '<script type="module" src="/main.js"></script>';
const project = join(folder, "project");
const site = join(project, "public");
const data = blobFile("data.bin", 100_000);
const key = makeKey(join(folder, "key"));
const hls = join(folder, "hls");
makeHls(hls);
renameSync(join(hls, "list.m3u8"), join(hls, "index.m3u8"));
const playlist = readFileSync(join(hls, "index.m3u8"), "utf8");
const directory = publish(hls, "--out", folder);

/** The first block of code in this `language` after `heading`. */
function block(heading, language = "js") {
  const section = guide.slice(guide.indexOf(`# ${heading}\n`));
  return new RegExp(`\`\`\`${language}\n(.*?)\`\`\``, "s").exec(section)[1];
}

function recipe(heading, cdn, values) {
  const code = block(heading).replaceAll("https://cdn.example", cdn.origin);
  return Object.entries(values).reduce((code, pair) => code.replace(...pair), code);
}

/**
 * Starts a recipe in a page that keeps what it logs in `window.logged`. Unless it `isBundled`, it
 * runs as it is, with the guide's import map.
 */
async function run(heading, cdn, values, isBundled = false) {
  const stdin = { contents: recipe(heading, cdn, values), resolveDir: project };
  const outfile = join(site, "main.js");
  if (isBundled) await build({ stdin, bundle: true, format: "esm", outfile });
  else writeFileSync(outfile, stdin.contents);
  const head = `${isBundled ? "" : block("Without a bundler", "html").replace(MAIN, "")}<img>`;
  const page = await sitePage({ root: site, worker: null, hasPackage: false, head });
  await page.evaluate(() => {
    window.logged = [];
    console.log = (text) => window.logged.push(text);
    // Chromium would resolve a path against the first page that evaluated this same text.
    window.done = import(`${location.origin}/main.js`).then(() => {});
  });
  return page;
}

const logged = (page) => page.evaluate(() => window.done.then(() => window.logged));
function hasPlayedPast(time) {
  const video = document.querySelector("video");
  if (video.readyState > 0 && !video.ended) video.play();
  return video.currentTime > time;
}
const playsPast = (page, time) => until(page, hasPlayedPast, time);
const testOnce = (name, body) => testIn(["chromium"], "needs no browser", name, body);

before(() => {
  mkdirSync(site, { recursive: true });
  writeFileSync(join(project, "package.json"), '{ "type": "module" }');
  const env = { ...process.env, npm_config_ignore_scripts: "true", npm_config_offline: "true" };
  const commands = `npm pack --silent "${web}"\n${block("Recipes", "sh").replace("path/to", ".")}`;
  execSync(`set -e\n${commands}`, { cwd: project, env });
  symlinkSync(join(web, "node_modules/hls.js"), join(project, "node_modules/hls.js"));
  execSync(`set -e\n${block("Without a bundler", "sh")}`, { cwd: project });
});

test("a video, from nginx with the guide's headers", async () => {
  ffmpeg("-f lavfi -i testsrc2=s=160x90:r=10:d=2", join(folder, "movie.webm"));
  const values = { HASH: publish(join(folder, "movie.webm")), "movie.mp4": "movie.webm" };
  const cdn = await own(nginx(folder, block("What a mirror needs", "nginx")));
  await playsPast(await run("A video", cdn, values), 0.2);
  await playsPast(await run("A video", cdn, values, true), 0.2);
});

test("an image", async () => {
  ffmpeg("-f lavfi -i testsrc2=s=160x90 -frames:v 1", join(folder, "photo.jpg"));
  const values = { HASH: publish(join(folder, "photo.jpg")) };
  const width = () => document.querySelector("img").naturalWidth;
  assert.equal(await until(await run("An image", await mirror(), values), width), 160);
});

test("a range, from several mirrors", async () => {
  const values = {
    HASH: data.hash,
    "https://baostream.example": (await own(serve(data.path))).origin,
  };
  assert.deepEqual(
    await logged(await run("A range, from several mirrors", await mirror(), values)),
    [1000],
  );
});

testOnce("a download in Node.js", async () => {
  const code = recipe("A download in Node.js", await mirror(), { HASH: data.hash });
  writeFileSync(join(project, "download.js"), code);
  await node(["download.js"], { cwd: project });
  assert.deepEqual(readFileSync(join(project, "data.bin")), data.bytes);
});

test("a folder, and HLS", async () => {
  const [cdn, values] = [await mirror(), { HASH: directory }];
  const paths = "index.m3u8,list0.ts,list1.ts,list2.ts,list3.ts";
  assert.deepEqual(await logged(await run("A folder", cdn, values)), [paths, playlist]);
  await playsPast(await run("HLS", cdn, values), 0.2);
  await playsPast(await run("HLS", cdn, values, true), 0.2);
});

test("a pin", async () => {
  mkdirSync(join(folder, "videos"));
  writeFileSync(join(folder, "videos/a.mp4"), "a video");
  const values = { HASH: publish(join(folder, "videos")) };
  assert.deepEqual(await logged(await run("A pin", await mirror(), values)), ["a.mp4"]);
});

test("live HLS", async () => {
  const live = join(folder, "live");
  makeHls(live);
  const upTo = (segment) =>
    playlist.slice(0, playlist.indexOf(segment) + segment.length).replace(/.*TYPE:VOD\n/, "");
  writeFileSync(join(live, "index.m3u8"), `${upTo("list0.ts")}\n`);
  await own(follow(live, folder, "live", key));
  const page = await run("Live HLS", await mirror(), { SIGNER: key.signer.trim() });
  await playsPast(page, 0.2);
  writeFileSync(join(live, "index.m3u8"), `${upTo("list3.ts")}\n`);
  await playsPast(page, 2.5);
});

test("a video that still grows", async () => {
  const path = join(folder, "camera.mp4");
  const fragments = "-g 10 -b:v 400k -movflags frag_keyframe+empty_moov+default_base_moof";
  ffmpeg(`-f lavfi -i testsrc2=s=160x90:r=10:d=4 -pix_fmt yuv420p ${fragments}`, path);
  const bytes = readFileSync(path);
  writeFileSync(path, bytes.subarray(0, bytes.length >> 1));
  const publisher = await own(follow(path, folder, "camera", key));
  const page = await run("A video that still grows", await mirror(), { SIGNER: key.signer.trim() });
  await playsPast(page, 0.2);
  appendFileSync(path, bytes.subarray(bytes.length >> 1));
  await playsPast(page, 2.5);
  await publisher.close();
  await logged(page);
  await until(page, () => document.querySelector("video").ended);

  const asStream = { SIGNER: key.signer.trim(), "feed);": "feed.stream());" };
  await playsPast(await run("A video that still grows", await mirror(), asStream), 0.2);
});

testOnce("every recipe has a test", () => {
  assert.equal(guide.match(/```js\n/g).length, 9);
});

testOnce("the types hold for a user of the package", () => {
  writeFileSync(
    join(project, "typed.ts"),
    `import { open, openFeed } from "baostream";
    import { playHls } from "baostream/hls";
    playHls(new Audio(), await openFeed(""), "");
    (await open("")).addEventListener("tamper", ({ detail }) => {
      detail.url.length;
      // @ts-expect-error
      detail.nothing;
    });`,
  );
  const tsc = createRequire(import.meta.url).resolve("typescript/bin/tsc");
  const options = ["--strict", "--noEmit", "--module", "nodenext"];
  execFileSync(process.execPath, [tsc, ...options, "typed.ts"], { cwd: project, stdio: "inherit" });
});

testOnce("the lock file names no registry", () => {
  assert.doesNotMatch(readFileSync(join(web, "package-lock.json"), "utf8"), /"resolved"/);
});
