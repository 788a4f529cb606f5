// The player names what is really wrong.

import assert from "node:assert/strict";
import { createHash } from "node:crypto";
import { readFileSync, rmSync, truncateSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { emptySite, fileSite, key, remux } from "../harness/clips.js";
import { signFeed } from "../harness/feeds.js";
import { own, test } from "../harness/index.js";
import { player, playerSuite } from "../harness/player.js";
import { nginx, publish, web } from "../harness/programs.js";

const guide = readFileSync(join(web, "../docs/browser.md"), "utf8");
const NGINX_HEADERS = /```nginx\n(.*?)```/s.exec(guide)[1];
const PAGE = [200, { "content-type": "text/html" }, "<!doctype html><h1>Back soon</h1>"];
const WEB_PAGE = "The host sends a web page in place of the file";

/** The link to the clip on a site with these `options`, after `spoil` has had that site. */
async function spoilt(options, spoil) {
  const site = await fileSite(options);
  return { url: site.url, hash: site.hash, ...(await spoil?.(site)) };
}

async function linkTo(name, bytes) {
  const site = await emptySite();
  writeFileSync(join(site.root, name), bytes);
  return { url: `${site.origin}/${name}`, hash: publish(join(site.root, name)) };
}

async function feedLink(options) {
  const site = await fileSite(options);
  signFeed(site.root, key, { name: "app", sequence: 1, hash: site.hash, size: 1 });
  return { url: `${site.origin}/feeds/app`, hash: site.hash };
}

async function cutBehindNginx({ path, root }) {
  truncateSync(path, 1_000_000);
  return { url: `${(await own(nginx(root, NGINX_HEADERS))).origin}/clip.mp4` };
}

/** What is wrong, the title for it, what else is said, and how to bring it about. */
const CASES = [
  ["a host that is down", "The host cannot be reached", /./, () => spoilt({}, (it) => it.close() && {})],
  ["no CORS headers", "The host lacks CORS headers", /./, () => spoilt({ cors: {} })],
  ["a 500", "The host reports an error of its own", /500/, () => spoilt({ answer: () => [500] })],
  ["a 404", "No mirror has the file", /./, () => spoilt({ answer: () => [404] })],
  ["a 403", "The host refuses access", /403/, () => spoilt({ answer: () => [403] })],
  [
    "a 403 for the outboard",
    "The file has no outboard",
    /answers 403 for its outboard/,
    () => spoilt({ answer: (path) => path.endsWith(".obao") && [403] }),
  ],
  [
    "no outboard",
    "The file has no outboard",
    /no outboard is beside it/,
    () => spoilt({}, ({ path }) => rmSync(`${path}.obao`)),
  ],
  [
    "a cut file behind nginx",
    "The mirror's copy is cut short",
    /only the first 1000000 bytes/,
    () => spoilt({}, cutBehindNginx),
  ],
  [
    "another hash",
    "The hash does not match this file",
    /./,
    () => spoilt({}, () => ({ hash: "0".repeat(64) })),
  ],
  ["a maintenance page", WEB_PAGE, /./, () => spoilt({ answer: () => PAGE })],
  [
    "a maintenance page in place of a feed",
    WEB_PAGE,
    /./,
    async () => ({ ...(await feedLink({ answer: () => PAGE })), hash: key.signer }),
  ],
  [
    "a feed that has not begun",
    "There is no such feed yet",
    /joins it/,
    async () => ({ url: `${(await emptySite()).origin}/feeds/soon`, hash: key.signer }),
  ],
  ["a text file", "This file is not a video", /text file/, () => linkTo("a.txt", "Dear viewer,\n")],
  [
    "noise",
    "This file is not a video",
    /any known kind/,
    () => linkTo("noise", createHash("shake128", { outputLength: 50_000 }).digest()),
  ],
  [
    "a format that browsers lack",
    "This browser cannot play the format",
    /./,
    () => linkTo("old.mpg", remux("-t 1 -r 25 -an", "mpg")),
  ],
  ["a hash for a signer", "A feed needs its signer, and not a hash", /\.pub/, () => feedLink()],
  [
    "a signer for a hash",
    "This URL needs a hash, and not a signer",
    /./,
    () => spoilt({}, () => ({ hash: key.signer })),
  ],
];

playerSuite("the player's causes", () => {
  for (const [fault, title, words, makeLink] of CASES) {
    test(`${fault} is named`, async () => {
      const it = await player(await makeLink());
      const seen = await it.until(({ phase }) => phase.startsWith("Stopped"));
      assert.equal(seen.title, title);
      assert.match(seen.notice, words);
      assert.notEqual(seen.badge, "Forged bytes refused");
    });
  }
});
