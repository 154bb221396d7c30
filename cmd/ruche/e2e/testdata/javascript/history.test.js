// The console shows what is kept on disk: attachments, output, and how much of its quotas a swarm uses.
import assert from "node:assert/strict";
import { randomBytes } from "node:crypto";
import { readFile } from "node:fs/promises";
import { test } from "node:test";

import { go, inspect, press, region, see, signIn } from "./browser.js";
import { newSwarm } from "./cluster.js";

const chunkBytes = 1 << 20;
const markup = "<script>globalThis.ran=1</script><img src=x>";

async function upload(agent, name, content, contentType = "") {
  let reply = {};
  for (let offset = 0; !reply.digest; offset += chunkBytes) {
    const data = Buffer.from(content).subarray(offset, offset + chunkBytes).toString("base64");
    reply = await agent.run("UploadAttachment", { uploadId: reply.uploadId, offset, data, last: offset + chunkBytes >= content.length });
  }
  return { name, contentType, digest: reply.digest };
}

async function download(page, label, name) {
  const [saved] = await Promise.all([page.waitForEvent("download"), press(page, `${label}: ${name}`)]);
  assert.equal(saved.suggestedFilename(), name);
  return readFile(await saved.path());
}

const row = (within, name) => within.getByRole("row", { name }).waitFor();

test("attachments are named with their sizes, and are saved and never shown", async (t) => {
  const swarm = await newSwarm("files");
  const [planner, worker] = [await swarm.addAgent("planner"), await swarm.addAgent("worker", "worker/1")];
  const take = async () => (await worker.run("Take", { queue: "q" })).deliveries[0];
  const finish = async ({ id, fence }, name, content) =>
    worker.run("Finish", { deliveryId: id, fence, outcome: "OUTCOME_COMPLETED", attachments: [await upload(worker, name, content)] });
  const binary = randomBytes(1.5 * chunkBytes);
  const first = await planner.run("Send", { to: ["queue:q"], attachments: [await upload(planner, "page.html", markup, "text/html")] });
  await finish(await take(), "result.bin", binary);
  const second = await planner.run("Send", { to: ["queue:q"], after: [first.messageId], withInputs: true });
  const parent = await take();
  await worker.run("Send", { to: ["queue:q"], parentFence: parent.fence, step: "child" });
  await finish(await take(), "child.txt", "wax");
  await planner.run("Cancel", { deliveryId: parent.id });
  await assert.rejects(finish(parent, "late.txt", "late"), /STALE_FENCE/);

  const page = await signIn(t, swarm);
  await go(page, swarm, "message", { id: first.messageId });
  await row(page, `page.html ${markup.length} bytes`);
  await row(region(page, "Recipients"), "result.bin 1.5 MiB");
  const address = page.url();
  assert.equal(String(await download(page, "Download", "page.html")), markup);
  assert.deepEqual([page.url(), page.context().pages().length, await page.evaluate(() => globalThis.ran)], [address, 1, undefined]);
  assert.ok(binary.equals(await download(page, "Download", "result.bin")));
  await inspect(page, "message-attachments");

  await page.route("**/ReadAttachment", async (route) => route.fulfill({ json: { ...(await (await route.fetch()).json()), data: btoa(markup.toUpperCase()) } }));
  await press(page, "Download: page.html");
  await see(page, "does not match its digest, so it was not saved");
  await page.unrouteAll();

  await go(page, swarm, "message", { id: second.messageId });
  await see(region(page, "Children"), "child.txt (3 bytes)");
  await row(region(page, "Inputs"), "result.bin 1.5 MiB");

  await go(page, swarm, "review");
  await see(page, "late.txt (4 bytes)");
  await page.getByRole("link", { name: /a late result/ }).click();
  assert.equal(String(await download(page, "Download", "late.txt")), "late");

  // An agent that cannot see the first message can still read the inputs of a task of its own.
  const own = await signIn(t, swarm, { RUCHE_TOKEN: worker.token });
  await go(own, swarm, "message", { id: second.messageId });
  assert.ok(binary.equals(await download(own, "Download", "result.bin")));
});

test("a task's output is live text, and a long one shows its end", async (t) => {
  const swarm = await newSwarm("output");
  const [planner, worker] = [await swarm.addAgent("planner"), await swarm.addAgent("worker", "worker/1")];
  const { messageId } = await planner.run("Send", { to: ["queue:q"] });
  const [{ id, fence }] = (await worker.run("Take", { queue: "q" })).deliveries;
  const append = (text) => worker.run("AppendOutput", { deliveryId: id, fence, text });
  const page = await signIn(t, swarm);
  await go(page, swarm, "message", { id: messageId });
  await see(page, "Recipients");
  await append(markup);
  await see(page, markup);
  assert.equal(await page.locator("main :is(img, script)").count(), 0);

  const rest = [..."abc"].map((letter) => `${letter}é line\n`.repeat(60_000)).concat("the end");
  for (const text of rest) await append(text);
  await see(page, /cé line\sthe end$/);
  await see(page, "This is the last 32 KiB of 1.5 MiB.");
  assert.equal(String(await download(page, "Download all", `output-${id}.txt`)), markup + rest.join(""));
  await inspect(page, "message-output");
});

test("the overview gives history beside live state, under the swarm's own limits", async (t) => {
  const swarm = await newSwarm("storage");
  await upload(await swarm.addAgent("alice"), "file", randomBytes(2 * chunkBytes));
  const page = await signIn(t, swarm);
  const fact = (text) => region(page, "Storage").locator("dl > div", { hasText: text }).waitFor();
  await fact(/^History, on disk2 MiB of 64 GiB$/);
  await fact(/^Live state, in memory[\d,.]+ (bytes|KiB) of \d+ [MG]iB$/);
  await fact(/^Retention30d 0h$/);
  await swarm.operator.run("SetLimits", { limits: { historyBytes: 8 * chunkBytes, minRetention: "3600s" } });
  await fact(/^History, on disk2 MiB of 8 MiB$/);
  await fact(/^Retention30d 0h, or 1h 0m once history is half full$/);
  await inspect(page, "overview-storage");
});
