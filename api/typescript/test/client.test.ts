import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { createReadStream } from "node:fs";
import { test } from "node:test";
import { inspect } from "node:util";
import { ClaimHeldError, ConflictError, InvalidError, NotFoundError, OutcomeUnknownError } from "ruche";
import { Cluster, eventually } from "./cluster.ts";

const cluster = await Cluster.start();
const { client, name, token } = await cluster.agent();

test("replies are plain objects, with milliseconds, dates and named states", async () => {
  const { messageId } = await client.send({ to: name, body: "é🐝", delay: 90_500, headers: { a: "b" } });
  const { message, deliveries } = await client.getMessage({ messageId });
  assert.deepEqual([message.body, message.to, message.headers], ["é🐝", [name], { a: "b" }]);
  assert.ok(Math.abs(message.createTime!.getTime() - Date.now()) < 60_000);
  assert.equal(deliveries[0].state, "pending");
  assert.ok(deliveries[0].availableIn! > 30_000 && deliveries[0].availableIn! <= 90_500);
  assert.equal(JSON.parse(JSON.stringify(message)).id, messageId);
});

test("a request that would not arrive as written is refused, with the field's name", async () => {
  for (const [fields, problem] of [
    [{ meta: { fence: [1] } }, /request\.meta has no field "fence"/],
    [{ body: { a: 1 } }, /request\.body must be a string/],
    [{ body: "\ud83d" }, /request\.body holds half of a surrogate pair/],
    [{ delay: "5s" }, /request\.delay must be a finite number of milliseconds/],
    [{ after: [2 ** 53] }, /request\.after\[0\] must be a whole number/],
    [{ maxAttempts: 1.5 }, /request\.maxAttempts must be a whole number/],
    [{ afterPolicy: "ENDED" }, /one of completed, ended/],
    [{ headers: new Map([["a", "b"]]) }, /request\.headers must be a plain object/],
    [{ body: "x".repeat(5 << 20) }, /TOO_LARGE: the request is over the limit/],
  ] as const) {
    const refusal = (error: unknown) => error instanceof InvalidError && problem.test(error.message);
    await assert.rejects(client.send({ to: "queue:refused", ...fields } as never), refusal);
  }
  await assert.rejects(client.send({ to: "queue:refused" }, { idempotencyKey: "k" } as never), /no option "idem/);
  assert.deepEqual(await cluster.operator.listDeliveries({ queue: "refused" }).all(), []);
});

test("a misplaced option is refused, since it would guard or limit nothing", async () => {
  const { operator } = cluster;
  await assert.rejects(
    operator.update("k", () => "v", { fences: [1] }),
    /update has no option "fences"/,
  );
  await assert.rejects(
    operator.lock("name:a", () => {}, { timeout: 1 }),
    /lock has no option "timeout"/,
  );
  await assert.rejects(operator.waitForJob("j", { timeout: 1 }), /waitForJob has no option "timeout"/);
  await assert.rejects(operator.results("j", { after: 1 }).next(), /results has no option "after"/);
});

test("refusals are typed, and neither they nor the client show the token", async () => {
  await client.put({ key: "taken", value: "a", parent: 0 });
  const conflict = await client.put({ key: "taken", value: "b", parent: 0 }).catch((error) => error);
  assert.ok(conflict instanceof ConflictError);
  assert.equal(conflict.conflicts[0].key, "taken");
  const unknown = await client.send({ to: `${name}x` }).catch((error) => error);
  assert.ok(unknown instanceof NotFoundError && unknown.suggestions.includes(name));
  assert.ok(!inspect([conflict, unknown, client], { depth: 20, showHidden: true }).includes(token));
});

test("an aborted read rejects with the reason, and a command that was sent as unknown", async () => {
  const reason = new Error("enough");
  await assert.rejects(client.put({ key: "never", parent: 0 }, { signal: AbortSignal.abort(reason) }), reason);
  await assert.rejects(client.get({ key: "never" }), NotFoundError);

  const stop = new AbortController();
  const lease = await client.lease();
  const reading = assert.rejects(
    client.listEvents({ keyPrefix: "never", wait: 60_000 }, { signal: stop.signal }),
    reason,
  );
  const taking = client.take({ queue: "idle", wait: 60_000, meta: { leaseId: lease.id } }, { signal: stop.signal });
  await eventually(async () => (await client.listQueues({ prefix: "idle" })).queues[0]?.workers);
  stop.abort(reason);
  await assert.rejects(taking, (error) => error instanceof OutcomeUnknownError && error.cause === reason);
  await reading;
  await lease.close();
});

test("many calls at once all apply, and lists and watches give every item", async () => {
  const { header } = await client.getCaller();
  const keys = Array.from({ length: 300 }, (_, index) => `many/${1000 + index}`);
  await Promise.all(keys.map((key) => client.put({ key, value: key, parent: 0 })));
  assert.equal((await client.listKeys({ prefix: "many/" })).entries.length, 100);
  const listed = await client.listKeys({ prefix: "many/", limit: 70 }).all();
  assert.deepEqual(
    listed.map((entry) => entry.key),
    keys,
  );
  const watched = [];
  for await (const event of client.watch({ keyPrefix: "many/", afterRevision: header.revision })) {
    if (watched.push(event.key) === keys.length) break;
  }
  assert.deepEqual(watched.sort(), keys);
});

test("updates that race all count, and leave nothing to review", async () => {
  await Promise.all(
    Array.from({ length: 8 }, () => client.update("visits", (entry) => `${Number(entry?.value ?? 0) + 1}`)),
  );
  assert.equal((await client.get({ key: "visits" })).entry.value, "8");
  assert.deepEqual(await client.listConflicts({ key: "visits" }).all(), []);
});

test("a lock excludes others, is released after an error, and reports its loss", async () => {
  const failing = client.lock("name:door", async () => {
    await assert.rejects(client.lock("name:door", assert.fail), ClaimHeldError);
    throw new Error("mine");
  });
  await assert.rejects(failing, /mine/);
  const losing = client.lock("name:door", async ({ fence, signal }) => {
    await cluster.operator.forceRelease({ fence, reason: "a test" });
    await client.getCaller();
    assert.ok(signal.aborted);
  });
  await assert.rejects(losing, { reason: "STALE_FENCE" });
});

test("a job is sent in order, once, however often it is submitted", async (t) => {
  const to = `queue:${await cluster.work(t, (task) => task.inputs.map((each) => each.result).join() + task.body, { concurrency: 50 })}`;
  const steps = Array.from({ length: 260 }, (_, index) => ({ to, step: `s${index}`, body: `${index}` }));
  const last = { to, step: "last", body: "!", afterSteps: ["s3", "s259"], withInputs: true };
  const ids = async () => (await client.submit("job", [last, ...steps])).map((reply) => reply.messageId);
  assert.deepEqual(await ids(), await ids());
  const results = new Map();
  for await (const { delivery } of client.results("job")) results.set(delivery.step, delivery.result);
  assert.deepEqual([results.size, results.get("last")], [261, "3,259!"]);
  assert.equal((await client.waitForJob("job")).outcome, "completed");
  await assert.rejects(client.submit("loop", [{ to, step: "a", afterSteps: "a" }]), /step "a": it waits for itself/);
  await assert.rejects(client.submit("lost", [steps[0], { to: "nobody", step: "b" }]), /UNKNOWN_RECIPIENT: step "b"/);
});

test("text, bytes, blobs and streams come back as they were uploaded", async () => {
  const data = randomBytes(512 << 10);
  async function* halves() {
    yield* ["a\ud83d", "\udc1d"];
  }
  const contents = ["", "a🐝", halves(), data, new Blob([data]), new Blob([data]).stream()];
  const attachments = await Promise.all(contents.map((content, index) => client.upload(`f${index}`, content)));
  const { message } = await client.getMessage({ messageId: (await client.send({ to: name, attachments })).messageId });
  const downloads = message.attachments.map((each) => client.download(each));
  assert.deepEqual(await Promise.all(downloads.slice(0, 3).map((each) => each.text())), ["", "a🐝", "a🐝"]);
  for (const download of downloads.slice(3)) assert.ok(data.equals(await download.bytes()));
  await assert.rejects(client.upload("gone", createReadStream(`${cluster.home}/gone`)), { code: "ENOENT" });
  await assert.rejects(client.upload("a/b", ""), /no name for an attachment/);
  await assert.rejects(client.upload("big", new Uint8Array(101 << 20)), { reason: "TOO_LARGE" });
});
