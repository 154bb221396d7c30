import assert from "node:assert/strict";
import { test } from "node:test";
import { Cluster } from "./cluster.ts";

const cluster = await Cluster.atLevel1();

test("a worker runs on a cluster that has yet to be upgraded, and says what it lacks", async (t) => {
  const to = `queue:${await cluster.work(t, async (task) => {
    task.use({ tokens: 1 });
    task.output.write("text");
    await task.progress();
    return task.step("a", () => 1).catch((error) => error.message);
  })}`;
  const [sent] = await cluster.operator.submit("level1", [{ to, step: "a" }]);
  assert.match((await cluster.reaches(sent, "completed")).result, /task.step needs feature level 2/);
  assert.equal((await cluster.operator.waitForJob("level1")).outcome, "completed");
  assert.match(cluster.warnings.join(), /output is dropped.*usage is not counted/);
});
