// Draws what is known: the badge, the map of verified ranges, and each mirror.

import type { MirrorStatus } from "../../page/index.js";
import type { FileMap } from "../evidence.js";
import type { Viewing } from "../viewing.js";
import { element, label, show, write } from "./dom.js";
import type { Verdict } from "./dom.js";
import { bytes, sentence } from "./words.js";

const cells = Array.from({ length: 240 }, () => document.createElement("i"));
element("#map", HTMLElement).append(...cells);
let drawnMap: FileMap | undefined;

/** Only what a mirror has sent has been checked, and not all that it has. */
const STATES: Record<MirrorStatus["state"], Verdict> = {
  unused: ["Standing by", "plain"],
  good: ["No fault so far", "good"],
  failing: ["Failing", "warn"],
  lied: ["Tampered", "bad"],
};

export function drawEvidence({ evidence, state }: Viewing): void {
  const { map, mirrors, hasCaught } = evidence;
  const supplied = mirrors.reduce((sum, mirror) => sum + mirror.bytes, 0);
  const isGoing = state.phase === "playing" || state.phase === "live";
  if (hasCaught) label("#status", ["Forged bytes refused", "warn"]);
  else if (supplied === 0 && !map?.verified.length) label("#status", ["Nothing checked yet", "plain"]);
  else label("#status", ["No tampering seen", isGoing ? "good" : "plain"]);

  const isStream = !map && supplied > 0;
  show("#map", !isStream);
  show(".legend", !isStream);
  if (isStream) write("#total", `${bytes(supplied)} so far`);
  else if (map?.size === undefined) write("#total", "Nothing verified yet");
  else write("#total", `${bytes(verifiedIn(map, 0, map.size))} of ${bytes(map.size)}`);
  if (map !== drawnMap) drawMap(map);
  drawMirrors(mirrors);
}

function drawMap(map: FileMap | undefined): void {
  drawnMap = map;
  const size = map?.size ?? 0;
  for (const [index, cell] of cells.entries()) {
    const from = Math.floor((size * index) / cells.length);
    const to = Math.ceil((size * (index + 1)) / cells.length);
    const held = map ? verifiedIn(map, from, to) : 0;
    if (held === 0) cell.className = "";
    else cell.className = held < to - from ? "part" : "full";
  }
}

function verifiedIn({ verified }: FileMap, from: number, to: number): number {
  let sum = 0;
  for (const { start, end } of verified) {
    sum += Math.max(0, Math.min(end, to) - Math.max(start, from));
  }
  return sum;
}

function drawMirrors(mirrors: MirrorStatus[]): void {
  const list = element("#mirrors", HTMLElement);
  if (list.children.length !== mirrors.length) {
    const row = element("li", HTMLElement, element("#mirror", HTMLTemplateElement).content);
    list.replaceChildren(...mirrors.map(() => row.cloneNode(true)));
  }
  for (const [index, mirror] of mirrors.entries()) {
    const row = element(`li:nth-child(${String(index + 1)})`, HTMLElement, list);
    write(".name", mirror.url.replace(/^https?:\/\//, ""), row).title = mirror.url;
    label(".pill", verdictOf(mirror), row);
    write(".detail", detailOf(mirror), row);
  }
}

function verdictOf({ state, cause }: MirrorStatus): Verdict {
  // If the hash is wrong, the mirror may well be honest.
  if (cause === "wrong-hash") return ["No match", "warn"];
  if (cause === "cut-short") return ["Cut short", "warn"];
  if (cause === "stalled") return ["Silent", "warn"];
  // Until the lie is proved, the wrong bytes may have come from a cache.
  if (cause === "tampered" && state !== "lied") return ["Suspect", "warn"];
  return STATES[state];
}

function detailOf({ bytes: count, fault, path }: MirrorStatus): string {
  const sentences = [];
  if (count > 0) sentences.push(`Supplied ${bytes(count)} that matched the hash.`);
  if (fault) sentences.push(sentence(path === undefined ? fault : `for “${path}”, it ${fault}`));
  return sentences.join(" ") || "Nothing taken from it yet.";
}
