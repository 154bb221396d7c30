// The cluster under test, reached by the command line and the JSON API.
import { execFile } from "node:child_process";
import { createHash, randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";
import { promisify } from "node:util";

const { RUCHE_BINARY, RUCHE_ENDPOINTS, RUCHE_TOKEN, FAULTS } = process.env;
const admin = new Set(["AddAgent", "CreateSwarm", "GetStatus", "RevokeAgent", "SetLimits", "UpdateAgent"]);

export const ruche = async (args, env = {}) =>
  JSON.parse((await promisify(execFile)(RUCHE_BINARY, [...args, "--json"], { env: { ...process.env, ...env } })).stdout);

export const kill = (node) => fetch(`${FAULTS}/${node.name}`);
export const freeze = () => fetch(`${FAULTS}/freeze`);
export const heal = () => fetch(`${FAULTS}/heal`);

export async function call(token, name, request = {}) {
  const urls = RUCHE_ENDPOINTS.split(",");
  for (let tried = 0; ; tried++) {
    const response = await fetch(`${urls[tried % urls.length]}/ruche.v1.${admin.has(name) ? "Admin" : "Coordinator"}Service/${name}`, {
      method: "POST", headers: { "Content-Type": "application/json", Authorization: `Bearer ${token}` }, body: JSON.stringify(request),
    }).catch(() => undefined);
    if (response?.ok) return response.json();
    const reason = response?.headers.get("Ruche-Reason") ?? "NO_COORDINATOR";
    if (!["NO_COORDINATOR", "OUTCOME_UNKNOWN"].includes(reason) || tried === 600) throw new Error(`${name}: ${await response?.text()}`);
    await sleep(50);
  }
}

export async function coordinator() {
  for (; ; await sleep(50)) {
    const status = await call(RUCHE_TOKEN, "GetStatus");
    if (status.coordinator) return { ...status.nodes.find((node) => node.name === status.coordinator), epoch: Number(status.epoch) };
  }
}

/** Calls as one agent, or as the operator. `read` has no idempotency key, and `run` has a new one. */
function caller(token, meta) {
  return {
    token,
    meta,
    read: (name, request) => call(token, name, { ...request, meta }),
    run: (name, request) => call(token, name, { ...request, meta: { ...meta, idempotencyKey: randomUUID() } }),
  };
}

/** Reads grants such as "review=key:*". */
export const grants = (...texts) =>
  texts.map((text) => text.split("=")).map(([action, pattern]) => ({ action: `ACTION_${action.toUpperCase()}`, pattern }));

export async function newSwarm(name) {
  await caller(RUCHE_TOKEN, {}).run("CreateSwarm", { name });
  const operator = caller(RUCHE_TOKEN, { swarm: name });

  /** With an instance, the agent has a lease. */
  async function addAgent(name, instance, more = {}) {
    const token = `ruche_${randomUUID()}`;
    await operator.run("AddAgent", { name, tokenHash: createHash("sha256").update(token).digest("hex"), ...more });
    const agent = caller(token, {});
    if (instance) agent.meta.leaseId = (await agent.run("OpenLease", { instance, ttl: "600s" })).lease.id;
    return agent;
  }

  /** Writes a key, and then loses a write to it. Returns the conflict's id. */
  async function conflict(key, winner, value, loser, proposed) {
    await winner.run("Put", { key, value, parent: "0" });
    const refusal = await loser.run("Put", { key, value: proposed, parent: "0" }).catch((error) => error);
    return refusal.message.match(/conflict (\d+)/)[1];
  }

  const valueOf = async (key) => (await operator.read("Get", { key })).entry.value;
  const rewrite = async (author, key, value) => author.run("Put", { key, value, parent: (await operator.read("Get", { key })).entry.revision });

  /** Sends a task that uses up its attempts. */
  async function deadWork(queue, sender, worker, message, cause = "exit status 1") {
    const sent = await sender.run("Send", { to: [`queue:${queue}`], maxAttempts: 2, backoff: "0.001s", ...message });
    for (let attempt = 0; attempt < 2; attempt++) {
      const [{ id, fence }] = (await worker.run("Take", { queue, wait: "10s" })).deliveries;
      await worker.run("Finish", { deliveryId: id, fence, outcome: "OUTCOME_RETRY", result: cause });
    }
    return sent.messageId;
  }

  return { name, operator, addAgent, conflict, valueOf, rewrite, deadWork };
}
