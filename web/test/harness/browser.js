// Headless Chromium, found on PATH or named by CHROMIUM.

import { existsSync } from "node:fs";
import { delimiter, join } from "node:path";
import { chromium } from "playwright-core";

export function launch() {
  const names = ["chromium", "chromium-browser", "google-chrome", "chrome.exe"];
  const paths = process.env.PATH.split(delimiter).flatMap((dir) =>
    names.map((name) => join(dir, name)),
  );
  const executablePath = process.env.CHROMIUM ?? paths.find(existsSync);
  if (!executablePath) throw new Error("put chromium on PATH, or its path in CHROMIUM");
  return chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
}
