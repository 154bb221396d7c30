// Whole programs: how they start, find their cluster, and end.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync, writeFileSync } from "node:fs";
import { join } from "node:path";
import { suite, test } from "node:test";
import { Client, newToken } from "ruche";
import { Cluster, eventually, node, packageFolder, script } from "./cluster.ts";

const cluster = await Cluster.start();
const { operator } = cluster;
const saved = { RUCHE_CONTEXT: cluster.context };
await cluster.cli("agent", "add", "worker");
await cluster.cli("agent", "add", "planner");

suite("programs", { concurrency: true }, () => {
  test("the README's worker and planner run as written, and SIGTERM drains the worker", async (t) => {
    const readme = readFileSync(join(packageFolder, "README.md"), "utf8");
    const [workerSource, plannerSource] = [...readme.matchAll(/```ts\n([^]*?)```/g)].map((match) => match[1]);
    assert.ok(workerSource.split("\n").length < 15);
    assert.equal(workerSource, readFileSync(join(packageFolder, "examples/worker.ts"), "utf8"));
    assert.equal(plannerSource, readFileSync(join(packageFolder, "examples/planner.ts"), "utf8"));
    const [worker, planner] = [workerSource, plannerSource].map((source) =>
      node(t, ["--input-type=module", "--eval", source], saved),
    );
    assert.deepEqual(await planner.ended, [0, null]);
    assert.equal(planner.stdout + planner.stderr, "first completed 4\nlast completed 1\n");
    worker.child.kill("SIGTERM");
    assert.deepEqual([await worker.ended, worker.stderr], [[0, null], ""]);
    assert.ok(!(await operator.listLeases().all()).some((lease) => lease.agent === "worker"));
  });

  test("a handler that blocks the event loop for longer than the TTL keeps its task", async (t) => {
    const source = `
      await new ruche.Client().work("blocked", async (task) => {
        Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 6000);
        await task.progress();
        return task.signal.aborted;
      }, { ttl: 4000 });`;
    script(t, source, (await cluster.agent()).env);
    const done = await cluster.reaches(await operator.send({ to: "queue:blocked" }), "completed");
    assert.deepEqual([done.result, done.attempt], ["false", 1]);
  });

  test("an idle client with a lease and an upload lets the process end", async (t) => {
    const source = `const client = new ruche.Client(); await client.lease(); globalThis.kept = await client.upload("a", "b");`;
    const program = script(t, source, (await cluster.agent()).env);
    assert.deepEqual([await program.ended, program.stderr], [[0, null], ""]);
  });

  test("a suspension in a branch that nothing awaits is no crash, but any other unhandled rejection is", async (t) => {
    const source = `
      await new ruche.Client().work("branches", async (task) => {
        if (task.body) return void Promise.reject(new Error("a real bug"));
        const branches = ["a", "b"].map(async (name) => { await task.sleep(1, { name }); return name; });
        return (await branches[0]) + (await branches[1]);
      });`;
    const program = script(t, source, (await cluster.agent()).env);
    assert.equal((await cluster.reaches(await operator.send({ to: "queue:branches" }), "completed")).result, "ab");
    await operator.send({ to: "queue:branches", body: "crash" });
    assert.notEqual((await program.ended)[0], 0);
    assert.match(program.stderr, /a real bug/);
  });

  test("a program's own handling of rejections gets every other one, and no suspension", async (t) => {
    const hear = (event: string) => `process.on("${event}", (error) => console.log("heard", error));`;
    const cases = [
      ["throw", hear("unhandledRejection"), "heard bug\n"],
      [
        "strict",
        hear("unhandledRejection") + `process.on("uncaughtException", (_, origin) => console.log(origin));`,
        "unhandledRejection\nheard bug\n",
      ],
      ["none", "", ""],
    ];
    for (const [mode, listeners, heard] of cases) {
      const queue = cluster.unique();
      const source = `${listeners}
        const drain = new AbortController();
        await new ruche.Client().work("${queue}", async (task) => {
          const branches = ["a", "b"].map(async (name) => await task.sleep(1, { name }));
          for (const branch of branches) await branch;
          drain.abort();
          Promise.reject("bug");
        }, { signal: drain.signal });`;
      await operator.send({ to: `queue:${queue}` });
      const program = script(t, source, {
        ...(await cluster.agent()).env,
        NODE_OPTIONS: `--unhandled-rejections=${mode}`,
      });
      assert.deepEqual([await program.ended, program.stdout, program.stderr], [[0, null], heard, ""]);
    }
  });

  test("in a repository, an agent comes from the context and the swarm that its config names", async (t) => {
    await operator.createSwarm({ name: "shop" });
    await cluster.cli("agent", "add", "clerk", "--swarm=shop");
    const folder = join(cluster.home, "shop");
    const settings = {
      swarm: "shop",
      context: cluster.context,
      cluster: (await operator.getCaller()).header.clusterId,
    };
    execFileSync("git", ["init", "--quiet", folder]);
    for (const [name, value] of Object.entries(settings))
      execFileSync("git", ["-C", folder, "config", `ruche.${name}`, value]);
    const source = `process.chdir(${JSON.stringify(folder)});
      console.log((await new ruche.Client({ agent: "clerk" }).getCaller()).agent.swarm);`;
    const program = script(t, source, { RUCHE_CONTEXT: "", XDG_CONFIG_HOME: folder });
    assert.deepEqual([await program.ended, program.stdout + program.stderr], [[0, null], "shop\n"]);
  });

  test("a worker that was retired while it was frozen enrols again", async (t) => {
    const { token, tokenHash } = newToken();
    await operator.createEnrolment({ namePrefix: "frozen-", tokenHash });
    const source = `
      const client = new ruche.Client();
      await client.work("thawed", async () => (await client.getCaller()).agent.name, { ttl: 1000 });`;
    const { child } = script(t, source, { RUCHE_ENDPOINTS: cluster.url, RUCHE_ENROLMENT_TOKEN: token });
    const leased = async () => (await operator.listLeases().all()).find((lease) => lease.agent.startsWith("frozen-"));
    const { result: name } = await cluster.reaches(await operator.send({ to: "queue:thawed" }), "completed");
    child.kill("SIGSTOP");
    await eventually(async () => !(await leased()));
    // The worker cannot tell this from its retirement, which takes a minute.
    await operator.revokeAgent({ name });
    child.kill("SIGCONT");
    assert.notEqual((await cluster.reaches(await operator.send({ to: "queue:thawed" }), "completed")).result, name);
  });

  test("an upload is renewed while the program refers to it", async (t) => {
    // The program fires the timer itself. The next is set once the renewal has its answer.
    const source = `
      const later = setTimeout;
      const timers = [];
      globalThis.setTimeout = (run, delay) => (delay === 120_000 && timers.push(run), later(run, delay));
      const client = new ruche.Client();
      globalThis.kept = await client.upload("a", "bees");
      const { subscribe } = await import("node:diagnostics_channel");
      subscribe("http.client.response.finish", ({ request, response }) => {
        if (request.path.endsWith("/UploadAttachment")) console.log(response.statusCode);
      });
      timers[0]();
      while (timers.length < 2) await new Promise((resolve) => later(resolve, 10));`;
    const program = script(t, source, (await cluster.agent()).env);
    assert.deepEqual([await program.ended, program.stdout + program.stderr], [[0, null], "200\n"]);
  });

  test("a second signal ends a worker whose handler never returns", async (t) => {
    const source = `
      process.once("SIGINT", () => console.log("draining"));
      await new ruche.Client().work("stuck", () => new Promise(() => {}));`;
    const program = script(t, source, (await cluster.agent()).env);
    await cluster.reaches(await operator.send({ to: "queue:stuck" }), "accepted");
    program.child.kill("SIGINT");
    await eventually(() => program.stdout);
    program.child.kill("SIGINT");
    assert.deepEqual(await program.ended, [null, "SIGINT"]);
  });

  test("a process enrols one agent, which holds a standby lease until its worker takes over", async (t) => {
    const { token, tokenHash } = newToken();
    await operator.createEnrolment({ namePrefix: "fleet-", tokenHash });
    const source = `
      const clients = [new ruche.Client(), new ruche.Client()];
      for (const { agent } of await Promise.all(clients.map((each) => each.getCaller()))) console.log(agent.name);
      await new Promise((resolve) => process.stdin.once("data", resolve));
      await clients[0].work("enrolled", () => "done");`;
    const program = script(t, source, { RUCHE_ENDPOINTS: cluster.url, RUCHE_ENROLMENT_TOKEN: token });
    const standby = await eventually(async () =>
      (await operator.listLeases().all()).find((lease) => lease.instance.endsWith("(standby)")),
    );
    assert.equal(program.stdout, `${standby.agent}\n`.repeat(2));
    program.child.stdin.write("go");
    assert.equal(
      (await cluster.reaches(await operator.send({ to: "queue:enrolled" }), "completed")).holder,
      standby.agent,
    );
    assert.equal(program.stderr, "");
  });

  test("the research example's workers study a topic", async (t) => {
    node(t, ["examples/research.ts"], (await cluster.agent()).env);
    const sent = await operator.send({ to: "queue:study", body: "bees, topic 1", job: "study" });
    assert.equal(
      (await cluster.reaches(sent, "completed")).result,
      "[bees, topic 1, source 1] [bees, topic 1, source 2]",
    );
    assert.equal((await operator.waitForJob("study")).usage.tokens, 324);
    await cluster.reaches(await operator.send({ to: "queue:study", body: "bees, topic 17" }), "failed");
  });
});

test("who acts comes from the options, then the variables, and is never the saved operator", async (t) => {
  const own = process.env;
  t.after(() => (process.env = own));
  const who = async (options: object, env: Record<string, string> = {}) => {
    process.env = { ...own, ...saved, ...env };
    return (await new Client(options).getCaller()).agent?.name;
  };
  const { name, token } = await cluster.agent();
  const file = join(cluster.home, "token");
  writeFileSync(file, `\ufeff${token}\r\n`, "utf16le");
  assert.equal(await who({ agent: "Worker" }, { RUCHE_TOKEN: token }), "worker");
  assert.equal(await who({}, { RUCHE_AS: "planner", RUCHE_TOKEN: "" }), "planner");
  assert.equal(await who({ token }, { RUCHE_AS: "planner" }), name);
  assert.equal(await who({}, { RUCHE_TOKEN_FILE: file, RUCHE_TOKEN: cluster.token }), name);
  await assert.rejects(who({}), /the client has no token/);
  await assert.rejects(who({}, { RUCHE_AS: "planner", RUCHE_TOKEN: token }), /both say who acts/);
  await assert.rejects(who({ agent: "wroker" }), /the saved agents are .*planner, worker; add one/);
  await assert.rejects(who({ agent: "worker", endpoints: "127.0.0.1:1" }), /no cluster is saved with the endpoint/);

  const context = JSON.parse(readFileSync(cluster.context, "utf8"));
  const other = { RUCHE_CONTEXT: join(cluster.home, "other.json") };
  const clusters = { replaced: { endpoints: [cluster.url], agents: { "default/worker": "old" } }, ...context.clusters };
  writeFileSync(other.RUCHE_CONTEXT, `\ufeff${JSON.stringify({ current: "replaced", clusters })}\r\n`);
  await assert.rejects(who({ agent: "worker" }, other), { reason: "CLUSTER_CHANGED" });
  assert.equal(await who({ agent: "worker", endpoints: cluster.url }, other), "worker");
  writeFileSync(other.RUCHE_CONTEXT, `{"a": ${token}}`);
  await assert.rejects(who({ agent: "worker" }, other), /other\.json cannot be read \(it is not JSON\)/);
});
