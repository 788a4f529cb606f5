// The package as a user gets it: packed, and installed in an empty project.

import assert from "node:assert/strict";
import { execFileSync, execSync } from "node:child_process";
import { copyFileSync, mkdirSync, readFileSync, writeFileSync } from "node:fs";
import { createRequire } from "node:module";
import { join } from "node:path";
import { build } from "esbuild";
import { staticHost } from "./harness/hosts.js";
import { folder, mirror, newPage, own, test, until } from "./harness/index.js";
import { ffmpeg, publish, web } from "./harness/programs.js";

test("the guide's first example works from npm pack", async () => {
  const project = join(folder, "project");
  mkdirSync(project);
  const npm = (args, cwd) =>
    execSync(`npm ${args} --ignore-scripts --silent`, { cwd, encoding: "utf8" }).trim();
  const tarball = npm(`pack "${web}"`, project);
  writeFileSync(join(project, "package.json"), '{ "type": "module" }');
  npm(`install --offline ./${tarball}`, project);

  ffmpeg("-f lavfi -i testsrc2=s=160x90:r=10:d=2", join(folder, "movie.webm"));
  const guide = readFileSync(join(web, "../docs/browser.md"), "utf8");
  const example = /```js\r?\n(.*?)```/s
    .exec(guide)[1]
    .replace("https://cdn.example/movie.mp4", `${(await mirror()).origin}/movie.webm`)
    .replace("HASH", publish(join(folder, "movie.webm")));
  writeFileSync(join(project, "main.js"), example);
  writeFileSync(
    join(project, "typed.ts"),
    `import { open } from "baostream";
    (await open("")).addEventListener("tamper", ({ detail }) => {
      detail.url.length;
      // @ts-expect-error
      detail.nothing;
    });`,
  );
  const tsc = createRequire(import.meta.url).resolve("typescript/bin/tsc");
  execFileSync(
    process.execPath,
    [tsc, "--strict", "--noEmit", "--module", "nodenext", "typed.ts"],
    { cwd: project, stdio: "inherit" },
  );

  const site = join(project, "public");
  await build({
    entryPoints: [join(project, "main.js")],
    bundle: true,
    format: "esm",
    outdir: site,
  });
  const worker = createRequire(join(project, "main.js")).resolve("baostream/baostream-worker.js");
  copyFileSync(worker, join(site, "baostream-worker.js"));
  writeFileSync(
    join(site, "index.html"),
    '<video autoplay muted></video><script type="module" src="main.js"></script>',
  );

  const page = await newPage();
  await page.goto((await own(staticHost(site))).origin);
  await until(page, () => document.querySelector("video").currentTime > 0.2);
  assert.match(await page.evaluate(() => document.querySelector("video").src), /\/\.baostream\//);
});

test("the lock file names no registry", () => {
  assert.doesNotMatch(readFileSync(join(web, "package-lock.json"), "utf8"), /"resolved"/);
});
