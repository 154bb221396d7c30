// The console's counts match its lists, and it offers only what the caller may do.
import assert from "node:assert/strict";
import { test } from "node:test";

import { go, heading, inspect, press, region, see, signIn } from "./browser.js";
import { grants, newSwarm } from "./cluster.js";

const answer = (page, name) => press(page.getByRole("dialog"), name);
const buttons = (page) => page.getByRole("main").getByRole("button").allInnerTexts();

/** Sends a task to a queue of its own, and takes it. With an outcome, it ends so. */
async function task(sender, worker, message, outcome) {
  const queue = message.queue ?? message.job;
  await sender.run("Send", { to: [`queue:${queue}`], job: message.job, step: message.step });
  const [taken] = (await worker.run("Take", { queue })).deliveries;
  if (outcome) await worker.run("Finish", { deliveryId: taken.id, fence: taken.fence, outcome: `OUTCOME_${outcome}` });
  return taken;
}

/** Gives each row of a table as an object, by its first cell. */
const rowsOf = (within) => within.locator("tbody tr").evaluateAll((rows) => Object.fromEntries(rows.map((row) =>
  [row.cells[0].innerText, Object.fromEntries([...row.cells].map((cell) => [cell.dataset.label, cell.innerText.trim()]))])));

test("each tab of a job lists as many as it counts", async (t) => {
  const swarm = await newSwarm("tabs");
  const [planner, bob] = [await swarm.addAgent("planner"), await swarm.addAgent("bob", "bob/1")];
  const send = async (more) => (await planner.run("Send", { to: ["bob"], job: "named", work: true, ...more })).deliveries[0];
  const [, read, acknowledged, note, taken, declined, cancelled] = [
    await send(), await send(), await send(), await send({ work: false }), await send(), await send(), await send(),
  ];
  await send({ after: [taken.messageId] });
  await bob.run("Fetch", {});
  await bob.run("Mark", { deliveryIds: [read.id], state: "DELIVERY_STATE_READ" });
  await bob.run("Mark", { deliveryIds: [acknowledged.id, note.id], state: "DELIVERY_STATE_ACKNOWLEDGED" });
  await bob.run("Take", { deliveryId: taken.id });
  await bob.run("Decline", { deliveryId: declined.id });
  await planner.run("Cancel", { deliveryId: cancelled.id });

  const page = await signIn(t, swarm);
  await go(page, swarm, "job", { name: "named", sender: "planner" });
  await heading(page, "Job named");
  const counts = { all: 8, unfinished: 5, pending: 3, blocked: 1, accepted: 1, completed: 1, declined: 1, cancelled: 1 };
  assert.deepEqual((await page.locator(".tabs a").allInnerTexts()).sort(), Object.entries(counts).map((tab) => tab.join(" ")).sort());
  await inspect(page, "job-named");
  for (const [tab, count] of Object.entries(counts)) {
    await page.getByRole("link", { name: `${tab} ${count}` }).click();
    await page.locator("[aria-current=true]", { hasText: tab }).waitFor();
    assert.equal(await page.locator("tbody tr").count(), count, tab);
  }
});

test("a job's row adds up, and says how it ended", async (t) => {
  const swarm = await newSwarm("outcomes");
  const [planner, bob] = [await swarm.addAgent("planner"), await swarm.addAgent("bob", "bob/1")];
  await task(planner, bob, { job: "completed" }, "COMPLETED");
  await task(planner, bob, { job: "failed" }, "COMPLETED");
  await task(planner, bob, { job: "failed" }, "FAILED");
  await task(planner, bob, { job: "running" });
  await task(planner, bob, { job: "cancelled" });
  await planner.run("Cancel", { job: "cancelled" });
  const page = await signIn(t, swarm);

  await go(page, swarm, "queues");
  await heading(page, "Queues");
  const rows = await rowsOf(region(page, "Jobs"));
  assert.deepEqual(Object.keys(rows), ["cancelled", "completed", "failed", "running"]);
  for (const { Job, Outcome, Sender, Total, ...counts } of Object.values(rows)) {
    assert.deepEqual([Outcome, Sender, Total], [Job, "planner", Job === "failed" ? "2" : "1"]);
    assert.equal(Object.values(counts).reduce((sum, count) => sum + Number(count), 0), Number(Total), Job);
  }
  await inspect(page, "jobs");
  for (const [name, tone] of [["completed", "good"], ["failed", "bad"], ["cancelled", "warn"], ["running", "busy"]]) {
    await go(page, swarm, "job", { name, sender: "planner" });
    await heading(page, `Job ${name}`);
    assert.equal(await page.locator(`.heading .badge.${tone}`).innerText(), name);
  }

  await task(planner, bob, { job: "running", queue: "other" }, "COMPLETED");
  await swarm.operator.run("Purge", { job: "running", sender: "planner" });
  await see(page, "The counts include 1 purged delivery");
});

test("a job whose submit has not ended says so, though all that was sent is done", async (t) => {
  const swarm = await newSwarm("open");
  const [planner, bob] = [await swarm.addAgent("planner"), await swarm.addAgent("bob", "bob/1")];
  await planner.run("Commit", { submission: { job: "half", name: "first" }, steps: [{ send: { to: ["queue:q"], job: "half" } }] });
  const [{ id, fence }] = (await bob.run("Take", { queue: "q" })).deliveries;
  await bob.run("Finish", { deliveryId: id, fence, outcome: "OUTCOME_COMPLETED" });
  const page = await signIn(t, swarm);
  await go(page, swarm, "job", { name: "half", sender: "planner" });
  await heading(page, "Job half");
  const badges = page.locator(".heading .badge");
  assert.deepEqual(await badges.allInnerTexts(), ["running", "still being submitted"]);

  await planner.run("CloseJob", { job: "half" });
  await see(badges, "completed");
  assert.deepEqual(await badges.allInnerTexts(), ["completed"]);
});

test("at feature level 1, jobs have outcomes and only what works there is offered", async (t) => {
  const swarm = await newSwarm("level1");
  const [planner, bob] = [await swarm.addAgent("planner"), await swarm.addAgent("bob", "bob/1")];
  await task(planner, bob, { job: "old" }, "FAILED");
  const held = await task(planner, bob, { queue: "held" });
  const page = await signIn(t, swarm);
  await page.route(/\/(Describe|GetJob)$/, async (route) => {
    const json = await (await route.fetch()).json();
    json.features?.splice(json.features.indexOf("job-submissions"));
    delete json.job?.outcome;
    await route.fulfill({ json });
  });
  await page.reload();
  const [request] = await Promise.all([page.waitForRequest("**/ListDeliveries"), go(page, swarm, "job", { name: "old", sender: "planner", state: "failed" })]);
  assert.equal(request.postDataJSON().asCounted, undefined);
  assert.equal(await page.locator(".heading .badge.bad").innerText(), "failed");
  assert.deepEqual(await buttons(page), []);
  await go(page, swarm, "message", { id: held.messageId });
  await heading(page, "Message");
  assert.deepEqual(await buttons(page), ["Cancel"]);
  await page.unrouteAll({ behavior: "wait" });
});

test("failed work is requeued with its dependants, and a held task is preempted", async (t) => {
  const swarm = await newSwarm("again");
  const [planner, bob] = [await swarm.addAgent("planner"), await swarm.addAgent("bob", "bob/1")];
  const { id, fence, messageId } = await task(planner, bob, { job: "build", step: "compile" });
  const dependant = await planner.run("Send", { to: ["queue:ship"], job: "build", afterSteps: ["compile"] });
  await bob.run("Finish", { deliveryId: id, fence, outcome: "OUTCOME_FAILED" });
  const page = await signIn(t, swarm);
  await go(page, swarm, "message", { id: dependant.messageId });
  await see(page, `It cannot run until message ${messageId} is requeued.`);
  assert.deepEqual(await buttons(page), []);

  await page.getByRole("link", { name: "build" }).click();
  await press(page, "Requeue all failed work");
  await answer(page, "Requeue all");
  await see(page, "Requeued 1 delivery.");
  await page.getByRole("link", { name: "blocked 1" }).waitFor();

  await bob.run("Take", { queue: "build" });
  await press(page, `Preempt message ${messageId} from bob`);
  await page.keyboard.type("It hangs\n");
  await see(page, `Took message ${messageId} from bob.`);
  assert.match(JSON.stringify(await bob.read("RenewLease")), /preempted it: It hangs/);

  await planner.run("Cancel", { messageId });
  await press(page, `Requeue message ${messageId}`);
  await answer(page, "Requeue");
  await page.getByRole("link", { name: "pending 1" }).waitFor();
});

test("a requeue of many pages ends in the swarm where it began", async (t) => {
  const swarm = await newSwarm("paged");
  const planner = await swarm.addAgent("planner");
  for (let i = 0; i < 12; i++) await planner.run("Commit", { steps: Array(500).fill({ send: { to: ["queue:q"], job: "big" } }) });
  await planner.run("Cancel", { job: "big" });
  const page = await signIn(t, swarm);
  await go(page, swarm, "job", { name: "big", sender: "planner", state: "cancelled" });
  await page.getByRole("link", { name: "cancelled 6,000" }).waitFor();
  let pages = 0;
  await page.route("**/Requeue", async (route) => {
    pages++;
    await go(page, { name: "default" }, "queues");
    await route.continue();
  });
  await press(page, "Requeue all cancelled work");
  await answer(page, "Requeue all");
  await see(page, "Requeued 6,000 deliveries.");
  assert.ok(pages > 1);
  assert.equal((await planner.read("GetJob", { job: "big" })).job.counts.ready, "6000");
});

test("each caller is offered just what the cluster lets it do", async (t) => {
  const swarm = await newSwarm("grants");
  const [planner, bob] = [await swarm.addAgent("planner"), await swarm.addAgent("bob", "bob/1")];
  const page = await signIn(t, swarm, { RUCHE_TOKEN: bob.token });

  async function offered(title, view, query) {
    await go(page, swarm, view, query);
    await heading(page, title);
    return buttons(page);
  }
  const succeeds = (operation, request) => bob.run(operation, request).then(() => true, (error) => {
    assert.match(error.message, /FORBIDDEN/);
    return false;
  });

  // Bob is the author, the recipient or the holder of everything here, so he always sees it.
  const cases = [
    [[], []],
    [["review=key:pl?n/*x", "review=queue:other*", "review=agent:plan"], []],
    [["review=key:pl?n/*"], ["Keep", "Take", "Keep a proposal", "Take a proposal"]],
    [["review=queue:q*"], ["Preempt", "Requeue all"]],
    [["review=agent:planner"], ["Cancel"]],
    [["review=agent:b*"], ["Cancel", "Preempt"]],
    [["review=*"], ["Keep", "Take", "Keep a proposal", "Cancel", "Preempt", "Requeue all"], ["write=*"]],
  ];
  for (const [i, [added, want, removed = []]] of cases.entries()) {
    const [key, queue] = [`plan/${i}`, `q${i}`];
    const conflictId = await swarm.conflict(key, planner, "old", bob, "new");
    const proposal = (await bob.run("Send", { to: ["planner"], proposeKey: `${key}/new`, body: "new" })).conflictId;
    const [named] = (await planner.run("Send", { to: ["bob"], work: true })).deliveries;
    await task(planner, bob, { queue }, "FAILED");
    const held = await task(planner, bob, { queue });
    await swarm.operator.run("UpdateAgent", { name: "bob", addGrants: grants(...added), removeGrants: grants(...removed) });
    await page.reload();

    const onConflict = await offered(`Conflict ${conflictId}`, "conflict", { id: conflictId });
    const onProposal = await offered(`Conflict ${proposal}`, "conflict", { id: proposal });
    assert.equal(onConflict.includes("Merge…"), want.includes("Take"));
    const shown = {
      Keep: onConflict.includes("Keep the key as it is"),
      Take: onConflict.includes("Take the proposal"),
      "Keep a proposal": onProposal.includes("Keep the key as it is"),
      "Take a proposal": onProposal.includes("Take the proposal"),
      Cancel: (await offered(`Message ${named.messageId}`, "message", { id: named.messageId })).includes("Cancel"),
      Preempt: (await offered(`Message ${held.messageId}`, "message", { id: held.messageId })).includes("Preempt"),
      "Requeue all": (await offered(`Queue ${queue}`, "queue", { name: queue })).includes("Requeue all failed work"),
    };
    assert.deepEqual(Object.keys(shown).filter((name) => shown[name]), want, `${added}`);

    const { revision } = (await swarm.operator.read("Get", { key })).entry;
    const allowed = {
      Take: await succeeds("ResolveConflict", { conflictId, resolution: "RESOLUTION_TAKE", parent: revision }),
      "Take a proposal": await succeeds("ResolveConflict", { conflictId: proposal, resolution: "RESOLUTION_TAKE", parent: "0" }),
      Cancel: await succeeds("Cancel", { deliveryId: named.id }),
      Preempt: await succeeds("Preempt", { deliveryId: held.id }),
      "Requeue all": await succeeds("Requeue", { queue }),
    };
    for (const [name, may] of Object.entries(allowed)) assert.equal(shown[name], may, `${name} with ${added}`);
    await swarm.operator.run("UpdateAgent", { name: "bob", addGrants: grants(...removed), removeGrants: grants(...added) });
  }
});

test("a grant shows its buttons without a reload", async (t) => {
  const swarm = await newSwarm("granted");
  const [planner, bob] = [await swarm.addAgent("planner"), await swarm.addAgent("bob")];
  const page = await signIn(t, swarm, { RUCHE_TOKEN: bob.token });
  await go(page, swarm, "conflict", { id: await swarm.conflict("plan", planner, "old", bob, "new") });
  await see(page, "It waits for someone with a grant to review this key.");
  await inspect(page, "conflict-author");
  await swarm.operator.run("UpdateAgent", { name: "bob", addGrants: grants("review=key:*") });
  await press(page, "Take the proposal");
  await see(page, "bob resolved it with take.");
});

test("a suspended task is counted, and a job at its budget waits for review", async (t) => {
  const swarm = await newSwarm("budget");
  const [planner, bob] = [await swarm.addAgent("planner"), await swarm.addAgent("bob")];
  await planner.run("SetJob", { job: "study", budget: { tokens: "100" } });
  const root = await task(planner, bob, { job: "study" });
  const child = await bob.run("Send", { to: ["queue:study"], parentFence: root.fence });
  await bob.run("Finish", { deliveryId: root.id, fence: root.fence, outcome: "OUTCOME_SUSPENDED", waitFor: [child.messageId], usage: { tokens: "120" } });

  const page = await signIn(t, swarm);
  await go(page, swarm, "job", { name: "study", sender: "planner" });
  await heading(page, "Job study");
  assert.deepEqual((await page.locator(".tabs a").allInnerTexts()).sort(), ["all 2", "pending 1", "suspended 1", "unfinished 2"]);
  await go(page, swarm, "");
  await page.getByRole("link", { name: "Paused jobs 1" }).click();
  await heading(page, "Review");
  await region(page, "Paused jobs").waitFor();
  assert.equal((await rowsOf(region(page, "Paused jobs"))).study.Why, "It has reached its budget: tokens 120 of 100.");
  await inspect(page, "review-paused");
});

test("an approver sees a task's inputs, and a parent lists its children", async (t) => {
  const swarm = await newSwarm("inputs");
  const [planner, bob, editor] = [await swarm.addAgent("planner"), await swarm.addAgent("bob"), await swarm.addAgent("editor")];
  const root = await task(planner, bob, { job: "post", step: "draft" });
  await bob.run("Send", { to: ["queue:model"], step: "check", parentFence: root.fence });
  await bob.run("Finish", { deliveryId: root.id, fence: root.fence, outcome: "OUTCOME_COMPLETED", result: "<b>The text</b>", usage: { tokens: "1200" } });
  const approval = await planner.run("Send", { to: ["editor"], work: true, after: [root.messageId], withInputs: true });
  await swarm.operator.run("SetThrottle", { name: "model", concurrency: 2 });
  await swarm.operator.run("SetQueue", { queue: "model", throttles: ["model"] });

  const approver = await signIn(t, swarm, { RUCHE_TOKEN: editor.token });
  await go(approver, swarm, "message", { id: approval.messageId });
  assert.equal(await region(approver, "Inputs").locator("pre").innerText(), "<b>The text</b>");
  await inspect(approver, "message-inputs");

  const page = await signIn(t, swarm);
  await go(page, swarm, "message", { id: root.messageId });
  await region(page, "Children").getByRole("link", { name: /check/ }).waitFor();
  await go(page, swarm, "job", { name: "post", sender: "planner" });
  await see(page, "Usage: tokens 1,200.");
  await go(page, swarm, "queue", { name: "model" });
  await see(page, "Throttle model: 2 at once.");
  await swarm.operator.run("CoolDown", { throttle: "model", duration: "3600s" });
  await see(page, "Throttle model is closed for another");
});
