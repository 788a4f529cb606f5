// The player in a frame, which a test can look into and reload. Its Content-Security-Policy would
// keep out the harness's own script. Several frames can play side by side.

import { after, before, describe } from "node:test";
import { setTimeout } from "node:timers/promises";
import { staticHost } from "./hosts.js";
import { PATIENCE, own, sharedBrowser } from "./index.js";
import { dist } from "./programs.js";

/** These tests mostly wait for video to play, so they run side by side. */
const SIDE_BY_SIDE = 4;

let page;
let lastId = 0;

/** A suite of tests that call `player`. */
export function playerSuite(name, body) {
  describe(name, { concurrency: SIDE_BY_SIDE }, () => {
    let site;
    before(async () => {
      const browser = await sharedBrowser();
      const html = `<!doctype html><script>window.look = ${look}</script>${browser.remote}`;
      site = await staticHost(dist, { pages: { "/frames": html } });
      page = await browser.goto(`${site.origin}/frames`);
    });
    after(() => site.close());
    body();
  });
}

/** Opens the player with this query, until the test ends. */
export async function player(query = {}) {
  const id = `player${++lastId}`;
  await page.evaluate(addFrame, [id, `/?${new URLSearchParams(query)}`]);
  /** Runs `code` in the page, with the frame's `document` and `argument`. */
  const run = (code, argument) =>
    page.evaluate(`(it) => (${code})(window.${id}.contentDocument, it)`, argument);
  const view = () => page.evaluate((id) => window.look(window[id].contentDocument), id);
  return own({
    run,
    view,
    /** Waits until what the player shows passes `check`, and returns that. */
    async until(check) {
      let seen;
      for (const deadline = Date.now() + PATIENCE; Date.now() < deadline; await setTimeout(100)) {
        seen = await view();
        if (check(seen)) return seen;
      }
      throw new Error(`waited in vain for ${check}, and saw ${JSON.stringify(seen, null, 1)}`);
    },
    /** Waits until it plays on from `time` or later, with sound and no notice. */
    async playsFrom(time) {
      const first = await this.until((it) => it.time >= time && !it.isSeeking && !it.title);
      return this.until((it) => it.time > first.time && it.hasSound && !it.title);
    },
    says(title) {
      return this.until((it) => it.title === title);
    },
    /** Starts to note each text that `selector` has. The function that it returns gives them all. */
    async record(selector) {
      const index = await run(startRecord, selector);
      return () => run((document, index) => document.records[index], index);
    },
    video: (properties) =>
      run((document, it) => void Object.assign(document.querySelector("video"), it), properties),
    source: () => run((document) => document.querySelector("video").src),
    pause: () => run((document) => document.querySelector("video").pause()),
    resume: () => run((document) => void document.querySelector("video").play().catch(Boolean)),
    click: (selector) => run(click, selector),
    slideTo: (time) => run(slideTo, time),
    submit: (fields) => run(submit, fields),
    reload: () => page.evaluate(reload, id),
    close: () => page.evaluate((id) => window[id].remove(), id),
  });
}

// The rest runs in the page.

function addFrame([id, src]) {
  const frame = Object.assign(document.createElement("iframe"), { id, src, width: 280 });
  document.body.append(frame);
  return new Promise((resolve) => frame.addEventListener("load", () => resolve()));
}

function reload(id) {
  window[id].contentWindow.location.reload();
  return new Promise((resolve) => window[id].addEventListener("load", () => resolve()));
}

function look(document) {
  const shown = (selector) =>
    [...document.querySelectorAll(selector)].filter((it) => !it.closest("[hidden]"));
  const texts = (selector) => shown(selector).map((it) => it.textContent);
  const video = document.querySelector("video");
  return {
    phase: texts("#phase")[0],
    title: texts("#notice-title")[0],
    notice: texts("#notice p").join(" "),
    badge: texts("#status")[0],
    isGreen: shown('#status[data-tone="good"], #phase[data-tone="good"]').length > 0,
    mirrors: texts("#mirrors .pill"),
    details: texts("#mirrors .detail"),
    cells: shown("#map .full").length,
    chosen: texts('#files [aria-current="true"]')[0],
    canGoLive: shown("#go-live").length > 0,
    time: video.currentTime,
    duration: video.duration,
    isPaused: video.paused,
    isSeeking: video.seeking || video.readyState < 2,
    width: video.videoWidth,
    hasSound: video.mozHasAudio ?? (video.audioTracks?.length || video.webkitAudioDecodedByteCount) > 0,
  };
}

function startRecord(document, selector) {
  const texts = [];
  const note = () => {
    const shown = [...document.querySelectorAll(selector)].filter((it) => !it.closest("[hidden]"));
    const text = shown.map((it) => it.textContent).join(", ");
    if (text !== texts.at(-1)) texts.push(text);
  };
  const changes = { subtree: true, childList: true, attributeFilter: ["hidden"] };
  new MutationObserver(note).observe(document.body, changes);
  note();
  return (document.records ??= []).push(texts) - 1;
}

function click(document, selector) {
  const target = document.querySelector(selector);
  if (target.closest("[hidden]")) throw new Error(`${selector} is hidden`);
  target.click();
}

function slideTo(document, time) {
  const slider = document.querySelector("#elsewhere");
  if (slider.closest("[hidden]")) throw new Error("the slider is hidden");
  slider.value = time;
  slider.dispatchEvent(new Event("change"));
}

function submit(document, fields) {
  for (const [id, value] of Object.entries(fields)) document.getElementById(id).value = value;
  document.querySelector("form").requestSubmit();
}
