// Feeds that OpenSSH signs, so that a test can say what no publisher would.

import { execFileSync } from "node:child_process";
import { mkdirSync, readFileSync, renameSync, writeFileSync } from "node:fs";
import { join } from "node:path";

/** Makes a key at `path`. Returns that path, and the text of its public half. */
export function makeKey(path) {
  execFileSync("ssh-keygen", ["-q", "-t", "ed25519", "-N", "", "-f", path]);
  return { path, signer: readFileSync(`${path}.pub`, "utf8") };
}

/** Signs a statement with these `fields`, and puts it under `site/feeds/`. */
export function signFeed(site, key, { name, ...fields }) {
  const statement = { "baostream-feed": 1, name, time: 1, file: name, kind: "file", ...fields };
  const input = `${JSON.stringify(statement)}\n`;
  const args = ["-q", "-Y", "sign", "-n", "baostream-feed", "-f", key.path];
  mkdirSync(join(site, "feeds"), { recursive: true });
  writeFileSync(join(site, "next"), input + execFileSync("ssh-keygen", args, { input }));
  renameSync(join(site, "next"), join(site, "feeds", name));
}

/** Makes a key at `path` that signs for `root`, with a certificate of this `serial`. */
export function makeCertifiedKey(path, root, serial) {
  makeKey(path);
  const flags = ["-I", "ci", "-n", "baostream-feed", "-z", String(serial)];
  execFileSync("ssh-keygen", ["-q", "-s", root.path, ...flags, `${path}.pub`]);
  return { path: `${path}-cert.pub`, signer: root.signer };
}
