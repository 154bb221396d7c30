import { ClaimHeldError, refuse } from "../errors.ts";
import type { ClaimRequest, ClaimResponse, Milliseconds, ResourceInit } from "../gen/types.ts";
import { LONG_POLL } from "../rpc/call.ts";
import type { Core } from "../rpc/core.ts";
import { delayed, follow, type CallOptions } from "../signals.ts";
import { startKeeper } from "./keeper.ts";
import { DEFAULT_TTL, keepLease, type Lease } from "./lease.ts";

// How long a claim that may be lost waits to be released.
const RELEASE_TIMEOUT = 3000;

export interface LockOptions extends CallOptions {
  /** How long to wait while another holds it. It may be of any length, or Infinity. */
  wait?: Milliseconds | undefined;
  /** Shown to callers that this claim blocks. */
  reason?: string | undefined;
  /** Holds the claim under this lease. By default it gets a lease of its own, with `ttl`. */
  lease?: Lease | undefined;
  ttl?: Milliseconds | undefined;
}

export interface Lock {
  /** Give it in meta.fences to guard a write. */
  fence: number;
  /** Aborts when the claim may be lost, or with the caller's own signal. */
  signal: AbortSignal;
}

/** Each is path:GLOB or name:TEXT, or an object with that and more. */
export type Resources = string | readonly (string | ResourceInit)[];

export async function withLock<Value>(
  core: Core,
  resources: Resources,
  run: (lock: Lock) => Value | Promise<Value>,
  { wait = 0, reason, lease, ttl = DEFAULT_TTL, signal }: LockOptions,
): Promise<Value> {
  await startKeeper(core.log);
  const list = [resources].flat().map((each) => (typeof each === "string" ? { resource: each } : each));
  const holder = lease ? { meta: { leaseId: lease.id } } : { ttl };
  const { fence, leaseId } = await claimWithin(core, { resources: list, reason, ...holder }, wait, signal);
  const owner = lease ?? (await keepLease(core, leaseId, ttl, undefined, [{ fence, deliveryId: 0 }]));
  const held = owner.signal(fence);
  const stop = new AbortController();
  const unfollow = follow(stop, held, signal);

  const release = async (): Promise<void> => {
    unfollow();
    owner.holdings.checkDeadline();
    const wasLost = held.aborted;
    try {
      await core.call("Release", { fence }, { signal: wasLost ? delayed(held, RELEASE_TIMEOUT) : undefined });
    } catch (error) {
      if (!wasLost) throw error;
    } finally {
      owner.holdings.abandon(fence);
      if (!lease) owner.holdings.end(refuse("CLOSED", "the claim was released"));
    }
    if (wasLost) throw held.reason;
  };

  let value: Value;
  try {
    value = await run({ fence, signal: stop.signal });
  } catch (error) {
    // The function's own error matters more.
    await release().catch(() => {});
    throw error;
  }
  await release();
  return value;
}

async function claimWithin(
  core: Core,
  request: ClaimRequest,
  wait: number,
  signal?: AbortSignal,
): Promise<ClaimResponse> {
  const deadline = performance.now() + wait;
  for (;;) {
    const left = Math.max(deadline - performance.now(), 0);
    try {
      return await core.call("Claim", { ...request, wait: Math.min(left, LONG_POLL) }, { signal });
    } catch (error) {
      if (!(error instanceof ClaimHeldError) || left <= LONG_POLL) throw error;
    }
  }
}
