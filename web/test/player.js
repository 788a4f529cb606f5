// The player. Starting a browser is slow, so these files share one.

import "./player/live.test.js";
import "./player/growing.test.js";
import "./player/files.test.js";
import "./player/causes.test.js";
import "./player/input.test.js";
