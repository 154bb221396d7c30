// The cluster's health, the swarm's throughput, and what needs a person.

import { href, swarm } from "../address.js";
import { ask, page, read } from "../api.js";
import { brief, number, seconds, span, word } from "../format.js";
import { el } from "../html.js";
import { at, badge, empty, heading, link, none, section, stateBadge, table, who } from "../components.js";
import { plot } from "../plot.js";
import { series, status, summary } from "../background.js";
import { isOperator } from "../session.js";
import { stalledSeconds } from "./agents.js";
import { readLimits, storage } from "./storage.js";

const eventsShown = 8;
const maxStalled = 100;

/** @type {(label: string, value: Content, tone?: string | false, view?: string) => Content} */
const tile = (label, value, tone, view) =>
  el(`${view ? "a" : "div"}.tile${tone ? `.${tone}` : ""}`, { href: view && href(view) }, el("span", label), " ", el("b", value));

/** @param {Api["GetStatusResponse"]} cluster */
const nodes = (cluster) =>
  table(cluster.nodes, (node) => node.id, {
    Node: (node) => el("b", node.name),
    Role: (node) => (node.name === cluster.coordinator ? "coordinator" : word(node.role)) + (node.voter ? "" : ", not a voter"),
    Health: (node) => (node.healthy ? badge("good", "healthy") : badge("bad", "unhealthy")),
    "#Lag": (node) => (node.lag === undefined ? none() : number(node.lag)),
    "Last contact": (node) => (node.lastContact ? `${span(seconds(node.lastContact))} ago` : none()),
    Address: (node) => node.url,
    Version: (node) => brief(node.version, 24),
  }, (node) => !node.healthy);

/** @param {Api["DescribeResponse"] | undefined} contract What an agent may know of the cluster. */
function clusterPart(contract) {
  const cluster = status.value;
  // A node that has no coordinator always answers late, because it first waits for an election.
  const overdue = status.late && cluster?.coordinator;
  if (cluster && (status.failure || overdue)) return section("Cluster", el("p.notice.bad", "The nodes' health is unknown until one of them answers."));
  if (!cluster) {
    return contract && section("Cluster",
      el("div.tiles", tile("Coordinator", contract.header.coordinator), tile("Epoch", contract.header.epoch), tile("Nodes", contract.endpoints.length)),
      el("p.muted", "Only an operator sees the nodes' health."));
  }
  const healthy = cluster.nodes.filter((node) => node.healthy).length;
  return section("Cluster",
    cluster.alarms.map((alarm) => el("p.notice.bad", alarm)),
    !cluster.coordinator && el("p.notice.bad", `There is no coordinator, as ${cluster.answeredBy} sees it. Start the nodes that are down.`),
    el("div.tiles",
      tile("Coordinator", cluster.coordinator || "none", !cluster.coordinator && "bad"),
      tile("Epoch", cluster.epoch),
      tile("Healthy nodes", `${healthy} of ${cluster.nodes.length}`, healthy < cluster.nodes.length && "warn"),
      tile("Failures it can take", cluster.failureTolerance, cluster.failureTolerance === 0 && "warn")),
    nodes(cluster));
}

/** @param {Api["ListAgentsResponse"] | undefined} stalled */
function swarmPart(stalled) {
  const counts = summary.value;
  if (!counts) return !isOperator() && section(`Swarm ${swarm()}`, empty("Its counts and plots need review on everything:", "ruche authority request 'review=*'"));
  /** @type {(label: string, count: string, tone: string, view: string) => Content} */
  const need = (label, count, tone, view) => tile(label, number(count), Number(count) > 0 && tone, view);
  return section(`Swarm ${swarm()}`,
    el("div.tiles",
      tile("Agents", number(counts.agents), false, "agents"),
      tile("Stalled agents", stalled ? `${stalled.agents.length}${stalled.nextPageToken && "+"}` : "–", !!stalled?.agents.length && "bad", "agents"),
      need("Dead work", counts.counts.dead, "bad", "queues"),
      need("Open conflicts", counts.openConflicts, "warn", "review"),
      need("Authority requests", counts.pendingRequests, "warn", "review"),
      Number(counts.pausedJobs) > 0 && need("Paused jobs", counts.pausedJobs, "warn", "review"),
      tile("Claims", number(counts.claims), false, "review")),
    counts.agents === "0" && empty("It has no agents yet. Add one:", "ruche agent add alice"),
    el("div.plots",
      plot("Throughput", "deliveries/s", { sent: series.sent, finished: series.finished }),
      plot("Backlog", "deliveries", { backlog: series.backlog, accepted: series.accepted }),
      plot("Latency", "ms", { ...(isOperator() && { commit: series.commit }), "read from here": series.read })));
}

/** @param {Api["Event"]} event */
function objectOf(event) {
  if (event.conflictId !== "0") return link(`conflict ${event.conflictId}`, "conflict", { id: event.conflictId });
  if (event.messageId !== "0") return link(`message ${event.messageId}`, "message", { id: event.messageId });
  return event.key ? el("code", brief(event.key)) : who(event.agent);
}

/** @param {Api["Event"][]} events */
const eventsPart = (events) =>
  section("Latest events", events.length === 0 ? empty("There are none to show. Send some work:", "ruche send queue:demo --body hello") :
    table(events, (event) => event.revision, {
      Time: (event) => at(event.time),
      Event: (event) => (event.type === "EVENT_TYPE_DELIVERY_CHANGED" ? ["delivery ", stateBadge(event.state)] : word(event.type)),
      About: objectOf,
      By: (event) => who(event.actor),
      Cause: (event) => brief(event.cause) || none(),
    }));

// An agent may not see them all, so this reaches back further than it shows.
const latestEvents = async () => (await ask("ListEvents", { back: isOperator() ? eventsShown : 200, limit: 200 })).events.slice(-eventsShown).reverse();

/** @type {View} */
export async function overview() {
  const [contract, stalled, events, limits] = await Promise.all([
    isOperator() ? undefined : read("Describe", {}),
    page("ListAgents", { stalledFor: `${stalledSeconds}s`, limit: maxStalled }),
    latestEvents(),
    readLimits(),
  ]);
  return () => [heading("Overview"), clusterPart(contract), swarmPart(stalled), storage(limits), eventsPart(events)];
}

/** Any node reports what it knows of the cluster, even without a quorum. */
export const overviewWithoutQuorum = () => [heading("Overview"), clusterPart(undefined)];
