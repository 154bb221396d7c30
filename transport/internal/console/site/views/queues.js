// The queues and jobs, and the work that is dead or blocked anywhere in the swarm.

import { ask, page } from "../api.js";
import { capitalised, number, word } from "../format.js";
import { el } from "../html.js";
import { asRefusal } from "../nodes.js";
import { amount, badge, empty, heading, named, pager, section, stateBadge, table, who } from "../components.js";
import { isOperator } from "../session.js";
import { deliveryTable, messageLink } from "./deliveries.js";

/** @type {(queue: Api["Queue"]) => boolean} */
export const isUnserved = ({ workers, counts }) => workers === 0 && Number(counts.ready) + Number(counts.delayed) + Number(counts.blocked) > 0;

/** @type {(keyof Api["Counts"])[]} */
const states = ["ready", "delayed", "blocked", "accepted", "suspended", "completed", "failed", "dead", "cancelled", "declined", "expired"];
const usual = ["ready", "accepted", "completed"];

/** Has a column for each state that some row is in, so that each row adds up. @param {{ counts: Api["Counts"] }[]} rows */
function countColumns(rows) {
  /** @type {Record<string, (row: { counts: Api["Counts"] }) => Content>} */
  const columns = {};
  for (const state of states.filter((each) => usual.includes(each) || rows.some((row) => Number(row.counts[each]) > 0))) {
    const isBad = state === "dead" || state === "failed";
    columns[`#${capitalised(state)}`] = ({ counts }) => el(isBad && Number(counts[state]) > 0 ? "b.bad" : "span", amount(counts[state]));
  }
  columns["#Total"] = ({ counts }) => amount(counts.total);
  return columns;
}

/** @param {Api["Queue"][]} list */
const queueTable = (list) =>
  table(list, (queue) => queue.name, {
    Queue: (queue) => [
      named(queue.name, "queue", { name: queue.name }), " ", isUnserved(queue) && badge("warn", "no worker"), queue.paused && [" ", badge("warn", "paused")],
    ],
    "#Workers": (queue) => amount(queue.workers),
    ...countColumns(list),
  });

/** A node of the first release gives no outcome. @param {Api["Job"]} job */
function outcomeOf({ outcome, settled, counts }) {
  if (outcome && outcome !== "JOB_OUTCOME_UNSPECIFIED") return word(outcome);
  if (!settled) return "running";
  if (counts.completed === counts.total) return "completed";
  return Number(counts.completed) + Number(counts.cancelled) === Number(counts.total) ? "cancelled" : "failed";
}

/** @type {Record<string, "good" | "warn" | "bad" | "busy">} */
const tones = { running: "busy", completed: "good", failed: "bad", cancelled: "warn" };

/** @type {(job: Api["Job"]) => Content} */
export const jobBadges = (job) => [
  job.paused ? badge("warn", "paused") : badge(tones[outcomeOf(job)], outcomeOf(job)), " ", job.open && badge("warn", "still being submitted"),
];

/** @type {(job: Api["Job"]) => string} */
export function whyPaused({ overBudget, usage, budget }) {
  if (overBudget.length === 0) return "It was paused by hand.";
  return `It has reached its budget: ${overBudget.map((name) => `${name} ${number(usage[name])} of ${number(budget[name])}`).join(", ")}.`;
}

/** @param {Api["Job"][]} list */
const jobTable = (list) =>
  table(list, (job) => `${job.sender}/${job.name}`, {
    Job: (job) => named(job.name, "job", { name: job.name, sender: job.sender }),
    Outcome: jobBadges,
    Sender: (job) => who(job.sender),
    ...countColumns(list),
  }, (job) => outcomeOf(job) === "failed");

/** @param {Api["Delivery"]} delivery */
async function withBlockers(delivery) {
  try {
    return { delivery, blockers: await ask("ListDeliveries", { blocking: delivery.messageId, limit: 3 }) };
  } catch (error) {
    // It may have been dropped between the two reads.
    if (asRefusal(error).reason !== "NOT_FOUND") throw error;
    return { delivery };
  }
}

/** @param {Awaited<ReturnType<typeof withBlockers>>[]} rows */
const blockedTable = (rows) =>
  table(rows, (row) => row.delivery.id, {
    Message: (row) => messageLink(row.delivery),
    To: (row) => who(row.delivery.recipient),
    "Waits for": ({ blockers }) => el("ul.bare",
      blockers?.deliveries.map((d) => el("li", messageLink(d), " ", stateBadge(d.state), " for ", who(d.recipient))),
      blockers?.nextPageToken && el("li.muted", "and more")),
  });

/** @type {View} */
export async function queues(query) {
  /** @param {string} name @param {number} limit */
  const paged = (name, limit) => ({ limit, pageToken: query.get(name) ?? "" });
  const [all, jobs, dead, blocked] = await Promise.all([
    page("ListQueues", paged("page", 25)),
    page("ListJobs", paged("jobsPage", 25)),
    page("ListDeliveries", { wholeSwarm: true, state: "DELIVERY_STATE_DEAD", ...paged("deadPage", 10) }),
    page("ListDeliveries", { wholeSwarm: true, state: "DELIVERY_STATE_BLOCKED", ...paged("blockedPage", 10) }),
  ]);
  const blockedRows = await Promise.all(blocked.deliveries.map(withBlockers));
  return () => [
    heading("Queues"),
    !isOperator() && el("p.muted", "You see only the queues and the work that your grants cover."),
    all.queues.length > 0 ? queueTable(all.queues) : empty("A queue exists once it is used:", "ruche send queue:demo --body hello"),
    pager("page", all.nextPageToken),
    section("Dead work",
      dead.deliveries.length > 0 ? deliveryTable(dead.deliveries) : empty("None. Work that uses up its attempts waits here to be requeued."),
      pager("deadPage", dead.nextPageToken)),
    section("Blocked",
      blockedRows.length > 0 ? blockedTable(blockedRows) : empty("None. A message that is sent with --after waits here."),
      pager("blockedPage", blocked.nextPageToken)),
    section("Jobs", jobs.jobs.length > 0 ? jobTable(jobs.jobs) : empty("None. To send one:", "ruche submit JOB-FILE"), pager("jobsPage", jobs.nextPageToken)),
  ];
}
