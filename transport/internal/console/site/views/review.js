// What needs a person's decision: paused jobs, conflicts and authority requests. It also lists the claims, which may be blocking an agent.

import { action } from "../dialog.js";
import { command, page } from "../api.js";
import { brief, grantText, word } from "../format.js";
import { supports } from "../grants.js";
import { el } from "../html.js";
import { badge, empty, heading, link, named, none, pager, section, since, table, who } from "../components.js";
import { attachmentNames } from "./attachments.js";
import { isOperator } from "../session.js";
import { claimTable } from "./claims.js";
import { whyPaused } from "./queues.js";

/** @param {Api["Job"][]} jobs */
const pausedTable = (jobs) =>
  table(jobs, (job) => `${job.sender}/${job.name}`, {
    Job: (job) => named(job.name, "job", { name: job.name, sender: job.sender }),
    Sender: (job) => who(job.sender),
    Why: whyPaused,
    "To go on": (job) => el("code", job.overBudget.length > 0 ? `ruche job set JOB --budget ${job.overBudget[0]}=AMOUNT` : "ruche job resume JOB"),
  });

/** @param {Api["Conflict"][]} conflicts */
const conflictTable = (conflicts) =>
  table(conflicts, (c) => c.id, {
    Conflict: (c) => link([el("span.id", c.id), " ", c.key ? brief(c.key) : "a late result"], "conflict", { id: c.id }),
    Kind: (c) => badge("warn", word(c.kind)),
    Author: (c) => who(c.author),
    Proposed: (c) => (c.delete ? "to delete it" : [c.proposed && el("code", brief(c.proposed, 60)), " ", attachmentNames(c.attachments)]),
    Since: (c) => since(c.createTime),
  });

/** @type {(request: Api["AuthorityRequest"], approve: boolean) => Content} */
function decide(request, approve) {
  const verb = approve ? "Approve" : "Deny";
  return action(verb, {
    title: `${verb} ${request.agent}'s request ${request.id}?`,
    detail: [`${request.agent} ${approve ? "gets" : "does not get"} the grant `, el("code", grantText(request)), "."],
    field: { label: "Note to the agent" },
    verb,
    async run(note) {
      await command("DecideAuthority", { requestId: request.id, state: approve ? "REQUEST_STATE_APPROVED" : "REQUEST_STATE_DENIED", note });
      return `${approve ? "Approved" : "Denied"} ${brief(grantText(request))} for ${request.agent}.`;
    },
  });
}

/** @param {Api["AuthorityRequest"][]} requests */
const requestTable = (requests) =>
  table(requests, (r) => r.id, {
    Agent: (r) => who(r.agent),
    "Asks for": (r) => el("code", grantText(r)),
    Reason: (r) => r.reason || (r.stated ? "A workload states it." : none()),
    Since: (r) => since(r.createTime),
    ...(isOperator() && { Actions: (r) => el("div.buttons", decide(r, true), decide(r, false)) }),
  });

/** @type {View} */
export async function review(query) {
  /** @param {string} name */
  const paged = (name) => ({ limit: 20, pageToken: query.get(name) ?? "" });
  const [open, asked, held, paused] = await Promise.all([
    page("ListConflicts", { brief: true, ...paged("page") }),
    page("ListAuthorityRequests", paged("requestsPage")), page("ListClaims", paged("claimsPage")),
    supports("budgets") ? page("ListJobs", { paused: true, ...paged("jobsPage") }) : undefined,
  ]);
  return () => [
    heading("Review"),
    !isOperator() && el("p.muted", "You see what your grants let you review. Only an operator decides requests and releases claims."),
    paused && (paused.jobs.length > 0 || pager("jobsPage", paused.nextPageToken)) &&
      section("Paused jobs", pausedTable(paused.jobs), pager("jobsPage", paused.nextPageToken)),
    section("Conflicts",
      open.conflicts.length > 0 ? conflictTable(open.conflicts) : empty("None. A write that loses its compare-and-swap is kept here for you."),
      pager("page", open.nextPageToken)),
    section("Authority requests",
      asked.requests.length > 0 ? requestTable(asked.requests) : empty("None. An agent asks with:", "ruche authority request 'review=key:*' --as alice"),
      pager("requestsPage", asked.nextPageToken)),
    section("Claims",
      held.claims.length > 0 ? claimTable(held.claims) : empty("Nobody holds one. An agent takes one with:", "ruche claim path:src --as alice"),
      pager("claimsPage", held.nextPageToken)),
  ];
}
