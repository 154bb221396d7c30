// Who is signed in. All tabs share one sign-in, and nothing that a tab has read may be kept after it ends.
// A reload would clear the page, but needs a node. So a module keeps what it reads in perSignIn or in a Poll.

import { refresh } from "./signals.js";

/**
 * @typedef {object} SignIn
 * @property {string} token
 * @property {string} [agent] With none, it is the operator's.
 * @property {string} [swarm]
 * @property {string} owner A hash that is the same for all sign-ins of one caller.
 * @property {number} endsAt By this browser's clock.
 */

/** @typedef {{ token: string, signal?: AbortSignal }} Credentials The signal fires when the sign-in ends. */

const key = "ruche-sign-in";

/** @returns {SignIn | undefined} */
function stored() {
  const text = localStorage.getItem(key);
  // The first release stored neither of these.
  return text ? { owner: "unknown", endsAt: Infinity, ...JSON.parse(text) } : undefined;
}

let current = stored();
let ended = new AbortController();

/** @type {(() => void)[]} */
const listeners = [];

export const signedIn = () => current;
export const isOperator = () => current?.agent === undefined;

/** @type {() => Credentials} */
export const credentials = () => ({ token: current?.token ?? "", signal: ended.signal });

/** @param {() => void} listener */
export function onSignInChange(listener) {
  listeners.push(listener);
}

/** Makes state that resets to its initial values whenever the sign-in changes. @type {<State extends object>(make: () => State) => State} */
export function perSignIn(make) {
  const state = make();
  onSignInChange(() => Object.assign(state, make()));
  return state;
}

/** Reloads the stored sign-in, which another tab may have changed. */
export function followSignIn() {
  const next = stored();
  if (next?.token === current?.token) return;
  current = next;
  ended.abort();
  ended = new AbortController();
  for (const listener of listeners) listener();
  refresh();
}

/** @param {SignIn | undefined} signIn */
export function keepSignIn(signIn) {
  if (signIn) localStorage.setItem(key, JSON.stringify(signIn));
  else localStorage.removeItem(key);
  followSignIn();
}
