import { refuse, type RucheError } from "../errors.ts";
import type { Header } from "../gen/types.ts";
import type { Holdings } from "../lease/holdings.ts";
import { Semaphore } from "../signals.ts";
import type { Logger } from "../text.ts";
import { traceSends } from "../tracing/send.ts";
import { Call, type CallSettings } from "./call.ts";
import type { Name, Reply, Request } from "./connection.ts";
import { Nodes } from "./nodes.ts";
import { Session } from "./session.ts";
import { Trust, type TrustSettings } from "./trust.ts";

// Each call in flight has a connection, so a Promise.all over thousands of calls must take turns.
const MAX_CALLS_IN_FLIGHT = 64;
// How long a client caches the fact that the cluster lacks a feature.
const FEATURE_CACHE_TTL = 10_000;

/** All that is needed to reach a cluster. It can be sent to another thread. */
export interface Settings {
  endpoints: readonly string[];
  token: string;
  trust: TrustSettings;
  /** If set, no other cluster is sent the token. */
  clusterId?: string | undefined;
  swarm: string;
  timeout: number;
  fixedEndpoints: boolean;
}

/** The state that one client's calls and leases share. */
export class Core {
  readonly settings: Omit<Settings, "token">;
  readonly log: Logger;
  readonly session: Session;
  readonly nodes: Nodes;
  readonly slots = new Semaphore(MAX_CALLS_IN_FLIGHT);
  /** What each lease that this client keeps alive holds, by the lease's id. */
  readonly leases = new Map<number, Holdings>();
  readonly #trust: Trust;
  readonly #closed = new AbortController();
  #token: () => string;
  #hasWarned = false;

  constructor({ token, ...settings }: Settings, log: Logger) {
    this.settings = settings;
    this.log = log;
    this.session = new Session(settings.clusterId);
    this.#trust = new Trust(settings.trust);
    this.nodes = new Nodes(settings.endpoints, this.#trust, settings.fixedEndpoints, this.session);
    this.#token = () => token;
  }

  get token(): string {
    return this.#token();
  }

  /** Makes the client act as an agent whose token can change. */
  useToken(source: () => string): void {
    this.#token = source;
  }

  get closed(): AbortSignal {
    return this.#closed.signal;
  }

  get isConnected(): boolean {
    return this.nodes.described !== undefined;
  }

  /** Returns the settings with which another client reaches this cluster as it is now. */
  snapshot(): Settings {
    const endpoints = this.nodes.all().map((endpoint) => endpoint.url);
    const trust = { pem: this.#trust.pem };
    return { ...this.settings, endpoints, trust, token: this.token, clusterId: this.session.clusterId };
  }

  /** Sends a request until it has an outcome. If it names a lease, that lease tracks the fences in the reply. */
  async call<Operation extends Name>(
    name: Operation,
    request: Request<Operation>,
    settings?: CallSettings,
  ): Promise<Reply<Operation>> {
    const send = (final: Request<Operation>): Promise<Reply<Operation>> => {
      const pending = new Call(this, name, final, settings);
      const holdings = this.leases.get(final.meta?.leaseId ?? 0);
      const givesFences = name === "Take" || name === "Claim" || name === "Commit";
      return holdings && givesFences ? holdings.trackCall(() => pending.run(), fencesOf) : pending.run();
    };
    const sends = name === "Send" || name === "Commit";
    return await (sends ? traceSends(this, name, request, send, settings?.signal) : send(request));
  }

  /** While a feature is missing, it periodically asks again. */
  async supports(feature: string, signal?: AbortSignal, maxAge = FEATURE_CACHE_TTL): Promise<boolean> {
    if (!this.nodes.features.has(feature) && performance.now() - (this.nodes.described ?? -Infinity) >= maxAge) {
      this.nodes.noteContract(await this.call("Describe", {}, { signal, token: "" }));
    }
    return this.nodes.features.has(feature);
  }

  /** Refuses what the cluster cannot do yet. It asks first, since the level may have been raised a moment ago. */
  async require(feature: string, what: string, signal?: AbortSignal): Promise<void> {
    if (await this.supports(feature, signal, 0)) return;
    const advice = "once every node has it, run: ruche admin upgrade";
    throw refuse("UNAVAILABLE_OPERATION", `${what} needs feature level 2; ${advice}`);
  }

  /** Updates the client from a reply's header, and reports whether its epoch is the latest known. */
  observe(header: Header): boolean {
    const isLatest = this.session.observe(header);
    this.nodes.follow();
    for (const loss of header.lost) {
      for (const holdings of this.leases.values()) holdings.lose(loss.fence, loss.cause);
    }
    return isLatest;
  }

  /** Says once why a client that has never reached a node is waiting. */
  noteStillConnecting(failure: RucheError): void {
    if (this.isConnected || this.#hasWarned) return;
    this.#hasWarned = true;
    this.log.warn(`still trying to connect: ${failure.explanation}`);
  }

  close(): void {
    const cause = refuse("CLOSED", "the client was closed");
    this.#closed.abort(cause);
    for (const holdings of this.leases.values()) holdings.end(cause);
    this.nodes.close();
  }
}

function fencesOf(reply: object): number[] {
  const { results, deliveries, fence } = reply as Partial<Reply<"Commit"> & Reply<"Take"> & Reply<"Claim">>;
  if (results) return results.flatMap((each) => fencesOf(each.take ?? each.claim ?? {}));
  return deliveries?.map((each) => each.fence) ?? (fence ? [fence] : []);
}
