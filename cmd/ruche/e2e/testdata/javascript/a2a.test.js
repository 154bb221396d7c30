// The official A2A client drives every operation that a card declares.
import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { randomBytes } from "node:crypto";
import { readFileSync } from "node:fs";
import { test } from "node:test";

import { Role, TaskState } from "@a2a-js/sdk";

import { artifact, connect, fetchAs, follower, hold, nodes, part, say, start, textOf, work } from "./a2a.js";
import { coordinator, grants, kill, newSwarm } from "./cluster.js";

const swarm = await newSwarm("a2a");
const [alice, holder] = [await swarm.addAgent("alice"), await swarm.addAgent("holder")];
const newWorker = (name) => swarm.addAgent(`${name}-worker`);

const stateOf = (task) => TaskState[task.status.state].replace("TASK_STATE_", "");
const outputOf = (task) => textOf(artifact(task, "output") ?? { parts: [] });
const refused = (call, name, message = /./) => assert.rejects(call, (error) => {
  assert.match(error.name, new RegExp(name));
  assert.match(error.message, message);
  return true;
});

test("a script gets text, data and files, and its result comes back", async (t) => {
  work(t, await newWorker("echo"), "echo", `cat; echo; cd "$RUCHE_ATTACHMENTS_DIR"; tail -n 9 *; echo "[$RUCHE_CONTENT_TYPE]"; echo busy >&2`);
  const client = await connect(alice, "queue/echo");
  const request = say([
    part("text", "Count 🐝 \ud83d"), part("data", { hive: "north", bees: [1, 2] }),
    part("raw", Buffer.from("one\n"), { filename: "../a.txt" }), part("raw", Buffer.from("two\n"), { filename: "a.txt" }),
    part("url", `${nodes[0]}/livez`),
  ]);
  const task = await client.sendMessage(request);
  assert.equal(stateOf(task), "COMPLETED");
  assert.equal(textOf(artifact(task, "result")).trim(),
    `Count 🐝 \ufffd\n{"bees":[1,2],"hive":"north"}\n==> 2-a.txt <==\ntwo\n\n==> a.txt <==\none\n\n==> file-3.url <==\n${nodes[0]}/livez\n[]`);
  assert.equal(outputOf(task), "busy\n");
  assert.equal(task.history[0].messageId, request.message.messageId);

  const elsewhere = await connect(alice, "queue/echo", nodes[1]);
  assert.deepEqual((await elsewhere.getTask({ id: task.id, historyLength: 0 })), { ...task, history: [] });
  assert.equal((await elsewhere.sendMessage(request)).id, task.id);
  const streamedAgain = await follower(elsewhere.sendMessageStream(request))();
  assert.deepEqual([streamedAgain.id, streamedAgain.status, streamedAgain.artifacts.reverse()], [task.id, task.status, task.artifacts]);
  await refused(client.sendMessage(say("other", { messageId: request.message.messageId })), "Malformed", /first used for another message/);
  assert.equal((await client.listTasks({})).totalSize, 1);
});

test("a large file goes in whole, and comes back as a URL for its caller alone", async (t) => {
  work(t, await newWorker("copy"), "copy", `cat "$RUCHE_ATTACHMENTS_DIR"/*`);
  const client = await connect(alice, "queue/copy");
  const small = Buffer.from([0xff, 0xfe, 0]);
  assert.deepEqual(artifact(await client.sendMessage(say([part("raw", small)])), "file:stdout").parts[0].content, { $case: "raw", value: small });

  const large = randomBytes(5 << 20);
  const task = await follower(client.sendMessageStream(say([part("raw", large)])))();
  const { $case, value: url } = artifact(task, "file:stdout").parts[0].content;
  assert.equal($case, "url");
  assert.ok(large.equals(Buffer.from(await (await fetchAs(alice, url)).arrayBuffer())));
  assert.equal((await fetch(url)).status, 401);
  assert.equal((await fetchAs(swarm.operator, url)).status, 404);
});

test("a script asks its caller, and the next messages answer", async (t) => {
  work(t, await newWorker("ask"), "ask", `
    echo thinking >&2
    colour=$(ruche ask "$RUCHE_SENDER" "Colour?"); size=$(ruche ask "$RUCHE_SENDER" "Size?"); printf %s "$size $colour $(cat)"`);
  const client = await connect(alice, "queue/ask");
  const first = await follower(client.sendMessageStream(say("hat")))();
  assert.deepEqual([stateOf(first), textOf(first.status.message), outputOf(first)], ["INPUT_REQUIRED", "Colour?", "thinking\n"]);
  assert.deepEqual((await follower(client.resubscribeTask({ id: first.id }))()).status, first.status);
  await refused(client.sendMessage(say("red", { taskId: first.id, contextId: "another" })), "Malformed", /another context/);

  const answer = say("red", { taskId: first.id, contextId: first.contextId });
  assert.equal(textOf((await client.sendMessage(answer)).status.message), "Size?");
  assert.equal(textOf((await client.sendMessage(answer)).status.message), "Size?", "a repeat answers nothing more");
  const last = await client.sendMessage(say("big", { taskId: first.id }));
  assert.equal(textOf(artifact(last, "result")), "big red hat");
  assert.deepEqual(last.history.map((m) => `${Role[m.role]} ${textOf(m)}`),
    ["ROLE_USER hat", "ROLE_AGENT Colour?", "ROLE_USER red", "ROLE_AGENT Size?", "ROLE_USER big"]);
  assert.equal(last.history[2].messageId, answer.message.messageId);
  assert.deepEqual((await client.getTask({ id: first.id, historyLength: 2 })).history, last.history.slice(3));
  await refused(client.sendMessage(say("more", { taskId: first.id })), "UnsupportedOperation", /has ended/);

  const page = readFileSync("../../../../../docs/a2a.md", "utf8").match(/```js\n(.*?)```/s)[1];
  const input = page.replace("http://127.0.0.1:7420/a2a/queue/greet/", `${nodes[0]}/a2a/queue/ask/`);
  assert.equal(execFileSync(process.execPath, ["--input-type=module"], { input, env: { TOKEN: alice.token }, encoding: "utf8" }), "Colour?\n");
});

test("another worker continues a conversation, which no other caller shares", async (t) => {
  const script = `ruche history --correlation-id "$RUCHE_CORRELATION_ID" --agent "$RUCHE_SENDER" --transcript`;
  const client = await connect(alice, "queue/chat");
  const first = await start(client, "My name is Alice");
  await (await hold(holder, "chat")).finish("COMPLETED", { result: "Hello there" });
  work(t, await newWorker("chat"), "chat", script);
  const second = await client.sendMessage(say("Who am I?", { contextId: first.contextId }));
  assert.equal(second.contextId, first.contextId);
  assert.match(textOf(artifact(second, "result")), /My name is Alice.*Hello there.*Who am I/s);
  const stranger = await connect(await swarm.addAgent("stranger"), "queue/chat");
  for (const task of [await stranger.sendMessage(say("Who?", { contextId: first.contextId })), await client.sendMessage(say("Who?"))]) {
    assert.doesNotMatch(textOf(artifact(task, "result")), /Alice/);
  }
});

test("a stream gives notes and output larger than one event may be", async () => {
  const client = await connect(alice, "queue/long");
  const follow = follower(client.sendMessageStream(say([part("data", { n: 1 })], { metadata: { user: "u1" } }), {
    serviceParameters: { traceparent: "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01" },
  }));
  const { id } = await follow((task) => stateOf(task) === "SUBMITTED");
  const held = await hold(holder, "long");
  assert.deepEqual([held.body, held.contentType, held.headers["a2a-metadata"], held.headers.traceparent],
    ['{"n":1}', "application/json", '{"user":"u1"}', "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"]);
  await refused(client.sendMessage(say("hurry", { taskId: id })), "UnsupportedOperation", /not waiting for input/);
  await held.note("half way");
  await follow((task) => task.status.message && textOf(task.status.message) === "half way");

  // In JSON each < takes six bytes.
  const piece = `${"<".repeat(900_000)}${"é🐝".repeat(20_000)}`;
  for (let i = 0; i < 5; i++) await held.write(piece);
  const late = follower(client.resubscribeTask({ id }));
  await late(() => true);
  await held.finish("COMPLETED", { result: piece });
  for (const task of await Promise.all([follow(), late()])) {
    assert.ok(stateOf(task) === "COMPLETED" && outputOf(task) === piece.repeat(5) && textOf(artifact(task, "result")) === piece);
  }
  const [inline, rest] = artifact(await client.getTask({ id }), "output").parts.map((each) => each.content.value);
  assert.ok(inline + await (await fetchAs(alice, rest)).text() === piece.repeat(5));
});

test("each way to end has its state, and only a live task can be cancelled", async () => {
  const client = await connect(alice, "agent/holder");
  for (const outcome of ["FAILED", "DEAD"]) {
    const { id } = await start(client, "x");
    await (await hold(holder)).finish(outcome, { result: "no ink" });
    const task = await client.getTask({ id });
    assert.deepEqual([stateOf(task), textOf(task.status.message), task.artifacts], ["FAILED", "no ink", []]);
    await refused(client.cancelTask({ id }), "TaskNotCancelable", /FAILED/);
    await refused(follower(client.resubscribeTask({ id }))(), "UnsupportedOperation", /GetTask/);
  }
  const blocked = client.sendMessage(say("x"));
  await holder.run("Decline", { deliveryId: (await hold(holder)).id, reason: "busy" });
  assert.equal(stateOf(await blocked), "REJECTED");

  const follow = follower(client.sendMessageStream(say("x")));
  const { id } = await follow(() => true);
  const held = await hold(holder);
  for (let i = 0; i < 2; i++) assert.equal(stateOf(await client.cancelTask({ id })), "CANCELED");
  assert.equal(stateOf(await follow()), "CANCELED");
  await assert.rejects(held.finish("COMPLETED"), /STALE_FENCE/);
});

test("a list has the latest change first, with filters and pages", async () => {
  const client = await connect(alice, "queue/list");
  const ids = [];
  for (let i = 0; i < 5; i++) ids.push((await start(client, `${i}`, { contextId: i % 2 ? "odd" : "even" })).id);
  await (await hold(holder, "list")).finish("COMPLETED", { result: "done" });
  async function list(filter) {
    const found = [];
    let page = { nextPageToken: "" };
    do {
      page = await client.listTasks({ ...filter, pageSize: 2, pageToken: page.nextPageToken });
      assert.ok(page.tasks.length === 2 || page.nextPageToken === "");
      found.push(...page.tasks);
    } while (page.nextPageToken);
    assert.equal(page.totalSize, found.length);
    return found;
  }
  const order = async (filter) => (await list(filter)).map((task) => ids.indexOf(task.id));
  assert.deepEqual(await order({}), [0, 4, 3, 2, 1]);
  assert.deepEqual(await order({ contextId: "odd" }), [3, 1]);
  assert.deepEqual(await order({ status: TaskState.TASK_STATE_SUBMITTED }), [4, 3, 2, 1]);
  assert.deepEqual(await order({ status: TaskState.TASK_STATE_SUBMITTED, contextId: "even" }), [4, 2]);
  assert.deepEqual(await order({ status: TaskState.TASK_STATE_AUTH_REQUIRED }), []);
  const all = await list({});
  const since = all[2].status.timestamp;
  assert.deepEqual(await list({ statusTimestampAfter: since }), all.filter((task) => task.status.timestamp >= since));
  assert.deepEqual(await order({ statusTimestampAfter: "2999-01-01T00:00:00Z" }), []);
  assert.deepEqual([all[0].artifacts, all[0].history], [[], []]);
  assert.deepEqual((await list({ includeArtifacts: true, historyLength: 1 }))[0], await client.getTask({ id: ids[0] }));
});

test("another's task is refused just as a missing one is, and grants apply", async () => {
  const { id } = await start(await connect(alice, "queue/private"), "secret");
  const reviewer = await swarm.addAgent("reviewer", "", { grants: grants("review=*", "send=queue:other") });
  const namesake = await (await newSwarm("a2a-other")).addAgent("alice");
  const operations = [
    (client, id) => client.getTask({ id }), (client, id) => client.cancelTask({ id }),
    (client, id) => follower(client.resubscribeTask({ id }))(), (client, taskId) => client.sendMessage(say("x", { taskId })),
    (client, taskId) => follower(client.sendMessageStream(say("x", { taskId })))(),
  ];
  for (const [agent, path] of [[reviewer, "queue/private"], [namesake, "queue/private"], [alice, "queue/other"]]) {
    const client = await connect(agent, path);
    for (const operation of operations) {
      const [others, missing] = await Promise.all([id, "999999"].map((each) => operation(client, each).catch((error) => error)));
      assert.match(others.name, /TaskNotFound/);
      assert.deepEqual([others.name, others.message.replace(id, "999999")], [missing.name, missing.message]);
    }
    assert.equal((await client.listTasks({})).totalSize, 0);
  }
  await assert.rejects(start(await connect(reviewer, "queue/private"), "x"), /FORBIDDEN.*queue:private/);
  await assert.rejects(start(await connect({ token: "wrong" }, "queue/private"), "x"), /UNAUTHENTICATED/);
  await assert.rejects(start(await connect(alice, "agent/nobody"), "x"), /there is no agent "nobody"/);
});

test("after the coordinator is killed, another node has the rest of the stream", async () => {
  const leader = await coordinator();
  const survivor = await connect(alice, "queue/durable", nodes.find((url) => url !== leader.url));
  const doomed = follower((await connect(alice, "queue/durable", leader.url)).sendMessageStream(say("go")));
  const { id } = await doomed(() => true);
  const unbroken = follower(survivor.resubscribeTask({ id }));
  await unbroken(() => true);
  const held = await hold(holder, "durable");
  await held.write("one ");
  await doomed((task) => outputOf(task) === "one ");

  await kill(leader);
  await assert.rejects(doomed());
  await held.write("two ");
  const resumed = follower(survivor.resubscribeTask({ id }));
  assert.equal(outputOf(await resumed(() => true)), "one two ");
  await held.write("three");
  await held.finish("COMPLETED", { result: "done" });
  for (const task of [await resumed(), await unbroken()]) {
    assert.deepEqual([stateOf(task), outputOf(task), textOf(artifact(task, "result"))], ["COMPLETED", "one two three", "done"]);
  }
});
