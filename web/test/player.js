// The player. Starting a browser is slow, so these files share one.
// Live video must play in real time, so they run after the other tests and not beside them.

import "./player/live.test.js";
import "./player/growing.test.js";
import "./player/files.test.js";
import "./player/causes.test.js";
import "./player/input.test.js";
