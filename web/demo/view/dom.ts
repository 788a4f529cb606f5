// Changes the page, and only where it differs, so that the focus and a screen reader are left alone.
// Text from users and mirrors goes in only as `textContent`.

export type Tone = "plain" | "good" | "warn" | "bad" | "live";
export type Verdict = [label: string, Tone];

export function element<T extends HTMLElement>(
  selector: string,
  kind: new () => T,
  within: ParentNode = document,
): T {
  const found = within.querySelector(selector);
  if (!(found instanceof kind)) throw new Error(`the page lacks ${selector}`);
  return found;
}

export function write(selector: string, text: string, within?: ParentNode): HTMLElement {
  const target = element(selector, HTMLElement, within);
  if (target.textContent !== text) target.textContent = text;
  return target;
}

export function label(selector: string, [text, tone]: Verdict, within?: ParentNode): void {
  const { dataset } = write(selector, text, within);
  if (dataset.tone !== tone) dataset.tone = tone;
}

/** If what is hidden has the focus, the player gets it, and so the keys go on working. */
export function show(selector: string, isShown: boolean): void {
  const target = element(selector, HTMLElement);
  if (target.hidden !== isShown) return;
  if (target.contains(document.activeElement)) {
    element("#screen", HTMLElement).focus({ preventScroll: true });
  }
  target.hidden = !isShown;
}
