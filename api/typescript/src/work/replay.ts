// Matches the calls of one run of a handler with what earlier runs saved. It does no I/O.
//
// The names are stored in the cluster, and the other clients and the command line use the same ones:
//
// - A step's memo is step:NAME, and holds JSON. A sleep's is sleep:NAME.
// - A child's step is its given name, or else call- and 16 hex digits of the SHA-256 of its recipient, NUL and its body.
//   For a question, the name and the digest of each attachment follow, each after a NUL.
// - A name that repeats in one run becomes NAME#2, NAME#3 and so on.

import type { Delivery, DeliveryState, Input, Memo, SendResponse } from "../gen/types.ts";
import { escapeSurrogates } from "../text.ts";
import { DERIVED_PREFIX } from "./children.ts";
import { deadEnd } from "./outcomes.ts";

const ENDED: DeliveryState[] = ["completed", "failed", "dead", "cancelled", "declined", "expired"];
// A child with no name is known by its body. If that holds a clock or a random number, every run sends a new child and
// waits for it. A deploy causes the same once, so only a long series of such runs is an error.
const MAX_DIVERGED_RUNS = 10;

export function hasEnded(child: { state: DeliveryState }): boolean {
  return ENDED.includes(child.state);
}

export class Replay {
  readonly memos: Map<string, string>;
  /** By step. */
  readonly children = new Map<string, Input>();
  readonly #attempt: number;
  readonly #repeats = new Map<string, number>();
  readonly #used = new Set<string>();
  /** The steps of the last wait, until this run has sent its first new child. */
  #awaited: string[];

  constructor(delivery: Delivery) {
    this.memos = new Map(delivery.memos.map(({ name, value }) => [name, value]));
    this.#attempt = delivery.attempt;
    this.#awaited = delivery.inputs.filter((each) => !each.prerequisite).map((each) => each.step);
  }

  /** Returns the name for this use of a name. */
  unique(kind: "step" | "sleep" | "child", given: string): string {
    if (typeof given !== "string" || !given)
      throw deadEnd(new TypeError(`a ${kind} needs a name that is a string and not empty`));
    const name = escapeSurrogates(given);
    // It goes round again only if the handler itself has used a name such as NAME#2.
    for (;;) {
      const count = (this.#repeats.get(`${kind}:${name}`) ?? 0) + 1;
      this.#repeats.set(`${kind}:${name}`, count);
      const unique = count === 1 ? name : `${name}#${count}`;
      if (this.#used.has(`${kind}:${unique}`)) continue;
      this.#used.add(`${kind}:${unique}`);
      return unique;
    }
  }

  /** Includes a cancelled child: if it was cancelled with its parent, sending it again restores it. */
  needsSending(step: string): boolean {
    return (this.children.get(step)?.state ?? "cancelled") === "cancelled";
  }

  /** A reply has no result. So a child that has ended is noted as pending, and the wait for it is over at once. */
  noteSent(step: string, { messageId, deliveries: [delivery] }: SendResponse): void {
    if (!delivery || this.children.get(step)?.state === delivery.state) return;
    const { id: deliveryId, recipient } = delivery;
    const blank = { result: "", prerequisite: false, attachments: [] };
    this.children.set(step, { ...blank, messageId, deliveryId, recipient, step, state: "pending" });
  }

  /**
   * Runs before a new child is sent. Returns a memo to save, which counts the runs in a row that have diverged.
   * A run has diverged if the last wait was for a child with no name, and it has asked for none of that wait.
   */
  checkDivergence(): Memo | undefined {
    const askedAgain = this.#awaited.some((step) => this.#used.has(`child:${step}`));
    const hasDiverged = !askedAgain && this.#awaited.some((step) => step.startsWith(DERIVED_PREFIX));
    const runs = Number(this.memos.get(`diverged:${this.#attempt - 1}`) ?? 0) + 1;
    if (hasDiverged && runs >= MAX_DIVERGED_RUNS) {
      const problem = `in ${runs} runs in a row, the handler did not ask again for the children that it had waited for`;
      const advice = "a child with no name is known by its recipient and body, so compute those in a step, or name it";
      throw deadEnd(new Error(`${problem}; ${advice}`));
    }
    this.#awaited = [];
    return hasDiverged ? { name: `diverged:${this.#attempt}`, value: String(runs) } : undefined;
  }
}
