// Reports an attempt's outcome or, if the cluster refuses that, the nearest that it accepts.

import { hasReason, isTransient, type RucheError } from "../errors.ts";
import type { FinishRequest, Outcome, Step } from "../gen/types.ts";
import { pause } from "../signals.ts";
import { escapeSurrogates, truncate } from "../text.ts";
import { MAX_RETRY_DELAY, RETRY_DELAY, type Attempt } from "./attempt.ts";

export type Finish = FinishRequest & { outcome: Outcome; result: string };

// Allows one fallback each for an invalid retry delay, a refused step, a refused attachment and an oversized result.
const MAX_FALLBACKS = 4;
// These refusals do not depend on the outcome, so another outcome would not help.
const NO_FALLBACK = ["UNAUTHENTICATED", "CLUSTER_CHANGED", "CALL_FORGOTTEN", "CLOSED"];
const NOTE_ESCAPED = String.raw`the result held half of a surrogate pair, which is written as an escape such as \ud83d`;

/** Returns the outcome that the cluster accepted. */
export async function report(attempt: Attempt, given: Finish, givenSteps: Step[]): Promise<Outcome | "lost"> {
  const asked = await escaped(attempt, given);
  let finish = asked;
  let steps = givenSteps;
  for (let fallbacks = 0; ; fallbacks++) {
    const refusal = await send(attempt, finish, steps);
    if (!refusal) return finish.outcome;
    const mayFallBack = fallbacks < MAX_FALLBACKS && !isKeptForReview(refusal);
    const instead = mayFallBack && (await fallback(attempt, finish, refusal, steps.length > 0));
    if (!instead) {
      giveUp(attempt, asked, refusal);
      return "lost";
    }
    attempt.warn(
      refusal.message + (instead.outcome === "dead" ? "; the task is marked dead, and can be requeued" : ""),
    );
    finish = { ...instead, result: escapeSurrogates(instead.result) };
    steps = [];
  }
}

/** Escapes what UTF-8 cannot hold, and says so in the task's progress note. */
async function escaped(attempt: Attempt, finish: Finish): Promise<Finish> {
  if (!finish.result.isWellFormed() && finish.outcome === "completed") {
    attempt.warn(NOTE_ESCAPED);
    const note = { ...attempt.ids, note: NOTE_ESCAPED };
    // The result matters more than the note, and its report will meet the same problem.
    await attempt.core.call("Progress", note, { signal: attempt.shutdown.reporting }).catch(() => {});
  }
  return { ...finish, result: escapeSurrogates(finish.result) };
}

function isKeptForReview(refusal: RucheError): boolean {
  return refusal.conflicts.some((conflict) => conflict.deliveryId !== 0);
}

function giveUp(attempt: Attempt, finish: Finish, refusal: RucheError): void {
  attempt.lease.holdings.abandon(attempt.ids.fence);
  if (finish.outcome === "completed" && !isKeptForReview(refusal)) {
    attempt.warn(`its result may not have been recorded: ${refusal.message}`);
  } else if (finish.outcome === "completed" || finish.outcome === "failed" || refusal.reason !== "STALE_FENCE") {
    // STALE_FENCE is only worth reporting if the attempt had a final outcome, which is now lost.
    attempt.warn(refusal);
  }
}

/** Never turns an outcome into a failure, which would cancel the task's dependants. */
async function fallback(
  attempt: Attempt,
  refused: Finish,
  refusal: RucheError,
  hadSteps: boolean,
): Promise<Finish | undefined> {
  if (isTransient(refusal) || hasReason(refusal, ...NO_FALLBACK) || attempt.shutdown.reporting.aborted)
    return undefined;
  const quoting = (what: string): string => `${what} refused (${refusal.message}); the result was:\n${refused.result}`;
  if (refused.outcome === "suspended") {
    if (refusal.reason === "STALE_FENCE") return undefined;
    // Another attempt would ask for the same wait.
    return {
      ...attempt.ids,
      usage: refused.usage,
      outcome: "dead",
      result: `its suspension was refused (${refusal.message})`,
    };
  }
  if (hadSteps) {
    // Another attempt would be refused in the same way, unless a step only lost a race.
    // STALE_FENCE may refer to a step's fence. If it refers to the task's, the retry is refused too.
    const result = quoting("the outcome was");
    const lostRace = hasReason(refusal, "CONFLICT", "STALE_FENCE", "CLAIM_HELD");
    return lostRace
      ? { ...refused, outcome: "retry", result, attachments: [] }
      : { ...refused, outcome: "dead", result };
  }
  if (refusal.reason === "TOO_LARGE") {
    const limit = await bodyLimit(attempt).catch(() => undefined);
    if (limit === undefined) return undefined;
    const size = Buffer.byteLength(refused.result);
    const why = `the result was over the limit of ${limit} bytes, so give it to task.attach instead`;
    if (size > limit) return shortened(refused, limit, why);
    // A proxy has a lower limit, and does not say what it is.
    if (!refusal.detail) return shortened(refused, size >> 2, `the result was refused (${refusal.message})`);
  }
  if (refused.attachments?.length && hasReason(refusal, "INVALID", "NOT_FOUND", "TOO_LARGE")) {
    // A result that lacks its files must not pass for complete.
    return { ...refused, outcome: "dead", result: quoting("its attachments were"), attachments: [] };
  }
  const hasBadDelay = refusal.reason === "INVALID" && refused.retryAfter !== undefined;
  return hasBadDelay ? { ...refused, outcome: "retry", retryAfter: undefined } : undefined;
}

async function bodyLimit({ core, shutdown }: Attempt): Promise<number> {
  const options = { signal: shutdown.reporting };
  const operation = (await core.supports("swarm-limits", options.signal)) ? "GetCaller" : "Describe";
  return (await core.call(operation, {}, options)).limits.bodyBytes;
}

function shortened(finish: Finish, limit: number, why: string): Finish {
  if (finish.outcome !== "completed") return { ...finish, result: truncate(finish.result, limit) };
  return { ...finish, outcome: "dead", result: truncate(`${why}; it began:\n${finish.result}`, limit) };
}

/** Retries transient failures until shortly after the worker's grace has ended. Returns the refusal, if any. */
async function send(attempt: Attempt, finish: Finish, steps: Step[]): Promise<RucheError | undefined> {
  const { lease, ids, shutdown } = attempt;
  for (let delay = RETRY_DELAY; ; delay = Math.min(2 * delay, MAX_RETRY_DELAY)) {
    try {
      await sendOnce(attempt, finish, steps);
      return undefined;
    } catch (error) {
      // If the conflict quota has no room for a late result, retrying would block the worker indefinitely.
      const hasNoRoom = hasReason(error, "QUOTA_EXCEEDED") && !lease.holdings.mayHold(ids.fence);
      if (!isTransient(error) || hasNoRoom || shutdown.reporting.aborted) return error as RucheError;
      attempt.warn(error);
    }
    // After the grace there is too little time left to back off.
    await (shutdown.working.aborted ? pause(RETRY_DELAY) : pause(delay, shutdown.working));
  }
}

/** Safe to repeat: Finish is idempotent, and a commit with other steps has an idempotency key. */
async function sendOnce(attempt: Attempt, given: Finish, steps: Step[]): Promise<unknown> {
  const { core, ids, shutdown } = attempt;
  const signal = shutdown.reporting;
  const finish = { ...given };
  const isRecoverable =
    finish.outcome === "dead" || (finish.outcome === "handed_back" && finish.retryAfter !== undefined);
  // At feature level 1 this is the nearest that leaves work which can be requeued.
  if (isRecoverable && !(await core.supports("recoverable-outcomes", signal))) finish.outcome = "retry";
  if (Object.keys(finish.usage ?? {}).length > 0 && !(await core.supports("budgets", signal))) {
    attempt.warn("its usage is not counted, as that needs feature level 2");
    finish.usage = {};
  }
  if (steps.length === 0) return await core.call("Finish", finish, { signal });
  // A sleep's memo needs the fence, so it comes first. A follow-up joins the job only if it comes after.
  const ordered = finish.outcome === "suspended" ? [...steps, { finish }] : [{ finish }, ...steps];
  return await core.call(
    "Commit",
    { meta: { idempotencyKey: `ruche/finish/${ids.fence}` }, steps: ordered },
    { signal },
  );
}
