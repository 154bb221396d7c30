import { consuming, Download, type Content } from "../attachments.ts";
import type * as api from "../gen/types.ts";
import type { Lease } from "../lease/lease.ts";
import type { Attempt } from "./attempt.ts";
import { childOf, questionOf, resultOf, textOf, withSendableText } from "./children.ts";
import type { AskOptions, Child, ChildCall, ChildOptions } from "./children.ts";
import type { Durable } from "./durable.ts";
import type { Jsonified } from "./json.ts";
import type { Output } from "./output.ts";

/** Returns the task's result: text, nothing, or any value that JSON can hold. */
export type Handler = (task: Task) => unknown;

/**
 * One attempt at some work.
 *
 * call, gather, ask and sleep suspend the task, which frees the worker. The handler later runs again from the top, and
 * the steps, children and sleeps that have finished return at once. They are matched by name, and a name that repeats
 * in one run gets a counter.
 */
export class Task {
  /** All that the cluster gave. The fields below are the ones that handlers use most. */
  readonly delivery: api.Delivery;
  readonly id: number;
  readonly body: string;
  readonly job: string;
  /** Numbered from 1. */
  readonly attempt: number;
  readonly fence: number;
  /** What an earlier attempt saved, or "". */
  readonly checkpoint: string;
  readonly attachments: api.Attachment[];
  /** The states and results of its prerequisites, if it was sent withInputs. They are the same in every run. */
  readonly inputs: api.Input[];
  /** Text that others can follow while the task runs. */
  readonly output: Output;
  /** @internal */
  readonly followUps = { completed: [] as api.Step[], failed: [] as api.Step[] };
  /**
   * A handler that never looked at its signal cannot have stopped early because of it.
   * @internal
   */
  sawSignal = false;
  readonly #attempt: Attempt;
  readonly #durable: Durable;

  /** @internal */
  constructor(attempt: Attempt, durable: Durable, output: Output) {
    const { delivery } = attempt;
    this.delivery = delivery;
    this.id = delivery.id;
    this.body = delivery.body;
    this.job = delivery.job;
    this.attempt = delivery.attempt;
    this.fence = delivery.fence;
    this.checkpoint = delivery.checkpoint;
    this.attachments = delivery.attachments;
    this.inputs = delivery.inputs.filter((each) => each.prerequisite);
    this.output = output;
    this.#attempt = attempt;
    this.#durable = durable;
  }

  /**
   * Aborts when the task is cancelled, times out or may go to another worker, or this worker's grace has run out.
   * Its reason is a RucheError that says which.
   */
  get signal(): AbortSignal {
    this.sawSignal = true;
    return this.#attempt.signal;
  }

  /** The worker's lease, which can hold the claims that the task needs. */
  get lease(): Lease {
    return this.#attempt.lease;
  }

  /** Records that the task is advancing, with a human-readable note. It need not be awaited. */
  progress(note = ""): Promise<void> {
    return handled(this.#durable.progress({ note: textOf("a note", note) }));
  }

  /** Stores the checkpoint that the next attempt receives. It counts as progress. */
  async save(checkpoint: string): Promise<void> {
    await this.#durable.progress({ checkpoint: textOf("a checkpoint", checkpoint) });
  }

  /**
   * Adds to the usage of the task and its job, as in use({ tokens: 1200 }). It is counted even if the attempt fails.
   * Inside a step it is saved with the step's value. Outside, each run of the handler counts it again.
   */
  use(amounts: Record<string, number>): void {
    this.#durable.use(amounts);
  }

  /**
   * Returns the value that this step has saved, or else calls run and saves its value as JSON. The first run gets the
   * value as it comes back from JSON too. If run throws, nothing is saved, and it runs again when the handler does.
   */
  step<Value>(name: string, run: () => Value | PromiseLike<Value>): Promise<Jsonified<Value>> {
    return handled(this.#durable.step(name, run) as Promise<Jsonified<Value>>);
  }

  /** Runs a child task and returns its result. If it ends in any other way, this throws ChildError. */
  call(queue: string, body = "", options: ChildOptions = {}): Promise<string> {
    return this.#resultOf(() => childOf({ ...options, queue, body }));
  }

  /** Runs child tasks side by side. Once all have ended, returns each one's state and result, in order. */
  gather(calls: Iterable<ChildCall>): Promise<api.Input[]> {
    const gather = async (): Promise<api.Input[]> => await this.#durable.gather(Array.from(calls, childOf));
    return this.#durable.waiting("a child task", gather());
  }

  /** Starts a child task, and returns its message id without waiting. It goes on after this task completes. */
  async spawn(queue: string, body = "", options: ChildOptions = {}): Promise<number> {
    const [child] = await this.#durable.spawn([childOf({ ...options, queue, body })]);
    return (child as api.Input).messageId;
  }

  /**
   * Sends a question as a task to an agent, such as a person, or to queue:NAME, and returns the answer. It throws
   * DeclinedError or ExpiredError if there is none. An answer holds only for what they saw: if the text or the
   * attachments differ in a later run, they are asked again.
   */
  ask(agent: string, question: string, options: AskOptions = {}): Promise<string> {
    return this.#resultOf(() => questionOf(agent, question, options));
  }

  #resultOf(child: () => Child): Promise<string> {
    const run = async (): Promise<string> => {
      const [ended] = await this.#durable.gather([child()]);
      return resultOf(ended as api.Input);
    };
    return this.#durable.waiting("a child task", run());
  }

  /** Suspends the task for this long, once. It holds no worker meanwhile. */
  sleep(length: api.Milliseconds, { name = "sleep" }: { name?: string } = {}): Promise<void> {
    return this.#durable.waiting("task.sleep", this.#durable.sleep(name, length));
  }

  /**
   * Closes the throttles of the task's queue for every worker, and hands the task back at no cost in attempts. It is
   * for a provider's rate limit. If the queue has no throttle, only this task waits.
   */
  coolDown(length: api.Milliseconds): Promise<never> {
    return this.#durable.coolDown(length);
  }

  /**
   * Uploads a file now, and adds it to the result if this run completes or fails. If the file is refused, as for its
   * name or at the swarm's quota, the error makes the task dead at once unless the handler catches it.
   */
  attach(name: string, content: Content, { contentType = "" }: { contentType?: string } = {}): Promise<void> {
    return consuming(content, () => this.#durable.attach(name, content, contentType));
  }

  /** Reads an attachment of the task's message, or of one of its inputs or children. */
  download(attachment: api.Attachment): Download {
    return new Download(attachment, (request) =>
      this.#attempt.persist("ReadAttachment", { ...request, inputOf: this.id }),
    );
  }

  /**
   * Adds writes and follow-ups that apply together with the task's completion, and so exactly once. If one loses a
   * race, the task is retried. If one is refused for any other reason, the task is dead, with its result kept.
   */
  onComplete(...steps: api.Step[]): void {
    this.followUps.completed.push(...steps.map(followUpOf));
  }

  /** Like onComplete, for steps that apply if the handler throws Fail. */
  onFail(...steps: api.Step[]): void {
    this.followUps.failed.push(...steps.map(followUpOf));
  }
}

function followUpOf(step: api.Step): api.Step {
  return structuredClone(step.send ? { ...step, send: withSendableText(step.send) } : step);
}

/**
 * A handler may start several calls and await them in turn. If an earlier one throws, a later one is never awaited,
 * and its rejection must not end the process.
 */
function handled<Value>(promise: Promise<Value>): Promise<Value> {
  promise.catch(() => {});
  return promise;
}
