// Reading files, folders, pins and feeds. Starting a browser is slow, so these files share one.

import "./reads/fetch.test.js";
import "./reads/feed.test.js";
import "./reads/folder.test.js";
import "./reads/guards.test.js";
import "./reads/pin.test.js";
