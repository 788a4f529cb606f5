// What the server's pages leave to the browser: local times, a link's signer, and copying.

for (const time of document.querySelectorAll("time")) {
  const date = new Date(time.dateTime);
  const local = new Date(date.getTime() - date.getTimezoneOffset() * 60_000);
  time.title = time.textContent;
  time.textContent = local.toISOString().slice(0, 19).replace("T", " ");
}

// The server never sees a link's fragment. A fingerprint may have a plus, which is no space here.
const fragment = new URLSearchParams(location.hash.slice(1).replaceAll("+", "%2B"));
const signer = fragment.get("signer");
const warning = document.querySelector("[data-signer]");
if (warning && signer !== null && signer !== warning.getAttribute("data-signer")) {
  // Each link, button and command here would believe the server's signer.
  for (const control of document.querySelectorAll(".actions, .copy")) control.remove();
  document.querySelector("main")?.replaceChildren(warning);
  warning.removeAttribute("hidden");
}

// Each copy button copies its own title.
for (const group of document.querySelectorAll(".copy")) group.removeAttribute("hidden");

document.addEventListener("click", async ({ target }) => {
  if (!(target instanceof HTMLButtonElement) || !target.closest(".copy")) return;
  try {
    await navigator.clipboard.writeText(target.title);
  } catch {
    // Outside HTTPS and localhost a page has no clipboard.
    prompt("Copy this:", target.title);
    return;
  }
  const status = document.querySelector("[role=status]");
  status?.replaceChildren(`${target.textContent} copied`);
  setTimeout(() => status?.replaceChildren(), 1500);
});
