// How much processor time a browser has used, as Linux counts it.

import { readFileSync, readdirSync } from "node:fs";

const MS_PER_TICK = 10;

/**
 * Milliseconds so far, of the browser whose process group is `group`: on the threads that run its
 * pages, and in all, with this process as its host.
 */
export function cpuTime(group) {
  const { user, system } = process.cpuUsage();
  const time = { page: 0, all: (user + system) / 1000 };
  for (const pid of readdirSync("/proc").filter(Number)) {
    try {
      const whole = statOf(`/proc/${pid}`);
      if (whole.group !== group) continue;
      time.all += whole.time;
      const hasPages = /type=renderer|-contentproc/.test(readFileSync(`/proc/${pid}/cmdline`));
      if (hasPages) time.page += statOf(`/proc/${pid}/task/${pid}`).time;
    } catch {
      // The process has just ended.
    }
  }
  return time;
}

function statOf(path) {
  const fields = readFileSync(`${path}/stat`, "utf8").split(") ").at(-1).split(" ").map(Number);
  return { group: fields[2], time: (fields[11] + fields[12]) * MS_PER_TICK };
}
