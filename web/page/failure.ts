// The `Failure` that an error has as its cause.

import type { Cause, Failure } from "../core/contract.js";

/** A failure for which no mirror is to blame. */
export function failure(cause: Cause, message: string): Failure {
  return { message, tampered: false, cause, offset: 0, mirrors: [] };
}

/** The failure that the package has given as the cause of `error`, if it has given one. */
export function failureOf(error: unknown): Failure | undefined {
  const cause = error instanceof Error ? error.cause : undefined;
  const isFailure = typeof cause === "object" && cause !== null && "tampered" in cause;
  return isFailure ? (cause as Failure) : undefined;
}
