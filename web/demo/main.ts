// The demo page: `?url=…&hash=…&mirror=…` fills in the form and starts it.

import { open, register } from "../page/index.js";
import type { VerifiedBlob } from "../page/index.js";
import { element, hideNotice, showBlob, showStatus, showStop } from "./view.js";

const video = element("#video", HTMLVideoElement);
const url = element("#url", HTMLInputElement);
const hash = element("#hash", HTMLInputElement);
const more = element("#more", HTMLTextAreaElement);

/** Ends all that belongs to the video now showing. */
let current = new AbortController();

async function watch(): Promise<void> {
  current.abort();
  current = new AbortController();
  const { signal } = current;
  const mirrors = more.value
    .split("\n")
    .map((line) => line.trim())
    .filter(Boolean);
  const query = [
    ["url", url.value],
    ["hash", hash.value],
    ...mirrors.map((mirror) => ["mirror", mirror]),
  ];
  history.replaceState(
    null,
    "",
    `?${new URLSearchParams(query.filter(([, value]) => value)).toString()}`,
  );
  unload();
  hideNotice();
  showBlob();
  showStatus("Connecting", "plain");
  try {
    await register("baostream-worker.js");
    const blob = await open([url.value, ...mirrors], { hash: hash.value });
    if (signal.aborted) blob.close();
    else play(blob, signal);
  } catch (error) {
    if (!signal.aborted)
      showStop("Cannot start", error instanceof Error ? error.message : String(error));
  }
}

function play(blob: VerifiedBlob, signal: AbortSignal): void {
  let hasStopped = false;
  const stop = (title: string, reason: string): void => {
    hasStopped = true;
    unload();
    showStop(title, reason);
  };
  signal.addEventListener("abort", () => {
    blob.close();
  });
  blob.addEventListener("progress", () => {
    showBlob(blob);
    if (hasStopped || blob.size === undefined) return;
    const lied = blob.mirrors.some(({ state }) => state === "lied");
    showStatus(lied ? "Forged bytes refused" : "No tampering seen", "good");
  });
  blob.addEventListener("failure", ({ detail }) => {
    stop(detail.tampered ? "No honest source is left" : "No mirror has the video", detail.message);
  });
  const explain = async (): Promise<void> => {
    // The player does not say why a request failed, but the worker does.
    const refusal = await blob.fetch({ method: "HEAD", signal }).then(
      () => "",
      (error: unknown) => (error as Error).message,
    );
    if (hasStopped || signal.aborted) return;
    stop(
      "Cannot play this file",
      refusal || "its bytes match the hash, but this browser cannot play them",
    );
  };
  video.addEventListener("error", () => void (hasStopped || explain()), { signal });
  showBlob(blob);
  video.hidden = false;
  video.src = blob.url;
  // Without a click the browser may refuse to start, and then shows its play button.
  video.play().catch(() => undefined);
}

function unload(): void {
  video.hidden = true;
  video.removeAttribute("src");
  video.load();
}

element("#form", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  void watch();
});

const given = new URLSearchParams(location.search);
url.value = given.get("url") ?? "";
hash.value = given.get("hash") ?? "";
more.value = given.getAll("mirror").join("\n");
if (url.value) void watch();
