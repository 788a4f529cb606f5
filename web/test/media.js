// Video, the service worker, and the guide's recipes. Starting a browser is slow, so these files share one.

import "./media/package.test.js";
import "./media/video.test.js";
import "./media/worker.test.js";
