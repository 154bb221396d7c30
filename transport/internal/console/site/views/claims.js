// Claims, and taking one from its holder.

import { action } from "../dialog.js";
import { command } from "../api.js";
import { brief, counted } from "../format.js";
import { el } from "../html.js";
import { none, since, table, who } from "../components.js";
import { isOperator } from "../session.js";

const maxResources = 5;

/** @param {Api["Claim"]} claim */
const resources = (claim) => [
  claim.resources.slice(0, maxResources).map((r) => [el("code", brief(r.resource)), r.shared ? " (shared) " : " "]),
  claim.resources.length > maxResources && `and ${counted(claim.resources.length - maxResources, "other")} `,
];

/** @param {Api["Claim"]} claim */
const forceRelease = (claim) =>
  action("Force release", {
    title: `Force-release ${claim.agent}'s claim ${claim.fence}?`,
    detail: ["This frees ", resources(claim), "at once. Its fence stops working, and the holder is told why."],
    field: { label: "Reason", required: true },
    verb: "Force release",
    async run(reason) {
      await command("ForceRelease", { fence: claim.fence, reason });
      return `Released ${claim.agent}'s claim ${claim.fence}.`;
    },
  });

/** @param {Api["Claim"][]} claims */
export const claimTable = (claims) =>
  table(claims, (claim) => claim.fence, {
    Resources: resources,
    Holder: (claim) => who(claim.agent),
    Reason: (claim) => brief(claim.reason) || none(),
    Since: (claim) => since(claim.createTime),
    "#Fence": (claim) => claim.fence,
    ...(isOperator() && { Actions: forceRelease }),
  });
