// Uses the console as a person would. The Go test beside this folder starts the cluster, and kills the nodes that this names.
// With SCREENSHOTS set to a folder, each view is saved there.
import assert from "node:assert/strict";
import { test } from "node:test";
import { setTimeout as sleep } from "node:timers/promises";

import { go, heading, inspect, open, press, region, see, signIn } from "./browser.js";
import { call, coordinator, freeze, heal, kill, newSwarm, ruche } from "./cluster.js";
import { shop } from "./shop.js";

const busy = await shop();

const tile = (page, name, value) => page.locator(".tile", { hasText: new RegExp(`^${name} ${value}$`) }).waitFor();

/** Kills the coordinator once it has applied the page's next such command, and loses the reply. Gives the reply to the retry. */
async function killDuring(page, operation, act) {
  const victim = await coordinator();
  await page.route((url) => url.pathname.endsWith(`/${operation}`), async (route) => {
    assert.ok((await route.fetch()).ok());
    await kill(victim);
    await route.abort();
  }, { times: 1 });
  const [retry] = await Promise.all([page.waitForResponse((r) => r.url().endsWith(`/${operation}`) && r.status() === 200), act()]);
  await page.unrouteAll();
  const { header } = await retry.json();
  assert.ok(header.replayed, `${operation} ran twice`);
  assert.ok(Number(header.epoch) > victim.epoch);
}

test("a reviewer merges, approves and requeues, each across a kill of the coordinator", async (t) => {
  const swarm = await newSwarm("failover");
  const [alice, bob] = [await swarm.addAgent("alice"), await swarm.addAgent("bob", "bob/1")];
  await swarm.conflict("plan", alice, "Draft A", bob, "Draft B");
  await bob.run("RequestAuthority", { action: "ACTION_REVIEW", pattern: "key:*" });
  const dead = await swarm.deadWork("build", alice, bob, { subject: "Compile" });
  const first = await coordinator();
  // The page comes from the node that dies first.
  const page = await signIn(t, swarm, { RUCHE_ENDPOINTS: first.url });
  t.after(heal);
  await tile(page, "Failures it can take", 1);

  await page.getByRole("link", { name: /^Review/ }).click();
  await page.getByRole("link", { name: /plan$/ }).click();
  await press(page, "Merge…");
  await page.getByLabel("Merged value").fill("A and B");
  await killDuring(page, "ResolveConflict", () => press(page, "Write the merge"));
  await see(page, "@operator resolved it with merge.");
  assert.equal(await swarm.valueOf("plan"), "A and B");

  await page.getByRole("link", { name: "Overview" }).click();
  await tile(page, "Healthy nodes", "2 of 3");
  await tile(page, "Failures it can take", 0);
  await tile(page, "Coordinator", (await coordinator()).name);
  await inspect(page, "overview-degraded");
  await heal();
  await tile(page, "Failures it can take", 1);

  await page.getByRole("link", { name: /^Review/ }).click();
  await press(page, /^Approve bob's request/);
  await killDuring(page, "DecideAuthority", () => press(page.getByRole("dialog"), "Approve"));
  await see(page, "Approved review=key:* for bob.");
  assert.ok((await bob.read("GetCaller")).agent.grants.some((g) => g.action === "ACTION_REVIEW" && g.pattern === "key:*"));
  await heal();

  await page.getByRole("link", { name: /^Queues/ }).click();
  await press(page, `Requeue message ${dead}`);
  await killDuring(page, "Requeue", () => press(page.getByRole("dialog"), "Requeue"));
  await see(page, `Requeued message ${dead}.`);
  await see(region(page, "Dead work"), "None.");
  assert.equal((await bob.run("Take", { queue: "build", wait: "10s" })).deliveries[0].messageId, dead);

  // With a second node gone there is no quorum.
  await kill(await coordinator());
  await see(page.getByRole("alert"), "No node that answers can reach a coordinator.");
  await page.getByRole("link", { name: "Overview" }).click();
  await tile(page, "Coordinator", "none");
  // Each status is now slow to come, and the last must stay up meanwhile.
  const nodes = await region(page, "Cluster").getByRole("table").elementHandle();
  await page.waitForResponse("**/GetStatus");
  assert.ok(await nodes.evaluate((table) => table.isConnected));
  await inspect(page, "overview-no-quorum");
  await heal();
  await tile(page, "Healthy nodes", "3 of 3");
  await page.getByText("Live", { exact: true }).waitFor();
});

test("nothing that is out of date passes for current", async (t) => {
  const [other, swarm] = [await newSwarm("other"), await newSwarm("stale")];
  const [alice, bob] = [await swarm.addAgent("alice"), await swarm.addAgent("bob", "bob/1")];
  await swarm.deadWork("build", alice, bob, {});
  for (let i = 0; i < 21; i++) await bob.run("Claim", { resources: [{ resource: `name:n${i}` }] });
  const page = await signIn(t, other);

  await go(page, swarm, "queue", { name: "build" });
  await press(page, /^Requeue all/);
  await page.getByRole("dialog").waitFor();
  await page.goBack();
  await page.getByRole("dialog").waitFor({ state: "detached" });

  await go(page, swarm, "review");
  await page.getByRole("link", { name: "Next page" }).click();
  await see(page, "name:n20");
  await press(page, /^Force-release/);
  await page.keyboard.type("Done\n");
  await see(page, "name:n19");

  await go(page, swarm, "");
  await tile(page, "Healthy nodes", "3 of 3");
  await page.route("**/ruche.v1.*/*", (route) => route.abort());
  await see(page.getByRole("alert"), "No node answers.");
  await see(region(page, "Cluster"), "health is unknown");
});

test("a cluster that hangs is stale within 3 seconds", async (t) => {
  const page = await signIn(t, busy, {}, { fakeClock: true });
  t.after(heal);
  await see(page, /^Live$/);
  // From here the page's timers move only when they are told to, so the machine's speed plays no part.
  await page.clock.pauseAt(await page.evaluate(() => Date.now() + 5000));
  await page.evaluate(() => document.dispatchEvent(new Event("visibilitychange")));
  await see(page, /^Live$/);
  await freeze();
  for (let ms = 0; ms < 3000; ms += 100) await page.clock.runFor(100);
  assert.equal(await page.locator(".live").innerText(), "Stale");
  await see(region(page, "Cluster"), "health is unknown");
  await page.clock.resume();
  await inspect(page, "overview-stale");
  await heal();
  await see(page, /^Live$/);
});

test("a search or an address that names nothing is answered in plain words", async (t) => {
  const swarm = await newSwarm("search");
  await swarm.addAgent("0042");
  const page = await signIn(t, swarm);
  const huge = "9".repeat(20);
  for (const [text, answer] of [
    ["007", "No agent's name begins with “007”."], ["004", /^0042$/], [huge, `No agent's name begins with “${huge}”.`], ["999999", "There is no message 999999"],
  ]) {
    await page.getByLabel("Go to a message or an agent").fill(text);
    await page.keyboard.press("Enter");
    await see(page, answer);
  }
  for (const [view, query, answer] of [
    ["message", { id: "007" }, "There is no message “007”; an id is a number"], ["conflict", { id: "-1" }, "There is no conflict “-1”"],
    ["conflict", { id: huge }, `There is no conflict “${huge}”`], ["agent", {}, "This address names no agent."], ["job", {}, "This address names no job."],
    ["queue", {}, "This address names no queue."], ["agents", { stalled: "1e30" }, "Nobody is stalled."],
  ]) {
    await go(page, swarm, view, query);
    await see(page, answer);
  }
});

test("a long cell breaks no word beside it", async (t) => {
  const swarm = await newSwarm("cells");
  const [planner, worker] = [await swarm.addAgent("planner"), await swarm.addAgent("integration-tester", `ci-${"0a1b".repeat(15)}/1`)];
  const subject = `Fetch https://example.com/${"a1b2c3".repeat(30)}`;
  const id = await swarm.deadWork("downloads", planner, worker, { subject, job: "crawl" }, "Traceback".repeat(40));
  await worker.run("Claim", { resources: [{ resource: `path:${"generated".repeat(20)}` }], reason: "Regenerating everything ".repeat(8) });
  await worker.run("RequestAuthority", { action: "ACTION_REVIEW", pattern: "key:*", reason: "x".repeat(200) });
  const page = await signIn(t, swarm);
  for (const [title, view, query] of [["Queues", "queues"], ["Review", "review"], ["Agents", "agents"], ["Message", "message", { id }]]) {
    await go(page, swarm, view, query);
    await heading(page, title);
    await inspect(page, `long-${view}`);
  }
});

test("the keyboard alone keeps a key, denies a request and releases a claim", async (t) => {
  const swarm = await newSwarm("keys");
  const [alice, bob] = [await swarm.addAgent("alice"), await swarm.addAgent("bob", "bob/1")];
  const id = await swarm.conflict("plan", alice, "Draft A", bob, "Draft B");
  await bob.run("RequestAuthority", { action: "ACTION_REVIEW", pattern: "*" });
  await bob.run("Claim", { resources: [{ resource: "path:src" }] });
  const page = await signIn(t, swarm);
  async function choose(role, name) {
    const target = page.getByRole(role, { name });
    for (let tabs = 0; !(await target.evaluate((element) => element === document.activeElement)); tabs++) {
      assert.ok(tabs < 50, `Tab does not reach ${name}`);
      await page.keyboard.press("Tab");
    }
    await page.keyboard.press("Enter");
  }

  await choose("link", /^Review/);
  await choose("link", `${id} plan`);
  await choose("button", "Keep the key as it is");
  await choose("link", "Back to Review");
  assert.equal(await swarm.valueOf("plan"), "Draft A");

  await choose("button", /^Approve bob/);
  await page.keyboard.press("Escape");
  await choose("button", /^Deny bob/);
  await page.keyboard.type("Too wide\n");
  await see(page, "Denied review=* for bob.");
  const [request] = (await bob.read("ListAuthorityRequests", { all: true })).requests;
  assert.deepEqual([request.state, request.note], ["REQUEST_STATE_DENIED", "Too wide"]);

  await choose("button", /^Force-release bob/);
  // Without a reason, nothing is sent.
  await page.keyboard.press("Enter");
  await inspect(page, "dialog");
  await page.keyboard.type("Needed for the release\n");
  await see(region(page, "Claims"), "Nobody holds one.");
  assert.match(JSON.stringify(await bob.read("RenewLease")), /Needed for the release/);
});

test("users' text stays text", async (t) => {
  const text = `<img src=x onerror="globalThis.ran=1"><script>globalThis.ran=1</script>`;
  const swarm = await newSwarm("text");
  const [alice, bob] = [await swarm.addAgent("alice"), await swarm.addAgent("bob", text)];
  const long = `${text}\u202e\u001b[2J\u{e0061}\u200d❤️‍🔥${"x".repeat(400)}`;
  const conflict = await swarm.conflict(text, alice, long, bob, `${text}!`);
  const dead = await swarm.deadWork("build", alice, bob, { subject: text, body: long }, long);
  await bob.run("RequestAuthority", { action: "ACTION_REVIEW", pattern: "key:*", reason: text });
  await bob.run("Claim", { resources: [{ resource: "path:<b>bold" }], reason: text });
  const page = await signIn(t, swarm);
  for (const [title, view, query] of [
    ["Agents", "agents"], ["bob", "agent", { name: "bob" }], ["Queues", "queues"], ["Review", "review"],
    ["Conflict", "conflict", { id: conflict }], ["Message", "message", { id: dead }],
  ]) {
    await go(page, swarm, view, query);
    await heading(page, title);
    assert.match(await page.locator("main").innerText(), /<img src=x onerror=/, title);
    assert.equal(await page.locator("main :is(img, script)").count(), 0, title);
  }
  await see(page, "</script>\\u202e\\u001b[2J\\U000e0061\\u200d❤️‍🔥");
  await inspect(page, "message-hostile");
  assert.equal(await page.evaluate(() => globalThis.ran), undefined);

  const filler = "some words ".repeat(40_000);
  await go(page, swarm, "conflict", { id: await swarm.conflict("big", alice, `${filler}old ${filler}`, bob, `${filler}new ${filler}`) });
  await see(page.locator(".diff ins"), /^new$/);
  assert.ok((await page.locator(".diff").innerText()).length < 3000);

  // Were a view to slip, the policy would still refuse.
  await assert.rejects(page.evaluate((text) => (document.body.innerHTML = text), text), /TrustedHTML/);
  const blocked = await page.evaluate((url) => new Promise((done) => {
    addEventListener("securitypolicyviolation", (event) => event.effectiveDirective === "connect-src" && done(event.blockedURI));
    fetch(url).catch(() => {});
  }), `${process.env.FAULTS}/heal`);
  assert.match(blocked, /heal$/);
  await page.goto("about:blank");
  page.problems.length = 0;
});

test("an address signs in once, for less than its caller may do", async (t) => {
  const swarm = await newSwarm("entry");
  const alice = await swarm.addAgent("alice");
  const { url } = await ruche(["ui", "--swarm", swarm.name]);
  const page = await open(t, url);
  await heading(page, "Overview");
  assert.equal(new URL(page.url()).hash, "#/?swarm=entry");
  await page.reload();
  await heading(page, "Overview");
  const kept = async () => JSON.parse(await page.evaluate(() => localStorage.getItem("ruche-sign-in"))).token;
  const replaced = await kept();
  await Promise.all([page.waitForResponse(/SignOut$/), page.goto((await ruche(["ui"])).url)]);
  await assert.rejects(call(replaced, "GetCaller"), /UNAUTHENTICATED/);
  const token = await kept();
  await go(page, { name: "mistyped" }, "");
  await heading(page, "This cannot be shown");
  assert.notEqual(token, swarm.operator.token);
  await assert.rejects(call(token, "CreateSwarm", { name: "more", meta: { idempotencyKey: "more" } }), /FORBIDDEN/);
  await press(page, "Sign out");
  await see(page, "ruche ui");
  await assert.rejects(call(token, "GetCaller"), /UNAUTHENTICATED/);

  const late = await open(t, url);
  await see(late.getByRole("alert"), /code/);
  await inspect(late, "sign-in");
  await late.getByLabel("Or paste a token").fill(alice.token);
  await press(late, "Sign in");
  await see(late, "Only an operator sees the nodes' health.");
  assert.doesNotMatch(await late.evaluate(() => JSON.stringify(localStorage)), new RegExp(alice.token));
  await see(late, "ruche authority request 'review=*' --as alice --swarm entry");
  await inspect(late, "overview-agent");
  await swarm.operator.run("RevokeAgent", { name: "alice" });
  await see(late.getByRole("alert"), /sign-in has ended/);
});

test("an empty swarm says what to do, and fills by itself", async (t) => {
  const swarm = await newSwarm("new");
  const page = await signIn(t, swarm);
  for (const [view, advice] of [
    ["", "ruche agent add alice"], ["queues", "ruche send queue:demo"], ["review", "ruche authority request"], ["agents", "There are no agents yet"],
  ]) {
    await go(page, swarm, view);
    await see(page, advice);
    await inspect(page, `empty-${view || "overview"}`);
  }
  await swarm.addAgent("alice");
  await page.getByRole("link", { name: "alice" }).waitFor();
  await go(page, swarm, "message", { id: "999999" });
  await heading(page, "This cannot be shown");
});

test("each view shows a busy swarm", async (t) => {
  const page = await signIn(t, busy);
  await tile(page, "Dead work", 1);
  // A picture wants the plots full.
  const until = Date.now() + (process.env.SCREENSHOTS ? 120_000 : 0);
  const moving = page.locator(".legend li", { hasText: /^(sent|finished|commit) [\d.]*[1-9]/ });
  for (let round = 0; Date.now() < until || (await moving.count()) < 3; round++) {
    const times = (count, act) => Promise.all(Array.from({ length: count }, act));
    await times(4 + Math.round(3 * Math.sin(round / 40)), () => busy.planner.run("Send", { to: ["queue:test"], subject: "Run the tests" }));
    for (const { id, fence } of (await busy.builder.run("Take", { queue: "test", limit: 5 })).deliveries) {
      await busy.builder.run("Finish", { deliveryId: id, fence, outcome: "OUTCOME_COMPLETED" });
    }
    await sleep(100);
    assert.ok(round < 2000, "the plots do not move");
  }
  await inspect(page, "overview");

  const row = (name, text) => region(page, name).getByRole("row", { name: text }).waitFor();
  await go(page, busy, "agents", { stalled: "10" });
  await row("Stalled", /^codex-api stalled for .* laptop\/5230 .* 1 1 /);
  await row("All agents", /^builder-2 away/);
  assert.equal(await region(page, "Stalled").locator("tbody tr").count(), 1);
  await inspect(page, "agents");
  await region(page, "Stalled").getByRole("link", { name: "codex-api" }).click();
  await row("Work that it holds", /Parse dates/);
  await row("Claims", /path:src\/api/);
  await inspect(page, "agent");

  await go(page, busy, "queues");
  await row("Blocked", /Upload the archives.*Compile for arm64 dead/);
  await inspect(page, "queues");
  await page.getByRole("link", { name: "build", exact: true }).click();
  await heading(page, "Queue build");
  await inspect(page, "queue");
  await page.getByRole("link", { name: /Compile for arm64/ }).click();
  await row("Recipients", /^2 builder-1 .*no space left on device/);
  await row("It blocks", /Upload the archives/);
  await inspect(page, "message-dead");
  await page.getByRole("link", { name: "release" }).click();
  await heading(page, "Job release");
  await inspect(page, "job");

  await page.getByLabel("Go to a message or an agent").fill(busy.note);
  await page.keyboard.press("Enter");
  for (const [agent, state] of [["claude-web", /^acknowledged \d\d:/], ["builder-2", /^pending \d\d:/]]) {
    await page.getByRole("article", { name: `Delivery to ${agent}` }).locator("[aria-current=step]", { hasText: state }).waitFor();
  }
  await inspect(page, "message");

  await go(page, busy, "review");
  await row("Authority requests", /To merge our plans/);
  await inspect(page, "review");
  await go(page, busy, "conflict", { id: busy.conflict });
  await see(page.locator(".diff ins"), "hour");
  await see(page.locator(".diff del"), "minutes");
  await inspect(page, "conflict");
});
