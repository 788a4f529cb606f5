// Gets a source ready for the video element.

import type { Attempt } from "../attempt.js";
import type { Source } from "../resolve.js";
import type { Playback, Position } from "../state.js";
import { prepareFile } from "./file.js";
import { prepareGrowing } from "./growing.js";

/** Gives `video` its source, to start at `position`. */
export type Attach = (video: HTMLVideoElement, position: Position) => Playback;

/** It rejects as long as the attempt's gap cannot be read, and leaves the element alone. */
export async function prepare(source: Source, attempt: Attempt): Promise<Attach> {
  switch (source.kind) {
    case "file":
      return prepareFile(source.blob, attempt);
    case "growing":
      return prepareGrowing(source.feed, attempt);
    case "playlist": {
      // hls.js is large, and is loaded only when it is needed.
      const { preparePlaylist } = await import("./playlist.js");
      return preparePlaylist(source.files, source.path, attempt);
    }
  }
}
