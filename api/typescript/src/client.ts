import { consuming, Download, upload, type Content, type UploadOptions } from "./attachments.ts";
import { ConflictError, hasReason, type RucheError } from "./errors.ts";
import { Operations } from "./gen/operations.ts";
import type * as api from "./gen/types.ts";
import { actAsProcessAgent } from "./lease/enrolment.ts";
import { openLease, requestLease, type Lease } from "./lease/lease.ts";
import { withLock, type Lock, type LockOptions, type Resources } from "./lease/lock.ts";
import { backoff, LONG_POLL } from "./rpc/call.ts";
import { copyOf } from "./rpc/codec.ts";
import type { Name, Reply, Request } from "./rpc/connection.ts";
import { Core, type Settings } from "./rpc/core.ts";
import { TlsError } from "./rpc/dial.ts";
import { checkOptions, chooseSettings, type ClientOptions } from "./settings.ts";
import { keepingAlive, pause, type CallOptions } from "./signals.ts";
import { submit } from "./submit.ts";
import { stderrLogger } from "./text.ts";
import { flushSpans, loadTracer } from "./tracing/provider.ts";
import { Routes } from "./work/routes.ts";
import type { Handler } from "./work/task.ts";
import { Worker, type Identity, type WorkOptions } from "./work/worker.ts";

export interface JobOptions extends CallOptions {
  /** The agent that sent the job, if that is not the caller. */
  sender?: string | undefined;
}

/**
 * Talks to one cluster as one caller. It has a method for each operation of the contract, and those below.
 * It connects at its first call, and keeps the process alive only while a call is under way.
 */
export class Client extends Operations {
  readonly #enrolment: string;
  /** The settings to try next if the endpoints turn out to be another cluster's. */
  readonly #alternatives: Settings[];
  #core: Core;
  #identity: Identity | undefined;

  constructor(options: ClientOptions = {}) {
    super();
    const {
      settings: [first, ...alternatives],
      enrolment,
    } = chooseSettings(options);
    this.#core = new Core(first, options.logger ?? stderrLogger);
    this.#alternatives = alternatives;
    this.#enrolment = enrolment;
    void loadTracer(this.#core.log);
  }

  /** Ends calls in flight, stops renewing leases, and sends any spans. Close a Lease first to hand back its work at once. */
  async close(): Promise<void> {
    this.#core.close();
    await flushSpans();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }

  async #connect(signal: AbortSignal | undefined): Promise<Identity> {
    while (!this.#identity && this.#alternatives.length > 0 && !this.#core.isConnected) await this.#tryCluster(signal);
    const core = this.#core;
    this.#identity ??= {
      core,
      agent: this.#enrolment ? await actAsProcessAgent(core, this.#enrolment, signal) : undefined,
    };
    return this.#identity;
  }

  async #tryCluster(signal: AbortSignal | undefined): Promise<void> {
    const core = this.#core;
    try {
      await core.call("Describe", {}, { signal });
    } catch (error) {
      if (!hasReason(error, "CLUSTER_CHANGED") && !((error as RucheError).cause instanceof TlsError)) throw error;
      const next = core === this.#core ? this.#alternatives.shift() : undefined;
      if (next) this.#core = new Core(next, core.log);
    }
  }

  get #isReady(): boolean {
    return this.#identity !== undefined || (!this.#enrolment && this.#alternatives.length === 0);
  }

  /** Runs something that the program waits for. If the client is ready, it begins at once. */
  #use<Value>(options: CallOptions | undefined, run: (core: Core) => Promise<Value>): Promise<Value> {
    return keepingAlive(
      async () => await run(this.#isReady ? this.#core : (await this.#connect(options?.signal)).core),
    );
  }

  protected override async invoke<Operation extends Name>(
    name: Operation,
    request: Request<Operation>,
    options?: CallOptions,
  ): Promise<Reply<Operation>> {
    checkOptions("a call's second argument", options ?? {}, ["signal"]);
    const own = this.#isReady ? request : copyOf(name, request);
    return await this.#use(options, (core) => core.call(name, own, options));
  }

  /** Reports whether the cluster has a feature, at its present feature level. */
  supports(feature: string, options?: CallOptions): Promise<boolean> {
    return this.#use(options, (core) => core.supports(feature, options?.signal));
  }

  /**
   * Runs a handler on each task of one or more queues, or of the agent's inbox if the queue is "".
   *
   * It runs until its signal aborts or, if it has none, until SIGTERM or Ctrl-C. Then it drains: it takes no more,
   * and gives the running handlers the grace before it aborts their signals. When all have returned, it hands back what
   * they left unfinished and resolves. It survives elections and outages, and opens a new lease if it loses one.
   * It rejects only for a lasting failure, such as a revoked token or another live process with the same agent.
   */
  work(queues: string | readonly string[], handler: Handler, options?: WorkOptions): Promise<void>;
  /** Serves several queues in turn, each with its own handler. */
  work(handlers: Record<string, Handler>, options?: WorkOptions): Promise<void>;
  async work(
    queues: string | readonly string[] | Record<string, Handler>,
    second?: Handler | WorkOptions,
    third?: WorkOptions,
  ): Promise<void> {
    const isList = typeof queues === "string" || Array.isArray(queues);
    const routes = isList
      ? ([queues].flat() as string[]).map((queue): [string, unknown] => [queue, second])
      : Object.entries(queues);
    const worker = new Worker(new Routes(routes), (isList ? third : (second as WorkOptions | undefined)) ?? {});
    await keepingAlive(() => worker.run((signal) => this.#connect(signal)));
  }

  /**
   * Sends a job's steps, each after those in its afterSteps, and returns the replies in the order given. Each needs a
   * `step` name of its own. It is safe to run again, from any process of the same agent: an existing step keeps its id.
   * The job cannot settle half sent. After an error it stays open until the same submit succeeds, or until closeJob.
   */
  submit(job: string, steps: Iterable<api.SendRequest>, options?: CallOptions): Promise<api.SendResponse[]> {
    return this.#use(options, (core) => submit(core, job, steps, options?.signal));
  }

  /** Returns a job once it has settled. Its outcome says whether it succeeded. */
  async waitForJob(job: string, options: JobOptions = {}): Promise<api.Job> {
    checkOptions("waitForJob", options, ["sender", "signal"]);
    const { sender, signal } = options;
    for (;;) {
      const reply = await this.getJob({ job, sender, wait: LONG_POLL }, { signal });
      if (reply.job.settled) return reply.job;
    }
  }

  /** Yields a job's results as they come, and ends once it has settled. To resume, give the last result's revision. */
  async *results(job: string, options: JobOptions & { afterRevision?: number } = {}): AsyncGenerator<api.Result, void> {
    checkOptions("results", options, ["sender", "afterRevision", "signal"]);
    const { sender, signal } = options;
    let page = { revision: options.afterRevision ?? 0, done: false, results: [] as api.Result[] };
    while (!page.done) {
      page = await this.listResults(
        { job, sender, afterRevision: page.revision, limit: 1000, wait: LONG_POLL },
        { signal },
      );
      yield* page.results;
    }
  }

  /**
   * Yields every event after a revision, or from its first `next` on, in order and through elections. It ends only with
   * an error, such as CompactedError if it has fallen too far behind.
   */
  async *watch(
    request: Pick<api.ListEventsRequest, "afterRevision" | "keyPrefix" | "meta"> = {},
    options?: CallOptions,
  ): AsyncGenerator<api.Event, never> {
    // The first call does not wait. It fixes the starting revision, which would otherwise move if it were sent again.
    let page = await this.listEvents({ ...request, limit: 1000 }, options);
    for (;;) {
      yield* page.events;
      page = await this.listEvents({ ...request, afterRevision: page.revision, limit: 1000, wait: LONG_POLL }, options);
    }
  }

  /** Yields a task's output from an offset until the task has ended, through elections, with no gap or repeat. */
  async *followOutput(
    deliveryId: number,
    { offset = 0, signal }: CallOptions & { offset?: number } = {},
  ): AsyncGenerator<api.OutputChunk, void> {
    let page = { nextOffset: offset, done: false, chunks: [] as api.OutputChunk[] };
    while (!page.done) {
      page = await this.readOutput({ deliveryId, offset: page.nextOffset, wait: LONG_POLL }, { signal });
      yield* page.chunks;
    }
  }

  /**
   * Reads a key, calls change, and writes its value by compare-and-swap, until that succeeds. change gets nothing if
   * the key does not exist. Each retry supersedes the conflict of the one before, so nothing is left to review.
   */
  async update(
    key: string,
    change: (entry: api.Entry | undefined) => string | Promise<string>,
    options: CallOptions & { meta?: Pick<api.MetaInit, "leaseId" | "fences"> } = {},
  ): Promise<api.Entry> {
    checkOptions("update", options, ["meta", "signal"]);
    const { meta, signal } = options;
    let supersedes = 0;
    for (let attempt = 0; ; attempt++) {
      const found = await this.get({ key }, { signal }).catch((error: unknown) => {
        if (!hasReason(error, "NOT_FOUND")) throw error;
      });
      const value = await change(found?.entry);
      if (typeof value !== "string") throw new TypeError(`change returned ${typeof value}, and not a string`);
      try {
        const { entry } = await this.put(
          { key, value, parent: found?.entry.revision ?? 0, supersedes, meta },
          { signal },
        );
        return { ...entry, value };
      } catch (error) {
        if (!(error instanceof ConflictError)) throw error;
        // If there was no room to keep this write as a conflict, it superseded nothing.
        supersedes = error.conflicts[0]?.id ?? supersedes;
      }
      await keepingAlive(() => pause(backoff(attempt), signal));
    }
  }

  /** Opens the agent's one lease and keeps it alive. If the agent has one, LeaseHeldError gives its id for a takeover. */
  lease(request: api.OpenLeaseRequest = {}, options?: CallOptions): Promise<Lease> {
    return this.#use(options, (core) => openLease(core, request, options));
  }

  /** Claims resources while a function runs, and keeps the claim alive. If it was lost meanwhile, this rejects. */
  async lock<Value>(
    resources: Resources,
    run: (lock: Lock) => Value | Promise<Value>,
    options: LockOptions = {},
  ): Promise<Value> {
    checkOptions("lock", options, ["wait", "reason", "lease", "ttl", "signal"]);
    return await this.#use(options, (core) => withLock(core, resources, run, options));
  }

  /** Uploads a file for `attachments`. It is renewed for as long as the program refers to the returned object. */
  upload(name: string, content: Content, { contentType = "", signal }: UploadOptions = {}): Promise<api.Attachment> {
    const run = async (core: Core): Promise<api.Attachment> =>
      (await upload(core, name, content, contentType, { signal })).attachment;
    return consuming(content, () => this.#use({ signal }, run));
  }

  /** Reads an attachment of a message or a result. */
  download(attachment: api.Attachment, options?: CallOptions): Download {
    return new Download(attachment, (request) => this.readAttachment(request, options));
  }

  /** Cancels unfinished deliveries, including running ones, and their dependants. It calls again until all are done. */
  override async cancel(request: api.CancelRequest, options?: CallOptions): Promise<api.CancelResponse> {
    const reply = await super.cancel(request, options);
    if (!reply.more) return reply;
    const rest = await this.cancel(withoutKey(request), options);
    return { ...rest, cancelled: reply.cancelled + rest.cancelled };
  }

  /** Offers work again that ended without completing, and restores its dependants. It calls again until all are done. */
  override async requeue(request: api.RequeueRequest, options?: CallOptions): Promise<api.RequeueResponse> {
    const reply = await super.requeue(request, options);
    if (!reply.more) return reply;
    const rest = await this.requeue({ ...withoutKey(request), pageToken: reply.nextPageToken }, options);
    return { ...rest, requeued: reply.requeued + rest.requeued, skipped: reply.skipped + rest.skipped };
  }

  /** Drops a job's or a queue's finished work, or a key's history. It calls again until all is done. */
  override async purge(request: api.PurgeRequest, options?: CallOptions): Promise<api.PurgeResponse> {
    const reply = await super.purge(request, options);
    if (!reply.nextPageToken) return reply;
    const rest = await this.purge({ ...withoutKey(request), pageToken: reply.nextPageToken }, options);
    return { ...rest, purged: reply.purged + rest.purged, skipped: reply.skipped + rest.skipped };
  }

  /** Opens the agent's one lease, which the caller must renew. `lease` does both. */
  override openLease(request: api.OpenLeaseRequest = {}, options?: CallOptions): Promise<api.OpenLeaseResponse> {
    return this.#use(options, (core) => requestLease(core, request, options));
  }

  /** Changes the limits of the swarm that the client or the request names, and otherwise the cluster's. */
  override setLimits(request: api.SetLimitsRequest, options?: CallOptions): Promise<api.SetLimitsResponse> {
    return this.#use(options, async (core) => {
      // A node of the first release would apply them to every swarm.
      const isForSwarm = request.meta?.swarm || core.settings.swarm;
      if (isForSwarm) await core.require("swarm-limits", "setting the limits of one swarm", options?.signal);
      return await super.setLimits(request, options);
    });
  }
}

/** An idempotency key belongs to the first of several calls. Another with that key would only replay it. */
function withoutKey<Repeated extends { meta?: api.MetaInit | undefined }>(request: Repeated): Repeated {
  return { ...request, meta: { ...request.meta, idempotencyKey: undefined } };
}
