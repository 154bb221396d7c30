// The keeper's thread. It only renews: the main thread learns what the lease holds from its own next renewal.

import { parentPort } from "node:worker_threads";
import { hasReason } from "../errors.ts";
import { Core } from "../rpc/core.ts";
import { after, follow, pause } from "../signals.ts";
import { elapsedSince, now, SharedInstant } from "./clock.ts";
import type { Order } from "./keeper.ts";

const running = new Map<number, AbortController>();

async function keep(
  { id, ttl, delay, settings, keptAt }: NonNullable<Order["lease"]>,
  until: AbortSignal,
): Promise<void> {
  await pause(delay, until);
  if (until.aborted) return;
  const core = new Core(settings, { warn: () => {} });
  while (!until.aborted) {
    // The TTL is counted from the start of the call, so a call that has gone on for long is begun afresh.
    const attempt = new AbortController();
    const cancels = [follow(attempt, until), after(ttl / 3, () => attempt.abort())];
    const sent = now();
    try {
      await core.call("RenewLease", { meta: { leaseId: id } }, { signal: attempt.signal });
      new SharedInstant(keptAt).set(sent);
    } catch (error) {
      if (hasReason(error, "LEASE_EXPIRED", "UNAUTHENTICATED")) break;
      core.nodes.failOver(core.nodes.all()[0]);
    } finally {
      cancels.forEach((cancel) => cancel());
    }
    await pause(ttl / 3 - elapsedSince(sent), until);
  }
  core.close();
}

parentPort?.on("message", ({ key, lease }: Order) => {
  running.get(key)?.abort();
  running.delete(key);
  if (!lease) return;
  const stop = new AbortController();
  running.set(key, stop);
  void keep(lease, stop.signal);
});
parentPort?.postMessage("started");
