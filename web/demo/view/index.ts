// Draws the player from its model.

import type { Viewing } from "../viewing.js";
import { drawEvidence } from "./evidence.js";
import { drawFiles } from "./files.js";
import { drawState } from "./state.js";

export function draw(viewing: Viewing): void {
  drawState(viewing);
  drawEvidence(viewing);
  drawFiles(viewing.listing);
}
