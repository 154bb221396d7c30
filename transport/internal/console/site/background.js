// The polls that run in the background of every view, so that the plots have a history.

import { swarm } from "./address.js";
import { ask, ifAllowed, read } from "./api.js";
import { seconds } from "./format.js";
import { Poll } from "./poll.js";
import { isOperator, perSignIn } from "./session.js";

export const windowMs = 120_000;

/** @typedef {{ at: number, value: number }} Point */

/** @type {Record<"sent" | "finished" | "backlog" | "accepted" | "commit" | "read", Point[]>} */
export const series = perSignIn(() => ({ sent: [], finished: [], backlog: [], accepted: [], commit: [], read: [] }));

/** @type {(points: Point[], value: number) => void} */
function add(points, value) {
  const at = performance.now();
  points.push({ at, value });
  while (points[0].at < at - windowMs) points.shift();
}

/** A node of the first release does not count suspended tasks. @type {(counts: Api["Counts"]) => number} */
const backlogOf = (counts) => Number(counts.ready) + Number(counts.delayed) + Number(counts.blocked) + Number(counts.suspended ?? 0);

/**
 * The previous samples, from which rates are computed.
 * @type {{ totals?: { swarm: string, at: number, sent: number, finished: number }, status?: Api["GetStatusResponse"] }}
 */
const earlier = perSignIn(() => ({ totals: undefined, status: undefined }));

async function readSummary() {
  const [start, shown] = [performance.now(), swarm()];
  const reply = await ifAllowed(ask("GetSummary", {}));
  if (!reply || shown !== swarm()) return undefined;
  const sent = Number(reply.counts.total) + Number(reply.dropped);
  const backlog = backlogOf(reply.counts);
  const now = { swarm: shown, at: performance.now(), sent, finished: sent - backlog - Number(reply.counts.accepted) - Number(reply.counts.dead) };
  const last = earlier.totals;
  if (last?.swarm !== shown) {
    for (const points of [series.sent, series.finished, series.backlog, series.accepted]) points.length = 0;
  } else if (now.at - last.at < 500) {
    // Over so short a time, a rate would be noise.
    return reply;
  } else {
    add(series.sent, Math.max(0, (1000 * (now.sent - last.sent)) / (now.at - last.at)));
    add(series.finished, Math.max(0, (1000 * (now.finished - last.finished)) / (now.at - last.at)));
  }
  add(series.backlog, backlog);
  add(series.accepted, Number(reply.counts.accepted));
  add(series.read, now.at - start);
  earlier.totals = now;
  return reply;
}

async function readStatus() {
  if (!isOperator()) return undefined;
  const reply = await read("GetStatus", {});
  const lastStatus = earlier.status;
  const commits = Number(reply.commits) - Number(lastStatus?.commits);
  if (lastStatus?.answeredBy === reply.answeredBy && lastStatus.epoch === reply.epoch && commits > 0) {
    add(series.commit, (1000 * (seconds(reply.commitDuration) - seconds(lastStatus.commitDuration))) / commits);
  }
  earlier.status = reply;
  return reply;
}

/** @returns {Promise<{ grants: Api["Grant"][], features: string[] }>} */
async function readCaller() {
  const known = caller.value?.features;
  const [{ agent }, features] = await Promise.all([
    read("GetCaller", {}),
    // A cluster never loses a feature, and this is the newest that the page uses.
    known?.includes("history") ? known : read("Describe", {}).then((contract) => contract.features),
  ]);
  return { grants: agent?.grants ?? [], features };
}

/** This poll also drives the connection indicator. It never slows down, so it shows a hung node within 2.5 seconds. */
export const caller = new Poll(readCaller, () => "", 1000);
export const summary = new Poll(readSummary, swarm);
export const status = new Poll(readStatus);
export const swarms = new Poll(async () => (isOperator() ? (await read("ListSwarms", { limit: 200 })).swarms : []));
