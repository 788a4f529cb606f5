// Draws the player. Text from users and mirrors goes in only as `textContent`.

import type { FolderFile, MirrorStatus, VerifiedBlob } from "../page/index.js";
import type { Trouble } from "./advice.js";

/** A longer list of files is cut off. */
const MAX_FILES = 500;

type Tone = "plain" | "good" | "warn" | "bad";

export function element<T extends HTMLElement>(
  selector: string,
  kind: new () => T,
  within: ParentNode = document,
): T {
  const found = within.querySelector(selector);
  if (!(found instanceof kind)) throw new Error(`the page lacks ${selector}`);
  return found;
}

function write(selector: string, text: string, within?: ParentNode): HTMLElement {
  const target = element(selector, HTMLElement, within);
  if (target.textContent !== text) target.textContent = text;
  return target;
}

const cells = Array.from({ length: 240 }, () => document.createElement("i"));
element("#map", HTMLElement).append(...cells);

const STATES: Record<MirrorStatus["state"], [label: string, Tone]> = {
  unused: ["Standing by", "plain"],
  good: ["Verified", "good"],
  failing: ["Failing", "warn"],
  lied: ["Tampered", "bad"],
};

export function showStatus(label: string, tone: Tone): void {
  write("#status", label).dataset.tone = tone;
}

export function hideNotice(): void {
  element("#notice", HTMLElement).hidden = true;
}

/** It covers the screen, unless that `hasPicture`. */
export function showTrouble(
  { title, advice, detail, isFinal }: Trouble,
  hasPicture: boolean,
): void {
  const notice = element("#notice", HTMLElement);
  notice.className = hasPicture ? "stopped below" : "stopped";
  notice.hidden = false;
  write("#notice-title", title);
  write("#notice-text", sentence(advice));
  write("#notice-detail", detail && sentence(detail));
  element("#retry", HTMLElement).hidden = isFinal;
  showStatus(isFinal ? "Stopped" : "Will try again", isFinal ? "bad" : "warn");
}

export function showFiles(files: FolderFile[], chosen: string): void {
  const buttons = files.slice(0, MAX_FILES).map(({ path }) => {
    const button = Object.assign(document.createElement("button"), { value: path });
    button.textContent = path;
    button.ariaCurrent = String(path === chosen);
    return button;
  });
  element("#files", HTMLElement).replaceChildren(...buttons);
  element("#folder", HTMLElement).hidden = files.length === 0;
  const cut = files.length > MAX_FILES ? `: the first ${String(MAX_FILES)}` : "";
  write("#folder h2", `In this folder${cut}`);
}

/**
 * A folder or a feed has mirrors, but no ranges. A mirror that was `caught` sending wrong bytes
 * is shown as it was then.
 */
export function showProgress(
  handle?: Partial<Pick<VerifiedBlob, "size" | "verified" | "mirrors">>,
  caught: ReadonlyMap<number, MirrorStatus> = new Map(),
): void {
  const { size, verified = [], mirrors = [] } = handle ?? {};
  const isStream = handle !== undefined && !handle.verified;
  element("#map", HTMLElement).hidden = element(".legend", HTMLElement).hidden = isStream;
  if (element("#notice", HTMLElement).hidden && mirrors.some((mirror) => mirror.bytes > 0)) {
    showStatus(caught.size > 0 ? "Forged bytes refused" : "No tampering seen", "good");
  }
  const between = (from: number, to: number): number =>
    verified.reduce(
      (sum, { start, end }) => sum + Math.max(0, Math.min(end, to) - Math.max(start, from)),
      0,
    );
  cells.forEach((cell, index) => {
    const from = Math.floor(((size ?? 0) * index) / cells.length);
    const to = Math.ceil(((size ?? 0) * (index + 1)) / cells.length);
    const held = between(from, to);
    cell.className = held === 0 ? "" : held < to - from ? "part" : "full";
  });
  const supplied = mirrors.reduce((sum, mirror) => sum + mirror.bytes, 0);
  const ofFile =
    size === undefined ? "Nothing verified yet" : `${bytes(between(0, size))} of ${bytes(size)}`;
  write("#total", isStream ? `${bytes(supplied)} so far` : ofFile);

  const list = element("#mirrors", HTMLElement);
  const template = element("#mirror", HTMLTemplateElement);
  if (list.children.length !== mirrors.length) {
    list.replaceChildren(
      ...mirrors.map(() => element("li", HTMLElement, template.content).cloneNode(true)),
    );
  }
  mirrors.forEach((mirror, index) => {
    const row = element(`li:nth-child(${String(index + 1)})`, HTMLElement, list);
    showMirror({ ...(caught.get(index) ?? mirror), bytes: mirror.bytes }, row);
  });
}

function verdict({ state, cause }: MirrorStatus): [label: string, Tone] {
  // If the hash is wrong, the mirror may well be honest.
  if (cause === "wrong-hash") return ["No match", "warn"];
  // Until the lie is proved, the wrong bytes may have come from a cache.
  if (cause === "tampered" && state !== "lied") return ["Suspect", "warn"];
  return STATES[state];
}

function showMirror(mirror: MirrorStatus, row: HTMLElement): void {
  const { url, fault, bytes: count } = mirror;
  const [label, tone] = verdict(mirror);
  const supplied = count > 0 ? `Supplied ${bytes(count)}.` : "";
  const detail = [supplied, fault ? sentence(fault) : ""].join(" ").trim();
  write(".name", url.replace(/^https?:\/\//, ""), row).title = url;
  write(".pill", label, row).dataset.tone = tone;
  write(".detail", detail || "Nothing taken from it yet.", row);
}

function sentence(text: string): string {
  return text.charAt(0).toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
}

function bytes(count: number): string {
  const units = ["bytes", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  return `${(count / 1024 ** power).toFixed(power > 0 ? 1 : 0)} ${units[power] ?? ""}`;
}
