// Tells from its first bytes what a file is that the browser will not play.

/** So many bytes are enough. */
export const SNIFFED = 512;

export type Content = "media" | "playlist" | "text" | "empty" | "other";

/** How the containers of video and audio start, in hex. */
const MEDIA = [
  /^.{8}(66747970|6d6f6f76|6d646174|66726565|77696465|73747970)/, // MP4, QuickTime
  /^1a45dfa3/, // Matroska, WebM
  /^4f676753/, // Ogg
  /^52494646.{8}(41564920|57415645)/, // AVI, WAV
  /^(494433|ff[ef])/, // MP3, AAC
  /^664c6143/, // FLAC
  /^464c56/, // Flash
  /^3026b275/, // Windows Media
  /^000001b[a3]/, // an MPEG program stream
  /^(.{8})?47.{374}(.{8})?47/, // an MPEG transport stream
];

export function sniff(start: Uint8Array): Content {
  if (start.length === 0) return "empty";
  const text = new TextDecoder().decode(start, { stream: true });
  if (text.startsWith("#EXTM3U")) return "playlist";
  if (!/[^\P{Cc}\s]|\ufffd/u.test(text)) return "text";
  const hex = Array.from(start, (byte) => byte.toString(16).padStart(2, "0")).join("");
  return MEDIA.some((pattern) => pattern.test(hex)) ? "media" : "other";
}
