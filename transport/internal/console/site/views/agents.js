// Every agent, with those that are stalled first.

import { hrefWith } from "../address.js";
import { page } from "../api.js";
import { brief, seconds, span } from "../format.js";
import { el } from "../html.js";
import { amount, badge, empty, heading, none, pager, section, since, table, tabs, who } from "../components.js";

/** How long work may go without progress before it is pointed out, as in "ruche status". */
export const stalledSeconds = 60;

/** @type {(agent: Api["Agent"], after: number) => boolean} */
const isStalled = ({ activity }, after) => activity?.stalledFor !== undefined && seconds(activity.stalledFor) >= after;

/** @type {(agent: Api["Agent"], after?: number) => Content} */
export function agentState(agent, after = stalledSeconds) {
  if (agent.revoked) return badge("plain", "revoked");
  if (agent.tokenHeld) return badge("warn", "token held");
  if (isStalled(agent, after)) return badge("bad", `stalled for ${span(seconds(agent.activity?.stalledFor))}`);
  if (agent.activity?.work) return badge("busy", "working");
  return agent.lease || agent.activity?.claims ? badge("good", "alive") : badge("plain", "away");
}

/** @type {(agent: Api["Agent"]) => Content} */
export function leaseOf({ lease, activity }) {
  if (lease) return [`${span(seconds(lease.remaining))} left `, el("span.muted", `(id ${lease.id})`)];
  return activity?.work || activity?.claims ? "detached" : none();
}

/** @type {(list: Api["Agent"][], after: number) => Content} */
const agentTable = (list, after) =>
  table(list, (agent) => agent.name, {
    Agent: (agent) => who(agent.name),
    State: (agent) => agentState(agent, after),
    Instance: (agent) => brief(agent.lease?.instance ?? "", 48) || none(),
    Lease: leaseOf,
    "Last progress": (agent) => since(agent.activity?.progressTime),
    "#Work": (agent) => amount(agent.activity?.work ?? 0),
    "#Claims": (agent) => amount(agent.activity?.claims ?? 0),
    "#Unfinished": ({ activity }) => (activity?.unfinished === undefined ? none() : amount(activity.unfinished)),
  }, (agent) => isStalled(agent, after));

/** @param {string} prefix */
function filter(prefix) {
  /** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
  const onSubmit = (event) => {
    event.preventDefault();
    location.hash = hrefWith({ prefix: String(new FormData(event.currentTarget).get("prefix")).trim(), page: "", stalledPage: "" });
  };
  // The field is set only when the address changes, or each refresh would undo typing.
  /** @param {HTMLInputElement | null} field */
  const ref = (field) => {
    if (field && field.dataset.prefix !== prefix) [field.value, field.dataset.prefix] = [prefix, prefix];
  };
  return el("form.filter", { onSubmit },
    el("input", { name: "prefix", type: "search", ref, autocomplete: "off", placeholder: "Name begins with", "aria-label": "Name begins with" }), el("button", "Filter"));
}

/** @param {URLSearchParams} query */
function stalledAfter(query) {
  const given = query.get("stalled") ?? "";
  return /^[1-9]\d{0,8}$/.test(given) ? Number(given) : stalledSeconds;
}

/** @type {View} */
export async function agents(query) {
  const [prefix, after] = [query.get("prefix") ?? "", stalledAfter(query)];
  const [stalled, all] = await Promise.all([
    page("ListAgents", { prefix, stalledFor: `${after}s`, limit: 10, pageToken: query.get("stalledPage") ?? "" }),
    page("ListAgents", { prefix, limit: 50, pageToken: query.get("page") ?? "" }),
  ]);
  const [live, revoked] = [all.agents.filter((agent) => !agent.revoked), all.agents.filter((agent) => agent.revoked)];
  const nobody = prefix ? empty(`No agent's name begins with “${prefix}”.`) : empty("There are no agents yet. Add one:", "ruche agent add alice");
  return () => [
    heading("Agents", filter(prefix)),
    section("Stalled",
      el("div.choice", "Holding work, with no progress for", tabs("stalled", [["10", "10s"], ["60", "1m"], ["600", "10m"], ["3600", "1h"]], String(after))),
      stalled.agents.length > 0 ? agentTable(stalled.agents, after) : empty("Nobody is stalled."),
      pager("stalledPage", stalled.nextPageToken)),
    section("All agents",
      live.length > 0 && agentTable(live, after),
      // The overview does not count these.
      revoked.length > 0 && el("p.muted", "Revoked: ", revoked.map((agent, i) => [i > 0 && ", ", who(agent.name)])),
      all.agents.length === 0 && nobody,
      pager("page", all.nextPageToken)),
  ];
}
