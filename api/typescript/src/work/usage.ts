// The usage that an attempt has yet to report. It does no I/O.

import { deadEnd } from "./outcomes.ts";

// The cluster's limits. Usage past them would get a step's value or the task's result refused with it.
const NAME = /^[a-z0-9][a-z0-9._-]{0,63}$/;
const MAX_NAMES = 16;

export type Amounts = Record<string, number>;

/** Collects the usage of one step. A promise that the step started may outlive it. */
export class StepUsage {
  readonly amounts = new Map<string, number>();
  ended = false;
}

export class Usage {
  /** All that has been used outside a step, reported or not. */
  readonly outsideSteps = new Map<string, number>();
  readonly #names = new Set<string>();
  readonly #unreported = new Map<string, number>();
  #closed = false;

  /** Adds amounts to those of a running step, or else to those that the next report takes. */
  add(amounts: Amounts, step: StepUsage | undefined): void {
    if (typeof amounts !== "object") throw deadEnd(new TypeError("usage is an object, such as { tokens: 1200 }"));
    const entries = Object.entries(amounts);
    for (const [name, amount] of entries) check(name, amount);
    if (this.#closed) throw new Error("the task's handler has returned, so this usage cannot be counted");
    if (new Set([...this.#names, ...Object.keys(amounts)]).size > MAX_NAMES) {
      throw deadEnd(new RangeError(`an attempt reports usage under at most ${MAX_NAMES} names`));
    }
    for (const [name] of entries) this.#names.add(name);
    const totals = step && !step.ended ? [step.amounts] : [this.#unreported, this.outsideSteps];
    for (const total of totals) addTo(total, entries);
  }

  /** Leaves a step's usage for the next report. */
  endStep(step: StepUsage): void {
    addTo(this.#unreported, step.amounts);
    step.ended = true;
  }

  /** Returns what has yet to be reported. The caller must report it, or put it back. */
  take(): Amounts {
    const taken = Object.fromEntries(this.#unreported);
    this.#unreported.clear();
    return taken;
  }

  putBack(amounts: Amounts): void {
    addTo(this.#unreported, Object.entries(amounts));
  }

  /** Returns the usage that goes with the outcome. */
  close(): Amounts {
    this.#closed = true;
    return this.take();
  }
}

function check(name: string, amount: number): void {
  if (!NAME.test(name)) {
    const advice = "use up to 64 lower-case letters, digits and, after the first, . _ or -";
    throw deadEnd(new TypeError(`usage has the name ${JSON.stringify(name)}; ${advice}`));
  }
  if (!Number.isSafeInteger(amount) || amount < 0) {
    const advice = "count in small units, such as millionths of a dollar";
    throw deadEnd(
      new TypeError(`usage of ${name} must be a whole number, 0 or more, not ${String(amount)}; ${advice}`),
    );
  }
}

function addTo(total: Map<string, number>, amounts: Iterable<[string, number]>): void {
  for (const [name, amount] of amounts) {
    if (amount > 0) total.set(name, Math.min((total.get(name) ?? 0) + amount, Number.MAX_SAFE_INTEGER));
  }
}
