// Runs a handler on one task, and converts what it returned or threw to an outcome.

import { isUtf8 } from "node:buffer";
import { inspect } from "node:util";
import { hasReason } from "../errors.ts";
import type { Input, Step } from "../gen/types.ts";
import { Pages } from "../rpc/pages.ts";
import { pause } from "../signals.ts";
import { messageOf } from "../text.ts";
import { traceAttempt } from "../tracing/attempt.ts";
import { loadTracer } from "../tracing/provider.ts";
import { RETRY_DELAY, type Attempt } from "./attempt.ts";
import { Durable } from "./durable.ts";
import { jsonText } from "./json.ts";
import { Fail, HandBack, isDeadEnd, Retry } from "./outcomes.ts";
import { Output } from "./output.ts";
import { report, type Finish } from "./report.ts";
import type { Ending, Verdict } from "./run.ts";
import { Task, type Handler } from "./task.ts";

const NO_REASON = "the handler gave no reason";

export async function runTask(attempt: Attempt, handler: Handler): Promise<void> {
  const tracer = await loadTracer(attempt.core.log);
  if (!(await prepare(attempt))) {
    attempt.detach();
    attempt.lease.holdings.abandon(attempt.ids.fence);
    return;
  }
  const durable = new Durable(attempt, tracer);
  const task = new Task(attempt, durable, new Output(attempt, attempt.shutdown.writing));
  const outcome = await traceAttempt(tracer, attempt.delivery, durable.usage.outsideSteps, async () => {
    const verdict = await durable.run.drive(() => handler(task));
    attempt.detach();
    const { sleep, ...ending } = endingOf(attempt, task, verdict);
    await task.output.drain();
    const finish: Finish = { ...attempt.ids, outcome: "completed", result: "", usage: durable.usage.close() };
    Object.assign(finish, ending);
    if (["completed", "failed", "dead"].includes(finish.outcome)) {
      finish.attachments = durable.uploads.map((each) => each.attachment);
    }
    const memo = sleep && [{ progress: { ...attempt.ids, memo: { name: sleep, value: "null" } } }];
    return await report(attempt, finish, memo || followUps(attempt, task, finish));
  });
  if (outcome !== "completed") await durable.cancelUploads();
  // Taking again at once would busy-loop, or send a whole queue to a provider that is rate-limiting.
  if (outcome === "handed_back") await pause(RETRY_DELAY, attempt.shutdown.taking);
}

/** Adds the prerequisites and memos that the take had no room for. Returns false if the task is not to run. */
async function prepare(attempt: Attempt): Promise<boolean> {
  const { delivery } = attempt;
  const { id: deliveryId, inputsPageToken, memosPageToken } = delivery;
  // Inputs are in the order sent, and a prerequisite was sent before its task. The children follow.
  const isEarlier = (input: Input): boolean => input.messageId < delivery.messageId;
  try {
    if (inputsPageToken && delivery.inputs.every(isEarlier)) {
      const first = { deliveryId, pageToken: inputsPageToken };
      for await (const input of new Pages(
        first,
        (page) => attempt.persist("ListInputs", page),
        (page) => page.inputs,
      )) {
        if (!isEarlier(input)) break;
        delivery.inputs.push(input);
      }
    }
    if (memosPageToken) {
      const first = { deliveryId, pageToken: memosPageToken };
      const memos = new Pages(
        first,
        (page) => attempt.persist("ListMemos", page),
        (page) => page.memos,
      );
      delivery.memos = delivery.memos.concat(await memos.all());
    }
  } catch (error) {
    attempt.warn(`it is handed back, as its inputs or memos could not be read: ${messageOf(error)}`);
    return false;
  }
  return !attempt.shutdown.taking.aborted && !attempt.signal.aborted;
}

function followUps(attempt: Attempt, { followUps }: Task, { outcome }: Finish): Step[] {
  if (outcome === "failed" && followUps.completed.length > 0 && followUps.failed.length === 0) {
    attempt.warn("it failed, so its onComplete steps were left out; give onFail those that a failure should apply");
  }
  return outcome === "completed" || outcome === "failed" ? followUps[outcome] : [];
}

function endingOf(attempt: Attempt, task: Task, verdict: Verdict): Ending {
  if (verdict.how === "threw") return endingOfError(attempt, verdict.error);
  if (verdict.how === "unwound") {
    if (verdict.wasCaught && verdict.ending) {
      attempt.warn(
        "its run is over, and the handler did not let Suspended pass; await every durable call, and rethrow that error",
      );
    }
    return verdict.ending ?? interrupted(attempt);
  }
  // A handler that never saw that the worker was stopping has finished its task.
  const { signal } = attempt;
  const wasStopped = signal.aborted && (task.sawSignal || !hasReason(signal.reason, "WORKER_STOPPING"));
  if (verdict.value === undefined && wasStopped) return interrupted(attempt);
  try {
    // A late result is reported too: the cluster keeps it for review.
    return { outcome: "completed", result: resultText(verdict.value) };
  } catch (error) {
    // Another attempt would fail in the same way.
    const problem = `the handler returned a value that is not text or JSON (${messageOf(error)})`;
    attempt.warn(problem);
    return { outcome: "dead", result: `${problem}; the result was:\n${describe(verdict.value)}` };
  }
}

function endingOfError(attempt: Attempt, error: unknown): Ending {
  const result = messageOf(error) || NO_REASON;
  if (error instanceof Fail) return { outcome: isDeadEnd(error) ? "dead" : "failed", result };
  if (error instanceof Retry) return { outcome: "retry", result, retryAfter: error.after };
  if (error instanceof HandBack) {
    return error.after === undefined
      ? interrupted(attempt)
      : { outcome: "handed_back", result, retryAfter: error.after };
  }
  const { signal, shutdown } = attempt;
  const isAbort =
    signal.aborted && (error === signal.reason || (error instanceof Error && error.name === "AbortError"));
  if (!isAbort) attempt.warn(`the handler threw ${error instanceof Error && error.stack ? error.stack : result}`);
  // Ctrl-C also reaches a handler's subprocesses, which is not the task's fault.
  if (signal.aborted || shutdown.taking.aborted) return interrupted(attempt);
  return {
    outcome: isDeadEnd(error) ? "dead" : "retry",
    result: error instanceof Error ? `${error.name}: ${result}` : result,
  };
}

function interrupted({ signal }: Attempt): Ending {
  if (hasReason(signal.reason, "ATTEMPT_TIMED_OUT")) return { outcome: "retry", result: messageOf(signal.reason) };
  return { outcome: "handed_back" };
}

function resultText(value: unknown): string {
  if (value === undefined || value === null) return "";
  if (typeof value === "string") return value;
  if (!(value instanceof Uint8Array)) return jsonText(value);
  if (!isUtf8(value)) throw new TypeError("its bytes are not UTF-8, so give them to task.attach");
  return Buffer.from(value).toString();
}

/** Keeps as much of the value as it can, and runs none of the value's own code. */
function describe(value: unknown): string {
  return inspect(value, { depth: 10, maxArrayLength: 10_000, maxStringLength: 1 << 20, customInspect: false });
}
