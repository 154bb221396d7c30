// Decides when one run of a handler is over, and how its attempt ends if a durable call ended it. It does no I/O.
//
// A call that must wait does not reject at once: it is parked. The other branches of a Promise.all go on, and send their
// children too. Once no call is under way, the run is over. Then every parked call rejects with Suspended, so that
// `finally` blocks run, and no other call begins, so that a `catch` block can start nothing.

import { setImmediate } from "node:timers/promises";
import type { FinishRequest, Milliseconds } from "../gen/types.ts";
import { Condition, pause } from "../signals.ts";
import { Suspended } from "./outcomes.ts";
import { hideSuspensions } from "./unhandled.ts";

// The most messages that one suspension can wait for. The next run waits for the rest.
const MAX_WAIT_FOR = 10_000;
// How long a handler has to return once its run is over. One that retries in a loop never would.
const UNWIND_TIMEOUT = 5000;

export type Ending = Pick<FinishRequest, "outcome" | "result" | "retryAfter" | "waitFor" | "waitTimeout"> & {
  /** The memo of a sleep, to commit with the suspension. */
  sleep?: string;
};

/** What a handler did. "unwound" means that a durable call decides, with no ending if the task was told to stop. */
export type Verdict =
  | { how: "returned"; value: unknown }
  | { how: "threw"; error: unknown }
  | { how: "unwound"; ending: Ending | undefined; wasCaught: boolean };

export class Run {
  readonly #changed = new Condition();
  readonly #awaited: number[] = [];
  readonly #parked: ((error: Suspended) => void)[] = [];
  #sleep: Ending | undefined;
  #ending: Ending | undefined;
  #active = 0;
  #isOver = false;
  #hasSettled = false;
  #isAbandoned = false;

  /** Runs the handler. It also waits for the calls under way, since a step that is cut off is paid for again. */
  async drive(handler: () => unknown): Promise<Verdict> {
    let verdict: Verdict | undefined;
    const settle = async (): Promise<void> => {
      try {
        verdict = { how: "returned", value: await handler() };
      } catch (error) {
        verdict = { how: "threw", error };
      }
      this.#hasSettled = true;
      this.#changed.notify();
    };
    const settling = settle();
    await this.#untilIdle();
    // An error of the handler's own comes before a wait. A result does not: the handler did not await the call.
    if (!this.#isOver && this.#parked.length > 0 && verdict?.how !== "threw") this.#end(this.#suspension());
    const isUnwound = this.#isOver;
    this.#end(undefined);
    if (verdict && !isUnwound) return verdict;
    const settled = new AbortController();
    void settling.then(() => settled.abort());
    await pause(UNWIND_TIMEOUT, settled.signal);
    this.#isAbandoned = true;
    return { how: "unwound", ending: this.#ending, wasCaught: verdict?.how !== "threw" };
  }

  /** Resolves once no call is under way, and the handler has settled or can go no further. */
  async #untilIdle(): Promise<void> {
    const isIdle = (): boolean => this.#active === 0 && (this.#hasSettled || this.#isOver || this.#parked.length > 0);
    do {
      await this.#changed.until(isIdle);
      // A branch whose call has just ended makes its next one within this turn of the event loop.
      await setImmediate();
    } while (!isIdle());
  }

  /** Runs a durable call, which begins synchronously, so that calls get their names in the order in which they are made. */
  async enter<Value>(call: () => Promise<Value>): Promise<Value> {
    if (this.#isOver || this.#hasSettled) return await this.#refuse();
    this.#active++;
    try {
      return await call();
    } finally {
      this.#active--;
      this.#changed.notify();
    }
  }

  /** Rejects in a later turn, so that a handler which retries in a loop does not starve the event loop. */
  async #refuse(): Promise<never> {
    await setImmediate();
    if (this.#isAbandoned) await new Promise(() => {});
    throw suspended();
  }

  /** These two are called inside enter. */
  waitFor(messages: number[]): Promise<never> {
    for (const id of messages) this.#awaited.push(id);
    return this.#park();
  }

  sleep(memo: string, length: Milliseconds): Promise<never> {
    this.#sleep ??= { outcome: "suspended", waitTimeout: Math.max(length, 1), sleep: memo };
    return this.#park();
  }

  async #park(): Promise<never> {
    if (this.#isOver) throw suspended();
    this.#active--;
    try {
      return await new Promise<never>((_, reject) => {
        this.#parked.push(reject);
        this.#changed.notify();
      });
    } finally {
      this.#active++;
    }
  }

  /** A sleep's memo says that it is over, so no child may end that wait early. The children run meanwhile. */
  #suspension(): Ending {
    return this.#sleep ?? { outcome: "suspended", waitFor: this.#awaited.slice(0, MAX_WAIT_FOR) };
  }

  /** Rejects the parked calls of a task that must stop. A step that awaits one through another function would otherwise never end. */
  interrupt(): void {
    if (this.#parked.length > 0) this.#end(undefined);
  }

  /** Ends the run now. There is no ending if the task was told to stop. The first decides, unless a later is dead. */
  unwind(ending: Ending | undefined): never {
    this.#end(ending);
    throw suspended();
  }

  /** Ends the run now as a retry. If a call is already parked, the suspension stands. */
  retry(result: string): never {
    return this.unwind(this.#parked.length > 0 ? this.#suspension() : { outcome: "retry", result });
  }

  #end(ending: Ending | undefined): void {
    if (!this.#isOver || ending?.outcome === "dead") this.#ending = ending;
    this.#isOver = true;
    const parked = this.#parked.splice(0);
    const error = parked.length > 0 ? suspended() : undefined;
    if (error) parked.forEach((reject) => reject(error));
    this.#changed.notify();
  }
}

function suspended(): Suspended {
  hideSuspensions();
  return new Suspended();
}
