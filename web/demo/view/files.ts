// Draws the files of a folder that can be played.

import type { Listing } from "../resolve.js";
import { element, show, write } from "./dom.js";

/** A longer list of files is cut off. */
const MAX_FILES = 500;

let drawn: Listing | undefined;

/** Until there is a `listing`, the last one stays, so that its button keeps the focus. */
export function drawFiles(listing: Listing | undefined): void {
  if (!listing || listing === drawn) return;
  drawn = listing;
  const list = element("#files", HTMLElement);
  const paths = listing.files.slice(0, MAX_FILES).map(({ path }) => path);
  const shown = Array.from(list.querySelectorAll("button"), ({ value }) => value);
  if (JSON.stringify(shown) !== JSON.stringify(paths)) list.replaceChildren(...paths.map(buttonOf));
  for (const button of Array.from(list.querySelectorAll("button"))) {
    button.ariaCurrent = String(button.value === listing.chosen);
  }
  show("#folder", paths.length > 0);
  const cut = listing.files.length > MAX_FILES ? `: the first ${String(MAX_FILES)}` : "";
  write("#folder h2", `In this folder${cut}`);
}

function buttonOf(path: string): HTMLButtonElement {
  const button = document.createElement("button");
  button.value = path;
  button.textContent = path;
  return button;
}
