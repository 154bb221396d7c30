import { randomBytes } from "node:crypto";
import { refuse } from "../errors.ts";
import type { Header, MetaInit } from "../gen/types.ts";

export type CallId = NonNullable<MetaInit["call"]> & { sequence: number };

// The fewest calls between a busy client's reports of settled calls. Each report lists every call in flight.
const SETTLE_INTERVAL = 32;
const MAX_OPEN = 1 << 14;

/** Numbers a client's commands so that the cluster can detect repeats, and holds the latest epoch seen. */
export class Session {
  clusterId: string;
  coordinator = "";
  epoch = 0;
  membership = 0;
  readonly #name = randomBytes(16).toString("hex");
  /** The calls that may still be sent, oldest first. */
  readonly #open = new Set<number>();
  #revision = 0;
  #last = 0;
  #reported = 0;

  /** With no id, the client belongs to the first cluster that it reaches. */
  constructor(clusterId = "") {
    this.clusterId = clusterId;
  }

  bind(url: string, header: Header): void {
    this.clusterId ||= header.clusterId;
    if (header.clusterId === this.clusterId) return;
    const advice = "it was restored or replaced, so check its state before you connect afresh";
    throw refuse("CLUSTER_CHANGED", `${url} is now in cluster ${header.clusterId}, not ${this.clusterId}; ${advice}`);
  }

  /** Reports whether the header's epoch is the latest known. */
  observe(header: Header): boolean {
    if (header.clusterId !== this.clusterId) return true;
    if (header.epoch > this.epoch) {
      this.epoch = header.epoch;
      this.coordinator = header.coordinator;
    }
    this.#revision = Math.max(this.#revision, header.revision);
    this.membership = Math.max(this.membership, header.membership);
    return header.epoch === this.epoch;
  }

  /** Numbers a call. Periodically the call also reports which others are settled. */
  begin(): CallId {
    const call: CallId = { client: this.#name, sequence: ++this.#last, born: this.#revision };
    if (this.#open.size === 0 || this.#last - this.#reported > Math.max(SETTLE_INTERVAL, this.#open.size)) {
      const waiting = [...this.#open];
      this.#reported = this.#last;
      call.settled = (waiting[MAX_OPEN] ?? this.#last) - 1;
      call.open = waiting.slice(0, MAX_OPEN);
    }
    this.#open.add(this.#last);
    return call;
  }

  /** Promises that the call will not be sent again. */
  settle(call: CallId): void {
    this.#open.delete(call.sequence);
  }
}
