// Refusals, typed by reason.

import type { Claim, Conflict, ErrorDetail } from "./gen/types.ts";

/** Whether a command took effect. */
export type Applied = "no" | "yes" | "unknown";

export interface RefusalOptions {
  applied?: Applied;
  detail?: ErrorDetail | undefined;
  cause?: unknown;
}

/** A refusal. Act on its reason, since the wording may change. A reason with no class of its own has this one. */
export class RucheError extends Error {
  /** A stable name, such as CONFLICT. */
  readonly reason: string;
  /** What happened and what to do: the message without the reason. */
  readonly explanation: string;
  readonly applied: Applied;
  /** Set if a node gave the refusal. */
  readonly detail: ErrorDetail | undefined;

  constructor(reason: string, explanation: string, options: RefusalOptions = {}) {
    super(`${reason}: ${explanation}`, "cause" in options ? { cause: options.cause } : {});
    this.name = new.target.name;
    this.reason = reason;
    this.explanation = explanation;
    this.applied = options.applied ?? "no";
    this.detail = options.detail;
    // An uncaught error prints its enumerable properties.
    Object.defineProperties(this, { explanation: { enumerable: false }, detail: { enumerable: false } });
  }

  /** The records that keep the refused writes or result, without their values. */
  get conflicts(): Conflict[] {
    return this.detail?.conflicts ?? [];
  }
}

/** The request is malformed, is over a limit, or reuses a key or a step with other content. */
export class InvalidError extends RucheError {}
/** The token is missing, unknown or revoked. */
export class UnauthenticatedError extends RucheError {}
/** The caller has no grant for this. */
export class ForbiddenError extends RucheError {}
/** The write lost a compare-and-swap. */
export class ConflictError extends RucheError {}
/** The lease has ended. */
export class LeaseExpiredError extends RucheError {}
/** The fence has ended, or is not the caller's. */
export class StaleFenceError extends RucheError {}
/** The events asked for have been dropped. */
export class CompactedError extends RucheError {}
/** No coordinator could be reached in time. Nothing was applied. */
export class NoCoordinatorError extends RucheError {}
/** The command may or may not have applied. Only an idempotency key makes it safe to send again. */
export class OutcomeUnknownError extends RucheError {}

/** The thing or a recipient does not exist, or the caller may not see it. */
export class NotFoundError extends RucheError {
  /** Similar names. */
  get suggestions(): string[] {
    return this.detail?.suggestions ?? [];
  }
}

/** The agent already has a lease. */
export class LeaseHeldError extends RucheError {
  /** That lease's id, for a takeover. */
  get leaseId(): number {
    return this.detail?.lease?.id ?? 0;
  }
}

/** Another claim overlaps a resource. */
export class ClaimHeldError extends RucheError {
  /** The blocking claim. Its fence is 0 if it is waiting ahead in line. */
  get claim(): Claim | undefined {
    return this.detail?.claim;
  }
}

const BY_REASON: Record<string, typeof RucheError> = {
  INVALID: InvalidError,
  TOO_LARGE: InvalidError,
  KEY_REUSED: InvalidError,
  UNAUTHENTICATED: UnauthenticatedError,
  FORBIDDEN: ForbiddenError,
  NOT_FOUND: NotFoundError,
  UNKNOWN_RECIPIENT: NotFoundError,
  CONFLICT: ConflictError,
  LEASE_HELD: LeaseHeldError,
  CLAIM_HELD: ClaimHeldError,
  LEASE_EXPIRED: LeaseExpiredError,
  STALE_FENCE: StaleFenceError,
  COMPACTED: CompactedError,
  NO_COORDINATOR: NoCoordinatorError,
  OUTCOME_UNKNOWN: OutcomeUnknownError,
};

const OUTAGES = ["NO_COORDINATOR", "OUTCOME_UNKNOWN", "OVERLOADED", "STALE_EPOCH", "CALL_CANCELLED"];
// These describe the failure of one attempt. Any other reason is the state machine's decision on the command.
const ATTEMPT_FAILURES = [
  ...OUTAGES,
  "UNAUTHENTICATED",
  "CLUSTER_CHANGED",
  "CALL_FORGOTTEN",
  "UNAVAILABLE_OPERATION",
  "CLOSED",
];

export const UNKNOWN_ADVICE = "; the command may have applied, so send it again only with the same idempotency key";

export function refuse(reason: string, explanation: string, options?: RefusalOptions): RucheError {
  return new (BY_REASON[reason] ?? RucheError)(reason, explanation, options);
}

export function unknownOutcome(why: string, options?: RefusalOptions): RucheError {
  return refuse("OUTCOME_UNKNOWN", why + UNKNOWN_ADVICE, { ...options, applied: "unknown" });
}

export function hasReason(error: unknown, ...reasons: string[]): boolean {
  return error instanceof RucheError && reasons.includes(error.reason);
}

export function isDecision(error: RucheError): boolean {
  return !ATTEMPT_FAILURES.includes(error.reason);
}

/** Reports whether a call ran out of time before a coordinator could decide it. */
export function isOutage(error: unknown): boolean {
  return hasReason(error, ...OUTAGES);
}

/** Reports whether the same request may succeed later. */
export function isTransient(error: unknown): boolean {
  return hasReason(error, ...OUTAGES, "QUOTA_EXCEEDED");
}
