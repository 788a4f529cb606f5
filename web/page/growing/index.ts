// Plays a video that is still being written.

import { readHead } from "./head.js";
import type { Bytes } from "./head.js";
import { Seeking, readerUntil } from "./seeking.js";
import type { GrowingFile } from "./seeking.js";
import { Sink } from "./sink.js";

/**
 * Plays a fragmented MP4 or a WebM. In a feed's file the viewer can seek anywhere, and in a stream
 * only within what is buffered. It resolves when the end is buffered or `media` gets another
 * source. It rejects if the bytes cannot be had, or cannot be played.
 */
export async function playGrowing(
  media: HTMLMediaElement,
  video: GrowingFile | ReadableStream<Bytes>,
): Promise<void> {
  const sink = new Sink(media);
  try {
    if (video instanceof ReadableStream) await playStream(sink, video);
    else await playFile(media, sink, video);
  } catch (error) {
    if (media.error || !sink.closed.aborted) throw error;
  }
}

async function playStream(sink: Sink, stream: ReadableStream<Bytes>): Promise<void> {
  const reader = readerUntil(stream, sink.closed);
  try {
    const head = await readHead(reader);
    await sink.open(head.type);
    for (let part: Bytes | undefined = head.bytes; part; part = (await reader.read()).value) {
      await sink.append(part, sink.closed);
    }
    sink.end();
  } finally {
    reader.cancel().catch(() => undefined);
  }
}

async function playFile(media: HTMLMediaElement, sink: Sink, file: GrowingFile): Promise<void> {
  const since = file.state;
  const reader = readerUntil(file.stream({ since }), sink.closed);
  const head = await readHead(reader).finally(() => void reader.cancel().catch(() => undefined));
  await sink.open(head.type);
  await new Promise<void>((resolve, reject) => {
    let hasResolved = false;
    const atEnd = (): void => {
      hasResolved = true;
      resolve();
    };
    const fail = (error: Error): void => {
      // After a seek back, only the element can still tell of a failure.
      if (hasResolved) sink.end("network");
      reject(error);
    };
    new Seeking(media, sink, file, head, since).play(atEnd).then(resolve, fail);
  });
}
