// Nothing that one caller read or typed in the console reaches the next.
import assert from "node:assert/strict";
import { execFile } from "node:child_process";
import { mkdtemp, readFile, rm, stat, writeFile } from "node:fs/promises";
import { tmpdir } from "node:os";
import { test } from "node:test";
import { promisify } from "node:util";

import { go, heading, inspect, open, otherTab, paste, press, see, signIn, signInAddress, typeMerge } from "./browser.js";
import { call, freeze, grants, heal, newSwarm } from "./cluster.js";

const swarm = await newSwarm("private");
const alice = await swarm.addAgent("alice");
// Bob can write keys, and so see his own conflicts, but cannot read.
const bob = await swarm.addAgent("bob", undefined, { grants: grants("write=key:*") });

let keys = 0;
const newConflict = () => swarm.conflict(`key-${keys++}`, alice, "SECRET value", bob, "proposal");
const box = (page) => page.getByLabel("Merged value");
const answer = (page, name) => press(page.getByRole("dialog"), name);
const signedOut = (page) => page.getByLabel("Or paste a token").waitFor();
const tokenOf = (page) => page.evaluate(() => JSON.parse(localStorage.getItem("ruche-sign-in")).token);

/** Looks wherever a page can keep text for a person to find. */
async function assertNoSecret(page) {
  const kept = await page.evaluate(() => JSON.stringify([
    document.documentElement.outerHTML, [...document.querySelectorAll("input, textarea")].map((field) => field.value),
    localStorage, sessionStorage, location.href, history.state,
  ]));
  assert.doesNotMatch(kept, /SECRET/i);
}

async function assertBobSeesNoSecret(page, id) {
  await see(page.getByRole("banner"), /^bob$/);
  await assertNoSecret(page);
  await go(page, swarm, "conflict", { id });
  await see(page, "The key is not yours to read");
  await assertNoSecret(page);
}

test("a merge does not outlive a sign-out, which asks first", async (t) => {
  const [page, id] = [await signIn(t, swarm), await newConflict()];
  await typeMerge(page, swarm, id, "SECRET merge");
  await page.getByLabel("Go to a message or an agent").fill("SECRET search");
  await press(page, "Sign out");
  await inspect(page, "sign-out-question");
  await answer(page, "Back");
  assert.equal(await box(page).inputValue(), "SECRET merge");

  await press(page, "Sign out");
  await answer(page, "Discard and sign out");
  await signedOut(page);
  await assertNoSecret(page);
  assert.deepEqual(await page.evaluate(() => [localStorage.length, location.hash, document.title]), [0, "#/", "Ruche"]);
  // Not even its author gets it back.
  await paste(page, swarm.operator);
  await heading(page, "Overview");
  await go(page, swarm, "conflict", { id });
  await press(page, "Merge…");

  // A merge that nothing was typed in goes unasked.
  await press(page, "Sign out");
  await paste(page, bob);
  await assertBobSeesNoSecret(page, id);
});

test("a sign-out is immediate with the cluster down, and ends the token once it is back", async (t) => {
  const page = await signIn(t, swarm, {}, { fakeClock: true });
  const token = await tokenOf(page);
  await go(page, swarm, "conflict", { id: await newConflict() });
  await see(page, "SECRET");
  t.after(heal);
  await freeze();
  // With the page's timers stopped, no timeout can end a wait for the cluster.
  await page.clock.pauseAt(await page.evaluate(() => Date.now() + 5000));
  await press(page, "Sign out");
  await signedOut(page);
  await assertNoSecret(page);
  assert.equal(await page.evaluate(() => localStorage.length), 0);

  const told = page.waitForResponse((reply) => reply.url().endsWith("/SignOut") && [200, 401].includes(reply.status()));
  await heal();
  await page.clock.resume();
  await told;
  await assert.rejects(call(token, "GetCaller"), /UNAUTHENTICATED/);
});

test("a command that is under way at a sign-out is neither retried nor reported", async (t) => {
  const [page, id] = [await signIn(t, swarm), await newConflict()];
  await go(page, swarm, "conflict", { id });
  // The old token stays good, as it does when the cluster misses the sign-out.
  await page.route("**/SignOut", (route) => route.fulfill({ json: { header: {} } }));
  let tries = 0;
  await page.route("**/ResolveConflict", (route) => {
    tries++;
    return route.abort();
  });
  await Promise.all([page.waitForRequest("**/ResolveConflict"), press(page, "Take the proposal")]);
  await press(page, "Sign out");
  await paste(page, bob);
  await heading(page, "Overview");
  const before = tries;
  // A retry comes four times as often as these.
  for (let i = 0; i < 2; i++) await page.waitForResponse("**/ListEvents");
  assert.equal(tries, before);
  assert.equal(await page.locator(".toast").innerText(), "");
});

test("the next caller gets neither the history, the last report nor the plots", async (t) => {
  await alice.run("Send", { to: ["queue:q"], job: "secret-job" });
  const page = await signIn(t, swarm);
  await see(page.locator(".legend"), /^sent \d/);
  await go(page, swarm, "job", { name: "secret-job", sender: "alice" });
  await heading(page, "Job secret-job");
  await go(page, swarm, "conflict", { id: await newConflict() });
  await press(page, "Keep the key as it is");
  await see(page, /^Resolved conflict/);
  await press(page, "Sign out");
  await signedOut(page);
  assert.deepEqual(await page.evaluate(async () => Object.values((await import("./background.js")).series).flat()), []);

  await paste(page, bob);
  await heading(page, "Overview");
  assert.equal(await page.locator(".toast").innerText(), "");
  await page.goBack();
  await page.waitForURL(/#\/$/);
  await heading(page, "Overview");
  await assertNoSecret(page);
});

test("a sign-out asks about another tab's text, and clears that tab", async (t) => {
  const [page, id] = [await signIn(t, swarm), await newConflict()];
  const tab = await otherTab(page, page.url());
  await typeMerge(page, swarm, id, "SECRET merge");
  await press(tab, "Sign out");
  await answer(tab, "Discard and sign out");
  await signedOut(page);
  await page.getByText("has not been sent").waitFor({ state: "detached" });
  await assertNoSecret(page);
  await paste(tab, bob);
  await assertBobSeesNoSecret(page, id);
});

test("a new sign-in keeps the same caller's text, and asks before it discards another's", async (t) => {
  const [page, id] = [await signIn(t, swarm), await newConflict()];
  await typeMerge(page, swarm, id, "SECRET merge");
  const first = await tokenOf(page);
  const tab = await otherTab(page, await signInAddress(swarm));
  await heading(tab, "Overview");
  await page.waitForRequest((request) => ![undefined, `Bearer ${first}`].includes(request.headers().authorization));
  assert.equal(await box(page).inputValue(), "SECRET merge");

  await tab.goto(await signInAddress(swarm, { RUCHE_TOKEN: bob.token }));
  await answer(tab, "Back");
  await see(tab, "The earlier sign-in goes on");
  assert.equal(await box(page).inputValue(), "SECRET merge");

  await page.getByLabel("Go to a message or an agent").fill("SECRET search");
  await tab.goto(await signInAddress(swarm, { RUCHE_TOKEN: bob.token }));
  await answer(tab, "Discard and sign in");
  await assertBobSeesNoSecret(page, id);
});

test("a sign-in that ends by itself hides typed text until the same caller is back", async (t) => {
  const [page, id] = [await signIn(t, swarm), await newConflict()];
  async function expire() {
    await call(await tokenOf(page), "SignOut");
    await see(page, "The sign-in has ended.");
    await assertNoSecret(page);
  }
  await typeMerge(page, swarm, id, "SECRET merge");
  await expire();
  await inspect(page, "sign-in-ended");
  await paste(page, swarm.operator);
  await page.getByRole("link", { name: `merge of conflict ${id}` }).click();
  assert.equal(await box(page).inputValue(), "SECRET merge");

  await expire();
  await paste(page, bob);
  await answer(page, "Discard and sign in");
  await assertBobSeesNoSecret(page, id);
});

test("a sign-in ends after 12 hours though no node can say so", async (t) => {
  const page = await signIn(t, swarm, {}, { fakeClock: true });
  await go(page, swarm, "conflict", { id: await newConflict() });
  await see(page, "SECRET");
  await page.route("**/ruche.v1.*/*", (route) => route.abort());
  await page.clock.fastForward("12:00:01");
  await see(page, "The sign-in has ended.");
  await assertNoSecret(page);
  assert.equal(await page.evaluate(() => localStorage.length), 0);
});

test("the browser is signed in through a file that only its user can read", async (t) => {
  const folder = await mkdtemp(`${tmpdir()}/ruche ui #`);
  t.after(() => rm(folder, { recursive: true }));
  await writeFile(`${folder}/browser`, `#!/bin/sh\nprintf %s "$*" >"$0.arguments"\n`, { mode: 0o755 });
  // This stands in for the wait before the file is removed, so that nothing outlasts the test.
  await writeFile(`${folder}/sleep`, `#!/bin/sh\nwhile [ -e "$0" ]; do /bin/sleep 0.1; done\n`, { mode: 0o755 });
  const env = { ...process.env, BROWSER: `${folder}/browser`, TMPDIR: folder, PATH: `${folder}:${process.env.PATH}` };
  await promisify(execFile)(process.env.RUCHE_BINARY, ["ui", "--swarm", swarm.name], { env });
  const address = await readFile(`${folder}/browser.arguments`, "utf8");
  assert.doesNotMatch(address, /code|ruche_/);
  assert.equal((await stat(new URL(address))).mode & 0o777, 0o600);
  const page = await open(t, address);
  await see(page, "Swarm private");
});
