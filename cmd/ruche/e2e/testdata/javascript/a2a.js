// The official A2A client, and workers for it to call.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { randomUUID } from "node:crypto";
import { once } from "node:events";

import { Role } from "@a2a-js/sdk";
import { ClientFactory, JsonRpcTransportFactory } from "@a2a-js/sdk/client";

export const nodes = process.env.RUCHE_ENDPOINTS.split(",");

export const fetchAs = (agent, url, init = {}) => fetch(url, { ...init, headers: { ...init.headers, Authorization: `Bearer ${agent.token}` } });

/** The client fetches the card with no token, as it does by default. */
export function connect(agent, path, node = nodes[0]) {
  const transports = [new JsonRpcTransportFactory({ fetchImpl: (url, init) => fetchAs(agent, url, init) })];
  return new ClientFactory({ transports }).createFromUrl(`${node}/a2a/${path}/`);
}

export const part = ($case, value, more = {}) => ({ content: { $case, value }, ...more });

/** A request to send some parts, or one text. */
export const say = (parts, more = {}) => ({
  message: { messageId: randomUUID(), role: Role.ROLE_USER, parts: Array.isArray(parts) ? parts : [part("text", parts)], ...more },
});

export const start = (client, ...message) => client.sendMessage({ ...say(...message), configuration: { returnImmediately: true } });

export const textOf = (holder) => holder.parts.map((each) => each.content.value).join("");
export const artifact = (task, id) => task.artifacts.find((each) => each.artifactId === id);

/** Applies a stream's events to a task, as a client would. With `until`, it stops reading once that holds. */
export function follower(stream) {
  const events = stream[Symbol.asyncIterator]();
  let task;
  return async function follow(until) {
    while (!(task && until?.(task))) {
      const { done, value } = await events.next();
      if (done) {
        assert.equal(until, undefined, "the stream ended early");
        break;
      }
      const { $case, value: event } = value.payload;
      assert.equal($case === "task", task === undefined, "the first event is the task, and no other is");
      if ($case === "task") task = event;
      else if ($case === "statusUpdate") task.status = event.status;
      else if (event.append) artifact(task, event.artifact.artifactId).parts.push(...event.artifact.parts);
      else task.artifacts.push(event.artifact);
    }
    return task;
  };
}

/** Serves a queue with a shell script until the test ends. */
export function work(t, agent, queue, script, ...flags) {
  const env = { ...process.env, RUCHE_TOKEN: agent.token, RUCHE_AS: "" };
  const args = ["work", "--queue", queue, ...flags, "--", "sh", "-ec", `ruche() { "$RUCHE_BINARY" "$@"; }; ${script}`];
  const worker = spawn(process.env.RUCHE_BINARY, args, { env, stdio: "ignore" });
  const ended = once(worker, "exit");
  const stop = () => worker.kill() && ended;
  t.after(stop);
  return stop;
}

/** Takes a task through the API, so that a test decides when each thing happens. */
export async function hold(agent, queue) {
  const [delivery] = (await agent.run("Take", { queue, wait: "50s" })).deliveries;
  const held = { deliveryId: delivery.id, fence: delivery.fence };
  return {
    ...delivery,
    write: (text) => agent.run("AppendOutput", { ...held, text }),
    note: (note) => agent.run("Progress", { ...held, note }),
    finish: (outcome, more) => agent.run("Finish", { ...held, outcome: `OUTCOME_${outcome}`, ...more }),
  };
}
