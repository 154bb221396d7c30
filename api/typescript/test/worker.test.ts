import assert from "node:assert/strict";
import { once } from "node:events";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { HandBack, Retry } from "ruche";
import { Cluster, eventually } from "./cluster.ts";

const cluster = await Cluster.start();
const { operator } = cluster;

test("a result is text or JSON, and anything that JSON would lose makes the task dead", async (t) => {
  const values = [{ a: [1] }, undefined, Buffer.from("é"), { a: new Map([["kept", 1]]) }, [NaN], 1n, Buffer.of(0xff)];
  const to = `queue:${await cluster.work(t, (task) => values[Number(task.body)])}`;
  const result = async (index: number, state: "completed" | "dead") =>
    (await cluster.reaches(await operator.send({ to, body: `${index}` }), state)).result;
  assert.deepEqual(
    [await result(0, "completed"), await result(1, "completed"), await result(2, "completed")],
    ['{"a":[1]}', "", "é"],
  );
  assert.match(await result(3, "dead"), /of type Map[^]*'kept' => 1/);
  assert.match(await result(4, "dead"), /holds NaN/);
  assert.match(await result(5, "dead"), /BigInt/);
  assert.match(await result(6, "dead"), /not UTF-8/);
});

test("whatever a handler throws ends only its attempt, and a checkpoint reaches the next", async (t) => {
  const thrown = [null, Object.create(null), new Retry("busy", { after: 1 }), new HandBack("later", { after: 1 })];
  const done = await cluster.run(
    t,
    async (task) => {
      await task.save(task.checkpoint + task.attempt);
      if (task.attempt <= thrown.length) throw thrown[task.attempt - 1];
      return task.checkpoint;
    },
    "completed",
    { maxAttempts: 4 },
  );
  assert.equal(done.result, "1234");
});

test("an attempt that times out is aborted and retried", async (t) => {
  const reasons: string[] = [];
  const done = await cluster.run(
    t,
    async (task) => {
      if (!task.signal.aborted) await once(task.signal, "abort");
      reasons.push(task.signal.reason.reason);
    },
    "dead",
    { attemptTimeout: 1000, maxAttempts: 1 },
  );
  assert.match(done.result, /time/);
  assert.match(await eventually(() => reasons[0]), /ATTEMPT_TIMED_OUT|STALE_FENCE/);
});

test("output joins a surrogate pair that two writes split, and escapes a half", async (t) => {
  const done = await cluster.run(t, async (task) => {
    task.output.write("a\ud83d");
    await eventually(async () => (await operator.readOutput({ deliveryId: task.id })).bytes);
    task.output.write("\udc1d" + "🐝".repeat(100_000) + "\ud83d");
  });
  let text = "";
  for await (const chunk of operator.followOutput(done.id)) text += chunk.text;
  assert.ok(text === `a${"🐝".repeat(100_001)}\\ud83d`);
});

test("a thousand handlers run at once, and no more", async (t) => {
  let running = 0;
  let most = 0;
  const gate = Promise.withResolvers<void>();
  const queue = await cluster.work(
    t,
    async () => {
      most = Math.max(most, ++running);
      if (running === 1000) void setTimeout(50).then(() => gate.resolve());
      await gate.promise;
      running--;
    },
    { concurrency: 1000 },
  );
  await operator.submit(
    "wide",
    Array.from({ length: 1100 }, (_, index) => ({ to: `queue:${queue}`, step: `${index}` })),
  );
  assert.equal((await operator.waitForJob("wide")).counts.completed, 1100);
  assert.equal(most, 1000);
});

test("each queue has its handler, and a revoked token ends the worker", async () => {
  const { client, name } = await cluster.agent();
  const working = client.work({ Left: () => "l", "queue:right": () => "r" }, { signal: new AbortController().signal });
  const ending = assert.rejects(working, { reason: "UNAUTHENTICATED" });
  assert.equal((await cluster.reaches(await operator.send({ to: "queue:right" }), "completed")).result, "r");
  assert.equal((await cluster.reaches(await operator.send({ to: "queue:left" }), "completed")).result, "l");
  await operator.revokeAgent({ name });
  await ending;
  await assert.rejects(
    client.work("q", () => {}, { concurency: 2 } as never),
    /no option "concurency"/,
  );
});
