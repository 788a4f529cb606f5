// The player with live HLS, whose sound is a track of its own.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { setTimeout } from "node:timers/promises";
import { liveSite } from "../harness/clips.js";
import { test } from "../harness/index.js";
import { player, playerSuite } from "../harness/player.js";

const ENDED = "The broadcast has ended";

/** Waits until it plays at the present. On a busy machine it may fall behind, more than once. */
async function playsLive(it) {
  const isOn = ({ phase }) => phase === "Live" || phase === "Behind the broadcast";
  for (let jumps = 0; jumps < 50; jumps++) {
    const { phase, time } = await it.until((seen) => isOn(seen) && !seen.isSeeking);
    if (phase === "Live") return it.playsFrom(time);
    await it.run((document) => document.querySelector("#go-live").click());
    await setTimeout(300);
  }
  assert.fail("it is still behind the broadcast");
}

playerSuite("the player, with live HLS", () => {
  test("it says when a broadcast pauses and when it ends, and joins the next", async () => {
    const site = await liveSite(3);
    const it = await player(site.link);
    await playsLive(it);
    site.encoder.close();
    const waiting = await it.says("Waiting for the broadcast");
    assert.deepEqual([waiting.phase, waiting.isGreen], ["Waiting", false]);
    site.encoder.resume();
    assert.ok((await playsLive(it)).time > waiting.time);

    // The playlist gets no end mark.
    site.encoder.close();
    await site.end();
    const ended = await it.says(ENDED);
    assert.deepEqual([ended.phase, ended.isGreen], ["Ended", false]);
    site.encoder.begin(3);
    await site.start();
    await playsLive(it);
  });

  for (const [how, firstNumber, ending] of [
    ["from the same number", 0, ""],
    ["from a higher number", 1000, ""],
    ["after it has ended its playlist", 0, "#EXT-X-ENDLIST\n"],
  ]) {
    test(`it goes on when the encoder starts again ${how}`, async () => {
      const site = await liveSite(8);
      const it = await player(site.link);
      await playsLive(it);
      site.encoder.close();
      site.encoder.add(0, ending);
      if (ending) await it.says(ENDED);
      site.encoder.begin(3, firstNumber);
      site.encoder.close();
      await it.until(({ time, isSeeking }) => time < 4 && !isSeeking);
      site.encoder.resume();
      await playsLive(it);
    });
  }

  test("one failed poll and one stale one are not noticed", async () => {
    const site = await liveSite(12);
    const signed = () => readFileSync(join(site.root, site.feedPath));
    const stale = signed();
    const it = await player(site.link);
    await playsLive(it);
    const polls = () => site.log.filter(({ path }) => path === site.feedPath).length;
    await it.until(() => polls() > 2 && !signed().equals(stale));
    const shown = await it.record("#notice-title, #status, #mirrors .pill");
    const before = await it.source();
    for (const answer of [[500], [404], [200, {}, stale]]) {
      const bad = polls() + 1;
      site.answer = (path) => path === site.feedPath && polls() === bad && answer;
      await it.until(() => polls() > bad);
    }
    await playsLive(it);
    assert.deepEqual(await shown(), ["No tampering seen, No fault so far"]);
    assert.equal(await it.source(), before);
  });

  test("a viewer who is behind stays there through a reload, and can jump to the present", async () => {
    const site = await liveSite(12);
    const it = await player(site.link);
    await playsLive(it);
    await it.pause();
    await it.video({ currentTime: 5.5 });
    await it.until(({ phase, isSeeking }) => phase === "Behind the broadcast" && !isSeeking);

    // The playlist drops its first segments, so that the same picture is at another time.
    site.encoder.close();
    site.encoder.window = site.encoder.count - 4;
    site.encoder.add(0);
    const signed = () => readFileSync(join(site.root, site.feedPath), "utf8");
    const old = signed();
    await it.until(() => signed() !== old);
    await it.reload();
    const kept = await it.until(({ canGoLive, isSeeking }) => canGoLive && !isSeeking);
    assert.ok(kept.isPaused && Math.abs(kept.time - 1.5) < 0.3, `it is at ${kept.time}`);

    site.encoder.resume();
    await it.click("#go-live");
    assert.ok((await playsLive(it)).time > 4);
  });

  test("a feed whose host fails is waited for, with the cause", async () => {
    const site = await liveSite(3);
    const it = await player(site.link);
    await playsLive(it);
    site.answer = (path) => path === site.feedPath && [503];
    const { time } = await it.says("The host reports an error of its own");
    site.answer = undefined;
    await it.playsFrom(time);
  });
});
