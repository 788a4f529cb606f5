// The player with a file that is still being written.

import assert from "node:assert/strict";
import { readdirSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { flip, growingSite, remux } from "../harness/clips.js";
import { test } from "../harness/index.js";
import { player, playerSuite } from "../harness/player.js";

const FRAGMENTS = "-c copy -movflags frag_keyframe+empty_moov";
const mp4 = remux(`${FRAGMENTS}+default_base_moof`);
const VP8 = "-c:v libvpx -deadline realtime -cpu-used 16 -b:v 80k -g 5";
const webm = remux(`${VP8} -c:a libopus -compression_level 0 -live 1`, "webm");

/** The fragments of the MP4 from the second `from` up to `to`. The first comes with the head. */
function seconds(from, to) {
  const starts = [...mp4.toString("latin1").matchAll(/moof.{4}mfhd/gs)].map(({ index }) => index - 4);
  return mp4.subarray(from === 0 ? 0 : starts[from], starts[to]);
}

playerSuite("the player, with a growing file", () => {
  for (const [extension, bytes] of Object.entries({ mp4, webm })) {
    test(`a viewer of a growing ${extension} can seek past the buffer, back, and to the present`, async () => {
      const cut = Math.floor(0.9 * bytes.length);
      const site = await growingSite(bytes.subarray(0, cut), extension);
      const it = await player(site.link);
      const first = await it.playsFrom(0);
      assert.ok(first.time < 60 && first.duration > 100);
      await it.video({ currentTime: 90 });
      assert.ok((await it.playsFrom(90)).time < 100);
      await it.video({ currentTime: 75 });
      await it.until(({ time }) => time < 90);
      assert.ok((await it.playsFrom(75)).time < 90);

      await it.pause();
      await it.video({ currentTime: 10 });
      site.append(bytes.subarray(cut));
      await it.until(({ duration, canGoLive }) => duration > 114 && canGoLive);
      await it.click("#go-live");
      await it.playsFrom(112);
    });
  }

  test("it ends with no false alarm, though its last state is gone, and the next is joined", async () => {
    const site = await growingSite(seconds(0, 1));
    const it = await player(site.link);
    await it.playsFrom(0);
    const shown = await it.record("#mirrors .pill");
    // The host is slow to show the final feed, and has already dropped the growing file.
    let ending;
    site.answer = async (path) => {
      if (path.endsWith(".data")) {
        ending ??= site.end();
        return [404];
      }
      await ending;
      return undefined;
    };
    site.append(seconds(1, 2));
    await it.until(() => ending !== undefined);
    await ending;
    const { phase, time } = await it.says("The broadcast has ended");
    assert.ok(phase === "Ended" && time > 1.9);
    assert.deepEqual(await shown(), ["No fault so far"]);

    site.answer = undefined;
    writeFileSync(site.path, seconds(0, 40));
    await site.start();
    await it.playsFrom(35);
  });

  test("it goes on from the same place when the encoder finishes by rewriting the head", async () => {
    const site = await growingSite(seconds(0, 30));
    const it = await player(site.link);
    await it.playsFrom(0);
    const shown = await it.record("#notice-title");
    await it.video({ currentTime: 29 });
    flip(site.path, mp4.indexOf("Lavf"));
    await site.end();
    const { time } = await it.says("The broadcast has ended");
    assert.ok(time > 29, `it has ended at ${time}`);
    assert.doesNotMatch((await shown()).join(), /rewritten/);
  });

  test("it joins a publisher that goes on with another file", async () => {
    const site = await growingSite(seconds(0, 2));
    const it = await player(site.link);
    await it.playsFrom(0);
    await site.pause();
    writeFileSync(site.path, seconds(0, 40));
    flip(site.path, mp4.indexOf("Lavf"));
    await site.start();
    await it.playsFrom(35);
  });

  test("tampering stops it steadily, and a later part plays", async () => {
    const site = await growingSite(seconds(0, 60));
    const feeds = join(site.root, "feeds");
    const data = readdirSync(feeds).find((name) => name.endsWith(".data"));
    flip(join(feeds, data), seconds(0, 2).length + 20_000);
    const it = await player(site.link);
    await it.says("A mirror has tampered with the file");
    const source = await it.source();
    const shown = await it.record("#notice-title, #phase");
    const polls = () => site.log.filter(({ path }) => path === site.feedPath).length;
    const before = polls();
    await it.until(() => polls() > before + 1);
    assert.equal((await shown()).length, 1);
    assert.equal(await it.source(), source, "it has not started over");
    await it.slideTo(40);
    assert.equal((await it.playsFrom(40)).badge, "Forged bytes refused");
  });

  test("an MP4 without default_base_moof is told so, and plays once it is finished", async () => {
    const site = await growingSite(remux(`-t 5 ${FRAGMENTS}`));
    const it = await player(site.link);
    const { notice } = await it.says("This file cannot be played while it grows");
    assert.match(notice, /written without \+default_base_moof/);
    await site.end();
    await it.playsFrom(0);
  });
});
