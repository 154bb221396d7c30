// Sends any number of messages, in commits that fit the cluster's limits.

import { isDecision, refuse, RucheError } from "./errors.ts";
import type { CommitResponse, SendRequest, SendResponse, Step } from "./gen/types.ts";

export interface Batching {
  maxSteps: number;
  maxBytes: number;
  commit(steps: Step[], isLast: boolean): Promise<CommitResponse>;
  /** Says whether to leave out a send that the cluster has refused, and go on. */
  ignores?(send: SendRequest, refusal: RucheError): boolean;
}

/** Returns the reply to each send that was not left out. */
export async function sendInBatches(
  sends: readonly SendRequest[],
  batching: Batching,
): Promise<Map<SendRequest, SendResponse>> {
  const replies = new Map<SendRequest, SendResponse>();
  let { maxSteps } = batching;
  for (let sent = 0; sent < sends.length;) {
    const batch = fitting(sends.slice(sent, sent + maxSteps), batching.maxBytes);
    try {
      const steps = batch.map((send) => ({ send }));
      const { results } = await batching.commit(steps, sent + batch.length === sends.length);
      batch.forEach((send, index) => replies.set(send, results[index]?.send as SendResponse));
      sent += batch.length;
    } catch (error) {
      if (!(error instanceof RucheError) || !isDecision(error)) throw error;
      const only = batch.length === 1 ? batch[0] : undefined;
      if (only && !batching.ignores?.(only, error)) throw stepError(only, error);
      if (only) sent++;
      // Halving finds the step at fault, or a size that the cluster's limits allow.
      maxSteps = Math.max(batch.length >> 1, 1);
    }
  }
  return replies;
}

/** Returns the first send, and as many more as fit. */
function fitting(sends: SendRequest[], maxBytes: number): SendRequest[] {
  let size = 0;
  for (const [count, send] of sends.entries()) {
    size += Buffer.byteLength(JSON.stringify(send));
    if (size > maxBytes && count > 0) return sends.slice(0, count);
  }
  return sends;
}

export function stepError(send: SendRequest, { reason, explanation, applied, detail }: RucheError): RucheError {
  const why = explanation.replace(/^(step 1: |request\.steps\[0\]\.send\.)/, "");
  return refuse(reason, `step ${JSON.stringify(send.step ?? "")}: ${why}`, { applied, detail });
}
