// The deliveries of one queue or one job, by state.

import { nameIn } from "../address.js";
import { ask, page } from "../api.js";
import { amounts, counted, number, seconds, span } from "../format.js";
import { may, supports } from "../grants.js";
import { el } from "../html.js";
import { badge, empty, heading, pager, tabs, who } from "../components.js";
import { deliveryTable, requeueAll, stateNamed } from "./deliveries.js";
import { isUnserved, jobBadges, whyPaused } from "./queues.js";

const unfinished = ["pending", "blocked", "accepted", "suspended", "dead"];
const states = [...unfinished, "completed", "failed", "cancelled", "declined", "expired"];
const lists = ["all", "unfinished", ...states];

/** @type {(counts: Api["Counts"], list: string) => number} */
function countOf(counts, list) {
  if (list === "all") return Number(counts.total);
  if (list === "unfinished") return unfinished.reduce((sum, state) => sum + countOf(counts, state), 0);
  if (list === "pending") return Number(counts.ready) + Number(counts.delayed);
  return Number(counts[/** @type {keyof Api["Counts"]} */ (list)] ?? 0);
}

/** @type {(query: URLSearchParams, usual: string) => string} */
const chosenIn = (query, usual) => lists.find((list) => list === query.get("state")) ?? usual;

/** @type {(query: URLSearchParams, chosen: string, owner: Api["ListDeliveriesRequest"]) => Promise<Api["ListDeliveriesResponse"]>} */
async function readList(query, chosen, owner) {
  const request = { ...owner, all: chosen === "all", limit: 50, pageToken: query.get("page") ?? "" };
  if (!states.includes(chosen)) return page("ListDeliveries", request);
  return page("ListDeliveries", { ...request, state: stateNamed(chosen), ...(supports("list-as-counted") && { asCounted: true }) });
}

/** @type {(list: Api["ListDeliveriesResponse"], chosen: string, counts: Api["Counts"] | undefined, caveat: string | false) => Content} */
function byState(list, chosen, counts, caveat) {
  const offered = lists.filter((each) => each === chosen || !states.includes(each) || (counts && countOf(counts, each) > 0));
  const nothing = chosen === "all" ? "There is nothing to show." : `Nothing here is ${chosen}.`;
  return [
    tabs("state", offered.map((each) => [each, [each, counts && [" ", el("b", number(countOf(counts, each)))]]]), chosen),
    caveat && el("p.muted", caveat),
    list.deliveries.length > 0 ? deliveryTable(list.deliveries) : empty(list.nextPageToken ? "None has been found so far. Go on to the next page." : nothing),
    pager("page", list.nextPageToken),
  ];
}

/** @param {Api["Throttle"]} throttle */
function throttleNote({ name, concurrency, rate, per, perKey, closedFor }) {
  if (seconds(closedFor) > 0) return el("p.notice.warn", `None of its tasks starts. Throttle ${name} is closed for another ${span(seconds(closedFor))}.`);
  const limits = [concurrency > 0 && `${number(concurrency)} at once`, Number(rate) > 0 && `${number(rate)} per ${per}`, perKey && "for each key"];
  return el("p.muted", `Throttle ${name}: ${limits.filter(Boolean).join(", ") || "no limits"}.`);
}

/** @type {View} */
export async function queue(query) {
  const [name, chosen] = [nameIn(query, "queue").toLowerCase(), chosenIn(query, "unfinished")];
  const [found, list] = await Promise.all([ask("ListQueues", { prefix: name, limit: 1 }), readList(query, chosen, { queue: name })]);
  const shown = found.queues.find((each) => each.name === name);
  const throttles = shown?.throttles?.length ? (await ask("ListThrottles", { limit: 1000 })).throttles : [];
  return () => {
    const reviews = may("REVIEW", "queue:", name);
    return [
      heading(`Queue ${name}`,
        shown && badge(isUnserved(shown) ? "warn" : "plain", counted(shown.workers, "worker")),
        shown?.paused && badge("warn", "paused"),
        shown && reviews && requeueAll(`queue ${name}`, shown.counts, { queue: name }, chosen)),
      shown && isUnserved(shown) && empty("No live worker serves it. To start one:", `ruche work --as AGENT --queue ${name} -- PROGRAM`),
      throttles.filter((each) => each.queues.includes(name)).map(throttleNote),
      !shown && el("p.notice.warn", "No queue of this name is in use, as far as you may see."),
      byState(list, chosen, shown?.counts, !!shown && !reviews && "The counts are of the whole queue, and the list has only what you may see."),
    ];
  };
}

/** @type {View} */
export async function job(query) {
  const [name, sender, chosen] = [nameIn(query, "job"), query.get("sender") ?? "", chosenIn(query, "all")];
  const [found, list] = await Promise.all([ask("GetJob", { job: name, sender }), readList(query, chosen, { job: name, agent: sender })]);
  const shown = /** @type {Api["Job"]} */ (found.job);
  const usage = amounts(shown.usage, shown.budget);
  const purged = Number(shown.purged) > 0 && `The counts include ${counted(shown.purged, "purged delivery", "purged deliveries")}, which no list has.`;
  return () => [
    heading(`Job ${name}`, el("span", "from ", who(shown.sender)), jobBadges(shown), requeueAll(`job ${name}`, shown.counts, { job: name, sender }, chosen)),
    usage && el("p", `Usage: ${usage}.`),
    shown.paused && el("p.notice.warn", `None of its tasks starts. ${whyPaused(shown)}`),
    byState(list, chosen, shown.counts, purged),
  ];
}
