// What a lease holds, and until when this process may rely on it.
//
// A fence whose reply was lost is orphaned. It must be handed back, or the lease would hold it for as long as it lives.

import { refuse, type RucheError } from "../errors.ts";
import { Condition } from "../signals.ts";
import { elapsedSince, now, SharedInstant, type Instant } from "./clock.ts";

interface Tracked {
  stop: AbortController;
  since: number;
  /**
   * Set while a worker is responsible for finishing the task. Renewals must not hand it back after a lapse: that would
   * race with the result, or offer the task again while its handler still runs.
   */
  reserved: boolean;
}

export class Holdings {
  /** Notified when the lease turns out to have survived, or ends. */
  readonly changed = new Condition();
  /** When the keeper thread sent its last successful renewal. */
  readonly keptAt = new SharedInstant();
  /** Set from when the deadline passes until a renewal shows that the lease survived. */
  lapsed: RucheError | undefined;
  readonly #ended = new AbortController();
  readonly #safeTtl: number;
  readonly #tracked = new Map<number, Tracked>();
  /** The calls in flight that may return a fence, oldest first. */
  readonly #takes = new Set<number>();
  /** For each fence that only a renewal has listed, the last call that could still return it. */
  #untracked = new Map<number, number>();
  #lastTake = 0;
  #renewedAt: Instant;

  constructor(ttl: number, sent: Instant) {
    // The margin is for clocks that run at different rates.
    this.#safeTtl = ttl - ttl / 50;
    this.#renewedAt = sent;
  }

  /** Aborts when the lease has ended for certain. */
  get ended(): AbortSignal {
    return this.#ended.signal;
  }

  /** The time until the deadline, which is counted from when the last successful renewal was sent. */
  get remaining(): number {
    return this.#safeTtl - Math.min(elapsedSince(this.#renewedAt), elapsedSince(this.keptAt.get()));
  }

  checkDeadline(): void {
    if (this.lapsed || this.ended.aborted || this.remaining > 0) return;
    this.lapsed = refuse("LEASE_LAPSED", "the lease could not be renewed in time and may be lost");
    this.#stopAll(this.lapsed);
  }

  extend(sent: Instant): void {
    this.checkDeadline();
    if (sent.monotonic > this.#renewedAt.monotonic) this.#renewedAt = sent;
    if (this.remaining > 0) this.lapsed = undefined;
    this.changed.notify();
  }

  end(cause: RucheError): void {
    // Check first, so that lapsed records whether the deadline passed before the lease ended.
    this.checkDeadline();
    this.#ended.abort(cause);
    this.#stopAll(cause);
    this.changed.notify();
  }

  #stopAll(cause: RucheError): void {
    for (const { stop } of this.#tracked.values()) stop.abort(cause);
  }

  /** Returns a signal that aborts when the fence may be lost. */
  signalOf(fence: number): AbortSignal {
    this.checkDeadline();
    return this.#tracked.get(fence)?.stop.signal ?? AbortSignal.abort(notHeld(fence));
  }

  /** Like signalOf, for a caller that promises to finish the task or abandon it. */
  reserve(fence: number): AbortSignal {
    const tracked = this.#tracked.get(fence);
    if (tracked) tracked.reserved = true;
    return this.signalOf(fence);
  }

  /** Returns false once the cluster has shown that a fence has ended. */
  mayHold(fence: number): boolean {
    return this.#tracked.has(fence) && !this.ended.aborted;
  }

  track(fence: number): Tracked {
    const tracked = this.#tracked.get(fence) ?? {
      stop: new AbortController(),
      since: now().monotonic,
      reserved: false,
    };
    this.#tracked.set(fence, tracked);
    if (this.ended.aborted) tracked.stop.abort(this.ended.reason);
    if (this.lapsed) tracked.stop.abort(this.lapsed);
    return tracked;
  }

  /** Stops a fence for good, even if a later take returns it again. The next renewal hands it back. */
  abandon(fence: number): void {
    const tracked = this.track(fence);
    tracked.stop.abort(notHeld(fence));
    tracked.reserved = false;
  }

  /** Stops a fence with the cause that the cluster reported. */
  lose(fence: number, cause: string): void {
    this.#tracked.get(fence)?.stop.abort(refuse("STALE_FENCE", `fence ${fence} has ended: ${cause}`));
  }

  /** Runs a call that may return fences, and tracks those. */
  async trackCall<Reply>(run: () => Promise<Reply>, fencesOf: (reply: Reply) => number[]): Promise<Reply> {
    const take = ++this.#lastTake;
    this.#takes.add(take);
    try {
      const reply = await run();
      for (const fence of fencesOf(reply)) this.track(fence);
      return reply;
    } finally {
      this.#takes.delete(take);
    }
  }

  /** Compares the tracked fences with those in the reply to a renewal. Returns the orphans. */
  reconcile(sent: Instant, held: Set<number>): Set<number> {
    const [oldestTake = Infinity] = this.#takes;
    const unknown = [...held].filter((fence) => !this.#tracked.has(fence));
    this.#untracked = new Map(unknown.map((fence) => [fence, this.#untracked.get(fence) ?? this.#lastTake]));
    for (const [fence, lastTake] of this.#untracked) {
      if (lastTake < oldestTake) this.abandon(fence);
    }
    const orphans = new Set<number>();
    for (const [fence, { stop, since, reserved }] of this.#tracked) {
      if (held.has(fence)) {
        // It was just abandoned, or was stopped by a lapse that the lease survived.
        if (stop.signal.aborted && !reserved) orphans.add(fence);
      } else if (since < sent.monotonic) {
        this.#tracked.delete(fence);
        stop.abort(notHeld(fence));
      }
    }
    return orphans;
  }
}

function notHeld(fence: number): RucheError {
  return refuse("STALE_FENCE", `the lease does not hold fence ${fence}`);
}
