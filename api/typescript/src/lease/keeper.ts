// Renews leases from a second thread when this one has not, as when a handler blocks the event loop.

import { extname } from "node:path";
import { Worker } from "node:worker_threads";
import type { Core, Settings } from "../rpc/core.ts";
import { messageOf, type Logger } from "../text.ts";
import type { Holdings } from "./holdings.ts";

/** Replaces the last order with the same key. With no lease, it only cancels that. */
export interface Order {
  key: number;
  lease?: {
    id: number;
    ttl: number;
    /** The time until the first renewal. */
    delay: number;
    settings: Settings;
    /** Where the thread records each successful renewal. */
    keptAt: SharedArrayBuffer;
  };
}

let thread: Worker | undefined;
let started: Promise<void> | undefined;
let lastKey = 0;

/** Starts the process's one keeper thread, which does not keep the process alive. */
export function startKeeper(log: Logger): Promise<void> {
  const start = (resolve: () => void): void => {
    const fail = (error: unknown): void => {
      const advice = "if the program is bundled, leave the package ruche out of the bundle";
      log.warn(`a blocked event loop will cost the lease, as its thread failed (${messageOf(error)}); ${advice}`);
      resolve();
    };
    try {
      // The program's own options, such as --import or --eval, are not meant for this thread.
      thread = new Worker(new URL(`keeper-thread${extname(import.meta.url)}`, import.meta.url), { execArgv: [] });
      thread
        .once("message", () => resolve())
        .on("error", fail)
        .unref();
    } catch (error) {
      fail(error);
    }
  };
  return (started ??= new Promise(start));
}

export class Keeper {
  readonly #key = ++lastKey;
  readonly #core: Core;
  readonly #id: number;
  readonly #ttl: number;
  readonly #holdings: Holdings;

  constructor(core: Core, id: number, ttl: number, holdings: Holdings) {
    this.#core = core;
    this.#id = id;
    this.#ttl = ttl;
    this.#holdings = holdings;
  }

  /** Has the thread take over once half the TTL is left. A renewal on this thread normally comes before that. */
  postpone(): void {
    if (this.#holdings.ended.aborted) return;
    const delay = this.#holdings.remaining - this.#ttl / 2;
    const settings = this.#core.snapshot();
    const lease = { id: this.#id, ttl: this.#ttl, delay, settings, keptAt: this.#holdings.keptAt.buffer };
    thread?.postMessage({ key: this.#key, lease } satisfies Order);
  }

  stop(): void {
    thread?.postMessage({ key: this.#key } satisfies Order);
  }
}
