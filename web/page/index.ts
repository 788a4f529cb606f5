// The package's public face.

export { open } from "./blob.js";
export type {
  ByteRange,
  Failure,
  MirrorStatus,
  OpenOptions,
  VerifiedBlob,
  VerifiedBlobEvents,
} from "./blob.js";
export { register } from "./register.js";
