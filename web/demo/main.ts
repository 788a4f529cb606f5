// The player: `?url=…&hash=…&mirror=…&file=…` fills in the form and starts it.

import { choiceOfForm, choiceOfLink, queryOf, subjectOf } from "./choice.js";
import type { Choice } from "./choice.js";
import { element } from "./view/dom.js";
import { drawFiles } from "./view/files.js";
import { draw } from "./view/index.js";
import { Viewing } from "./viewing.js";

/** How many seconds an arrow key moves. */
const STEP = 5;

const urlField = element("#url", HTMLInputElement);
const hashField = element("#hash", HTMLInputElement);
const moreField = element("#more", HTMLTextAreaElement);
const frame = element("#screen", HTMLElement);
const video = element("#video", HTMLVideoElement);
const slider = element("#elsewhere", HTMLInputElement);

let viewing: Viewing | undefined;

function fillForm({ mirrors: [url, ...others], hash }: Choice): void {
  urlField.value = url;
  hashField.value = hash;
  moreField.value = others.join("\n");
}

/** Also brings the picture into view, and gives it the keyboard. */
function watch(choice: Choice): void {
  fillForm(choice);
  history.replaceState(null, "", queryOf(choice));
  viewing?.end();
  viewing = new Viewing(choice, video, draw);
  frame.focus();
}

element("#form", HTMLFormElement).addEventListener("submit", (event) => {
  event.preventDefault();
  const choice = choiceOfForm(urlField.value, hashField.value, moreField.value);
  if (viewing && subjectOf(viewing.choice) === subjectOf(choice)) {
    watch({ ...choice, file: choice.file || viewing.choice.file });
  } else {
    drawFiles({ files: [], chosen: "" });
    watch(choice);
  }
});

element("#files", HTMLElement).addEventListener("click", ({ target }) => {
  if (viewing && target instanceof HTMLButtonElement) {
    watch({ ...viewing.choice, file: target.value });
  }
});

element("#retry", HTMLElement).addEventListener("click", () => viewing?.retry());
element("#go-live", HTMLElement).addEventListener("click", () => viewing?.goLive());
slider.addEventListener("change", () => viewing?.screen.seek(slider.valueAsNumber));

// The keys that the video itself has, for when the frame around it has the focus.
frame.addEventListener("keydown", (event) => {
  if (!viewing || event.target !== frame || event.altKey || event.metaKey) return;
  const { screen } = viewing;
  if (event.key === " ") screen.setPaused(!screen.place.isPaused);
  else if (event.key === "ArrowLeft") screen.seek(screen.time - STEP);
  else if (event.key === "ArrowRight") screen.seek(screen.time + STEP);
  else return;
  event.preventDefault();
});

const linked = choiceOfLink(new URL(location.href));
if (linked.mirrors[0]) watch(linked);
else fillForm(linked);
