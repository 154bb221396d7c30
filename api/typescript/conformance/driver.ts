// The conformance suite's driver: it turns lines of JSON into calls of the client. See tests/conformance/README.md.

import { createInterface } from "node:readline";
import { Client, Fail, HandBack, RucheError, type Attachment, type Task } from "ruche";

/** The fields of every request. Each operation has only its own. */
interface Request {
  id: number;
  op: string;
  client: string;
  run?: string;
  endpoints: string[];
  token: string;
  timeout: number;
  to: string;
  body: string;
  idempotencyKey?: string;
  file?: { name: string; data: string };
  key: string;
  value: string;
  parent: string;
  delivery: string;
  message: string;
  queue: string;
  concurrency: number;
  ttl: number;
  grace: number;
  name: string;
  tokens: number;
  error?: string;
  catch?: boolean;
  seconds: number;
  bodies: string[];
  question: string;
  about: string;
  text: string;
  data: string;
  how: string;
  result: string;
  followUp?: { to: string; body: string };
}

const clients = new Map<string, { client: Client; drain: AbortController }>();
/** Gives each running handler its requests. */
const runs = new Map<string, WritableStreamDefaultWriter<Request>>();
let lastRun = 0;

function write(line: object): void {
  process.stdout.write(`${JSON.stringify(line)}\n`);
}

function writeError(id: number, error: unknown): void {
  write({ id, error: { reason: error instanceof RucheError ? error.reason : "", message: String(error) } });
}

function base64(data: Uint8Array): string {
  return Buffer.from(data).toString("base64");
}

async function callClient(request: Request): Promise<object | void> {
  if (request.op === "connect") {
    const { endpoints, token, timeout } = request;
    const client = new Client({ endpoints, token, timeout: timeout * 1000 });
    clients.set(request.client, { client, drain: new AbortController() });
    return;
  }
  const found = clients.get(request.client);
  if (!found) throw new Error(`there is no client ${request.client}`);
  const { client, drain } = found;
  switch (request.op) {
    case "close":
      return await client.close();
    case "send": {
      const { to, body, idempotencyKey, file } = request;
      const attachments = file && [await client.upload(file.name, Buffer.from(file.data, "base64"))];
      const { messageId } = await client.send({ to, body, attachments, meta: { idempotencyKey } });
      return { message: String(messageId) };
    }
    case "put": {
      const { entry } = await client.put({ key: request.key, value: request.value, parent: Number(request.parent) });
      return { revision: String(entry.revision) };
    }
    case "get":
      return { value: (await client.get({ key: request.key })).entry.value };
    case "follow": {
      let text = "";
      for await (const chunk of client.followOutput(Number(request.delivery))) text += chunk.text;
      return { text };
    }
    case "download": {
      const { deliveries } = await client.getMessage({ messageId: Number(request.message) });
      return { data: base64(await client.download(deliveries[0]?.resultAttachments[0] as Attachment).bytes()) };
    }
    case "work": {
      const { queue, concurrency, ttl, grace } = request;
      const options = { concurrency, ttl: ttl * 1000, grace: grace * 1000, signal: drain.signal };
      return await client.work(queue, (task) => handle(request.client, task), options);
    }
    case "drain":
      return drain.abort();
    default:
      throw new Error(`there is no operation ${request.op}`);
  }
}

async function handle(client: string, task: Task): Promise<string> {
  const run = `r${++lastRun}`;
  const { readable, writable } = new TransformStream<Request, Request>();
  runs.set(run, writable.getWriter());
  write({ event: "started", client, run, delivery: String(task.id), body: task.body });
  task.signal.addEventListener("abort", () => write({ event: "stopped", run }));
  for (const requests = readable.getReader(); ;) {
    const request = (await requests.read()).value as Request;
    try {
      write({ id: request.id, ...(request.op !== "end" && (await callTask(task, request))) });
    } catch (error) {
      writeError(request.id, error);
      if (!request.catch) throw error;
    }
    if (request.op === "end") return end(task, request);
  }
}

async function callTask(task: Task, request: Request): Promise<object | void> {
  switch (request.op) {
    case "step": {
      let ran = false;
      const value = await task.step(request.name, () => {
        ran = true;
        task.use({ tokens: request.tokens });
        if (request.error) throw new Error(request.error);
        return request.value;
      });
      return { ran, value };
    }
    case "sleep":
      return await task.sleep(request.seconds * 1000, { name: request.name });
    case "call":
      return { result: await task.call(request.queue, request.body) };
    case "gather": {
      const children = await task.gather(request.bodies.map((body) => ({ queue: request.queue, body })));
      return { results: children.map((child) => child.result) };
    }
    case "ask":
      return { result: await task.ask(request.to, request.question, { about: request.about }) };
    case "write":
      return task.output.write(request.text);
    case "attach":
      return await task.attach(request.name, Buffer.from(request.data, "base64"));
    case "read":
      return { data: base64(await task.download(task.attachments[0] as Attachment).bytes()) };
    default:
      throw new Error(`there is no operation ${request.op}`);
  }
}

function end(task: Task, { how, result, followUp }: Request): string {
  if (followUp) task.onComplete({ send: followUp });
  if (how === "complete") return result;
  if (how === "fail") throw new Fail(result);
  if (how === "handBack") throw new HandBack();
  throw how === "stopped" ? task.signal.reason : new Error(result);
}

async function serve(request: Request): Promise<void> {
  try {
    if (request.run) await runs.get(request.run)?.write(request);
    else write({ id: request.id, ...(await callClient(request)) });
  } catch (error) {
    writeError(request.id, error);
  }
}

for await (const line of createInterface({ input: process.stdin })) void serve(JSON.parse(line) as Request);
process.exit();
