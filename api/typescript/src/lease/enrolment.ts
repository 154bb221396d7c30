// Creates agents with an enrolment token, and keeps the one that a process enrols for itself.

import { createHash, randomBytes } from "node:crypto";
import { hasReason, isTransient } from "../errors.ts";
import { Core } from "../rpc/core.ts";
import { abortable, pause } from "../signals.ts";
import { messageOf } from "../text.ts";
import { elapsedSince, now } from "./clock.ts";
import { DEFAULT_TTL, STANDBY, thisInstance } from "./lease.ts";

const STANDBY_INTERVAL = 5000;
const BASE32 = "abcdefghijklmnopqrstuvwxyz234567";

/** Makes a token for addAgent, enrol or rotateToken. Send the cluster only its hash. */
export function newToken(): { token: string; tokenHash: string } {
  const token = `ruche_${[...randomBytes(26)].map((byte) => BASE32[byte % 32]).join("")}`;
  return { token, tokenHash: createHash("sha256").update(token).digest("hex") };
}

const agents = new Map<string, ProcessAgent>();

/** Returns this process's agent for the client's enrolment token, and makes the client act as it. */
export async function actAsProcessAgent(core: Core, enrolment: string, signal?: AbortSignal): Promise<ProcessAgent> {
  const isEphemeral = await core.supports("ephemeral-agents", signal);
  const key = `${core.session.clusterId} ${enrolment}`;
  const agent = agents.get(key) ?? new ProcessAgent(core, enrolment, isEphemeral);
  agents.set(key, agent);
  await abortable(agent.adopt(core), signal);
  return agent;
}

/**
 * The one agent of a process. An agent for each client would use up the enrolment. Its token is not saved, so the
 * cluster retires it once it has no lease. While the program holds none, as a planner does not, it gets a standby lease.
 */
export class ProcessAgent {
  /** A connection of its own, since the agent outlives any client. */
  readonly #core: Core;
  readonly #enrolment: string;
  readonly #isEphemeral: boolean;
  readonly #clients = new Set<Core>();
  #token = "";
  /** Kept until the cluster accepts it, so that a lost reply leaves no second agent. */
  #next = newToken();
  #enrolling: Promise<void> | undefined;

  constructor(first: Core, enrolment: string, isEphemeral: boolean) {
    this.#core = new Core(first.snapshot(), first.log);
    this.#core.useToken(() => this.#token);
    this.#enrolment = enrolment;
    this.#isEphemeral = isEphemeral;
  }

  async adopt(core: Core): Promise<void> {
    if (!this.#token) await (this.#enrolling ??= this.#enrol());
    core.useToken(() => this.#token);
    this.#clients.add(core);
    core.closed.addEventListener("abort", () => this.#clients.delete(core));
  }

  /** Enrols again in place of the agent that had this token. Returns false for one that cannot be retired. */
  async replace(retired: string): Promise<boolean> {
    if (this.#isEphemeral && this.#token === retired) await (this.#enrolling ??= this.#enrol());
    return this.#isEphemeral;
  }

  async #enrol(): Promise<void> {
    try {
      const request = { tokenHash: this.#next.tokenHash, ephemeral: this.#isEphemeral };
      const { agent } = await this.#core.call("Enrol", request, { token: this.#enrolment });
      if (this.#token) {
        this.#core.log.warn(`the agent was retired while this process was cut off; enrolled again as ${agent.name}`);
      }
      this.#token = this.#next.token;
      this.#next = newToken();
      if (this.#isEphemeral) void this.#standBy(this.#token);
    } finally {
      this.#enrolling = undefined;
    }
  }

  async #standBy(token: string): Promise<void> {
    const mayBeRetired = await this.#keepLeased(token);
    while (mayBeRetired && this.#token === token) {
      try {
        await this.replace(token);
      } catch (error) {
        this.#core.log.warn(`could not enrol again: ${messageOf(error)}`);
        if (!isTransient(error)) return;
        await pause(STANDBY_INTERVAL);
      }
    }
  }

  /** Runs until the token stops working. Returns true if the agent had no lease by then, and so was not just revoked. */
  async #keepLeased(token: string): Promise<boolean> {
    let leaseId = 0;
    let leasedAt = now();
    for (;;) {
      await pause(STANDBY_INTERVAL);
      if (this.#token !== token) return false;
      try {
        if (![...this.#clients].some((client) => client.leases.size > 0)) leaseId = await this.#holdStandby(leaseId);
        leasedAt = now();
      } catch (error) {
        if (hasReason(error, "UNAUTHENTICATED")) return elapsedSince(leasedAt) > DEFAULT_TTL;
        // The program has opened a lease by hand.
        if (hasReason(error, "LEASE_HELD")) leasedAt = now();
      }
    }
  }

  /** Renews the standby lease or else opens one, and returns its id. */
  async #holdStandby(leaseId: number): Promise<number> {
    try {
      if (leaseId) return (await this.#core.call("RenewLease", { meta: { leaseId } })).lease.id;
    } catch (error) {
      if (!hasReason(error, "LEASE_EXPIRED")) throw error;
    }
    return (await this.#core.call("OpenLease", { instance: thisInstance() + STANDBY })).lease.id;
  }
}
