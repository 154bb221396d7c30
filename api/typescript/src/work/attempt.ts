import { hasReason, isTransient, refuse, type RucheError } from "../errors.ts";
import type { Delivery } from "../gen/types.ts";
import type { Lease } from "../lease/lease.ts";
import type { CallSettings } from "../rpc/call.ts";
import type { Name, Reply, Request } from "../rpc/connection.ts";
import type { Core } from "../rpc/core.ts";
import { after, follow, onAbort, pause, type Cancel } from "../signals.ts";
import { messageOf } from "../text.ts";

/** How long a worker waits before it retries after a transient refusal. */
export const RETRY_DELAY = 250;
/** Bounds the backoff between retries. Each retry of a report writes the whole result to the Raft log. */
export const MAX_RETRY_DELAY = 4000;
/** How long a call may go on once its task or its worker has been told to stop. */
export const CLOSE_TIMEOUT = 4000;

/** The stages of a worker's end, under one lease. */
export interface Shutdown {
  /** Aborts when the worker takes no more. */
  taking: AbortSignal;
  /** Aborts when the grace has run out. */
  working: AbortSignal;
  /** Aborts a little after that, and ends the sending of output. The result needs the rest of the time. */
  writing: AbortSignal;
  /** Aborts CLOSE_TIMEOUT after the grace. */
  reporting: AbortSignal;
}

/** One attempt at a task: whether it must stop, and how its calls wait out an outage. */
export class Attempt {
  readonly core: Core;
  readonly lease: Lease;
  readonly delivery: Delivery;
  readonly shutdown: Shutdown;
  readonly ids: { deliveryId: number; fence: number };
  readonly #stop = new AbortController();
  readonly #late = new AbortController();
  readonly #cancels: Cancel[];

  constructor(core: Core, lease: Lease, delivery: Delivery, shutdown: Shutdown) {
    this.core = core;
    this.lease = lease;
    this.delivery = delivery;
    this.shutdown = shutdown;
    this.ids = { deliveryId: delivery.id, fence: delivery.fence };
    const timeOut = (): void => this.#stop.abort(refuse("ATTEMPT_TIMED_OUT", "the attempt ran past its timeout"));
    this.#cancels = [follow(this.#stop, lease.holdings.reserve(delivery.fence), shutdown.working)];
    if (delivery.attemptRemaining !== undefined) {
      this.#cancels.push(
        after(delivery.attemptRemaining, () => {
          // After the machine was suspended the lapse comes first, as it uses up no attempt.
          lease.holdings.checkDeadline();
          timeOut();
        }),
      );
    }
    onAbort(this.#stop.signal, () => after(CLOSE_TIMEOUT, () => this.#late.abort(this.#stop.signal.reason)));
  }

  /** Aborts when the handler must stop. Its reason is a RucheError. */
  get signal(): AbortSignal {
    this.lease.holdings.checkDeadline();
    return this.#stop.signal;
  }

  /** Aborts a little after that. A stopping handler may still save, but an outage must not block it for long. */
  get lateSignal(): AbortSignal {
    return this.#late.signal;
  }

  /** Called once the handler has ended. */
  detach(): void {
    this.#cancels.forEach((cancel) => cancel());
  }

  warn(problem: unknown): void {
    this.core.log.warn(`delivery ${this.delivery.id}: ${messageOf(problem)}`);
  }

  /** Makes a call that is safe to repeat. It retries transient failures, so that they cost the task no attempt. */
  async persist<Operation extends Name>(
    name: Operation,
    request: Request<Operation>,
    settings: CallSettings & { signal: AbortSignal } = { signal: this.lateSignal },
  ): Promise<Reply<Operation>> {
    let unknown: RucheError | undefined;
    for (let delay = RETRY_DELAY; ; delay = Math.min(2 * delay, MAX_RETRY_DELAY)) {
      try {
        return await this.core.call(name, request, settings);
      } catch (error) {
        if (hasReason(error, "OUTCOME_UNKNOWN")) unknown = error as RucheError;
        if (settings.signal.aborted) throw unknown ?? error;
        if (!isTransient(error)) throw error;
        this.warn(error);
      }
      await pause(delay, settings.signal);
    }
  }
}
