import { hasReason, refuse, RucheError } from "../errors.ts";
import type { DescribeResponse } from "../gen/types.ts";
import { abortable, after } from "../signals.ts";
import { messageOf } from "../text.ts";
import type { Connection } from "./connection.ts";
import { DIAL_TIMEOUT, TlsError } from "./dial.ts";
import { describe, Endpoint } from "./endpoint.ts";
import { ProxyError } from "./proxy.ts";
import type { Session } from "./session.ts";
import type { Trust } from "./trust.ts";

const CONTRACT = "ruche.v1";
// How long the first endpoint is tried alone. A dead machine sends no refusal, so the others cannot wait for one.
const HEAD_START = 250;
// How often a client that is on another node tries the coordinator again.
const REFRESH_INTERVAL = 10_000;
// Rate-limits refreshes while a node's list is behind the replies that it forwards.
const MIN_REFRESH_GAP = 100;

/** A connection to a node that has shown that it belongs to this cluster, and so may see the token. */
export interface Route {
  endpoint: Endpoint;
  connection: Connection;
}

/** The nodes that a client knows, the one that it is using, and how it reaches them. */
export class Nodes {
  /** The operations that are safe to repeat as they are. */
  readonly reads = new Set(["Describe", "RenewLease"]);
  /** It only grows: a cluster never loses a feature, and a lagging node may report too few. */
  readonly features = new Set<string>();
  /** When a node last gave the contract. */
  described: number | undefined;
  readonly #trust: Trust;
  readonly #fixed: boolean;
  readonly #session: Session;
  /** The URLs that were given, or are known to reach this cluster. If another answers at one, this was replaced. */
  readonly #confirmed: Set<string>;
  /** The advertised URLs that did not reach this cluster, until the list of nodes changes. */
  readonly #forgotten = new Set<string>();
  #endpoints: Endpoint[];
  #current: Endpoint;
  #byName = new Map<string, Endpoint>();
  #membership = 0;
  #closed = false;
  #following = false;
  #followed = { seen: "", until: 0 };

  constructor(urls: readonly string[], trust: Trust, fixed: boolean, session: Session) {
    this.#endpoints = urls.map((url) => new Endpoint(url, trust));
    const [first] = this.#endpoints;
    if (!first) throw new TypeError("there are no endpoints; give the URL of a node");
    this.#current = first;
    this.#confirmed = new Set(this.#endpoints.map((endpoint) => endpoint.url));
    this.#trust = trust;
    this.#fixed = fixed;
    this.#session = session;
  }

  /** Returns every endpoint. The current one comes first, even if it has been dropped from the list. */
  all(): Endpoint[] {
    const at = this.#endpoints.indexOf(this.#current);
    return [this.#current, ...this.#endpoints.slice(at + 1), ...this.#endpoints.slice(0, Math.max(at, 0))];
  }

  /**
   * Returns where to send a renewal after this many unanswered ones. Through a proxy or a tunnel, the addresses that
   * have never answered may all be out of reach. So they take their turns beside those that have, not in their place.
   */
  renewalTargets(unanswered: number): Endpoint[] {
    const reached = this.all().filter((each) => each.reached);
    const others = this.all().filter((each) => !each.reached);
    const other = unanswered > 0 ? others[(unanswered - 1) % others.length] : undefined;
    return [reached[unanswered % reached.length], other].filter((each) => each !== undefined);
  }

  /** Switches to the next endpoint after a failure, unless another caller has already switched. */
  failOver(failed: Endpoint | undefined): void {
    if (failed === this.#current) this.#current = this.all()[1] ?? failed;
  }

  /** Tries each endpoint once. Slower dials are left to finish, and their connections become idle ones. */
  async reachAny(signal: AbortSignal): Promise<Route> {
    signal.throwIfAborted();
    const idle = this.#current.takeIdle();
    if (idle) return { endpoint: this.#current, connection: idle };
    const endpoints = this.all();
    const failures = new Map<Endpoint, unknown>();
    const waiting = [...endpoints];
    let done = false;
    const race = new Promise<Route>((resolve, reject) => {
      const tryNext = async (): Promise<void> => {
        const endpoint = waiting.shift();
        if (!endpoint || done) return;
        try {
          const connection = await this.reach(endpoint);
          if (done || signal.aborted) return endpoint.putIdle(connection);
          done = true;
          if (this.#current === endpoints[0]) this.#current = endpoint;
          resolve({ endpoint, connection });
        } catch (error) {
          failures.set(endpoint, error);
          if (failures.size === endpoints.length) reject(dialError(failures));
          await tryNext();
        }
      };
      void tryNext();
      after(HEAD_START, () => endpoints.forEach(() => void tryNext()));
    });
    try {
      return await abortable(race, signal);
    } finally {
      done = true;
    }
  }

  async reach(endpoint: Endpoint): Promise<Connection> {
    return endpoint.takeIdle() ?? (await this.#verify(endpoint));
  }

  /** Throws a refusal only from a confirmed endpoint. From here, any other address may reach an unrelated server. */
  async #verify(endpoint: Endpoint): Promise<Connection> {
    try {
      return await this.#handshake(endpoint);
    } catch (cause) {
      const refused = cause instanceof RucheError && cause.reason !== "NO_COORDINATOR";
      const isForeign = refused || (cause instanceof ProxyError && cause.isPermanent);
      if (!isForeign || this.#confirmed.has(endpoint.url)) throw cause;
      this.#forget(endpoint);
      const why = refused ? cause.reason : cause.message;
      throw new Error(`from here, this advertised address is not a node of this cluster (${why})`, { cause });
    }
  }

  #forget(foreign: Endpoint): void {
    this.failOver(foreign);
    this.#forgotten.add(foreign.url);
    this.#endpoints = this.#endpoints.filter((each) => each !== foreign);
    this.#byName = new Map([...this.#byName].filter(([, each]) => each !== foreign));
  }

  async #handshake(endpoint: Endpoint): Promise<Connection> {
    const connection = await endpoint.dial();
    try {
      this.#accept(endpoint, await describe(connection, DIAL_TIMEOUT));
    } catch (error) {
      connection.close();
      throw error;
    }
    // A proxy may allow one request for each connection.
    return connection.isUsable ? connection : await endpoint.dial();
  }

  #accept(endpoint: Endpoint, found: DescribeResponse | RucheError): void {
    if (found instanceof RucheError) throw found;
    if (found.contract !== CONTRACT || !found.features.includes("call-replay")) {
      const problem = `${endpoint.url} speaks contract ${JSON.stringify(found.contract)}`;
      throw refuse("UNAVAILABLE_OPERATION", `${problem}, and this client needs ${CONTRACT} with call-replay`);
    }
    this.#session.bind(endpoint.url, found.header);
    this.#session.observe(found.header);
    this.#confirmed.add(endpoint.url);
    endpoint.reached = true;
    this.noteContract(found);
    if (/^https:/i.test(endpoint.url)) this.#trust.follow(found.caRotations);
    this.#learn(endpoint, found);
  }

  noteContract(found: DescribeResponse): void {
    for (const feature of found.features) this.features.add(feature);
    for (const operation of found.operations) {
      if (operation.kind === "read") this.reads.add(operation.name);
    }
    this.described = performance.now();
  }

  #learn(source: Endpoint, found: DescribeResponse): void {
    if (this.#closed || found.header.membership < this.#membership) return;
    if (found.header.membership > this.#membership) this.#forgotten.clear();
    this.#membership = found.header.membership;
    if (this.#fixed) return;
    // A client that reached a node at its advertised address sees the network as the nodes do.
    if (found.endpoints.some(({ url }) => url === source.url)) {
      for (const { url } of found.endpoints) this.#confirmed.add(url);
    }
    const before = [...this.#byName.values()];
    this.#byName = new Map();
    for (const { node, url } of found.endpoints) {
      const endpoint = this.#advertised(url, source);
      if (!endpoint) continue;
      if (!this.#endpoints.includes(endpoint)) this.#endpoints.push(endpoint);
      this.#byName.set(node, endpoint);
    }
    // A call would only time out at an address that no node advertises any more.
    const kept = [...this.#byName.values()];
    const gone = kept.length > 0 ? before.filter((each) => !kept.includes(each)) : [];
    this.#endpoints = this.#endpoints.filter((each) => !gone.includes(each));
    for (const each of gone) each.dropIdle();
  }

  #advertised(url: string, source: Endpoint): Endpoint | undefined {
    if (this.#forgotten.has(url)) return undefined;
    try {
      const endpoint = this.#endpoints.find((each) => each.url === url) ?? new Endpoint(url, this.#trust);
      // A loopback address that came from another machine is useless here.
      return endpoint.isLoopback && !source.isLoopback ? undefined : endpoint;
    } catch {
      return undefined;
    }
  }

  /** Learns of new nodes and CAs, and moves to the coordinator, in the background. Nodes forward meanwhile. */
  follow(): void {
    const { epoch, membership, coordinator } = this.#session;
    const isBehind = this.#membership < membership;
    const inPlace = this.#fixed || this.#byName.get(coordinator) === this.#current;
    if (this.#closed || this.#following || (inPlace && !isBehind)) return;
    const seen = `${epoch}/${membership}`;
    if (seen === this.#followed.seen && performance.now() < this.#followed.until) return;
    this.#followed = { seen, until: performance.now() + (isBehind ? MIN_REFRESH_GAP : REFRESH_INTERVAL) };
    this.#following = true;
    void this.#catchUp(isBehind || !this.#byName.has(coordinator));
  }

  async #catchUp(needsList: boolean): Promise<void> {
    try {
      const current = this.#current;
      if (needsList) current.putIdle(await this.#verify(current));
      const coordinator = this.#byName.get(this.#session.coordinator) ?? current;
      if (coordinator === current) return;
      coordinator.putIdle(await this.#verify(coordinator));
      this.#current = coordinator;
    } catch {
      // Calls to this node will fail too, and they fail over.
    } finally {
      this.#following = false;
    }
  }

  close(): void {
    this.#closed = true;
    for (const endpoint of this.all()) endpoint.close();
  }
}

/** Returns a refusal that one of the endpoints gave, or else says how each failed. */
function dialError(failures: Map<Endpoint, unknown>): RucheError {
  const errors = [...failures.values()];
  for (const error of errors) {
    if (error instanceof RucheError && !hasReason(error, "NO_COORDINATOR")) return error;
  }
  const details = [...failures].map(([endpoint, error]) => `${endpoint.url}: ${messageOf(error)}`).join("; ");
  const advice = "check that the cluster is running and that the endpoints are right";
  const cause = errors.find(isMisconfigured);
  return refuse("NO_COORDINATOR", `no node answered (${details}); ${advice}`, cause ? { cause } : {});
}

/** Reports whether waiting would not help. */
export function isMisconfigured(failure: unknown): boolean {
  return failure instanceof TlsError || (failure instanceof ProxyError && failure.isPermanent);
}
