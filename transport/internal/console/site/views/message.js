// One message: each delivery's states, its attempts, its output, its inputs and children, and what blocks what.

import { idIn } from "../address.js";
import { ask, page } from "../api.js";
import { downloadButton, readOutput } from "../download.js";
import { amounts, brief, seconds, size, span, word } from "../format.js";
import { mayChange, oversees, supports } from "../grants.js";
import { el } from "../html.js";
import { asRefusal } from "../nodes.js";
import { at, badge, facts, heading, link, none, pager, section, since, stateBadge, table, verbatim, who } from "../components.js";
import { attachmentNames, attachmentTable } from "./attachments.js";
import { cancel, deliveryTable, mayPreempt, mayRequeue, preempt, requeue, stateOf, wasOffered } from "./deliveries.js";

const messagePath = ["pending", "delivered", "read", "acknowledged"];
const workPath = [...messagePath, "accepted", "completed"];

/** @param {Api["Delivery"]} d */
function path(d) {
  const [usual, now] = [d.work ? workPath : messagePath, word(d.state)];
  const stamps = new Map(d.stamps.map((stamp) => [word(stamp.state), stamp]));
  const states = usual.includes(now) ? usual : ["blocked", "suspended"].includes(now) ? [now, ...usual] : [...usual.filter((state) => state !== "completed"), now];
  return el("ol.path", states.map((state) => {
    const stamp = stamps.get(state);
    const kind = !usual.includes(state) ? ".off" : !stamp ? "" : stamp.implied ? ".implied" : ".reached";
    return el(`li${kind}`, { "aria-current": state === now && "step" }, el("b", state), " ", stamp && at(stamp.time), stamp?.implied && el("span", " implied"));
  }));
}

/** @param {Api["Attempt"][]} history */
const attempts = (history) =>
  table(history, (a) => a.fence, {
    "Earlier attempt": (a) => a.number,
    Agent: (a) => who(a.agent),
    Instance: (a) => a.instance || none(),
    Started: (a) => at(a.startTime),
    Ended: (a) => at(a.endTime),
    Cause: (a) => a.cause,
  });

/** @type {(d: Api["Delivery"]) => boolean} */
const isUnfinished = (d) => ["blocked", "suspended", "dead", ...(d.work ? workPath : messagePath).slice(0, -1)].includes(word(d.state));

/** @type {(d: Api["Delivery"]) => boolean} */
const hasGivenUp = (d) => ["failed", "cancelled", "declined", "expired"].includes(word(d.state));

const maxPrerequisites = 20;

/** Finds a prerequisite that must be requeued before a message can run. @param {Api["Message"]} m */
async function failedPrerequisite(m) {
  for (const id of m.after.slice(0, maxPrerequisites)) {
    try {
      const { deliveries } = await ask("GetMessage", { messageId: id });
      if (deliveries.some(hasGivenUp)) return id;
    } catch (error) {
      if (asRefusal(error).reason !== "NOT_FOUND") throw error;
    }
  }
  return undefined;
}

/** @type {(d: Api["Delivery"], obstacle: string | undefined) => Content} */
function actions(d, obstacle) {
  if (obstacle && hasGivenUp(d) && !wasOffered(d)) {
    return el("span.muted", "It cannot run until ", link(`message ${obstacle}`, "message", { id: obstacle }), " is requeued.");
  }
  return [mayRequeue(d) && requeue(d), mayPreempt(d) && preempt(d), isUnfinished(d) && mayChange(d) && cancel(d)];
}

// A view is read again every second, so it shows only the end of a long output.
const outputShownBytes = 32 * 1024;

/** @param {Api["Delivery"]} d */
const readLatestOutput = (d) => readOutput(d, Math.max(0, Number(d.outputBytes) - outputShownBytes));

/** @type {(d: Api["Delivery"], latest: string) => Content} */
const output = (d, latest) => [
  el("h4", "Output"),
  el("div.output", verbatim(latest)),
  Number(d.outputBytes) > outputShownBytes && el("p.buttons",
    el("span.muted", `This is the last ${size(outputShownBytes)} of ${size(d.outputBytes)}.`),
    downloadButton("Download all", `output-${d.id}.txt`, () => readOutput(d, 0))),
];

/** @type {(d: Api["Delivery"], obstacle: string | undefined, latestOutput: string) => Content} */
const delivery = (d, obstacle, latestOutput) =>
  el("article", { key: d.id, "aria-label": `Delivery to ${d.recipient}` },
    el("div.heading", el("h3", who(d.recipient)), el("span", stateOf(d)), el("div.buttons", actions(d, obstacle))),
    path(d),
    facts({
      Delivery: d.id,
      Attempt: d.work && d.attempt,
      Holder: d.holder && who(d.holder),
      Fence: d.fence !== "0" && d.fence,
      "Time left": d.attemptRemaining && span(seconds(d.attemptRemaining)),
      "Last progress": d.progressTime && [since(d.progressTime), " ", d.note],
      Usage: amounts(d.usage),
    }),
    (d.result || d.resultAttachments?.length > 0) && [el("h4", "Result"), d.result && verbatim(d.result), attachmentTable(d.resultAttachments)],
    latestOutput && output(d, latestOutput),
    d.checkpoint && [el("h4", "Checkpoint"), verbatim(d.checkpoint)],
    d.history.length > 0 && attempts(d.history));

/** @type {(title: string, list: Api["ListDeliveriesResponse"], pageName: string) => Content} */
const linked = (title, list, pageName) => {
  const pages = pager(pageName, list.nextPageToken);
  return (list.deliveries.length > 0 || pages) && section(title, deliveryTable(list.deliveries), pages);
};

/** @type {(input: Api["Input"]) => Content} */
const inputLink = (input) => link([el("span.id", input.messageId), " ", brief(input.step, 80)], "message", { id: input.messageId });

/** Shows each result in full, since a person may be about to approve it. @type {(list: Api["ListInputsResponse"], of: Api["Delivery"]) => Content} */
function inputs(list, of) {
  const pages = pager("inputsPage", list.nextPageToken);
  return (list.inputs.length > 0 || pages) && section("Inputs", list.inputs.map((input) =>
    el("article", { key: `${input.messageId}/${input.deliveryId}`, "aria-label": `Input ${input.messageId}` },
      el("div.heading", el("h3", inputLink(input)), input.deliveryId === "0" ? badge("plain", "dropped") : stateBadge(input.state)),
      input.result && verbatim(input.result),
      attachmentTable(input.attachments, of.id))), pages);
}

/** @param {Api["ListChildrenResponse"]} list */
function children(list) {
  const pages = pager("childrenPage", list.nextPageToken);
  return (list.children.length > 0 || pages) && section("Children", table(list.children, (child) => child.deliveryId, {
    Message: inputLink,
    To: (child) => who(child.recipient),
    State: (child) => stateBadge(child.state),
    Result: (child) => `${brief(child.result)} ${attachmentNames(child.attachments)}`.trim() || none(),
  }), pages);
}

/**
 * Reads the inputs and children of a message's first delivery. Every recipient has the same prerequisites.
 * @type {(query: URLSearchParams, d: Api["Delivery"] | undefined) => Promise<[Api["ListInputsResponse"], Api["ListChildrenResponse"]] | undefined>}
 */
async function readTree(query, d) {
  if (!d || !supports("task-trees")) return undefined;
  return Promise.all([
    page("ListInputs", { deliveryId: d.id, limit: 10, pageToken: query.get("inputsPage") ?? "" }),
    page("ListChildren", { deliveryId: d.id, limit: 25, pageToken: query.get("childrenPage") ?? "" }),
  ]);
}

/** @type {View} */
export async function message(query) {
  const id = idIn(query, "message");
  const found = await ask("GetMessage", { messageId: id, limit: 25, pageToken: query.get("page") ?? "" });
  const [before, after, tree, outputs] = await Promise.all([
    page("ListDeliveries", { blocking: id, limit: 10, pageToken: query.get("beforePage") ?? "" }),
    page("ListDeliveries", { blockedBy: id, limit: 10, pageToken: query.get("afterPage") ?? "" }),
    readTree(query, found.deliveries[0]),
    Promise.all(found.deliveries.map(readLatestOutput)),
  ]);
  const m = /** @type {Api["Message"]} */ (found.message);
  const jobSender = m.jobSender || m.sender;
  const obstacle = found.deliveries.some((d) => hasGivenUp(d) && !wasOffered(d)) ? await failedPrerequisite(m) : undefined;
  return () => [
    heading(`Message ${m.id}`, m.work && badge("plain", "work")),
    m.subject && el("p.subject", m.subject),
    facts({
      From: [who(m.sender), m.senderInstance && el("span.muted", ` ${m.senderInstance}`)],
      To: m.to.slice(0, 10).join(", ") + (m.to.length > 10 ? ", …" : ""),
      Sent: at(m.createTime),
      Job: m.job && (oversees(jobSender) ? link(m.job, "job", { name: m.job, sender: jobSender }) : m.job),
      Step: m.step,
      Priority: m.priority,
      "Fairness key": m.fairnessKey,
      Cost: Number(m.cost) > 0 && m.cost,
      "Most attempts": m.work && m.maxAttempts,
      "Content type": m.contentType,
      "Correlation id": m.correlationId,
    }),
    m.body && verbatim(m.body),
    attachmentTable(m.attachments),
    tree && inputs(tree[0], found.deliveries[0]),
    section("Recipients", found.deliveries.map((d, i) => delivery(d, obstacle, outputs[i])), pager("page", found.nextPageToken)),
    tree && children(tree[1]),
    linked("It waits for", before, "beforePage"),
    linked("It blocks", after, "afterPage"),
  ];
}
