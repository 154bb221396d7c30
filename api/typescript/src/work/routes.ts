import type { Delivery, TakeRequest } from "../gen/types.ts";
import type { Handler } from "./task.ts";

/** The queues that a worker serves, and the handler of each. */
export class Routes {
  readonly #handlers = new Map<string, Handler>();
  #turn = 0;

  constructor(routes: [queue: string, handler: unknown][]) {
    for (const [queue, handler] of routes) {
      if (typeof handler !== "function")
        throw new TypeError(`the handler of ${JSON.stringify(queue)} is not a function`);
      if ((this.#handlers.get(bare(queue)) ?? handler) !== handler) {
        throw new TypeError(`queue ${bare(queue)} has two handlers; names are the same in any case`);
      }
      this.#handlers.set(bare(queue), handler as Handler);
    }
    if (this.#handlers.size === 0) throw new TypeError('there are no queues; name one, or give "" for the inbox');
    if (this.#handlers.has("") && this.#handlers.size > 1) {
      throw new TypeError('a worker serves either the inbox, "", or queues, and not both');
    }
  }

  /** Starts at another queue each time, since a take prefers the first that has work. */
  nextTake(): TakeRequest {
    const queues = [...this.#handlers.keys()];
    if (queues.length === 1) return { queue: queues[0] };
    const first = this.#turn++ % queues.length;
    return { queues: [...queues.slice(first), ...queues.slice(0, first)] };
  }

  handlerFor({ recipient }: Delivery): Handler {
    return (this.#handlers.get("") ?? this.#handlers.get(bare(recipient))) as Handler;
  }
}

/** Returns a queue's name as the cluster keeps it. */
function bare(queue: string): string {
  return queue.toLowerCase().replace(/^queue:/, "");
}
