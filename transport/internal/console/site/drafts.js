// Text that a person has typed and not sent. It is only in this tab's memory, and is discarded only if they confirm.
// If a sign-in expires or is revoked, the text is hidden until the same caller signs in again.

import { onSignInChange, signedIn } from "./session.js";
import { redraw } from "./signals.js";

/**
 * @typedef {object} Draft
 * @property {string} title What it is, such as "merge of conflict 12".
 * @property {string} address Where it was typed.
 * @property {string} text
 * @property {boolean} unsent Whether to ask before it goes.
 */

/** @type {Map<string, Draft>} */
const drafts = new Map();
let owner = signedIn()?.owner;

/** A tab with unsent text holds its owner's lock. Other tabs look for the lock, and steal it to discard the text. */
const lockPrefix = "ruche-drafts-";
/** @type {((value?: unknown) => void) | undefined} */
let unlock;

/** @type {(name: string) => Draft | undefined} */
export const draftNamed = (name) => drafts.get(name);
export const unsentDrafts = () => [...drafts].filter(([, draft]) => draft.unsent);

function changed() {
  const unsent = unsentDrafts().length > 0;
  if (unsent && !unlock) {
    const unlocked = new Promise((done) => {
      unlock = done;
    });
    navigator.locks.request(lockPrefix + owner, { mode: "shared" }, () => unlocked).catch(dropAll);
  } else if (!unsent) {
    unlock?.();
    unlock = undefined;
  }
  redraw();
}

/** @type {(name: string, draft: Draft) => void} */
export function keepDraft(name, draft) {
  drafts.set(name, draft);
  changed();
}

/** @param {string} name */
export function dropDraft(name) {
  drafts.delete(name);
  changed();
}

export function dropAll() {
  drafts.clear();
  changed();
}

/** Lists the callers who have unsent text in any tab. */
export async function draftOwners() {
  const { held = [] } = await navigator.locks.query();
  const names = held.map((lock) => lock.name ?? "").filter((name) => name.startsWith(lockPrefix));
  return names.map((name) => name.slice(lockPrefix.length));
}

/** Discards these callers' text in every tab. @param {string[]} owners */
export async function discardEverywhere(owners) {
  for (const each of new Set(owners)) await navigator.locks.request(lockPrefix + each, { steal: true }, () => {});
}

onSignInChange(() => {
  const next = signedIn()?.owner ?? owner;
  for (const [name, draft] of drafts) {
    if (next !== owner || !draft.unsent) drafts.delete(name);
  }
  owner = next;
  changed();
});

addEventListener("beforeunload", (event) => unsentDrafts().length > 0 && event.preventDefault());
