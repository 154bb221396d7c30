// The worker's loop: a lease, takes under it, and a new lease when it is lost.

import { hasReason, isTransient, LeaseHeldError, refuse, type RucheError } from "../errors.ts";
import type { Delivery, Milliseconds } from "../gen/types.ts";
import type { ProcessAgent } from "../lease/enrolment.ts";
import { DEFAULT_TTL, openLease, type Lease } from "../lease/lease.ts";
import { LONG_POLL } from "../rpc/call.ts";
import type { Core } from "../rpc/core.ts";
import { checkOptions } from "../settings.ts";
import { after, Condition, delayed, follow, onAbort, pause } from "../signals.ts";
import { messageOf } from "../text.ts";
import { loadTracer } from "../tracing/provider.ts";
import { Attempt, CLOSE_TIMEOUT, RETRY_DELAY, type Shutdown } from "./attempt.ts";
import { runTask } from "./handler.ts";
import type { Routes } from "./routes.ts";
import { onTermination } from "./termination.ts";

const DEFAULT_GRACE = 25_000;
// How long a stopping worker goes on sending output after its grace.
const OUTPUT_TIMEOUT = 1000;
// Each take gives tasks of one queue, so smaller takes also serve several queues more evenly.
const MAX_TAKE = 100;

export interface WorkOptions {
  /** How many handlers run at once; 1 by default. */
  concurrency?: number | undefined;
  /** How long after this process dies its tasks are offered again; 15 seconds by default. */
  ttl?: Milliseconds | undefined;
  /** How long running handlers get once the worker drains, before their signals abort; 25 seconds by default. */
  grace?: Milliseconds | undefined;
  /** A name for this process in lists of leases. */
  instance?: string | undefined;
  /** Drains the worker. Without it, SIGTERM and Ctrl-C do. */
  signal?: AbortSignal | undefined;
}

export interface Identity {
  core: Core;
  /** Set if this process enrolled the agent for itself. */
  agent?: ProcessAgent | undefined;
}

export class Worker {
  readonly #routes: Routes;
  readonly #options: WorkOptions;
  readonly #concurrency: number;
  readonly #grace: number;
  readonly #stop = new AbortController();

  constructor(routes: Routes, options: WorkOptions) {
    checkOptions("work", options, ["concurrency", "ttl", "grace", "instance", "signal"]);
    const { concurrency = 1, grace = DEFAULT_GRACE } = options;
    if (!Number.isInteger(concurrency) || concurrency < 1)
      throw new RangeError("concurrency must be a whole number, 1 or more");
    if (typeof grace !== "number" || !(grace >= 0)) throw new RangeError("grace must be 0 milliseconds or more");
    this.#routes = routes;
    this.#options = options;
    this.#concurrency = concurrency;
    this.#grace = grace;
  }

  async run(connect: (signal: AbortSignal) => Promise<Identity>): Promise<void> {
    const drain = (): void => this.#stop.abort(stopping());
    const cancel = this.#options.signal ? onAbort(this.#options.signal, drain) : onTermination(drain);
    try {
      const identity = await connect(this.#stop.signal);
      await loadTracer(identity.core.log);
      for (;;) await this.#workUnderOneLease(identity);
    } catch (error) {
      if (!this.#stop.signal.aborted) throw error;
    } finally {
      cancel();
    }
  }

  /** Returns if the worker should open another lease, and otherwise throws why it has stopped. */
  async #workUnderOneLease({ core, agent }: Identity): Promise<void> {
    const { token } = core;
    let lease: Lease | undefined;
    try {
      lease = await this.#awaitLease(core);
      await this.#serve(core, lease);
    } catch (error) {
      if (this.#stop.signal.aborted) throw error;
      // A token that ends under a live lease was revoked, and enrolling again would undo that.
      const wasAbsent = !lease || lease.holdings.lapsed !== undefined;
      const wasRetired = hasReason(error, "UNAUTHENTICATED") && wasAbsent && (await enrolAgain(core, agent, token));
      if (!wasRetired && !hasReason(error, "LEASE_EXPIRED")) throw error;
      core.log.warn(messageOf(error));
      if (wasRetired) await pause(RETRY_DELAY, this.#stop.signal);
    }
  }

  /**
   * Opens the agent's lease once its previous lease has ended. It gives up if that lease is still being renewed after
   * the grace, by when a draining process would have exited.
   */
  async #awaitLease(core: Core): Promise<Lease> {
    const { ttl = DEFAULT_TTL, instance } = this.#options;
    let held = { id: 0, firstSeen: 0, remaining: 0, renewals: 0 };
    for (;;) {
      try {
        return await openLease(core, { ttl, instance }, this.#stop);
      } catch (error) {
        if (error instanceof LeaseHeldError) {
          const remaining = error.detail?.lease?.remaining ?? 0;
          if (error.leaseId !== held.id) {
            held = { id: error.leaseId, firstSeen: performance.now(), remaining, renewals: 0 };
            core.log.warn(
              `waiting for lease ${held.id} to end; if its process died, that takes ${Math.round(remaining / 1000)} s`,
            );
          }
          if (remaining > held.remaining && performance.now() - held.firstSeen > this.#grace) held.renewals++;
          // One renewal may be the last of a process that is stopping.
          if (held.renewals > 1) throw error;
          held.remaining = remaining;
        } else {
          // A client that has never reached a node probably has the wrong endpoints.
          if (!isTransient(error) || !core.isConnected || this.#stop.signal.aborted) throw error;
          core.log.warn(messageOf(error));
        }
      }
      await pause(RETRY_DELAY, this.#stop.signal);
    }
  }

  /** Works under one lease, drains, and throws what stopped the taking. */
  async #serve(core: Core, lease: Lease): Promise<never> {
    const taking = new AbortController();
    const working = new AbortController();
    const shutdown: Shutdown = {
      taking: taking.signal,
      working: working.signal,
      writing: delayed(working.signal, OUTPUT_TIMEOUT),
      reporting: delayed(working.signal, CLOSE_TIMEOUT),
    };
    const changed = new Condition();
    let running = 0;

    const start = async (delivery: Delivery): Promise<void> => {
      running++;
      const attempt = new Attempt(core, lease, delivery, shutdown);
      try {
        await runTask(attempt, this.#routes.handlerFor(delivery));
      } catch (error) {
        lease.holdings.abandon(delivery.fence);
        taking.abort(error);
      }
      running--;
      changed.notify();
    };

    const unfollow = follow(taking, this.#stop.signal, lease.ended);
    while (!taking.signal.aborted) {
      await changed.until(() => running < this.#concurrency, taking.signal);
      await lease.holdings.changed.until(() => !lease.holdings.lapsed, taking.signal);
      const taken = await this.#take(core, lease, Math.min(this.#concurrency - running, MAX_TAKE), taking);
      for (const delivery of taken) void start(delivery);
    }
    unfollow();

    const cancelGrace = after(this.#grace, () => working.abort(stopping()));
    await changed.until(() => running === 0);
    cancelGrace();
    await lease.close({ signal: AbortSignal.timeout(CLOSE_TIMEOUT) }).catch((error: unknown) => {
      if (!core.closed.aborted) core.log.warn(`its lease was not closed: ${messageOf(error)}`);
    });
    throw taking.signal.reason;
  }

  /** A lasting refusal ends the taking. */
  async #take(core: Core, lease: Lease, limit: number, taking: AbortController): Promise<Delivery[]> {
    if (taking.signal.aborted) return [];
    try {
      const request = { ...this.#routes.nextTake(), limit, wait: LONG_POLL, meta: { leaseId: lease.id } };
      return (await core.call("Take", request, taking)).deliveries;
    } catch (error) {
      // The running handlers must stop now, and not at the end of the grace.
      if (hasReason(error, "LEASE_EXPIRED", "UNAUTHENTICATED")) lease.holdings.end(error as RucheError);
      if (!isTransient(error) && !hasReason(error, "STALE_FENCE")) taking.abort(error);
      if (!taking.signal.aborted) core.log.warn(messageOf(error));
      await pause(RETRY_DELAY, taking.signal);
      return [];
    }
  }
}

/** Returns false if the agent is not one that can be retired. After a transient failure, the caller retries. */
async function enrolAgain(core: Core, agent: ProcessAgent | undefined, token: string): Promise<boolean> {
  try {
    return (await agent?.replace(token)) ?? false;
  } catch (error) {
    if (!isTransient(error)) throw error;
    core.log.warn(`could not enrol again: ${messageOf(error)}`);
    return true;
  }
}

function stopping(): RucheError {
  return refuse("WORKER_STOPPING", "the worker is stopping");
}
