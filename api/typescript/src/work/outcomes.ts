// The errors with which a handler chooses its task's outcome.

import type { DeliveryState, Input, Milliseconds } from "../gen/types.ts";
import { isDuration } from "../rpc/codec.ts";

const deadEnds = new WeakSet<object>();

/** Marks an error that another attempt would only repeat. If it leaves the handler, the task is dead at once. */
export function deadEnd<Thrown extends Error>(error: Thrown): Thrown {
  deadEnds.add(error);
  return error;
}

export function isDeadEnd(error: unknown): boolean {
  return error instanceof Error && deadEnds.has(error);
}

/** Refuses a bad duration in the handler, rather than when the outcome is reported. */
export function checkDuration(what: string, length: unknown): void {
  if (!isDuration(length)) throw deadEnd(new TypeError(`${what} must be a finite number of milliseconds`));
}

/** Thrown by a handler: the task's dependants are cancelled, and it is not tried again unless it is requeued. */
export class Fail extends Error {
  override name = this.constructor.name;
}

export interface DelayOptions extends ErrorOptions {
  after?: Milliseconds | undefined;
}

abstract class DelayedOutcome extends Error {
  override name = this.constructor.name;
  readonly after: Milliseconds | undefined;

  constructor(message = "", options: DelayOptions = {}) {
    super(message, options);
    if (options.after !== undefined) checkDuration("after", options.after);
    this.after = options.after === undefined ? undefined : Math.max(options.after, 0);
  }
}

/** Thrown by a handler: the task is tried again `after` a delay, instead of its backoff. It uses up an attempt. */
export class Retry extends DelayedOutcome {}

/** Thrown by a handler: the task is offered again without using up an attempt, at once or `after` a delay. */
export class HandBack extends DelayedOutcome {}

/**
 * A child ended without completing. Another attempt would find the same, so a handler that lets this pass is not
 * retried. Its task is dead if the child is, and otherwise fails. To run the child again, requeue both.
 */
export class ChildError extends Fail {
  readonly child: Input;
  readonly state: DeliveryState;
  /** Why it ended. */
  readonly text: string;

  constructor(child: Input) {
    super(`child ${child.step}, sent to ${child.recipient}, ended as ${child.state}: ${child.result}`);
    this.child = child;
    this.state = child.state;
    this.text = child.result;
  }
}

/** The agent declined the task or the question. */
export class DeclinedError extends ChildError {}

/** Nobody took the task or the question in time. */
export class ExpiredError extends ChildError {}

/**
 * Leaves a handler whose run is over, as when it must wait for a child. Let it pass. If it is caught, the outcome is
 * the same: no other step or child begins, and what the handler returns is ignored.
 */
export class Suspended extends Error {
  override name = "Suspended";

  constructor() {
    super("this run of the handler is over; let this error leave the handler");
  }
}
