// The deliveries of one queue or one job, by state.

import { ask, page } from "../api.js";
import { counted, number } from "../format.js";
import { el } from "../html.js";
import { badge, empty, heading, pager, tabs, who } from "../parts.js";
import { deliveryTable, requeueAll } from "./deliveries.js";
import { isUnserved } from "./queues.js";

const states = /** @type {const} */ (["pending", "blocked", "accepted", "dead", "completed", "failed", "cancelled", "declined", "expired"]);

/** @type {(query: URLSearchParams, owner: Api["ListDeliveriesRequest"]) => Promise<(counts: Api["Counts"] | undefined) => Content>} */
async function byState(query, owner) {
  const chosen = states.find((state) => state === query.get("state"));
  const state = /** @type {Api["DeliveryState"] | undefined} */ (chosen && `DELIVERY_STATE_${chosen.toUpperCase()}`);
  const list = await page("ListDeliveries", { ...owner, state, limit: 50, pageToken: query.get("page") ?? "" });
  return (counts) => {
    /** @type {(state: (typeof states)[number]) => number} */
    const countOf = (state) => (!counts ? 0 : state === "pending" ? Number(counts.ready) + Number(counts.delayed) : Number(counts[state]));
    /** @type {[string, Content][]} */
    const choices = states.filter((s) => s === chosen || countOf(s) > 0).map((s) => [s, [`${s} `, el("b", number(countOf(s)))]]);
    return [
      tabs("state", [["", "unfinished"], ...choices], chosen ?? ""),
      list.deliveries.length > 0 ? deliveryTable(list.deliveries) : empty(`Nothing here that you may see is ${chosen ?? "unfinished"}.`),
      pager("page", list.nextPageToken),
    ];
  };
}

/** @type {View} */
export async function queue(query) {
  const name = (query.get("name") ?? "").toLowerCase();
  const [found, deliveries] = await Promise.all([ask("ListQueues", { prefix: name, limit: 1 }), byState(query, { queue: name })]);
  const shown = found.queues.find((each) => each.name === name);
  return () => [
    heading(`Queue ${name}`,
      shown && badge(isUnserved(shown) ? "warn" : "plain", counted(shown.workers, "worker")),
      shown && requeueAll(`queue ${name}`, shown.counts, { queue: name })),
    shown && isUnserved(shown) && empty("No live worker serves it. To start one:", `ruche work --as AGENT --queue ${name} -- PROGRAM`),
    !shown && el("p.notice.warn", "No queue of this name is in use, as far as you may see."),
    deliveries(shown?.counts),
  ];
}

/** @type {View} */
export async function job(query) {
  const [name, sender] = [query.get("name") ?? "", query.get("sender") ?? ""];
  const [{ job: shown }, deliveries] = await Promise.all([ask("GetJob", { job: name, sender }), byState(query, { job: name, agent: sender })]);
  return () => [
    heading(`Job ${name}`, el("span", "from ", who(sender)), shown?.settled && badge("plain", "settled"),
      shown?.open && badge("warn", "still being submitted"), Number(shown?.purged) > 0 && badge("plain", `${number(shown?.purged ?? 0)} purged`),
      shown && requeueAll(`job ${name}`, shown.counts, { job: name, sender })),
    deliveries(shown?.counts),
  ];
}
