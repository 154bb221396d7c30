// What a swarm stores, against its quotas, and for how long.

import { swarm } from "../address.js";
import { ask } from "../api.js";
import { seconds, size, span } from "../format.js";
import { supports } from "../grants.js";
import { facts, section } from "../components.js";
import { swarms } from "../background.js";
import { isOperator } from "../session.js";

/** Only an operator can read what a swarm uses. Below feature level 2, history has no quota of its own. */
export const readLimits = async () => (isOperator() && supports("history") ? (await ask("GetCaller", {})).limits : undefined);

/** @param {Api["Limits"] | undefined} limits */
export function storage(limits) {
  const used = swarms.value?.find((each) => each.name === swarm());
  if (!limits || !used) return undefined;
  const [retention, least] = [seconds(limits.retention), seconds(limits.minRetention)];
  return section("Storage", facts({
    "Live state, in memory": `${size(used.stateBytes)} of ${size(limits.stateBytes)}`,
    "History, on disk": `${size(used.historyBytes)} of ${size(limits.historyBytes)}`,
    "Receipts, on disk": `${size(used.receiptBytes)} of ${size(limits.receiptBytes)}`,
    Retention: span(retention) + (least < retention ? `, or ${span(least)} once history is half full` : ""),
  }));
}
