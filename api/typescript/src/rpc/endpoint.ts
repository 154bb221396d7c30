import type { DescribeResponse } from "../gen/types.ts";
import type { RucheError } from "../errors.ts";
import { afterRunning, type Cancel } from "../signals.ts";
import { completeUrl, isLoopback } from "./address.ts";
import { encode, methods } from "./codec.ts";
import { Connection } from "./connection.ts";
import { dial } from "./dial.ts";
import { forwardProxy, ProxyError } from "./proxy.ts";
import type { Trust } from "./trust.ts";

const MAX_IDLE = 64;
// A long poll and a frozen node are both silent. A probe on a second connection tells them apart.
const PROBE_AFTER = 2000;
const PROBE_TIMEOUT = 2000;

/** Asks for the contract, with no token. */
export function describe(connection: Connection, timeout: number): Promise<DescribeResponse | RucheError> {
  return connection.call("Describe", encode(methods.Describe.input, {}), { timeout });
}

/** One node's address, the idle connections to it, and whether it still answers. */
export class Endpoint {
  readonly url: string;
  readonly isLoopback: boolean;
  /** Set once a handshake has succeeded here. */
  reached = false;
  readonly #address: URL;
  readonly #proxy: URL | undefined;
  readonly #trust: Trust;
  readonly #idle: Connection[] = [];
  #closed = false;
  #lastReply = 0;
  #probing: Promise<boolean> | undefined;

  constructor(text: string, trust: Trust) {
    this.url = completeUrl(text);
    this.#address = new URL(this.url);
    this.isLoopback = isLoopback(this.#address);
    this.#proxy = forwardProxy(this.#address);
    this.#trust = trust;
  }

  async dial(): Promise<Connection> {
    return new Connection(this.url, await dial(this.#address, this.#proxy, this.#trust));
  }

  takeIdle(): Connection | undefined {
    for (;;) {
      const connection = this.#idle.pop();
      if (!connection || connection.isUsable) return connection;
      connection.close();
    }
  }

  /** Returns a connection that has just had a reply to the idle pool. */
  putIdle(connection: Connection): void {
    this.#lastReply = performance.now();
    if (this.#closed || this.#idle.length >= MAX_IDLE) connection.close();
    else this.#idle.push(connection);
  }

  /** Closes a connection that waits for a reply if the node stops answering. Waiting calls share one probe. */
  watch(connection: Connection): Cancel {
    let waiting = true;
    const check = async (): Promise<void> => {
      const isAlive = performance.now() - this.#lastReply < PROBE_AFTER || (await (this.#probing ??= this.#probe()));
      if (!waiting) return;
      if (isAlive) cancel = afterRunning(PROBE_AFTER, () => void check());
      else connection.close("the node has stopped answering");
    };
    let cancel = afterRunning(PROBE_AFTER, () => void check());
    return () => {
      waiting = false;
      cancel();
    };
  }

  async #probe(): Promise<boolean> {
    try {
      const pooled = this.takeIdle();
      const connection = pooled ?? (await this.dial());
      await describe(connection, PROBE_TIMEOUT);
      this.#lastReply = performance.now();
      // A new connection has had no handshake, so it may lead to another cluster.
      if (pooled) this.putIdle(connection);
      else connection.close();
      return true;
    } catch (error) {
      // A proxy that answers will also tell the waiting calls if their node has gone.
      if (error instanceof ProxyError) return true;
      this.dropIdle();
      return false;
    } finally {
      this.#probing = undefined;
    }
  }

  dropIdle(): void {
    for (const connection of this.#idle.splice(0)) connection.close();
  }

  close(): void {
    this.#closed = true;
    this.dropIdle();
  }
}
