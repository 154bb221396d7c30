// Lists of deliveries, and the commands on them.

import { action } from "../act.js";
import { command } from "../api.js";
import { brief, counted, number, seconds, span } from "../format.js";
import { el } from "../html.js";
import { link, none, since, stateBadge, table, who } from "../parts.js";

/** @type {(d: Api["Delivery"]) => boolean} */
export const isDead = (d) => d.state === "DELIVERY_STATE_DEAD";

/** @type {(d: Api["Delivery"]) => Content} */
export const messageLink = (d) => link([el("span.id", d.messageId), " ", brief(d.subject || d.step, 80)], "message", { id: d.messageId });

/** @type {(d: Api["Delivery"]) => Content} */
export const requeue = (d) =>
  action("Requeue", {
    title: `Requeue message ${d.messageId} for ${d.recipient}?`,
    detail: "It is offered again with all its attempts, and keeps its checkpoint.",
    verb: "Requeue",
    async run() {
      const { requeued } = await command("Requeue", { deliveryId: d.id });
      return requeued ? `Requeued message ${d.messageId}.` : `Message ${d.messageId} was no longer dead, so nothing changed.`;
    },
  });

/** @type {(d: Api["Delivery"]) => Content} */
export const cancel = (d) =>
  action("Cancel", {
    title: `Cancel message ${d.messageId} for ${d.recipient}?`,
    detail: "It ends, and so does all that waits for it.",
    field: { label: "Reason" },
    verb: "Cancel it",
    async run(reason) {
      const { cancelled } = await command("Cancel", { deliveryId: d.id, reason });
      return cancelled ? `Cancelled message ${d.messageId}.` : `Message ${d.messageId} had already finished, so nothing changed.`;
    },
  });

/** @param {Api["RequeueRequest"]} selector */
async function requeueEach(selector) {
  let [request, requeued, skipped] = [selector, 0, 0];
  for (let more = true; more;) {
    const reply = await command("Requeue", request);
    requeued += reply.requeued;
    // A node of the first release gives neither this count nor a token, and goes on where it left off.
    skipped += reply.skipped || 0;
    if (reply.nextPageToken) request = { ...selector, pageToken: reply.nextPageToken };
    more = reply.more;
  }
  return `Requeued ${counted(requeued, "delivery", "deliveries")}.${skipped ? ` ${number(skipped)} cannot run again.` : ""}`;
}

/** @type {(what: string, counts: Api["Counts"], selector: Api["RequeueRequest"]) => Content} */
export function requeueAll(what, { dead, failed }, selector) {
  const which = Number(failed) > 0 ? "dead and failed" : "dead";
  return Number(dead) > 0 && action(`Requeue all ${which} work`, {
    title: `Requeue all ${which} work of ${what}?`,
    detail: `There is ${number(Number(dead) + Number(failed))} now. Each is offered again with all its attempts.`,
    verb: "Requeue all",
    run: () => requeueEach(selector),
  });
}

/** @param {Api["Delivery"]} d */
export const stateOf = (d) => [stateBadge(d.state), d.availableIn && el("span.muted", ` in ${span(seconds(d.availableIn))}`)];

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
    ...(deliveries.some(isDead) && { Actions: (d) => isDead(d) && requeue(d) }),
  });
