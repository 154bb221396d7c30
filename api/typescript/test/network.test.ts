// TLS, and proxies of both kinds.

import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { once } from "node:events";
import { copyFileSync, existsSync, readFileSync, writeFileSync } from "node:fs";
import { createServer, request } from "node:http";
import { connect } from "node:net";
import { join } from "node:path";
import { test, type TestContext } from "node:test";
import { inspect } from "node:util";
import { NoCoordinatorError, OutcomeUnknownError } from "ruche";
import { forwardProxy } from "../src/rpc/proxy.ts";
import { Cluster, eventually, freePort, listen } from "./cluster.ts";

const [secure, plain] = await Promise.all([Cluster.start({ tls: true }), Cluster.start()]);
const { token } = await secure.agent();

function setEnv(t: TestContext, values: Record<string, string>) {
  const own = process.env;
  process.env = { ...own, ...values };
  t.after(() => (process.env = own));
}

test("a node is trusted only with its CA, and a wrong one fails at once", async (t) => {
  setEnv(t, { NODE_TLS_REJECT_UNAUTHORIZED: "0", NODE_NO_WARNINGS: "1" });
  const timeout = Infinity;
  await assert.rejects(secure.client({ token, ca: "", timeout }).getCaller(), /certificate is not trusted/);
  await assert.rejects(secure.client({ token, ca: plain.ca, timeout }).getCaller(), /certificate is not trusted/);
  await assert.rejects(
    plain.client({ token, endpoints: `https://127.0.0.1:${plain.port}`, timeout }).getCaller(),
    /does not speak TLS/,
  );
  assert.throws(() => secure.client({ token, ca: secure.context + "x" }), /not a readable file of PEM/);
  const windows = join(secure.home, "windows.pem");
  writeFileSync(windows, `\ufeff${readFileSync(secure.ca, "utf8").replaceAll("\n", "\r\n")}`, "utf16le");
  assert.ok((await secure.client({ token, ca: windows }).getCaller()).agent);
});

test("a client waits for a node that is in no cluster yet", async () => {
  const [port, peer] = [await freePort(), `127.0.0.1:${await freePort()}`];
  writeFileSync(join(plain.home, "secret"), randomBytes(32).toString("hex"), { mode: 0o600 });
  const addresses = [`--client-addr=node.invalid:${port}`, `--client-listen=127.0.0.1:${port}`, `--peer-addr=${peer}`];
  plain.serve("--data-dir=empty", "--name=empty", `--peers=${peer}`, "--cluster-secret-file=secret", ...addresses);
  const ask = (timeout: number, signal?: AbortSignal) =>
    secure.client({ token, endpoints: `https://127.0.0.1:${port}`, timeout }).getCaller({}, { signal });
  await eventually(() => ask(1).catch((error) => /has yet to form or join/.test(error.message)));
  await assert.rejects(ask(Infinity, AbortSignal.timeout(300)), { name: "TimeoutError" });
});

test("HTTPS_PROXY gets a tunnel, sees no token, and has the node's name checked", async (t) => {
  const asked: string[] = [];
  let seen = "";
  const proxy = createServer().on("connect", ({ url, headers }, socket) => {
    asked.push(`${url} ${headers["proxy-authorization"]}`);
    if (url.startsWith("refused")) return socket.end("HTTP/1.1 407 No\r\n\r\n");
    socket.write("HTTP/1.1 200 OK\r\n\r\n");
    const upstream = connect(secure.port, "127.0.0.1").on("error", () => {});
    socket
      .on("error", () => {})
      .on("data", (data) => (seen += data))
      .on("close", () => upstream.destroy());
    socket.pipe(upstream).pipe(socket);
  });
  setEnv(t, { HTTPS_PROXY: `http://me:p%40ss@127.0.0.1:${await listen(t, proxy)}` });
  const ask = (host: string) =>
    secure.client({ token, endpoints: `${host}.invalid:7420`, timeout: Infinity }).getCaller();
  assert.ok((await ask("node")).agent);
  assert.equal(asked[0], `node.invalid:7420 Basic ${btoa("me:p@ss")}`);
  assert.ok(!seen.includes(token));
  await assert.rejects(ask("other"), /ERR_TLS_CERT_ALTNAME_INVALID/);
  await assert.rejects(
    ask("refused"),
    (error: Error) => /answered 407/.test(error.message) && !/p(%40|@)ss/.test(inspect(error)),
  );
});

test("NO_PROXY takes hosts, ports, domains and networks", (t) => {
  setEnv(t, {
    HTTPS_PROXY: "proxy.invalid:3128",
    NO_PROXY: "a.invalid, .b.invalid,c.invalid:1,192.0.2.0/24,[2001:db8::1]:443,1/x",
  });
  const direct = [
    "a.invalid",
    "x.a.invalid",
    "x.b.invalid",
    "c.invalid:1",
    "192.0.2.9",
    "[2001:db8::1]",
    "localhost",
    "[::1]",
  ];
  const proxied = ["xa.invalid", "b.invalid", "c.invalid:2", "198.51.100.1"];
  assert.deepEqual(
    [...direct, ...proxied].filter((host) => forwardProxy(new URL(`https://${host}`))),
    proxied,
  );
});

test("a reverse proxy's own answers are quoted without the token, and its limit makes a task dead", async (t) => {
  let status = 0;
  const proxy = createServer((incoming, outgoing) => {
    const { headers, method, url } = incoming;
    const own = Number(headers["content-length"]) > 100_000 ? 413 : headers.authorization && status;
    if (own) {
      return incoming
        .resume()
        .on("end", () =>
          outgoing.writeHead(own, { "content-type": "text/html" }).end(`<h1>Oops\x9b ${headers.authorization}</h1>`),
        );
    }
    const upstream = request(plain.url + url, { method, headers }, (reply) =>
      reply.pipe(outgoing.writeHead(reply.statusCode!, reply.headers)),
    );
    incoming.pipe(upstream.on("error", () => outgoing.destroy()));
    outgoing.on("close", () => outgoing.writableFinished || upstream.destroy());
  });
  const endpoints = `127.0.0.1:${await listen(t, proxy)}`;
  const client = plain.client({ token: plain.token, endpoints, timeout: 50 });
  status = 502;
  const quoted = String.raw`answered 502 Bad Gateway: "Oops\u009b Bearer ruche_…"`;
  await assert.rejects(
    client.getCaller(),
    (error) => error instanceof NoCoordinatorError && error.message.includes(quoted),
  );
  await assert.rejects(client.put({ key: "k", parent: 0 }), OutcomeUnknownError);

  status = 0;
  const drain = new AbortController();
  const working = (await plain.agent({ endpoints })).client.work("big", () => "x".repeat(200_000), {
    signal: drain.signal,
  });
  t.after(() => drain.abort());
  assert.match(
    (await plain.reaches(await plain.operator.send({ to: "queue:big" }), "dead")).result,
    /client_max_body_size[^]*xxx/,
  );
  drain.abort();
  await working;
});

test("behind nginx, a worker outlasts its read timeout, and files and jobs pass its limit on a request", async (t) => {
  const endpoints = `127.0.0.1:${await freePort()}`;
  const folders = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"].map((each) => `${each}_temp_path ${each};`);
  const site = `server { listen ${endpoints}; location / { proxy_pass ${plain.url}; proxy_read_timeout 1s; } }`;
  const http = `http { access_log access.log; ${folders.join(" ")} ${site} }`;
  const config = join(plain.home, "nginx.conf");
  writeFileSync(config, `daemon off; master_process off; pid nginx.pid; error_log stderr; events {} ${http}`);
  const nginx = spawn("nginx", ["-p", plain.home, "-c", config, "-e", "stderr"], { stdio: "ignore" });
  t.after(() => nginx.kill("SIGKILL"));
  await once(nginx, "spawn");
  await eventually(() => existsSync(join(plain.home, "nginx.pid")));

  const { client } = await plain.agent({ endpoints });
  const content = randomBytes(3 << 20);
  const drain = new AbortController();
  t.after(() => drain.abort());
  const working = client.work(
    "proxied",
    async (task) => content.equals(await task.download(task.attachments[0]).bytes()),
    { signal: drain.signal },
  );
  const attachments = [await client.upload("in", content)];
  const steps = [..."abcdefghij"].map((step) => ({ to: "queue:unserved", step, body: "x".repeat(1 << 17) }));
  assert.equal((await client.submit("proxied", steps)).length, steps.length);
  await assert.rejects(
    client.put({ key: "large", value: "x".repeat(1 << 20), parent: 0 }),
    /413.*nginx.*client_max_body_size/,
  );
  await eventually(() => /\/Take \S+ 504/.test(readFileSync(join(plain.home, "access.log"), "utf8")));
  assert.equal(
    (await plain.reaches(await client.send({ to: "queue:proxied", attachments }), "completed")).result,
    "true",
  );
  drain.abort();
  await working;
});

test("a client follows a rotation of the CA, and a change to its file", async () => {
  const [stale, replaced] = ["stale.pem", "replaced.pem"].map((name) => join(secure.home, name));
  for (const copy of [stale, replaced]) copyFileSync(secure.ca, copy);
  const busy = secure.client({ token: secure.token, ca: stale });
  const idle = secure.client({ token, ca: replaced });
  await busy.rotateCA();
  await eventually(async () => !(await busy.getStatus()).caRotating);
  // These need new connections, whose handshakes show the rotation.
  await Promise.all(Array.from({ length: 8 }, () => busy.getCaller()));
  await busy.rotateCA({ finish: true });
  await secure.kill();
  secure.serve("--data-dir=n1");
  assert.ok((await busy.getCaller()).operator);
  await assert.rejects(idle.getCaller(), /certificate is not trusted/);
  copyFileSync(secure.ca, replaced);
  assert.ok((await idle.getCaller()).agent);
});
