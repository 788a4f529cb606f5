// The index's copy buttons, and players that start when opened.

for (const button of document.querySelectorAll(".command button")) {
  const code = button.previousElementSibling;
  if (!(button instanceof HTMLElement) || !code) continue;
  // Outside HTTPS and localhost there is no clipboard; a click on the text still selects it.
  button.hidden = !isSecureContext;
  button.addEventListener("click", async () => {
    await navigator.clipboard.writeText(code.textContent ?? "");
    button.textContent = "Copied";
    setTimeout(() => (button.textContent = "Copy"), 1500);
  });
}

for (const details of document.querySelectorAll("details")) {
  const player = details.lastElementChild;
  if (!(player instanceof HTMLMediaElement)) continue;
  details.addEventListener("toggle", () => (details.open ? player.play() : player.pause()));
}
