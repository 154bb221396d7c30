import type { Message } from "@bufbuild/protobuf";
import { isDecision, refuse, RucheError, UNKNOWN_ADVICE, unknownOutcome } from "../errors.ts";
import type { MetaInit } from "../gen/types.ts";
import { abortable, follow, pause } from "../signals.ts";
import { messageOf } from "../text.ts";
import { encode, methods } from "./codec.ts";
import type { Name, Reply, Request } from "./connection.ts";
import type { Core } from "./core.ts";
import type { Endpoint } from "./endpoint.ts";
import { isMisconfigured, type Route } from "./nodes.ts";
import { ProxyError } from "./proxy.ts";
import type { CallId } from "./session.ts";

/** The wait of each call in a loop that waits indefinitely. */
export const LONG_POLL = 30_000;

const MIN_BACKOFF = 5;
const MAX_BACKOFF = 250;
// Longer than a node's own wait for an election. The caller then gets that node's refusal, not an unknown outcome.
const MIN_REPLY_TIMEOUT = 4000;
// Long enough that a node's restart produces no warning.
const NOTICE_AFTER = 1000;

export interface CallSettings {
  signal?: AbortSignal | undefined;
  /** In place of the client's timeout. Infinity is for a command that a second call could apply again. */
  timeout?: number;
  /** In place of the client's token. */
  token?: string;
}

/** Returns a pause before a retry, with jitter so that callers that failed together do not retry together. */
export function backoff(attempt: number): number {
  return (Math.min(MIN_BACKOFF * 2 ** attempt, MAX_BACKOFF) * (1 + Math.random())) / 2;
}

/** One request, across all its attempts. */
export class Call<Operation extends Name> {
  readonly #core: Core;
  readonly #name: Operation;
  readonly #settings: CallSettings;
  /** A copy, so that the caller may change its request while the call is under way. */
  readonly #message: Message;
  readonly #meta: MetaInit;
  readonly #wait: number;
  readonly #acceptsStale: boolean;
  readonly #stop = new AbortController();
  /** When the first attempt began. */
  #start: number | undefined;
  #id: CallId | undefined;
  /** Set once an attempt may have applied. After that, only a decision by the state machine shows the outcome. */
  #mayHaveApplied = false;

  constructor(core: Core, name: Operation, request: Request<Operation>, settings: CallSettings = {}) {
    this.#message = encode(methods[name].input, request);
    const { meta, wait, stale } = request as { meta?: MetaInit; wait?: number; stale?: boolean };
    this.#core = core;
    this.#name = name;
    this.#settings = settings;
    this.#meta = structuredClone(meta ?? {});
    this.#wait = Math.max(wait ?? 0, 0);
    this.#acceptsStale = name === "Describe" || name === "GetStatus" || stale === true;
  }

  /** Sends the request until it has an outcome. */
  run(): Promise<Reply<Operation>> {
    return this.#stoppable(() => this.#retry());
  }

  /** Makes one attempt, at this endpoint. */
  once(endpoint: Endpoint): Promise<Reply<Operation> | RucheError> {
    const attempt = async (): Promise<Reply<Operation> | RucheError> => {
      const connection = await abortable(this.#core.nodes.reach(endpoint), this.#stop.signal);
      return await this.#send({ endpoint, connection }, false);
    };
    return this.#stoppable(attempt).catch((error: unknown) =>
      error instanceof RucheError
        ? error
        : refuse("NO_COORDINATOR", `${endpoint.url} did not answer: ${messageOf(error)}`),
    );
  }

  async #stoppable<Value>(run: () => Promise<Value>): Promise<Value> {
    const unfollow = follow(this.#stop, this.#settings.signal, this.#core.closed);
    try {
      return await run();
    } catch (cause) {
      if (!this.#stop.signal.aborted || cause !== this.#stop.signal.reason || !this.#mayHaveApplied) throw cause;
      throw unknownOutcome(`the call was stopped before its answer came (${messageOf(cause)})`, { cause });
    } finally {
      unfollow();
      if (this.#id) this.#core.session.settle(this.#id);
    }
  }

  get #isCommand(): boolean {
    return !this.#core.nodes.reads.has(this.#name);
  }

  get #elapsed(): number {
    return performance.now() - (this.#start ?? performance.now());
  }

  async #retry(): Promise<Reply<Operation>> {
    const timeout = this.#settings.timeout ?? this.#core.settings.timeout;
    for (let attempt = 0; ; attempt++) {
      const { answer, via } = await this.#attempt(attempt > 0);
      if (!(answer instanceof RucheError)) return answer;
      if (!this.#prepareRetry(answer, via)) {
        // A node that refused the connection has decided nothing about the command. Nor has a proxy.
        throw via && answer.detail?.header && isDecision(answer) ? answer : this.#giveUp(answer);
      }
      if (this.#elapsed > timeout + (this.#core.isConnected ? this.#wait : 0)) throw this.#giveUp(answer);
      if (this.#elapsed > NOTICE_AFTER) this.#core.noteStillConnecting(answer);
      if (answer.reason !== "STALE_EPOCH" || attempt > 0) await pause(backoff(attempt), this.#stop.signal);
    }
  }

  /** via is absent if no node was reached. */
  async #attempt(isRetry: boolean): Promise<{ answer: Reply<Operation> | RucheError; via?: Endpoint }> {
    const { signal } = this.#stop;
    // A call that waits would hold its place for long, and a renewal must not wait for one.
    const slots = this.#wait > 0 || this.#name === "RenewLease" ? undefined : this.#core.slots;
    await slots?.acquire(signal);
    this.#start ??= performance.now();
    try {
      const route = await this.#core.nodes.reachAny(signal).catch((error: unknown) => {
        signal.throwIfAborted();
        return error as RucheError;
      });
      if (route instanceof RucheError) return { answer: route };
      return { answer: await this.#send(route, isRetry), via: route.endpoint };
    } finally {
      slots?.release();
    }
  }

  async #send({ endpoint, connection }: Route, isRetry: boolean): Promise<Reply<Operation> | RucheError> {
    const { signal } = this.#stop;
    if (signal.aborted) endpoint.putIdle(connection);
    signal.throwIfAborted();
    const token = this.#settings.token ?? this.#core.token;
    const timeout = this.#wait + Math.max(this.#core.settings.timeout, MIN_REPLY_TIMEOUT);
    const unwatch = endpoint.watch(connection);
    let answer: Reply<Operation> | RucheError;
    try {
      answer = await connection.call(this.#name, this.#withMeta(isRetry), { token, timeout, signal });
    } catch (error) {
      if (!signal.aborted) return noAnswer(endpoint, error);
      this.#mayHaveApplied = this.#isCommand;
      throw signal.reason;
    } finally {
      unwatch();
    }
    endpoint.putIdle(connection);
    const header = answer instanceof RucheError ? answer.detail?.header : answer.header;
    const isLatest = !header || this.#core.observe(header);
    const isDecided = !(answer instanceof RucheError) || isDecision(answer);
    if (isLatest || !isDecided || this.#acceptsStale) return answer;
    return unknownOutcome(`${endpoint.url} answered from epoch ${header.epoch}, which has ended`);
  }

  #withMeta(isRetry: boolean): Message {
    const { session, settings } = this.#core;
    const own = this.#meta;
    if (this.#isCommand && !own.call) this.#id ??= session.begin();
    const meta: MetaInit = {
      ...own,
      clusterId: own.clusterId || session.clusterId,
      swarm: own.swarm || settings.swarm,
      epoch: own.epoch || (this.#acceptsStale ? 0 : session.epoch),
      call: own.call ?? this.#id,
    };
    const wait = isRetry && this.#wait > 0 ? { wait: Math.max(this.#wait - this.#elapsed, 0) } : {};
    const changes: Record<string, unknown> = encode(methods[this.#name].input, { meta, ...wait });
    return { ...this.#message, meta: changes.meta, ...("wait" in wait && { wait: changes.wait }) } as Message;
  }

  /** Reports whether to retry, and if so prepares the next attempt. */
  #prepareRetry(refusal: RucheError, via: Endpoint | undefined): boolean {
    switch (refusal.reason) {
      case "OUTCOME_UNKNOWN":
        this.#mayHaveApplied ||= this.#isCommand;
        this.#core.nodes.failOver(via);
        return true;
      case "NO_COORDINATOR":
        this.#core.nodes.failOver(via);
        return this.#core.isConnected || !isMisconfigured(refusal.cause);
      case "OVERLOADED":
      case "CALL_CANCELLED":
        // This caller did not cancel, so a cancellation came from a forwarding node.
        return true;
      case "STALE_EPOCH":
        return !this.#meta.epoch;
      case "CALL_FORGOTTEN":
        // A new id is safe if nothing can have applied under the old one, or with an idempotency key.
        if (!this.#id || (this.#mayHaveApplied && !this.#meta.idempotencyKey)) return false;
        this.#core.session.settle(this.#id);
        this.#id = undefined;
        return true;
      default:
        return false;
    }
  }

  /** Returns the last failure, or OUTCOME_UNKNOWN if an earlier attempt may have applied. */
  #giveUp(last: RucheError): RucheError {
    if (last.reason === "UNAUTHENTICATED" && !(this.#settings.token ?? this.#core.token)) {
      const advice = "name a saved agent in `agent` or RUCHE_AS, or give a token in `token` or RUCHE_TOKEN";
      return refuse(last.reason, `the client has no token; ${advice}`, { detail: last.detail });
    }
    if (last.reason !== "OUTCOME_UNKNOWN") {
      return this.#mayHaveApplied
        ? unknownOutcome(`one attempt got no answer, and the last got "${last.message}"`)
        : last;
    }
    if (this.#isCommand) return last;
    const why = last.explanation.replace(UNKNOWN_ADVICE, "");
    return refuse("NO_COORDINATOR", `no answer came from the coordinator (${why}); try again`);
  }
}

function noAnswer(endpoint: Endpoint, error: unknown): RucheError {
  if (!(error instanceof ProxyError)) {
    // The node's other connections have probably broken too, and each would cost an attempt.
    endpoint.dropIdle();
    return unknownOutcome(`${endpoint.url} took the call and did not answer (${messageOf(error)})`);
  }
  // A proxy may give any other status after it has passed the request on.
  if (error.status !== 413) return unknownOutcome(`${endpoint.url}: ${error.message}`);
  const advice = "raise the proxy's limit (client_max_body_size in nginx), or send the data as an attachment";
  return refuse("TOO_LARGE", `${endpoint.url}: ${error.message}; ${advice}`);
}
