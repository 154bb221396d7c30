import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout } from "node:timers/promises";
import { ChildError, Fail, Suspended } from "ruche";
import { Cluster, eventually } from "./cluster.ts";

const cluster = await Cluster.start();
const { operator } = cluster;

test("Promise.all sends every branch's child before the task suspends, and cuts off no step", async (t) => {
  const steps: string[] = [];
  const parent = await cluster.work(t, (task) =>
    Promise.all(
      [0, 1, 2].map(async (index) => {
        const body = await task.step(`make ${index}`, () =>
          setTimeout(index * 40, steps.push(`${index}`) && `b${index}`),
        );
        return task.call("fan", body);
      }),
    ),
  );
  const sent = await operator.send({ to: `queue:${parent}` });
  const { id } = await cluster.reaches(sent, "suspended");
  assert.equal((await operator.listChildren({ deliveryId: id })).children.length, 3);
  const { client } = await cluster.agent();
  for (const { id, fence, body } of (await client.take({ queue: "fan", limit: 3 })).deliveries) {
    await client.finish({ deliveryId: id, fence, outcome: "completed", result: body.toUpperCase() });
  }
  const done = await cluster.reaches(sent, "completed");
  assert.deepEqual([done.result, done.attempt, steps], ['["B0","B1","B2"]', 2, ["0", "1", "2"]]);
});

test("a catch block can neither start a fallback nor end the task, and finally runs", async (t) => {
  const child = await cluster.work(t, () => "real");
  const seen: unknown[] = [];
  const done = await cluster.run(t, async (task) => {
    try {
      return await task.call(child);
    } catch (error) {
      seen.push(error instanceof Suspended);
      await task.step("refund", () => seen.push("refunded")).catch(() => {});
      await task.call("fallback").catch(() => {});
      throw new Fail("it gave up");
    } finally {
      seen.push("finally");
    }
  });
  assert.deepEqual([done.result, seen], ["real", [true, "finally", "finally"]]);
  assert.equal((await operator.listChildren({ deliveryId: done.id })).children.length, 1);
});

test("Promise.allSettled gives real failures, and never a suspension", async (t) => {
  const child = await cluster.work(t, (task) => task.body || Promise.reject(new Fail("empty")));
  const done = await cluster.run(t, async (task) => {
    const settled = await Promise.allSettled([task.call(child, "a"), task.call(child, ""), task.sleep(1)]);
    return settled.map((each) =>
      each.status === "fulfilled" ? each.value : each.reason instanceof ChildError && each.reason.text,
    );
  });
  assert.equal(done.result, '["a","empty",null]');
});

test("a handler that retries a suspension for ever is suspended all the same", async (t) => {
  const done = await cluster.run(t, async (task) => {
    for (;;) {
      try {
        await task.sleep(1, { name: "nap" });
        return "woke";
      } catch {
        await setTimeout(20);
      }
    }
  });
  assert.deepEqual([done.result, done.attempt], ["woke", 2]);
});

test("when one branch throws, the step of another is still saved, with its usage", async (t) => {
  let paid = 0;
  const done = await cluster.run(t, async (task) => {
    const slow = task.step("slow", async () => {
      await setTimeout(50);
      task.use({ tokens: 5, constructor: 1 });
      return [++paid, new Date(0), "\ud83d"];
    });
    const quick = task.step("quick", () => {
      task.use({ tokens: 1 });
      assert.ok(task.attempt > 1);
    });
    const [value] = await Promise.all([slow, quick]);
    assert.deepEqual(value, [1, "1970-01-01T00:00:00.000Z", "\ud83d"]);
  });
  assert.deepEqual([done.attempt, done.usage], [2, { tokens: 7, constructor: 1 }]);
});

test("a mistake that another attempt would repeat makes the task dead at once", async (t) => {
  const mistakes = {
    "cannot be inside a step": (task) => task.step("a", () => task.sleep(1)),
    "waiting for a child task cannot be inside": (task) => {
      const child = task.call("unserved");
      return task.step("a", async () => (await child).length);
    },
    "waiting for task.sleep cannot be inside": (task) => {
      const nap = task.sleep(1).then(() => "woke");
      return task.step("a", () => nap);
    },
    "cannot race": (task) => Promise.race([task.call(echo), task.sleep(1).then(() => "too late")]),
    "could swap their results": (task) =>
      Promise.all(["en", "fr"].map((language) => task.call(echo, "translate", { headers: { language } }))),
    "another step named": (task) => Promise.all([1, 2].map((each) => task.step("a", () => each))),
    "needs a function": (task) => task.step("a", Promise.resolve(1)),
    "not JSON": (task) => task.step("a", () => new Set([1])),
    "must be a string": (task) => task.call("q", { a: 1 }),
    'no option "retries"': (task) => task.call("q", "", { retries: 1 }),
    "must be a whole number": (task) => task.use({ dollars: 0.5 }),
    UNKNOWN_RECIPIENT: (task) => task.ask("nobody", "Why?"),
    "10 runs in a row": (task) => task.call(echo, `${task.attempt}`),
  };
  const echo = await cluster.work(t, () => "");
  const to = `queue:${await cluster.work(t, (task) => mistakes[task.body](task))}`;
  for (const body of Object.keys(mistakes)) {
    const dead = await cluster.reaches(await operator.send({ to, body }), "dead");
    assert.ok(dead.result.includes(body), dead.result);
    assert.equal(dead.attempt, body.startsWith("10") ? 11 : 1);
  }
});

test("a step that awaits a waiting branch still ends when its task is cancelled", async (t) => {
  let ended = false;
  const queue = await cluster.work(
    t,
    (task) => {
      const child = (async () => await task.call("unserved"))();
      return task.step("wrong", () => child).finally(() => (ended = true));
    },
    { ttl: 3000 },
  );
  const { messageId, deliveries } = await operator.send({ to: `queue:${queue}` });
  await eventually(async () => (await operator.listChildren({ deliveryId: deliveries[0].id })).children.length);
  await operator.cancel({ messageId });
  await eventually(() => ended);
});

test("steps of one name in two branches never swap their values in a rerun", async (t) => {
  const firstIsDone = Promise.withResolvers<void>();
  const dead = await cluster.run(
    t,
    async (task) => {
      const branch = async (name: string, ready?: Promise<void>) => {
        await task.step(`fetch ${name}`, () => ready);
        return await task.step("summarise", () => name);
      };
      const values = await Promise.all([branch("a", firstIsDone.promise), branch("b").finally(firstIsDone.resolve)]);
      await task.sleep(1);
      return values;
    },
    "dead",
  );
  assert.match(dead.result, /another step named "summarise"/);
});

test("equal children side by side, one name in turn, and an ended child in a step are all allowed", async (t) => {
  const echo = await cluster.work(t, (task) => task.body);
  const done = await cluster.run(t, async (task) => {
    const first = task.call(echo, "a");
    const results = await Promise.all([first, task.call(echo, "a")]);
    for (const body of ["b", "c"]) results.push(await task.call(echo, body, { name: "turn" }));
    return [...results, await task.step("late", () => first)].join("");
  });
  assert.equal(done.result, "aabca");
});

test("a child whose body was cut inside a character still runs", async (t) => {
  const echo = await cluster.work(t, (task) => task.body);
  assert.equal((await cluster.run(t, (task) => task.call(echo, "a🐝".slice(0, 2)))).result, "a\\ud83d");
});

test("a cool-down inside a step closes the throttle, and hands the task back", async (t) => {
  const queue = await cluster.work(t, (task) =>
    task.step("model", () => (task.attempt > 1 ? "ok" : task.coolDown(600_000))),
  );
  await operator.setThrottle({ name: "model", concurrency: 5 });
  await operator.setQueue({ queue, throttles: "model" });
  const sent = await operator.send({ to: `queue:${queue}`, maxAttempts: 1 });
  await eventually(async () => (await operator.getMessage({ messageId: sent.messageId })).deliveries[0].history.length);
  assert.equal((await cluster.reaches(sent, "pending")).availableIn, undefined);
  await operator.coolDown({ throttle: "model", reopen: true });
  assert.equal((await cluster.reaches(sent, "completed")).result, "ok");
});
