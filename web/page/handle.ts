// What a page's handles on a blob, a folder and a feed share: their mirrors, and events.

import { PREFIX } from "../core/contract.js";
import type { Cause, Deed, Failure, News, Opened, Report } from "../core/contract.js";
import { ask } from "./ask.js";
import { listeners } from "./news.js";

export type Mirrors = string | URL | readonly (string | URL)[];

export interface MirrorStatus {
  /** Its URL, without the query. */
  readonly url: string;
  /** What it did last. A mirror that has `lied` stays so. */
  readonly state: "unused" | "good" | "failing" | "lied";
  /** The verified bytes that it has supplied. */
  readonly bytes: number;
  /** What is wrong with it, worded to follow its name. */
  readonly fault: string | undefined;
  /** The kind of that fault. */
  readonly cause?: Cause | undefined;
  /** The file of a folder that the fault was in. */
  readonly path?: string | undefined;
}

export interface VerifiedBlobEvents {
  /** `size`, `verified` or `mirrors` has changed. */
  progress: Event;
  /** A mirror sent bytes that failed verification. None of them was passed on. */
  tamper: CustomEvent<MirrorStatus>;
  /** A read has failed: no mirror is left that can serve it, or the worker was stopped. */
  failure: CustomEvent<Failure>;
}

type Listen<Events, Options> = <Type extends keyof Events>(
  type: Type,
  listener: (event: Events[Type]) => void,
  options?: boolean | Options,
) => void;

export interface Watched<Events = VerifiedBlobEvents> extends EventTarget {
  /** The mirrors, in the order given. Once a pin has been read, its places follow, and then it. */
  readonly mirrors: readonly MirrorStatus[];
  /** Ends the events. URLs and reads go on working. */
  close(): void;
  addEventListener: Listen<Events, AddEventListenerOptions> & EventTarget["addEventListener"];
  removeEventListener: Listen<Events, EventListenerOptions> & EventTarget["removeEventListener"];
}

/** What a gateway is asked to open. src/address.rs explains each. */
export interface Target {
  mirrors: readonly (string | URL)[];
  nonce: string;
  hash?: string | undefined;
  type?: string | undefined;
  under?: string | undefined;
  signer?: string | undefined;
  feed?: string | undefined;
  extends?: [hash: string, size: number] | undefined;
  /** Whether the page's reads go through the service worker. */
  worker?: boolean | undefined;
}

export function newTarget(mirrors: Mirrors, worker: boolean | undefined): Target {
  const nonce = crypto.getRandomValues(new Uint32Array(2)).join("");
  return { mirrors: [mirrors].flat(), nonce, worker };
}

export async function locate(target: Target): Promise<Opened> {
  const response = await ask(
    PREFIX,
    { method: "POST", body: JSON.stringify(target) },
    target.worker,
  );
  return (await response.json()) as Opened;
}

function unused(url: string): MirrorStatus {
  return { url, state: "unused", bytes: 0, fault: undefined };
}

export class Handle extends EventTarget {
  mirrors: MirrorStatus[];
  readonly #listener: (news: News) => void;
  /** The tampering that has been announced. A second try and a failure name it again. */
  readonly #announced = new Set<string>();

  /** It takes in the news that `concerns` it. */
  constructor(urls: string[], concerns: (news: News) => boolean) {
    super();
    this.mirrors = urls.map(unused);
    this.#listener = (news) => {
      if (concerns(news)) this.take(news.report);
    };
    listeners.add(this.#listener);
  }

  close(): void {
    listeners.delete(this.#listener);
  }

  protected take({ mirrors, deeds, failure }: Report): void {
    if (mirrors) {
      this.mirrors = mirrors.map((url) => this.mirrors.find((it) => it.url === url) ?? unused(url));
    }
    const events = deeds.flatMap((deed) => this.#note(deed));
    events.push(new Event("progress"));
    if (failure) events.push(new CustomEvent("failure", { detail: failure }));
    for (const event of events) this.dispatchEvent(event);
  }

  #note(deed: Deed): Event[] {
    const old = this.mirrors[deed.mirror];
    if (!old) return [];
    const { url, bytes } = old;
    const latest: MirrorStatus =
      deed.kind === "supplied"
        ? { url, state: "good", fault: undefined, bytes: bytes + deed.bytes }
        : { ...deed.blame, url, state: deed.proved ? "lied" : "failing", bytes };
    const status = old.state === "lied" ? { ...old, bytes: latest.bytes } : latest;
    this.mirrors = this.mirrors.map((mirror) => (mirror === old ? status : mirror));

    if (deed.kind !== "fault" || !deed.tampered) return [];
    const key = JSON.stringify([deed.mirror, deed.blame.path, deed.blame.fault]);
    if (this.#announced.has(key)) return [];
    this.#announced.add(key);
    return [new CustomEvent("tamper", { detail: { ...latest, state: status.state } })];
  }
}
