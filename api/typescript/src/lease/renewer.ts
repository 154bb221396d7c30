import { hasReason, RucheError } from "../errors.ts";
import type { Holding, RenewLeaseResponse } from "../gen/types.ts";
import { Call } from "../rpc/call.ts";
import type { Core } from "../rpc/core.ts";
import type { Endpoint } from "../rpc/endpoint.ts";
import { afterRunning, follow, pause } from "../signals.ts";
import { now } from "./clock.ts";
import type { Holdings } from "./holdings.ts";
import { Keeper } from "./keeper.ts";

// Only renewals find orphaned work, and tell a busy holder about a cancellation or a takeover.
const MAX_RENEWAL_INTERVAL = 5000;
const RENEWAL_TIMEOUT = 10_000;
// Timers stop while the machine is suspended, so the deadline is checked at least this often.
const MAX_SLEEP = 250;

/** Keeps a lease alive, and hands back what it holds that nobody in this process knows of. */
export class Renewer {
  readonly #core: Core;
  readonly #id: number;
  readonly #ttl: number;
  readonly #holdings: Holdings;
  readonly #keeper: Keeper;
  readonly #retryInterval: number;
  #due: number;
  #unanswered = 0;

  constructor(core: Core, id: number, ttl: number, holdings: Holdings) {
    this.#core = core;
    this.#id = id;
    this.#ttl = ttl;
    this.#holdings = holdings;
    this.#keeper = new Keeper(core, id, ttl, holdings);
    this.#retryInterval = Math.min(ttl / 6, 1000);
    this.#due = now().monotonic + this.#retryInterval;
  }

  /** While a renewal is unanswered it sends more, to each node in turn, and leaves the earlier ones in flight. */
  async run(): Promise<void> {
    const holdings = this.#holdings;
    this.#keeper.postpone();
    while (!holdings.ended.aborted) {
      holdings.checkDeadline();
      if (now().monotonic >= this.#due) {
        this.#due = now().monotonic + this.#retryInterval;
        for (const endpoint of this.#core.nodes.renewalTargets(this.#unanswered++)) void this.#renew(endpoint);
      }
      const untilDeadline = holdings.lapsed ? Infinity : holdings.remaining;
      await pause(Math.min(this.#due - now().monotonic, untilDeadline, MAX_SLEEP), holdings.ended);
    }
    this.#keeper.stop();
    this.#core.leases.delete(this.#id);
  }

  async #renew(endpoint: Endpoint): Promise<void> {
    const holdings = this.#holdings;
    const stop = new AbortController();
    const unfollow = follow(stop, holdings.ended);
    const cancel = afterRunning(Math.min(this.#ttl, RENEWAL_TIMEOUT), () => stop.abort());
    const sent = now();
    const answer = await this.#ask(endpoint, stop.signal);
    if (!(answer instanceof RucheError)) {
      holdings.extend(sent);
      this.#keeper.postpone();
      this.#unanswered = 0;
      this.#due = sent.monotonic + Math.min(this.#ttl / 3, MAX_RENEWAL_INTERVAL);
      const orphans = holdings.reconcile(sent, new Set(answer.holdings.map((each) => each.fence)));
      const handingBack = answer.holdings.filter((each) => orphans.has(each.fence));
      // If one fails, the next renewal lists its fence again.
      await Promise.allSettled(handingBack.map((each) => this.#handBack(each, stop.signal)));
    } else if (hasReason(answer, "LEASE_EXPIRED", "UNAUTHENTICATED", "CLUSTER_CHANGED")) {
      holdings.end(answer);
    } else if (hasReason(answer, "NO_COORDINATOR", "OUTCOME_UNKNOWN") && !holdings.ended.aborted) {
      // A busy worker makes no other call that would move it off a dead node.
      this.#core.nodes.failOver(endpoint);
    }
    cancel();
    unfollow();
  }

  async #ask(endpoint: Endpoint, signal: AbortSignal): Promise<RenewLeaseResponse | RucheError> {
    const renewal = new Call(this.#core, "RenewLease", { meta: { leaseId: this.#id } }, { signal });
    let answer = await renewal.once(endpoint);
    if (hasReason(answer, "STALE_EPOCH")) answer = await renewal.once(endpoint);
    if (!hasReason(answer, "CLUSTER_CHANGED")) return answer;
    // Another cluster may have taken over this one address while this cluster still runs, so try the others.
    return await renewal
      .run()
      .catch((error: unknown) =>
        error instanceof RucheError ? error : new RucheError("NO_COORDINATOR", "the renewal timed out"),
      );
  }

  #handBack({ deliveryId, fence }: Holding, signal: AbortSignal): Promise<unknown> {
    if (!deliveryId) return this.#core.call("Release", { fence }, { signal });
    return this.#core.call("Finish", { deliveryId, fence, outcome: "handed_back" }, { signal });
  }
}
