// What the caller may do, so that the page offers only permitted actions. The cluster still enforces the grants.

import { caller } from "./background.js";
import { isOperator, signedIn } from "./session.js";

/** Matches a pattern in which * is any run of characters, and ? is any one. A regular expression could take exponential time. */
function matches(/** @type {string[]} */ pattern, /** @type {string[]} */ text) {
  // fits[n] says whether the pattern so far matches the first n characters.
  let fits = [true, ...text.map(() => false)];
  for (const sign of pattern) {
    const [before, first] = [fits, fits.indexOf(true)];
    fits = before.map((_, n) => (sign === "*" ? first >= 0 && n >= first : n > 0 && before[n - 1] && (sign === "?" || sign === text[n - 1])));
  }
  return fits[text.length];
}

/** @type {(action: "READ" | "WRITE" | "REVIEW", kind: "agent:" | "queue:" | "key:", thing: string) => boolean} */
export function may(action, kind, thing) {
  if (isOperator()) return true;
  const patterns = (caller.value?.grants ?? []).filter((grant) => grant.action === `ACTION_${action}`).map((grant) => grant.pattern);
  return patterns.some((pattern) => pattern === "*" || (pattern.startsWith(kind) && matches([...pattern.slice(kind.length)], [...thing])));
}

/** Tells whether the caller is an agent, or reviews it. @type {(agent: string) => boolean} */
export const oversees = (agent) => agent === signedIn()?.agent || may("REVIEW", "agent:", agent);

/** @param {Api["Delivery"]} delivery */
export function reviews({ recipient, holder }) {
  if (!recipient.startsWith("queue:")) return may("REVIEW", "agent:", recipient);
  return may("REVIEW", "queue:", recipient.slice("queue:".length)) || (holder !== "" && may("REVIEW", "agent:", holder));
}

/** Tells whether the caller may cancel and requeue a delivery. @type {(delivery: Api["Delivery"]) => boolean} */
export const mayChange = (delivery) => oversees(delivery.sender) || reviews(delivery);

/** @type {(conflict: Api["Conflict"]) => boolean} */
export const mayKeep = ({ key, author }) => (key ? may("REVIEW", "key:", key) : may("REVIEW", "agent:", author));

/** A proposal's author needed no grant on the key, so reviewing the author does not give access to the key. @type {(action: "READ" | "WRITE", conflict: Api["Conflict"]) => boolean} */
const opensKey = (action, { key, kind }) => may(action, "key:", key) || (kind !== "CONFLICT_KIND_PROPOSED" && may("REVIEW", "key:", key));

/** @type {(conflict: Api["Conflict"]) => boolean} */
export const mayReadKey = (conflict) => opensKey("READ", conflict);

/** @type {(conflict: Api["Conflict"]) => boolean} */
export const mayWriteKey = (conflict) => conflict.key !== "" && mayKeep(conflict) && opensKey("WRITE", conflict);

/** Tells whether the cluster's feature level has a feature. @type {(feature: string) => boolean} */
export const supports = (feature) => caller.value?.features.includes(feature) ?? false;
