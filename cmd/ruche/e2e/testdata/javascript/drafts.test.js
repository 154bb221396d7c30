// The console loses neither typed text nor another author's write without asking.
import assert from "node:assert/strict";
import { test } from "node:test";

import { threeWayMerge } from "../../../../../transport/internal/console/site/merge.js";
import { go, heading, inspect, press, see, signIn, typeMerge } from "./browser.js";
import { newSwarm } from "./cluster.js";

const swarm = await newSwarm("drafts");
const [alice, bob] = [await swarm.addAgent("alice"), await swarm.addAgent("bob", "bob/1")];

const box = (page) => page.getByLabel("Merged value");
const answer = (page, name) => press(page.getByRole("dialog"), name);
const conflictOn = (key, value = "old", proposed = "proposal") => swarm.conflict(key, alice, value, bob, proposed);

async function compare(page) {
  await press(page, "Compare with the new value");
  await page.getByText("The key has moved on").waitFor({ state: "detached" });
}

test("carrying a newer value keeps both sides' changes", () => {
  const both = (own, newer) => `<<<<<<< your merge|${own}=======|${newer}>>>>>>> the key's new value`;
  for (const [base, own, newer, want] of [
    ["a|b|c", "a|b|c", "x|y", "x|y"],
    ["a|b|c", "A|b|c", "a|b|C", "A|b|C"],
    ["a|b|c|", "0|a|b|c|", "a|c|d|", "0|a|c|d|"],
    ["a|b|c", "a|B|c", "a|B|c", "a|B|c"],
    ["a|b|c", "a|own|c", "a|new|c", `a|${both("own|", "new|")}|c`],
    ["a|b|c", "a|c", "a|new|c", `a|${both("", "new|")}|c`],
    ["a|", "a|own|", "a|new|", `a|${both("own|", "new|")}|`],
    ["a|b|c|d", "a|B|c|D", "a|new", `a|${both("B|c|D|", "new|")}`],
    ["", "own", "new", both("own|", "new|")],
  ]) {
    assert.equal(threeWayMerge(...[base, own, newer].map((text) => text.replaceAll("|", "\n"))).replaceAll("\n", "|"), want);
  }
});

test("a reviewer is told that the key has moved on, and overwrites nothing unseen", async (t) => {
  const rewrite = (value) => swarm.rewrite(alice, "plan", value);
  const page = await signIn(t, swarm);
  await go(page, swarm, "conflict", { id: await swarm.conflict("plan", alice, "first", bob, "proposal") });
  await see(page.locator(".diff"), "first");

  await rewrite("second");
  await see(page, "The key has moved on while you were reviewing: alice wrote");
  await page.getByRole("button", { name: "Take the proposal", disabled: true }).click({ force: true });
  await inspect(page, "conflict-moved");
  assert.equal(await swarm.valueOf("plan"), "second");
  await press(page, "Compare with the new value");
  await see(page.locator(".diff"), "second");

  // Now it moves after the click, too late for the page to know.
  await page.route("**/ResolveConflict", (route) => rewrite("third").then(() => route.continue()), { times: 1 });
  await press(page, "Take the proposal");
  await see(page, "The key moved on just before that, so nothing was written.");
  assert.equal(await swarm.valueOf("plan"), "third");
  await press(page, "Compare with the new value");
  await press(page, "Take the proposal");
  await see(page, "resolved it with take.");
  assert.equal(await swarm.valueOf("plan"), "proposal");

  await go(page, swarm, "conflict", { id: await swarm.conflict("notes", alice, "one\r\ntwo\r\n", bob, "three") });
  await press(page, "Merge…");
  await page.keyboard.press("Control+End");
  await page.keyboard.type("three\n");
  await press(page, "Write the merge");
  await see(page, "resolved it with merge.");
  assert.equal(await swarm.valueOf("notes"), "one\r\ntwo\r\nthree\r\n");
});

test("a write that comes during a merge is carried into it", async (t) => {
  const page = await signIn(t, swarm);
  await typeMerge(page, swarm, await conflictOn("carried", "one\r\ntwo\r\nthree\r\n"), "ONE\ntwo\nthree\n");
  await swarm.rewrite(alice, "carried", "one\r\ntwo\r\nthree\r\nfour\r\n");
  await compare(page);
  await see(page, "by alice, is now in your merge.");
  await press(page, "Write the merge");
  await see(page, "resolved it with merge.");
  assert.equal(await swarm.valueOf("carried"), "ONE\r\ntwo\r\nthree\r\nfour\r\n");
});

test("a write to the same lines holds the merge up, even if it comes after the click", async (t) => {
  const page = await signIn(t, swarm);
  await typeMerge(page, swarm, await conflictOn("overlap"), "typed");
  await page.route("**/ResolveConflict", (route) => swarm.rewrite(alice, "overlap", "newer").then(() => route.continue()), { times: 1 });
  await press(page, "Write the merge");
  await see(page, /Your merge is kept as conflict \d+/);
  await compare(page);
  assert.match(await box(page).inputValue(), /^<<<<<<<.*\ntyped\n=======\nnewer\n>>>>>>>/);
  await page.getByRole("button", { name: "Write the merge", disabled: true }).click({ force: true });
  await inspect(page, "conflict-overlap");
  assert.equal(await swarm.valueOf("overlap"), "newer");

  await box(page).fill("typed and newer");
  await press(page, "Write the merge");
  await see(page, /^Resolved conflict/);
  assert.equal(await swarm.valueOf("overlap"), "typed and newer");
  assert.deepEqual((await swarm.operator.read("ListConflicts", { key: "overlap" })).conflicts, []);
});

test("a draft belongs to one conflict", async (t) => {
  const first = await conflictOn("twice");
  await assert.rejects(bob.run("Put", { key: "twice", value: "again", parent: "0" }), /CONFLICT/);
  const [, second] = (await bob.read("ListConflicts", { key: "twice" })).conflicts;
  const page = await signIn(t, swarm);
  await typeMerge(page, swarm, first, "for the first");
  await go(page, swarm, "conflict", { id: second.id });
  await heading(page, `Conflict ${second.id}`);
  assert.equal(await box(page).count(), 0);
  await inspect(page, "draft-elsewhere");
  await press(page, "Keep the key as it is");
  await see(page, "resolved it with keep.");

  await page.getByRole("link", { name: `merge of conflict ${first}` }).click();
  assert.equal(await box(page).inputValue(), "for the first");
});

test("a draft outlasts its conflict", async (t) => {
  const first = await conflictOn("superseded");
  const page = await signIn(t, swarm);
  await typeMerge(page, swarm, first, "typed");
  await go(page, swarm, "queues");
  await assert.rejects(bob.run("Put", { key: "superseded", value: "again", parent: "0", supersedes: first }), /CONFLICT/);
  await page.goBack();
  await see(page.locator("pre"), "typed");
  await press(page, /^Move the merge to conflict/);
  assert.equal(await box(page).inputValue(), "typed");

  const [{ id }] = (await bob.read("ListConflicts", { key: "superseded" })).conflicts;
  await swarm.operator.run("ResolveConflict", { conflictId: id, resolution: "RESOLUTION_KEEP" });
  await see(page, "resolved it with keep.");
  await go(page, swarm, "queues");
  await heading(page, "Queues");
  await page.goBack();
  assert.equal(await box(page).inputValue(), "typed");
});

test("a double click is one click", async (t) => {
  const page = await signIn(t, swarm);
  await go(page, swarm, "conflict", { id: await conflictOn("double") });
  await page.getByRole("button", { name: "Merge…" }).dblclick({ delay: 50 });
  assert.equal(await box(page).inputValue(), "old");

  // Where the second click lands depends on the layout, so this aims it.
  await page.getByRole("button", { name: "Start over from the proposal" }).hover();
  await page.mouse.down({ clickCount: 2 });
  await page.mouse.up({ clickCount: 2 });
  assert.equal(await box(page).inputValue(), "old");
  await press(page, "Start over from the proposal");
  assert.equal(await box(page).inputValue(), "proposal");
});

test("starting over, discarding and reloading ask first", async (t) => {
  const page = await signIn(t, swarm);
  await typeMerge(page, swarm, await conflictOn("asked"), "typed");
  for (const name of ["Start over from the proposal", "Discard the merge"]) {
    await press(page, name);
    await see(page.getByRole("dialog"), "What you have typed will be lost.");
    await page.keyboard.press("Enter");
    await page.getByRole("dialog").waitFor({ state: "detached" });
    assert.equal(await box(page).inputValue(), "typed");
  }
  const warned = page.waitForEvent("dialog").then((warning) => warning.dismiss().then(() => warning.type()));
  await page.evaluate(() => setTimeout(() => location.reload()));
  assert.equal(await warned, "beforeunload");
  assert.equal(await box(page).inputValue(), "typed");

  await press(page, "Start over from the proposal");
  await answer(page, "Start over");
  assert.equal(await box(page).inputValue(), "proposal");
  await box(page).fill("typed again");
  await press(page, "Discard the merge");
  await answer(page, "Discard it");
  await page.getByRole("button", { name: "Merge…" }).waitFor();
});

test("nothing can be typed while the merge is being written", async (t) => {
  const page = await signIn(t, swarm);
  await typeMerge(page, swarm, await conflictOn("slow"), "typed");
  const held = Promise.withResolvers();
  await page.route("**/ResolveConflict", (route) => held.promise.then(() => route.continue()));
  await press(page, "Write the merge");
  await go(page, swarm, "queues");
  await heading(page, "Queues");
  await page.goBack();
  assert.equal(await box(page).isEditable(), false);
  held.resolve();
  await see(page, "resolved it with merge.");
});

test("a reason outlasts its dialog", async (t) => {
  await bob.run("Claim", { resources: [{ resource: "path:src" }] });
  const page = await signIn(t, swarm);
  const reason = page.getByRole("dialog").getByLabel("Reason");
  await go(page, swarm, "review");
  await press(page, /^Force-release bob/);
  await reason.fill("Needed for");
  await page.keyboard.press("Escape");
  await see(page, "Not sent yet: your reason");
  await press(page, /^Force-release bob/);
  assert.equal(await reason.inputValue(), "Needed for");

  await reason.fill("Needed for the release");
  await page.goBack();
  await page.getByRole("link", { name: /^reason for “Force-release bob/ }).click();
  await press(page, /^Force-release bob/);
  await answer(page, "Force release");
  await see(page, "Nobody holds one.");
  assert.match(JSON.stringify(await bob.read("RenewLease")), /Needed for the release/);
  assert.equal(await page.getByText("Not sent yet").count(), 0);
});

test("once a conflict is resolved, the key now is its new value", async (t) => {
  const page = await signIn(t, swarm);
  async function keyNow(key) {
    const { entry } = await swarm.operator.read("Get", { key });
    await see(page, `The key now: revision ${entry.revision}, by @operator`);
    return page.locator(".diff td").nth(1).innerText();
  }
  await go(page, swarm, "conflict", { id: await conflictOn("taken") });
  await press(page, "Take the proposal");
  await see(page, "resolved it with take.");
  assert.equal(await keyNow("taken"), "proposal");

  await typeMerge(page, swarm, await conflictOn("merged"), "typed");
  await press(page, "Write the merge");
  await see(page, "resolved it with merge.");
  assert.equal(await keyNow("merged"), "typed");
});

test("a key that keeps changing can be kept", async (t) => {
  const page = await signIn(t, swarm);
  await go(page, swarm, "conflict", { id: await conflictOn("busy") });
  await see(page.locator(".diff"), "old");
  await swarm.rewrite(alice, "busy", "second");
  await see(page, "The key has moved on");
  await page.route("**/ResolveConflict", (route) => swarm.rewrite(alice, "busy", "third").then(() => route.continue()));
  await press(page, "Keep the key as it is");
  await see(page, "resolved it with keep.");
  assert.equal(await swarm.valueOf("busy"), "third");
});
