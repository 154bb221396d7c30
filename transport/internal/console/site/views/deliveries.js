// Lists of deliveries, and the commands on them.

import { action } from "../dialog.js";
import { swarm } from "../address.js";
import { command } from "../api.js";
import { brief, counted, number, seconds, span, word } from "../format.js";
import { mayChange, reviews, supports } from "../grants.js";
import { el } from "../html.js";
import { asRefusal, Refusal } from "../nodes.js";
import { link, none, since, stateBadge, table, who } from "../components.js";

/** The final states from which work can be requeued. */
const requeueable = () => (supports("requeue-states") ? ["dead", "failed", "cancelled", "declined", "expired"] : ["dead"]);

/** @type {(d: Api["Delivery"]) => boolean} */
export const mayRequeue = (d) => requeueable().includes(word(d.state)) && mayChange(d);

/** Work that ended while it was blocked can run again only if what it waits for can. @type {(d: Api["Delivery"]) => boolean} */
export const wasOffered = (d) => d.stamps.some((stamp) => stamp.state === "DELIVERY_STATE_PENDING");

/** @type {(d: Api["Delivery"]) => boolean} */
export const mayPreempt = (d) => d.state === "DELIVERY_STATE_ACCEPTED" && supports("preempt") && reviews(d);

/** @type {(d: Api["Delivery"]) => Content} */
export const messageLink = (d) => link([el("span.id", d.messageId), " ", brief(d.subject || d.step, 80)], "message", { id: d.messageId });

/** @type {(d: Api["Delivery"]) => Content} */
export const requeue = (d) =>
  action("Requeue", {
    title: `Requeue message ${d.messageId} for ${d.recipient}?`,
    detail: `It is offered again with all its attempts${word(d.state) === "dead" ? ", and keeps its checkpoint" : ""}.`,
    verb: "Requeue",
    async run() {
      const { requeued } = await command("Requeue", { deliveryId: d.id });
      return requeued ? `Requeued message ${d.messageId}.` : `Message ${d.messageId} was no longer ${word(d.state)}, so nothing changed.`;
    },
  });

/** @type {(d: Api["Delivery"]) => Content} */
export const cancel = (d) =>
  action("Cancel", {
    title: `Cancel message ${d.messageId} for ${d.recipient}?`,
    detail: "It ends, and so does all that waits for it or that it has spawned.",
    field: { label: "Reason" },
    verb: "Cancel it",
    async run(reason) {
      const { cancelled } = await command("Cancel", { deliveryId: d.id, reason });
      return cancelled ? `Cancelled message ${d.messageId}.` : `Message ${d.messageId} had already finished, so nothing changed.`;
    },
  });

/** @type {(d: Api["Delivery"]) => Content} */
export const preempt = (d) =>
  action("Preempt", {
    title: `Preempt message ${d.messageId} from ${d.holder}?`,
    detail: "Its fence stops working, the holder is told why, and the task is offered again.",
    field: { label: "Reason" },
    verb: "Preempt",
    async run(reason) {
      await command("Preempt", { deliveryId: d.id, fence: d.fence, reason });
      return `Took message ${d.messageId} from ${d.holder}.`;
    },
  });

/** @param {Api["RequeueRequest"]} selector */
async function requeueEach(selector) {
  // The address may change between two pages.
  const request = { ...selector, meta: { swarm: swarm() } };
  let [requeued, skipped] = [0, 0];
  const tally = () => `Requeued ${counted(requeued, "delivery", "deliveries")}`;
  try {
    for (let more = true; more;) {
      const reply = await command("Requeue", request);
      requeued += reply.requeued;
      // A node of the first release gives neither this count nor a token, and resumes where it left off.
      skipped += reply.skipped || 0;
      if (reply.nextPageToken) request.pageToken = reply.nextPageToken;
      more = reply.more;
    }
  } catch (error) {
    const { reason, message } = asRefusal(error);
    throw requeued > 0 ? new Refusal(reason, `${tally()}, and then stopped: ${message}`) : error;
  }
  return `${tally()}.${skipped ? ` ${number(skipped)} cannot run again.` : ""}`;
}

/**
 * Requeues the state that is shown. Any other list requeues dead and failed work, since the other final states were someone's decision.
 * @type {(what: string, counts: Api["Counts"], selector: Api["RequeueRequest"], shown: string) => Content}
 */
export function requeueAll(what, counts, selector, shown) {
  const countOf = (/** @type {string} */ state) => Number(counts[/** @type {keyof Api["Counts"]} */ (state)]);
  const states = (requeueable().includes(shown) ? [shown] : requeueable().slice(0, 2)).filter((state) => countOf(state) > 0);
  const [which, count] = [states.join(" and "), states.reduce((sum, state) => sum + countOf(state), 0)];
  return count > 0 && action(`Requeue all ${which} work`, {
    title: `Requeue all ${which} work of ${what}?`,
    detail: `That is ${counted(count, "delivery", "deliveries")} now. Each is offered again with all its attempts.`,
    verb: "Requeue all",
    run: () => requeueEach(supports("requeue-states") ? { ...selector, states: states.map(stateNamed) } : selector),
  });
}

/** @param {string} state */
export const stateNamed = (state) => /** @type {Api["DeliveryState"]} */ (`DELIVERY_STATE_${state.toUpperCase()}`);

/** @param {Api["Delivery"]} d */
export const stateOf = (d) => [
  stateBadge(d.state), d.availableIn && el("span.muted", ` ${word(d.state) === "suspended" ? "for up to" : "in"} ${span(seconds(d.availableIn))}`),
];

/** @type {(d: Api["Delivery"]) => Content} */
const rowAction = (d) => (mayPreempt(d) ? preempt(d) : mayRequeue(d) && wasOffered(d) && requeue(d));

/** @param {Api["Delivery"][]} deliveries */
export const deliveryTable = (deliveries) =>
  table(deliveries, (d) => d.id, {
    Message: messageLink,
    From: (d) => who(d.sender),
    To: (d) => who(d.recipient),
    State: stateOf,
    Since: (d) => since(d.stamps.at(-1)?.time),
    "#Attempt": (d) => (d.work ? d.attempt : none()),
    Holder: (d) => who(d.holder),
    ...(deliveries.some((d) => d.progressTime) && { "Last progress": (d) => [since(d.progressTime), " ", brief(d.note, 60)] }),
    ...(deliveries.some(rowAction) && { Actions: rowAction }),
  });
