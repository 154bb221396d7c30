// The calls to the cluster behind a handler's steps, children, sleeps and usage. Replay decides which are needed.

import { AsyncLocalStorage } from "node:async_hooks";
import { setImmediate } from "node:timers/promises";
import { isDeepStrictEqual } from "node:util";
import { cancelUpload, checkNames, upload, type Content, type Upload } from "../attachments.ts";
import { sendInBatches } from "../batch.ts";
import { hasReason, InvalidError, RucheError } from "../errors.ts";
import type { Input, Milliseconds, ProgressRequest, SendRequest } from "../gen/types.ts";
import { Pages } from "../rpc/pages.ts";
import { onAbort } from "../signals.ts";
import { messageOf } from "../text.ts";
import { traceStep } from "../tracing/attempt.ts";
import type { Tracer } from "../tracing/tracer.ts";
import type { Attempt } from "./attempt.ts";
import type { Child } from "./children.ts";
import { jsonText } from "./json.ts";
import { checkDuration, deadEnd } from "./outcomes.ts";
import { hasEnded, Replay } from "./replay.ts";
import { Run } from "./run.ts";
import { StepUsage, Usage, type Amounts } from "./usage.ts";
import { Waiting } from "./waiting.ts";

// The limits on each commit of children: a swarm's default for steps, and most of the largest request.
const MAX_COMMIT_STEPS = 1000;
const MAX_COMMIT_BYTES = 3 << 20;
// The cluster would refuse the same call again for these reasons.
const LASTING_REFUSALS = ["INVALID", "TOO_LARGE", "KEY_REUSED", "UNKNOWN_RECIPIENT", "FORBIDDEN"];
// The longest that the cluster closes a throttle for.
const MAX_COOL_DOWN = 24 * 3600_000;

const runningStep = new AsyncLocalStorage<{ owner: Durable; usage: StepUsage }>();

export class Durable {
  readonly run = new Run();
  readonly usage = new Usage();
  /** The files for the result, by name. One whose upload is under way has no value yet. */
  readonly #files = new Map<string, Upload | undefined>();
  readonly #attempt: Attempt;
  readonly #tracer: Tracer | undefined;
  readonly #replay: Replay;
  readonly #runningSteps = new Set<string>();
  /** Why each step that gave no value failed, by the name that it was given. */
  readonly #failedSteps = new Map<string, string>();
  /** The children of the calls that have yet to return, by the name that they were given. */
  readonly #openChildren = new Map<string, Set<Child>>();
  #listing: Promise<void> | undefined;

  constructor(attempt: Attempt, tracer: Tracer | undefined) {
    this.#attempt = attempt;
    this.#tracer = tracer;
    this.#replay = new Replay(attempt.delivery);
    onAbort(attempt.signal, () => this.run.interrupt());
  }

  get #currentStep(): StepUsage | undefined {
    const found = runningStep.getStore();
    return found?.owner === this && !found.usage.ended ? found.usage : undefined;
  }

  use(amounts: Amounts): void {
    this.usage.add(amounts, this.#currentStep);
  }

  /** Sends a Progress with the usage so far. That and a memo have been paid for, so with those it waits out an outage. */
  async progress(fields: ProgressRequest, signal = this.#attempt.lateSignal): Promise<void> {
    const { core, ids } = this.#attempt;
    const usage = core.nodes.features.has("budgets") ? this.usage.take() : {};
    const hasUsage = Object.keys(usage).length > 0;
    const request = { ...ids, ...fields, usage };
    try {
      // A memo makes a new call safe too, as when the swarm's quota was full.
      if (fields.memo) await this.#attempt.persist("Progress", request, { signal, timeout: Infinity });
      else await core.call("Progress", request, hasUsage ? { signal, timeout: Infinity } : { signal });
    } catch (error) {
      // The cluster counts the usage of a report that it refuses for being late.
      const isCounted = !hasUsage || (error instanceof RucheError && error.detail && error.reason === "STALE_FENCE");
      if (isCounted) throw error;
      if (!hasReason(error, "OUTCOME_UNKNOWN")) this.usage.putBack(usage);
      else this.#attempt.warn(`its usage of ${JSON.stringify(usage)} may not have been counted: ${messageOf(error)}`);
      throw error;
    }
  }

  step(name: string, run: () => unknown): Promise<unknown> {
    return this.#call("task.step", async () => {
      const unique = this.#replay.unique("step", name);
      if (typeof run !== "function") {
        throw deadEnd(new TypeError(`step ${JSON.stringify(name)} needs a function to call, such as () => work()`));
      }
      if (this.#runningSteps.has(name)) {
        const problem = `another step named ${JSON.stringify(name)} is running, and a rerun could swap their values`;
        throw deadEnd(new Error(`${problem}; give each its own name`));
      }
      this.#stopIfFailed(name);
      this.#runningSteps.add(name);
      try {
        const saved = this.#replay.memos.get(`step:${unique}`);
        // Steps of one name that happened not to overlap when they ran do so in this turn, and are refused above.
        if (saved !== undefined) return JSON.parse(await setImmediate(saved)) as unknown;
        await this.#attempt.core.require("memos", "task.step", this.#attempt.signal);
        const usage = new StepUsage();
        const text = await traceStep(this.#tracer, name, usage.amounts, () => this.#runStep(unique, usage, run));
        return JSON.parse(text) as unknown;
      } finally {
        this.#runningSteps.delete(name);
      }
    }).catch((error: unknown) => {
      if (!this.#failedSteps.has(name)) this.#failedSteps.set(name, messageOf(error));
      throw error;
    });
  }

  /** A step that failed may succeed in the next run, which would shift the counters of the others of its name. */
  #stopIfFailed(name: string): void {
    const failure = this.#failedSteps.get(name);
    if (failure === undefined) return;
    const problem = `step ${JSON.stringify(name)} failed (${failure}), and its name was used again`;
    const advice = "retry inside the step, or give each call its own name";
    this.run.retry(`${problem}, so a rerun could swap their values; ${advice}`);
  }

  async #runStep(name: string, usage: StepUsage, run: () => unknown): Promise<string> {
    let value: unknown;
    try {
      // A promise that run only returns must be awaited inside the step too.
      value = await runningStep.run({ owner: this, usage }, async () => await run());
    } finally {
      this.usage.endStep(usage);
    }
    let text: string;
    try {
      text = jsonText(value);
    } catch (error) {
      this.#die(`step ${JSON.stringify(name)} returned a value that is not JSON (${messageOf(error)})`);
    }
    try {
      await this.progress({ memo: { name: `step:${name}`, value: text } }, this.#attempt.shutdown.reporting);
    } catch (error) {
      if (error instanceof InvalidError) {
        this.#die(`step ${JSON.stringify(name)} could not be saved (${error.message}); its value was:\n${text}`);
      }
      this.#checkStop(error);
      throw error;
    }
    return text;
  }

  /** For a step that another attempt would pay for again, only to fail in the same way. */
  #die(problem: string): never {
    this.#attempt.warn(problem.split("\n", 1).join());
    return this.run.unwind({ outcome: "dead", result: problem });
  }

  sleep(name: string, length: Milliseconds): Promise<void> {
    return this.#call("task.sleep", async () => {
      checkDuration("a sleep's length", length);
      const memo = `sleep:${this.#replay.unique("sleep", name)}`;
      if (this.#replay.memos.has(memo) || length <= 0) return;
      await this.#attempt.core.require("memos", "task.sleep", this.#attempt.signal);
      await this.run.sleep(memo, length);
    });
  }

  gather(children: Child[]): Promise<Input[]> {
    return this.#childCall(children, async () => {
      const spawned = await this.#spawn(children);
      const running = spawned.filter((child) => !hasEnded(child));
      return running.length === 0 ? spawned : await this.run.waitFor(running.map((child) => child.messageId));
    });
  }

  spawn(children: Child[]): Promise<Input[]> {
    return this.#childCall(children, () => this.#spawn(children));
  }

  /** Refuses different children of one name in calls side by side, since their order may change in the next run. */
  #childCall(children: Child[], call: () => Promise<Input[]>): Promise<Input[]> {
    return this.#call("a child task", async () => {
      for (const { name, send } of children) {
        const [other] = this.#openChildren.get(name) ?? [];
        if (!other || isDeepStrictEqual(other.send, send)) continue;
        const problem = `two calls side by side have different children for ${send.to as string} named ${JSON.stringify(name)}`;
        throw deadEnd(new Error(`${problem}, and a rerun could swap their results; give each its own name`));
      }
      for (const child of children) {
        this.#openChildren.set(child.name, (this.#openChildren.get(child.name) ?? new Set<Child>()).add(child));
      }
      try {
        return await call();
      } finally {
        for (const child of children) this.#openChildren.get(child.name)?.delete(child);
      }
    });
  }

  /** Wraps the promise that a handler gets from a call that may suspend the task. */
  waiting<Value>(kind: "a child task" | "task.sleep", call: Promise<Value>): Promise<Value> {
    return new Waiting(kind, (what) => this.#checkOutsideStep(what), call);
  }

  /** Sends the children that no earlier attempt has sent, and returns what is known of each. */
  async #spawn(children: Child[]): Promise<Input[]> {
    const { core, ids, signal } = this.#attempt;
    const sends = children.map(({ name, send }) => ({
      ...send,
      step: this.#replay.unique("child", name),
      parentFence: ids.fence,
      work: true,
    }));
    try {
      await core.require("task-trees", "a child task", signal);
      await (this.#listing ??= this.#listChildren());
      await this.#send(sends.filter(({ step }) => this.#replay.needsSending(step)));
    } catch (error) {
      this.#checkStop(error);
      throw hasReason(error, ...LASTING_REFUSALS) ? deadEnd(error as RucheError) : error;
    }
    return sends.map(({ step }) => this.#replay.children.get(step) as Input);
  }

  async #listChildren(): Promise<void> {
    const { id, attempt } = this.#attempt.delivery;
    if (attempt === 1) return;
    const children = new Pages(
      {},
      (page) => this.#attempt.persist("ListChildren", { ...page, deliveryId: id }),
      (page) => page.children,
    );
    for await (const child of children) this.#replay.children.set(child.step, child);
  }

  async #send(sends: SendRequest[]): Promise<void> {
    const isKnown = (send: SendRequest): boolean => this.#replay.children.has(send.step ?? "");
    const diverged = sends.every(isKnown) ? undefined : this.#replay.checkDivergence();
    if (diverged) await this.progress({ memo: diverged });
    const replies = await sendInBatches(sends, {
      maxSteps: MAX_COMMIT_STEPS,
      maxBytes: MAX_COMMIT_BYTES,
      commit: (steps) => this.#attempt.persist("Commit", { steps }),
      // A cancelled child whose content has changed cannot be restored, so it stays cancelled.
      ignores: (send, refusal) => refusal.reason === "KEY_REUSED" && isKnown(send),
    });
    for (const [send, reply] of replies) this.#replay.noteSent(send.step ?? "", reply);
  }

  coolDown(length: Milliseconds): Promise<never> {
    return this.run.enter(async () => {
      checkDuration("a cool-down's length", length);
      const isHeld =
        length <= 0 || ((await this.#closeThrottles(Math.min(length, MAX_COOL_DOWN))) && length <= MAX_COOL_DOWN);
      // If a throttle holds the task, it can start as soon as someone reopens that.
      return this.run.unwind({
        outcome: "handed_back",
        result: "a cool-down",
        retryAfter: isHeld ? undefined : length,
      });
    });
  }

  async #closeThrottles(duration: Milliseconds): Promise<boolean> {
    const { core, delivery, lateSignal: signal } = this.#attempt;
    if (!delivery.recipient.startsWith("queue:")) return false;
    try {
      await core.require("flow-control", "a cool-down", signal);
      await core.call("CoolDown", { queue: delivery.recipient, duration }, { signal });
      return true;
    } catch (error) {
      this.#attempt.warn(`only this task cools down: ${messageOf(error)}`);
      return false;
    }
  }

  /** It waits out an outage within one call, since a second call could not safely repeat a chunk. */
  attach(name: string, content: Content, contentType: string): Promise<void> {
    const { core, lateSignal: signal } = this.#attempt;
    const attach = async (): Promise<void> => {
      // A later run would skip the step, and its result would lack the file.
      this.#checkOutsideStep("task.attach");
      checkNames([...this.#files.keys(), name]);
      this.#files.set(name, undefined);
      try {
        this.#files.set(name, await upload(core, name, content, contentType, { signal, timeout: Infinity }));
      } catch (error) {
        this.#files.delete(name);
        throw error;
      }
    };
    return this.run.enter(attach).catch((error: unknown) => {
      // At the quota, each retry would pay for the work again, and history frees its room only slowly.
      throw hasReason(error, ...LASTING_REFUSALS, "QUOTA_EXCEEDED") ? deadEnd(error as RucheError) : error;
    });
  }

  get uploads(): Upload[] {
    return [...this.#files.values()].filter((each) => each !== undefined);
  }

  /** Drops the uploads that the outcome did not attach. */
  async cancelUploads(): Promise<void> {
    await Promise.all(this.uploads.map(({ uploadId }) => cancelUpload(this.#attempt.core, uploadId)));
  }

  #call<Value>(what: string, call: () => Promise<Value>): Promise<Value> {
    return this.run.enter(() => {
      // A later run skips the outer step, so the counters of repeated names would no longer match.
      this.#checkOutsideStep(what);
      this.#checkStop();
      return call();
    });
  }

  #checkOutsideStep(what: string): void {
    if (this.#currentStep)
      throw deadEnd(new Error(`${what} cannot be inside a step; move it before or after the step`));
  }

  /** Unwinds a handler whose task must stop. A refusal can show that before the lease hears of it. */
  #checkStop(refusal?: unknown): void {
    if (this.#attempt.signal.aborted || hasReason(refusal, "STALE_FENCE")) this.run.unwind(undefined);
  }
}
