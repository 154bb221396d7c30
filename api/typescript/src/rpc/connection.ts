// Connect's protocol over one socket that the client has opened and checked.
//
// @connectrpc/connect-node does not fit. Its releases from 2.2 on need Node 22. It also drops the page of a proxy's
// error, which says what went wrong. So this gives Connect's createTransport an HTTP client, as connect-node does.
// That function is outside Connect's promise of compatibility, which is why package.json names one exact version.

import type { Message } from "@bufbuild/protobuf";
import { ConnectError, type Transport } from "@connectrpc/connect";
import type { UniversalClientRequest, UniversalClientResponse } from "@connectrpc/connect/protocol";
import { createAsyncIterable } from "@connectrpc/connect/protocol";
import { createTransport } from "@connectrpc/connect/protocol-connect";
import { once } from "node:events";
import { Agent, request, type ClientRequest, type IncomingMessage } from "node:http";
import type { Socket } from "node:net";
import { refuse, RucheError, type Applied } from "../errors.ts";
import type { Contract } from "../gen/operations.ts";
import type { ErrorDetail } from "../gen/types.ts";
import { afterRunning, onAbort } from "../signals.ts";
import { decode, errorSchema, methods } from "./codec.ts";
import { proxyError } from "./proxy.ts";

export type Name = keyof Contract;
export type Request<Operation extends Name> = Contract[Operation]["request"];
export type Reply<Operation extends Name> = Contract[Operation]["reply"];

const MAX_REQUEST_BYTES = 4 << 20;
// Well under the time after which a node, or a firewall on the way, drops an idle connection.
const MAX_IDLE_TIME = 50_000;

/** Has one socket, and never opens another: a new one might reach another cluster, which must not see the token. */
class SingleSocketAgent extends Agent {
  #socket: Socket | undefined;

  constructor(socket: Socket) {
    super({ keepAlive: true, maxSockets: 1 });
    this.#socket = socket;
  }

  override createConnection(_: unknown, done?: (error: Error | null, socket: Socket) => void): undefined {
    const socket = this.#socket;
    this.#socket = undefined;
    done?.(socket ? null : new Error("the connection was closed"), socket as Socket);
  }

  override reuseSocket(socket: Socket, reusing: ClientRequest): void {
    super.reuseSocket(socket, reusing);
    // That has made the socket keep the process alive.
    socket.unref();
  }
}

/** One HTTP/1.1 connection, which carries one Connect call at a time and follows no redirect. */
export class Connection {
  readonly #socket: Socket;
  readonly #agent: Agent;
  readonly #transport: Transport;
  #lastUsed = performance.now();

  constructor(baseUrl: string, socket: Socket) {
    this.#socket = socket;
    this.#agent = new SingleSocketAgent(socket);
    this.#transport = createTransport({
      baseUrl,
      httpClient: (outgoing) => this.#post(outgoing),
      useBinaryFormat: true,
      interceptors: [],
      acceptCompression: [],
      sendCompression: null,
      compressMinBytes: 0,
      readMaxBytes: 0xffffffff,
      writeMaxBytes: 0xffffffff,
    });
  }

  get isUsable(): boolean {
    return this.#socket.writable && this.#socket.readable && performance.now() - this.#lastUsed < MAX_IDLE_TIME;
  }

  /** Returns the node's reply or refusal. Without either, it closes the connection and throws. */
  async call<Operation extends Name>(
    name: Operation,
    message: Message,
    options: { token?: string; timeout: number; signal?: AbortSignal },
  ): Promise<Reply<Operation> | RucheError> {
    const method = methods[name];
    const headers = options.token ? { authorization: `Bearer ${options.token}` } : {};
    const cancelTimer = afterRunning(options.timeout, () =>
      this.close(`no answer in ${Math.round(options.timeout)} ms`),
    );
    const unsubscribe = onAbort(options.signal, () => this.close("the caller stopped waiting"));
    try {
      const response = await this.#transport.unary(method, undefined, undefined, headers, message);
      const reply = decode(method.output, response.message) as Reply<Operation>;
      if (!("header" in reply)) throw new Error("the reply is not a Ruche node's");
      return reply;
    } catch (error) {
      const refusal = error instanceof ConnectError && refusalOf(error);
      if (refusal) return refusal;
      this.close();
      throw error instanceof ConnectError ? (error.cause ?? error) : error;
    } finally {
      this.#lastUsed = performance.now();
      cancelTimer();
      unsubscribe();
    }
  }

  /** A call in flight fails with the explanation. */
  close(why = "the connection was closed"): void {
    this.#socket.destroy(new Error(why));
  }

  async #post(outgoing: UniversalClientRequest): Promise<UniversalClientResponse> {
    const payload = await collect(outgoing.body);
    if (payload.length > MAX_REQUEST_BYTES) {
      throw refuse("TOO_LARGE", `the request is over the limit of ${MAX_REQUEST_BYTES} bytes; split it`);
    }
    if (this.#socket.destroyed) throw new Error("the connection was closed");
    const url = new URL(outgoing.url);
    const headers = { ...Object.fromEntries(outgoing.header), host: url.host };
    const posting = request({ method: "POST", path: url.pathname, headers, agent: this.#agent });
    // An error that follows the start of the response ends the reading of its body too.
    posting.on("error", () => {}).end(payload);
    const [response] = (await once(posting, "response")) as [IncomingMessage];
    const body = await collect(response);
    const header = new Headers();
    for (const [name, value] of Object.entries(response.headers)) header.set(name, String(value));
    const isReply = response.statusCode === 200 && header.get("content-type") === "application/proto";
    if (!isReply && !header.has("ruche-reason")) {
      throw proxyError(response, body, outgoing.header.get("authorization")?.replace("Bearer ", "") ?? "");
    }
    return { status: response.statusCode ?? 0, header, body: createAsyncIterable([body]), trailer: new Headers() };
  }
}

async function collect(chunks: AsyncIterable<Uint8Array> | undefined): Promise<Buffer> {
  const parts: Uint8Array[] = [];
  for await (const chunk of chunks ?? []) parts.push(chunk);
  return Buffer.concat(parts);
}

function refusalOf(error: ConnectError): RucheError | undefined {
  if (error.cause instanceof RucheError) return error.cause;
  const reason = error.metadata.get("ruche-reason");
  if (!reason) return undefined;
  const [found] = error.findDetails(errorSchema);
  const detail = found && (decode(errorSchema, found) as ErrorDetail);
  const applied = (error.metadata.get("ruche-applied") ?? "unknown") as Applied;
  return refuse(reason, detail?.message ?? error.rawMessage.replace(`${reason}: `, ""), { applied, detail });
}
