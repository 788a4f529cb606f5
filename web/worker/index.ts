// The service worker. It leaves all other requests and messages alone, so a site's
// own worker can load it with `importScripts`.

import { ACTIVATE, CLAIM, PREFIX } from "../page/contract.js";
import { Driver } from "./driver.js";

declare const self: ServiceWorkerGlobalScope;

let driver: Driver | undefined;

async function handle(request: Request): Promise<Response> {
  driver ??= new Driver();
  return await driver.handle(request);
}

self.addEventListener("fetch", (event) => {
  // If `handle` fails, the request fails. It never goes on to the network.
  if (event.request.url.startsWith(location.origin + PREFIX)) {
    event.respondWith(handle(event.request));
  }
});

self.addEventListener("message", (event) => {
  if (event.data === ACTIVATE) void self.skipWaiting();
  if (event.data === CLAIM) event.waitUntil(self.clients.claim());
});
