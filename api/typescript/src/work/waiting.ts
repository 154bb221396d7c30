// The promise of a call that may suspend its task. It refuses two uses that cannot work.

import { deadEnd } from "./outcomes.ts";

type Kind = "a child task" | "task.sleep";
type Callback<Given, Value> = ((given: Given) => Value | PromiseLike<Value>) | null | undefined;

/** Throws if the code that is running is inside a step. */
type StepCheck = (what: string) => void;

/** The kind of the first call in each Promise.race or Promise.any, by the function that resolves it. */
const races = new WeakMap<object, Kind>();

export class Waiting<Value> extends Promise<Value> {
  readonly #kind: Kind;
  readonly #checkOutsideStep: StepCheck;
  /** Set from when it has been constructed until it has settled. */
  #mayWait = false;

  constructor(kind: Kind, checkOutsideStep: StepCheck, call: Promise<Value>) {
    super((resolve) => resolve(call));
    this.#kind = kind;
    this.#checkOutsideStep = checkOutsideStep;
    const settle = (): void => void (this.#mayWait = false);
    // This also handles the rejection, since a handler that starts several calls may throw before it awaits them all.
    super.then(settle, settle);
    this.#mayWait = true;
  }

  /**
   * await, then and Promise.all each read this first. A step that waited here would never end, since the task is
   * suspended only once its steps have. The value makes them treat this as an ordinary promise.
   */
  override get ["constructor"](): PromiseConstructor {
    if (this.#mayWait) this.#checkOutsideStep(`waiting for ${this.#kind}`);
    return Promise;
  }

  override then<Fulfilled = Value, Rejected = never>(
    onFulfilled?: Callback<Value, Fulfilled>,
    onRejected?: Callback<unknown, Rejected>,
  ): Promise<Fulfilled | Rejected> {
    // A race gives all its promises the same nameless function.
    if (onFulfilled?.name === "" && onRejected) this.#checkRace(onFulfilled);
    return new Waiting(this.#kind, this.#checkOutsideStep, super.then(onFulfilled, onRejected));
  }

  /** In the next run a sleep returns at once, so it would win even against a child that had ended long before. */
  #checkRace(resolve: object): void {
    if ((races.get(resolve) ?? this.#kind) !== this.#kind) {
      const advice = "for a time limit, give the child expiresIn and attemptTimeout, or the question a timeout";
      throw deadEnd(new Error(`task.sleep cannot race with a child task, as it would always win; ${advice}`));
    }
    races.set(resolve, this.#kind);
  }
}
