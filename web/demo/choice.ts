// What the viewer has asked for, from the form or from a link, as people paste them.

export interface Choice {
  /** The URL, and then any further mirrors. */
  readonly mirrors: readonly [string, ...string[]];
  /** For a feed, its signer. */
  readonly hash: string;
  /** In a folder, the file to play. */
  readonly file: string;
}

/** The path of this player, wherever it is hosted. */
const PLAYER_PATH = /\/(web|index\.html)?$/;

/** `?url=…&hash=…&mirror=…&file=…` of the player at `link`. */
export function choiceOfLink(link: URL): Choice {
  const query = link.searchParams;
  // A server's pages link to its files relative to the player, since a proxy may hide its address.
  const base = new URL(link.pathname.replace(/\/web$/, "/web/"), link);
  const given = query.get("url") ?? "";
  const url = given.startsWith("../") ? new URL(given, base).href : urlIn(given);
  return {
    mirrors: [url, ...query.getAll("mirror").map(urlIn)],
    hash: hashIn(query.get("hash") ?? ""),
    file: query.get("file") ?? "",
  };
}

export function queryOf({ mirrors: [url, ...others], hash, file }: Choice): string {
  const query = new URLSearchParams({ url });
  if (hash) query.set("hash", hash);
  for (const mirror of others) query.append("mirror", mirror);
  if (file) query.set("file", file);
  return `?${query.toString()}`;
}

/** What the form's fields ask for. The first may hold a whole link to a player. */
export function choiceOfForm(urlText: string, hashText: string, moreText: string): Choice {
  const url = urlIn(urlText);
  const lines = moreText.split("\n").filter((line) => line.trim() !== "");
  const others = lines.map(urlIn);
  const link = playerLink(url);
  if (!link) return { mirrors: [url, ...others], hash: hashIn(hashText), file: "" };
  const linked = choiceOfLink(link);
  const added = others.filter((mirror) => !linked.mirrors.includes(mirror));
  return { ...linked, mirrors: [...linked.mirrors, ...added] };
}

/** Names what is watched, and not where it comes from, so it is the same for any mirrors. */
export function subjectOf({ mirrors: [url], hash }: Choice): string {
  const named = /\/(?:blobs|dirs|feeds)\/.*|[^/]*\.pin\b.*|#.*/s.exec(url.replace(/\?[^#]*/, ""));
  return JSON.stringify([hash, named?.[0] ?? ""]);
}

function playerLink(url: string): URL | undefined {
  if (!URL.canParse(url)) return undefined;
  const link = new URL(url);
  return link.searchParams.has("url") && PLAYER_PATH.test(link.pathname) ? link : undefined;
}

/** `serve` and `push` print two spaces and a name after a URL. */
function urlIn(text: string): string {
  const line = text.trim();
  const start = /(?<=^|\s)https?:\/\//i.exec(line)?.index ?? 0;
  return line.slice(start).replace(/( {2}|\t).*/s, "");
}

/** `publish` and `b3sum` print the same after a hash. */
function hashIn(text: string): string {
  return /^\s*(\w{50,})\s/.exec(text)?.[1] ?? text.trim();
}
