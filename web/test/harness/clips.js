// Tiny videos with sound for the player's tests, and sites that have them. All come from one clip,
// which is encoded once.

import {
  appendFileSync,
  copyFileSync,
  mkdirSync,
  mkdtempSync,
  readFileSync,
  renameSync,
  rmSync,
  writeFileSync,
} from "node:fs";
import { join } from "node:path";
import { makeKey } from "./feeds.js";
import { staticHost } from "./hosts.js";
import { folder, own } from "./index.js";
import { ffmpeg, follow, publish } from "./programs.js";

/** Two minutes, with a key frame each second. It is padded to about 35 KB a second. */
export const clip = join(folder, "clip.mp4");
const inputs = "-f lavfi -i testsrc2=s=160x90:r=5:d=120 -f lavfi -i sine=r=8000:d=120";
const padded = "-b:v 250k -maxrate 250k -bufsize 100k -x264-params nal-hrd=cbr";
ffmpeg(`${inputs} -c:v libx264 -preset ultrafast -g 5 ${padded} -movflags faststart`, clip);

/** The clip as HLS: `master.m3u8` lists `360p.m3u8`, and the sound in `audio.m3u8`. */
const hls = join(folder, "clip-hls");
mkdirSync(hls);
ffmpeg(
  `-i ${clip} -map 0:v -map 0:a -c copy -hls_time 1 -hls_playlist_type vod`,
  ...["-var_stream_map", "v:0,agroup:sound,name:360p a:0,agroup:sound,name:audio"],
  ...["-hls_segment_filename", join(hls, "%v-%d.ts")],
  join(hls, "%v.m3u8"),
);
const MASTER = `#EXTM3U
#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="sound",NAME="sound",DEFAULT=YES,URI="audio.m3u8"
#EXT-X-STREAM-INF:BANDWIDTH=300000,CODECS="avc1.42c00c,mp4a.40.2",AUDIO="sound"
360p.m3u8
`;

export const key = makeKey(join(folder, "broadcaster"));
const newFolder = () => mkdtempSync(join(folder, "own-"));
let lastName = 0;

/** The clip with these further arguments of ffmpeg, as the bytes of a file with this extension. */
export function remux(args, extension = "mp4") {
  const path = join(newFolder(), `clip.${extension}`);
  ffmpeg(`-i ${clip} ${args}`, path);
  return readFileSync(path);
}

/** A host of the test's own, for a new and empty folder. */
export async function emptySite(options) {
  const root = newFolder();
  return Object.assign(await own(staticHost(root, options)), { root });
}

/** A site with the clip. The player remembers its place by hash, so each copy gets its own. */
export async function fileSite(options) {
  const site = await emptySite(options);
  const path = join(site.root, "clip.mp4");
  copyFileSync(clip, path);
  appendFileSync(path, `\0\0\0\x18free${String(++lastName).padStart(16)}`, "latin1");
  return Object.assign(site, { path, hash: publish(path), url: `${site.origin}/clip.mp4` });
}

/** A site with a folder that has 24 s of the HLS, and these `others`. */
export async function hlsSite(others = {}) {
  const site = await emptySite();
  const source = newFolder();
  new Encoder(source).add(24, "#EXT-X-ENDLIST\n");
  for (const [name, bytes] of Object.entries({ number: String(++lastName), ...others })) {
    writeFileSync(join(source, name), bytes);
  }
  const hash = publish(source, "--out", site.root);
  const blobOf = (name) => join(site.root, "blobs", publish(join(source, name)));
  return Object.assign(site, { source, blobOf, url: `${site.origin}/dirs/${hash}/` });
}

/** Changes the byte at `offset` of a file. Doing so again repairs it. */
export function flip(path, offset) {
  const bytes = readFileSync(path);
  bytes[offset] ^= 1;
  writeFileSync(path, bytes, { flag: "r+" });
}

/** A site on which `publish --follow` keeps a feed of `path`, with `start`, `pause` and `end` for that. */
async function feedSite(path) {
  const site = await emptySite();
  const name = `live${++lastName}`;
  const link = { url: `${site.origin}/feeds/${name}`, hash: key.signer.trim() };
  let publisher;
  return Object.assign(site, {
    link,
    feedPath: `/feeds/${name}`,
    start: async () => void (publisher = await own(follow(path, site.root, name, key))),
    end: () => publisher.close(),
    pause: () => publisher.close("SIGTERM"),
  });
}

/** A feed of a file that starts with `bytes`, and has more after each `append`. */
export async function growingSite(bytes, extension = "mp4") {
  const path = join(newFolder(), `camera.${extension}`);
  writeFileSync(path, bytes);
  const site = await feedSite(path);
  await site.start();
  return Object.assign(site, { path, append: (more) => appendFileSync(path, more) });
}

/** A feed of live HLS, which begins with so many segments. Its `encoder` adds one each second. */
export async function liveSite(segments) {
  const path = newFolder();
  const encoder = await own(new Encoder(path));
  encoder.begin(segments);
  const site = await feedSite(path);
  await site.start();
  return Object.assign(site, { encoder });
}

/** Writes the HLS folder bit by bit, as a live encoder would. */
class Encoder {
  /** So many segments are listed. */
  window = Infinity;
  /** So many have been written. */
  count = 0;
  #folder;
  #firstNumber = 0;
  #timer;

  constructor(folder) {
    this.#folder = folder;
    this.#put("master.m3u8", MASTER);
  }

  /** Empties the folder, and starts from the clip's start with so many segments. */
  begin(count, firstNumber = 0) {
    for (const track of ["360p", "audio"]) rmSync(join(this.#folder, `${track}.m3u8`), { force: true });
    this.#firstNumber = firstNumber;
    this.count = 0;
    this.add(count);
    this.resume();
  }

  resume() {
    this.close();
    this.#timer = setInterval(() => this.add(1), 1000);
  }

  close() {
    clearInterval(this.#timer);
  }

  /** Adds so many segments, and after them the text `ending`. */
  add(count, ending = "") {
    const from = this.count;
    this.count = Math.min(from + count, 115);
    const first = Math.max(0, this.count - this.window);
    for (const track of ["audio", "360p"]) {
      for (let index = from; index < this.count; index++) {
        const name = `${track}-${index}.ts`;
        this.#put(name, readFileSync(join(hls, name)));
      }
      const all = readFileSync(join(hls, `${track}.m3u8`), "utf8").match(/#EXTINF.*\n.*\n/g);
      const head = `#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:${this.#firstNumber + first}\n`;
      this.#put(`${track}.m3u8`, head + all.slice(first, this.count).join("") + ending);
    }
  }

  #put(name, bytes) {
    writeFileSync(`${this.#folder}.next`, bytes);
    renameSync(`${this.#folder}.next`, join(this.#folder, name));
  }
}
