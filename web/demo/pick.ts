// Chooses what to play in a folder.

import type { FolderFile, VerifiedFolder } from "../page/index.js";

export const PLAYLIST = "application/vnd.apple.mpegurl";
/** At most so many playlists are read to find the one that lists the others. */
const MAX_READ = 16;
/** One that lists others is short. */
const MAX_MASTER_SIZE = 256 << 10;

export function isPlayable({ type }: FolderFile): boolean {
  const isSegment = ["video/mp2t", "video/iso.segment"].includes(type);
  return type === PLAYLIST || (/^(video|audio)\//.test(type) && !isSegment);
}

/** The file at `wanted`, or the best one in the folder at that path. */
export async function pickFile(
  folder: VerifiedFolder,
  wanted: string,
): Promise<FolderFile | undefined> {
  const named = folder.files.find(({ path }) => path === wanted);
  if (named) return named;
  const prefix = wanted.replace(/([^/])$/, "$1/");
  const files = folder.files.filter((file) => isPlayable(file) && file.path.startsWith(prefix));
  files.sort((a, b) => depthOf(a) - depthOf(b));
  const playlists = files.filter(({ type }) => type === PLAYLIST);
  const [first] = playlists;
  if (!first) return files[0];
  const topmost = playlists.filter((file) => depthOf(file) === depthOf(first));
  return topmost.length > 1 ? ((await masterAmong(folder, topmost)) ?? first) : first;
}

/** The playlist that lists the others, with all their qualities and their sound. */
async function masterAmong(
  folder: VerifiedFolder,
  playlists: FolderFile[],
): Promise<FolderFile | undefined> {
  const candidates = playlists.filter(({ size }) => size <= MAX_MASTER_SIZE);
  candidates.sort((a, b) => Number(hasUsualName(b)) - Number(hasUsualName(a)));
  for (const file of candidates.slice(0, MAX_READ)) {
    const text = await (await folder.fetch(file.path)).text();
    if (text.includes("#EXT-X-STREAM-INF")) return file;
  }
  return undefined;
}

function hasUsualName({ path }: FolderFile): boolean {
  return /(^|\/)(master|main|index|playlist)\.m3u8$/i.test(path);
}

function depthOf({ path }: FolderFile): number {
  return path.split("/").length;
}
