import { sendInBatches, stepError } from "./batch.ts";
import { refuse } from "./errors.ts";
import type { SendRequest, SendResponse } from "./gen/types.ts";
import type { Core } from "./rpc/core.ts";

const MAX_COMMIT_STEPS = 250;
const MAX_COMMIT_BYTES = 1 << 20;

export async function submit(
  core: Core,
  job: string,
  steps: Iterable<SendRequest>,
  signal?: AbortSignal,
): Promise<SendResponse[]> {
  if (!job) throw refuse("INVALID", "the job has no name");
  const sends = Array.from(steps, (step) => ({ ...step, job }));
  const ordered = sort(sends);
  const keepsOpen = await core.supports("job-submissions", signal);
  const replies = await sendInBatches(ordered, {
    maxSteps: MAX_COMMIT_STEPS,
    maxBytes: MAX_COMMIT_BYTES,
    commit(batch, last) {
      const submission = keepsOpen ? { job, name: ordered[0]?.step, last } : undefined;
      return core.call("Commit", { steps: batch, submission }, { signal });
    },
  });
  return sends.map((send) => replies.get(send) as SendResponse);
}

/** Puts each step after its prerequisites, and otherwise keeps the order. One that is not here was sent before. */
function sort(steps: SendRequest[]): SendRequest[] {
  const named = new Map<string, SendRequest>();
  for (const send of steps) {
    if (!send.step || named.has(send.step))
      throw stepError(send, refuse("INVALID", "each step needs a name of its own"));
    named.set(send.step, send);
  }
  const placed = new Set<SendRequest>();
  const entered = new Set<SendRequest>();
  // A stack, since a long chain would pass the limit on recursion.
  const stack = steps.map((send) => ({ send, isReady: false })).reverse();
  for (let top = stack.pop(); top; top = stack.pop()) {
    const { send, isReady } = top;
    if (isReady || placed.has(send)) {
      placed.add(send);
      continue;
    }
    if (entered.has(send)) {
      throw stepError(send, refuse("INVALID", "it waits for itself, directly or through others; break the cycle"));
    }
    entered.add(send);
    stack.push({ send, isReady: true });
    for (const name of [send.afterSteps ?? []].flat().reverse()) {
      const earlier = named.get(name);
      if (earlier) stack.push({ send: earlier, isReady: false });
    }
  }
  return [...placed];
}
