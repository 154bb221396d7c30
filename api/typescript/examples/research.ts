// Workers for the research pipeline of api/python/examples/research.py, which sets it up and asks the questions.
// A planner fans out topics, each topic reads its sources, and an editor approves the report.
//
// The arguments name the queues to serve, of plan, study and read. With none, it serves all three.

import { Client, Fail, type Input, type Task } from "ruche";
import { complete, RateLimited } from "./model.ts";

function think(task: Task, name: string, prompt: string): Promise<string> {
  return task.step(name, async () => {
    const reply = await complete(prompt, task.signal).catch((error: unknown) => {
      if (error instanceof RateLimited) return task.coolDown(error.retryAfter);
      throw error;
    });
    task.use({ tokens: reply.tokens });
    if (reply.refused) throw new Fail(reply.text);
    return reply.text;
  });
}

function completed(children: Input[]): string[] {
  return children.filter((child) => child.state === "completed").map((child) => child.result);
}

async function plan(task: Task): Promise<string> {
  const topics = await think(task, "topics", `List the topics of: ${task.body}`);
  const studies = await task.gather(topics.split("\n").map((body) => ({ queue: "study", body })));
  const report = await think(task, "report", `Write a report from:\n${completed(studies).join("\n")}`);
  const verdict = await task.ask("editor", "Publish this report?", { about: report, timeout: 24 * 3600_000 });
  if (verdict !== "yes") throw new Fail(`the editor said: ${verdict}`);
  return report;
}

async function study(task: Task): Promise<string> {
  const sources = await think(task, "sources", `List the sources on: ${task.body}`);
  const readings = await task.gather(sources.split("\n").map((body) => ({ queue: "read", body })));
  return completed(readings).join(" ");
}

function read(task: Task): Promise<string> {
  return think(task, "summary", `Summarise: ${task.body}`);
}

const queues = process.argv.slice(2);
const handlers = Object.entries({ plan, study, read }).filter(([name]) => queues.length === 0 || queues.includes(name));

const client = new Client();
await client.work(Object.fromEntries(handlers), { concurrency: 8 });
await client.close();
