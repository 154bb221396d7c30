// Real nodes, of the binary that RUCHE_BINARY names, and programs that use them.

import assert from "node:assert/strict";
import { execFile, spawn, type ChildProcess } from "node:child_process";
import { randomInt } from "node:crypto";
import { once } from "node:events";
import { cpSync, mkdtempSync, rmSync } from "node:fs";
import { createServer, type AddressInfo, type Server } from "node:net";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { after, type TestContext } from "node:test";
import { setTimeout } from "node:timers/promises";
import { promisify } from "node:util";
import { Client, newToken, type ClientOptions, type DeliveryState, type Handler, type WorkOptions } from "ruche";

const binary = process.env.RUCHE_BINARY ?? assert.fail("set RUCHE_BINARY, or run `make test-typescript`");
export const packageFolder = join(import.meta.dirname, "..");

// These tests must see neither the user's settings nor their saved context.
for (const name of Object.keys(process.env)) {
  if (/^(RUCHE_|OTEL_|TRACE|HTTPS_PROXY|NO_PROXY)/i.test(name)) delete process.env[name];
}
process.env.RUCHE_CONTEXT = join(tmpdir(), `ruche-${newToken().tokenHash}`, "none.json");

// Node warns of leaks, such as listeners that pile up on a socket.
process.on("warning", (warning) => assert.notEqual(warning.name, "MaxListenersExceededWarning", warning));

export async function eventually<Found>(look: () => Found | Promise<Found>): Promise<NonNullable<Found>> {
  for (const deadline = Date.now() + 60_000; ; await setTimeout(20)) {
    const found = await look();
    if (found) return found;
    assert.ok(Date.now() < deadline, `it never happened: ${look}`);
  }
}

export async function listen(t: TestContext, server: Server): Promise<number> {
  await once(server.listen(0, "127.0.0.1").unref(), "listening");
  server.on("connection", (socket) => t.after(() => socket.destroy()));
  t.after(() => server.close());
  return (server.address() as AddressInfo).port;
}

/** It is below the ports that the system gives to outgoing connections, one of which could take a node's. */
export async function freePort(): Promise<number> {
  const port = randomInt(20_000, 32_000);
  const server = createServer().listen(port, "127.0.0.1");
  try {
    await once(server, "listening");
  } catch {
    return freePort();
  }
  await once(server.close(), "close");
  return port;
}

/** Runs Node in the package's folder, where `ruche` is the package itself. */
export function node(t: TestContext, args: string[], env: Record<string, string> = {}) {
  const options = { cwd: packageFolder, env: { ...process.env, ...env } };
  const child = spawn(process.execPath, args, options);
  const program = { child, stdout: "", stderr: "", ended: once(child, "close") };
  child.stdout.on("data", (data) => (program.stdout += data));
  child.stderr.on("data", (data) => (program.stderr += data));
  t.after(() => child.kill("SIGKILL"));
  return program;
}

export function script(t: TestContext, source: string, env: Record<string, string> = {}) {
  return node(t, ["--input-type=module", "--eval", `import * as ruche from "ruche";\n${source}`], env);
}

/** One node, which ends with the file's tests. */
export class Cluster {
  readonly home = mkdtempSync(join(tmpdir(), "ruche-typescript-"));
  readonly context = join(this.home, "context.json");
  readonly ca = join(this.home, "n1", "ca.pem");
  readonly warnings: string[] = [];
  readonly #processes: ChildProcess[] = [];
  #names = 0;
  url = "";
  port = 0;
  token = "";
  operator!: Client;

  static async start({ tls = false } = {}): Promise<Cluster> {
    const cluster = new Cluster();
    after(() => cluster.#stop());
    cluster.port = await freePort();
    cluster.url = `${tls ? "https" : "http"}://127.0.0.1:${cluster.port}`;
    // A node serves TLS if it advertises a name that is not loopback. Nothing looks this one up.
    const advertised = `--client-addr=${tls ? "node.invalid" : "127.0.0.1"}:${cluster.port}`;
    const addresses = [
      advertised,
      `--client-listen=127.0.0.1:${cluster.port}`,
      `--peer-addr=127.0.0.1:${await freePort()}`,
    ];
    cluster.token = JSON.parse(
      await cluster.cli("admin", "init", "--data-dir=n1", "--name=n1", "--json", ...addresses),
    ).operatorToken;
    cluster.serve("--data-dir=n1");
    cluster.operator = cluster.client({ token: cluster.token, logger: { warn() {} } });
    await cluster.operator.getCaller();
    return cluster;
  }

  /** Runs on a copy of the data folder that the first release made. */
  static async atLevel1(): Promise<Cluster> {
    const cluster = new Cluster();
    after(() => cluster.#stop());
    cpSync(join(packageFolder, "../../cmd/ruche/testdata/format1/folder"), join(cluster.home, "n1"), {
      recursive: true,
    });
    const address = `127.0.0.1:${await freePort()}`;
    cluster.url = `http://${address}`;
    cluster.serve("--data-dir=n1", `--client-addr=${address}`, `--peer-addr=127.0.0.1:${await freePort()}`);
    const made = await eventually(() =>
      cluster.cli("admin", "operator-token", "--data-dir=n1", "--json").catch(() => ""),
    );
    cluster.operator = cluster.client({ token: JSON.parse(made).operatorToken });
    return cluster;
  }

  async cli(...args: string[]): Promise<string> {
    const env = { HOME: this.home, RUCHE_CONTEXT: this.context };
    return (await promisify(execFile)(binary, args, { cwd: this.home, env })).stdout;
  }

  serve(...flags: string[]): void {
    this.#processes.push(spawn(binary, ["serve", ...flags], { cwd: this.home, env: {}, stdio: "ignore" }));
  }

  async kill(): Promise<void> {
    await Promise.all(this.#processes.splice(0).map((each) => each.kill("SIGKILL") && once(each, "exit")));
  }

  async #stop(): Promise<void> {
    await this.kill();
    rmSync(this.home, { recursive: true });
  }

  /** Returns a name that no other test of this cluster has. */
  unique(prefix = "q"): string {
    return `${prefix}${++this.#names}`;
  }

  client(options: ClientOptions): Client {
    const logger = { warn: (message: string) => this.warnings.push(message) };
    return new Client({ endpoints: this.url, ca: this.ca, fixedEndpoints: true, logger, ...options });
  }

  async agent(options: ClientOptions = {}) {
    const { token, tokenHash } = newToken();
    const name = this.unique("agent");
    await this.operator.addAgent({ name, tokenHash });
    const env = { RUCHE_ENDPOINTS: this.url, RUCHE_TOKEN: token };
    return { name, token, env, client: this.client({ token, ...options }) };
  }

  /** Serves a new queue until the test ends. */
  async work(t: TestContext, handler: Handler, options: WorkOptions = {}): Promise<string> {
    const queue = this.unique();
    const drain = new AbortController();
    const working = (await this.agent()).client.work(queue, handler, { signal: drain.signal, grace: 0, ...options });
    t.after(() => {
      drain.abort();
      return working;
    });
    return queue;
  }

  /** Waits for a message's delivery to reach a state, and fails at once if it ends in another. */
  reaches({ messageId }: { messageId: number }, state: DeliveryState) {
    return eventually(async () => {
      const delivery = (await this.operator.getMessage({ messageId })).deliveries[0]!;
      if (delivery.state === state) return delivery;
      assert.ok(!["completed", "failed", "dead"].includes(delivery.state), `${delivery.state}: ${delivery.result}`);
    });
  }

  /** Runs one task through a handler. */
  async run(t: TestContext, handler: Handler, state: DeliveryState = "completed", fields = {}) {
    const to = `queue:${await this.work(t, handler)}`;
    return this.reaches(await this.operator.send({ to, backoff: 1, ...fields }), state);
  }
}
