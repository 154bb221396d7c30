// The page's address (its URL fragment), which names the view, the swarm and the view's filters.

import { Refusal } from "./nodes.js";
import { signedIn } from "./session.js";

/** Reads an address such as #/agent?name=alice. */
export function route() {
  const [, view = "", query = ""] = /^#\/([^?]*)\??(.*)$/.exec(location.hash) ?? [];
  return { view, query: new URLSearchParams(query) };
}

export const swarm = () => signedIn()?.swarm ?? (route().query.get("swarm") || "default");

/** Makes an address, in the current swarm unless the query names another. @type {(view: string, query?: Record<string, string>) => string} */
export function href(view, query = {}) {
  const given = Object.entries({ swarm: swarm(), ...query }).filter(([name, value]) => value && (name !== "swarm" || value !== "default"));
  return `#/${view}${given.length > 0 ? "?" : ""}${new URLSearchParams(given)}`;
}

/** Makes this view's address, with some of its query changed. @type {(change: Record<string, string>) => string} */
export const hrefWith = (change) => href(route().view, { ...Object.fromEntries(route().query), ...change });

/** Takes a list back to its first page. @param {string} token */
export function forgetPage(token) {
  for (const [name, value] of route().query) {
    if (/page$/i.test(name) && value === token) history.replaceState(history.state, "", hrefWith({ [name]: "" }));
  }
}

/** Tells whether some text is a valid id for the API. @type {(text: string) => boolean} */
export const isId = (text) => /^[1-9]\d*$/.test(text) && BigInt(text) < 2n ** 64n;

/** Returns the id in an address. @type {(query: URLSearchParams, what: string) => string} */
export function idIn(query, what) {
  const id = query.get("id") ?? "";
  if (!isId(id)) throw new Refusal("NOT_FOUND", `there is no ${what} “${id}”; an id is a number, such as 12`);
  return id;
}

/** Returns the name in an address. @type {(query: URLSearchParams, what: string) => string} */
export function nameIn(query, what) {
  const name = query.get("name");
  if (!name) throw new Refusal("NOT_FOUND", `this address names no ${what}`);
  return name;
}

/**
 * An address names jobs and agents, and a page cannot erase the tab's history. So each entry is marked
 * with the caller who saw it, and is blanked when anyone else comes to it.
 */
export function claimAddress() {
  const owner = signedIn()?.owner ?? null;
  if (history.state === owner) return;
  history.replaceState(owner, "", history.state === null ? location.href : "#/");
}
