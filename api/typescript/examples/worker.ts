import { Client, Fail } from "ruche";

const client = new Client({ agent: "worker" });

await client.work("words", (task) => {
  if (!task.body) throw new Fail("there is no text");
  return task.body.split(/\s+/).length;
});
