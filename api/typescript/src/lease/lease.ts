import { hostname } from "node:os";
import { hasReason, LeaseHeldError, refuse } from "../errors.ts";
import type * as api from "../gen/types.ts";
import type { Core } from "../rpc/core.ts";
import { keepingAlive, type CallOptions } from "../signals.ts";
import { elapsedSince, now, type Instant } from "./clock.ts";
import { Holdings } from "./holdings.ts";
import { startKeeper } from "./keeper.ts";
import { Renewer } from "./renewer.ts";

export const DEFAULT_TTL = 15_000;
/** Ends the instance of a lease that only keeps an ephemeral agent from being retired. Any other lease takes it over. */
export const STANDBY = " (standby)";
// Bounds the renewals made to establish the first deadline. On a slow network none would be prompt enough.
const MAX_OPENING_RENEWALS = 3;

/**
 * Renews itself until it is closed or the cluster ends it. Give its id as meta.leaseId to take, claim or commit, and
 * use what they return only until its signal aborts.
 */
export class Lease {
  readonly id: number;
  readonly ttl: api.Milliseconds;
  /** What came with a takeover. Take each task by its deliveryId. */
  readonly inherited: readonly api.Holding[];
  /** @internal */
  readonly holdings: Holdings;
  readonly #core: Core;

  /** @internal */
  constructor(core: Core, id: number, ttl: number, sent: Instant, inherited: api.Holding[]) {
    this.id = id;
    this.ttl = ttl;
    this.inherited = inherited;
    this.holdings = new Holdings(ttl, sent);
    this.#core = core;
    for (const { fence } of inherited) this.holdings.track(fence);
    core.leases.set(id, this.holdings);
    if (core.closed.aborted) this.holdings.end(refuse("CLOSED", "the client was closed"));
    void new Renewer(core, id, ttl, this.holdings).run();
  }

  /** Aborts when the lease has ended for certain. */
  get ended(): AbortSignal {
    return this.holdings.ended;
  }

  /** Returns a signal that aborts when a fence of this lease may be lost. Until then, finish or release the fence. */
  signal(fence: number): AbortSignal {
    return this.holdings.signalOf(fence);
  }

  /** Aborts its fences' signals, then ends the lease. Its work is offered again without using up an attempt. */
  async close(options?: CallOptions): Promise<void> {
    this.holdings.end(refuse("CLOSED", "the lease was closed"));
    try {
      await keepingAlive(() => this.#core.call("CloseLease", { meta: { leaseId: this.id } }, options));
    } catch (error) {
      if (!hasReason(error, "LEASE_EXPIRED")) throw error;
    }
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}

export function thisInstance(): string {
  return `${hostname()}/${process.pid}`;
}

/** Calls OpenLease, and takes over the agent's standby lease if it has one. */
export async function requestLease(
  core: Core,
  request: api.OpenLeaseRequest,
  options?: CallOptions,
): Promise<api.OpenLeaseResponse> {
  try {
    return await core.call("OpenLease", request, options);
  } catch (error) {
    if (!(error instanceof LeaseHeldError) || !error.detail?.lease?.instance.endsWith(STANDBY)) throw error;
    return await core.call("OpenLease", { ...request, takeover: error.leaseId }, options);
  }
}

export async function openLease(core: Core, request: api.OpenLeaseRequest, options?: CallOptions): Promise<Lease> {
  await startKeeper(core.log);
  const sent = now();
  const { header, lease, holdings } = await requestLease(
    core,
    { ...request, instance: request.instance || thisInstance() },
    options,
  );
  // A replayed reply does not show how long the lease has left.
  return await keepLease(
    core,
    lease.id,
    lease.ttl ?? DEFAULT_TTL,
    header.replayed ? undefined : sent,
    holdings,
    options,
  );
}

/** Starts to renew a lease. sent is when its TTL last began at the earliest, if that is known. */
export async function keepLease(
  core: Core,
  id: number,
  ttl: number,
  sent: Instant | undefined,
  held: api.Holding[],
  options?: CallOptions,
): Promise<Lease> {
  for (let renewals = 0; !sent || (elapsedSince(sent) > ttl / 2 && renewals < MAX_OPENING_RENEWALS); renewals++) {
    sent = now();
    await core.call("RenewLease", { meta: { leaseId: id } }, options);
  }
  return new Lease(core, id, ttl, sent, held);
}
