// One agent: what it holds, and what it has been sent.

import { nameIn } from "../address.js";
import { ifAllowed, page } from "../api.js";
import { grantText } from "../format.js";
import { el } from "../html.js";
import { Refusal } from "../nodes.js";
import { empty, facts, heading, pager, section, since, tabs } from "../components.js";
import { agentState, leaseOf } from "./agents.js";
import { claimTable } from "./claims.js";
import { deliveryTable } from "./deliveries.js";

/** @type {[string, string][]} */
const lists = [["", "Unfinished"], ["all", "All received"], ["sent", "Sent, unfinished"], ["allSent", "All sent"]];

/** @type {(list: Api["ListDeliveriesResponse"] | undefined, pageName: string, otherwise: string) => Content} */
function deliveries(list, pageName, otherwise) {
  if (!list) return empty("Only the agent and its reviewers see these.");
  return [list.deliveries.length > 0 ? deliveryTable(list.deliveries) : empty(otherwise), pager(pageName, list.nextPageToken)];
}

/** @type {View} */
export async function agent(query) {
  const [name, list] = [nameIn(query, "agent"), query.get("list") ?? ""];
  const [found, claims, held, listed] = await Promise.all([
    page("ListAgents", { prefix: name, limit: 1 }),
    // This refuses a name that does not exist, and suggests others.
    page("ListClaims", { agent: name, limit: 20, pageToken: query.get("claimsPage") ?? "" }),
    ifAllowed(page("ListDeliveries", { agent: name, held: true, limit: 20, pageToken: query.get("workPage") ?? "" })),
    ifAllowed(page("ListDeliveries", {
      agent: name, all: list.startsWith("all"), sent: /sent/i.test(list), limit: 50, pageToken: query.get("page") ?? "",
    })),
  ]);
  const [shown] = found.agents;
  if (shown?.name !== name.toLowerCase()) throw new Refusal("NOT_FOUND", `there is no agent “${name}”`);
  return () => [
    heading(shown.name, agentState(shown)),
    facts({
      Instance: shown.lease?.instance,
      Lease: leaseOf(shown),
      "Last progress": since(shown.activity?.progressTime),
      Serves: shown.lease?.queues.join(", "),
      Groups: shown.groups.join(", "),
      Grants: shown.grants.length > 0 ? shown.grants.map((grant) => [el("code", grantText(grant)), " "]) : "none",
    }),
    section("Work that it holds", deliveries(held, "workPage", "It holds no work.")),
    section("Claims", claims.claims.length > 0 ? claimTable(claims.claims) : empty("It holds no claims."), pager("claimsPage", claims.nextPageToken)),
    section("Deliveries", tabs("list", lists, list), deliveries(listed, "page", "There are none.")),
  ];
}
