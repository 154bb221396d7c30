// Reads and commands of the public API, as the signed-in caller.

import { forgetPage, swarm } from "./address.js";
import { asRefusal, attempt, nodeCount, Refusal } from "./nodes.js";
import { credentials } from "./session.js";

/** @typedef {import("./session.js").Credentials} Credentials */

const commandMs = 30_000;
const retryDelayMs = 250;

/** @type {(ms: number) => Promise<void>} */
export const sleep = (ms) => new Promise((done) => setTimeout(done, ms));

/** Tries each node once. @type {<Name extends OperationName>(name: Name, request: RequestOf<Name>) => Promise<ReplyOf<Name>>} */
export async function read(name, request) {
  const as = credentials();
  let answer;
  for (let tried = 1; ; tried++) {
    try {
      return await attempt(name, request, as);
    } catch (error) {
      const { transient, reason } = asRefusal(error);
      // Prefer one node's refusal to another node's failure to answer.
      if (reason !== "UNREACHABLE") answer = error;
      if (!transient || tried >= nodeCount()) throw answer ?? error;
    }
  }
}

/** Reads from the current swarm. @type {<Name extends OperationName>(name: Name, request: RequestOf<Name>) => Promise<ReplyOf<Name>>} */
export const ask = (name, request) => read(name, { ...request, meta: { swarm: swarm() } });

/**
 * Reads a page of a list, and skips a few empty pages if more follow.
 * @template {OperationName} Name
 * @param {Name} name
 * @param {RequestOf<Name>} request
 * @returns {Promise<ReplyOf<Name>>}
 */
export async function page(name, request) {
  const chosen = "pageToken" in request && request.pageToken;
  for (let passed = 0; ; passed++) {
    const reply = await ask(name, request);
    const pageToken = "nextPageToken" in reply && reply.nextPageToken;
    if (passed === 4 || Object.values(reply).some((field) => Array.isArray(field) && field.length > 0)) return reply;
    if (!pageToken) {
      if (!chosen) return reply;
      // A later page that has emptied must not look like an empty list.
      forgetPage(chosen);
      return page(name, { ...request, pageToken: "" });
    }
    request = { ...request, pageToken };
  }
}

/**
 * Repeats a request that is safe to repeat until it is answered, through an election if need be.
 * @type {<Name extends OperationName>(name: Name, request: RequestOf<Name>, as: Credentials) => Promise<ReplyOf<Name>>}
 */
export async function retryUntilAnswered(name, request, as) {
  let unknown = false;
  for (const end = Date.now() + commandMs; ; await sleep(retryDelayMs)) {
    try {
      return await attempt(name, request, as);
    } catch (error) {
      const refusal = asRefusal(error);
      if (!refusal.transient) throw error;
      unknown ||= refusal.mayHaveApplied && "meta" in request;
      if (Date.now() > end) {
        const cause = refusal.reason === "PROXY_ERROR" ? refusal.message : undefined;
        throw new Refusal(refusal.reason, unknown
          ? `${cause ?? "no node has answered"}, so this may or may not have taken effect; look again once the cluster is back`
          : `${cause ?? "no node can reach a coordinator"}, so nothing was changed; try again once the cluster is back`);
      }
    }
  }
}

/**
 * Runs a command once, however often it is sent. Unless the request names a swarm, it runs in the current swarm.
 * @type {<Name extends OperationName>(name: Name, request: RequestOf<Name>, as?: Credentials) => Promise<ReplyOf<Name>>}
 */
export async function command(name, request, as = credentials()) {
  // The address may change meanwhile.
  const meta = { swarm: swarm(), ...request.meta };
  const { header } = await retryUntilAnswered("GetCaller", {}, as);
  const call = { client: `console-${crypto.randomUUID()}`, sequence: "1", born: header.revision };
  return retryUntilAnswered(name, { ...request, meta: { ...meta, call } }, as);
}

/** Turns a refusal for a missing grant into undefined. @type {<Reply>(reading: Promise<Reply>) => Promise<Reply | undefined>} */
export const ifAllowed = (reading) =>
  reading.catch((error) => {
    if (asRefusal(error).reason !== "FORBIDDEN") throw error;
    return undefined;
  });
