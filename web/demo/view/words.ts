// Sentences and figures, as people read them.

export function sentence(text: string): string {
  if (text === "") return "";
  return text.charAt(0).toUpperCase() + text.slice(1) + (text.endsWith(".") ? "" : ".");
}

export function bytes(count: number): string {
  const units = ["bytes", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  return `${(count / 1024 ** power).toFixed(power > 0 ? 1 : 0)} ${units[power] ?? ""}`;
}

export function clock(seconds: number): string {
  const two = (count: number): string => String(Math.floor(count) % 60).padStart(2, "0");
  if (seconds < 3600) return `${String(Math.floor(seconds / 60))}:${two(seconds)}`;
  return `${String(Math.floor(seconds / 3600))}:${two(seconds / 60)}:${two(seconds)}`;
}
