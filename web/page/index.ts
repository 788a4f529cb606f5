// The package's public face.

export type { Blame, Cause, Failure, FeedState } from "../core/contract.js";
export { open } from "./blob.js";
export type { OpenOptions, VerifiedBlob } from "./blob.js";
export { openFeed } from "./feed.js";
export type { FeedOptions, FeedRange, VerifiedFeed, VerifiedFeedEvents } from "./feed.js";
export { openFolder } from "./folder.js";
export type { Files, FolderFile, VerifiedFolder } from "./folder.js";
export { playGrowing } from "./growing/index.js";
export type { MirrorStatus, VerifiedBlobEvents } from "./handle.js";
export type { ByteRange } from "./ranges.js";
export { register } from "./register.js";
