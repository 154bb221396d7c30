// Exchanges a code, or a pasted token, for a token that only reads and reviews.

import { askToConfirm, dialog } from "./dialog.js";
import { command, retryUntilAnswered } from "./api.js";
import { discardEverywhere, draftOwners, dropAll, unsentDrafts } from "./drafts.js";
import { sentence } from "./format.js";
import { el } from "./html.js";
import { asRefusal, Refusal } from "./nodes.js";
import { followSignIn, keepSignIn, perSignIn, signedIn } from "./session.js";
import { redraw, refresh } from "./signals.js";

const lifetimeMs = 12 * 60 * 60 * 1000;

const page = perSignIn(() => ({ problem: "" }));
let busy = false;

export const isSigningIn = () => busy;

function newSecret() {
  const letters = "abcdefghijklmnopqrstuvwxyz234567";
  return `ruche_${Array.from(crypto.getRandomValues(new Uint8Array(26)), (byte) => letters[byte % 32]).join("")}`;
}

/** @param {string} secret */
async function hashOf(secret) {
  const hash = await crypto.subtle.digest("SHA-256", new TextEncoder().encode(secret));
  return Array.from(new Uint8Array(hash), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Revokes a token that this browser no longer keeps. @param {string} token */
async function revoke(token) {
  try {
    await retryUntilAnswered("SignOut", {}, { token });
  } catch (error) {
    if (asRefusal(error).reason === "UNAUTHENTICATED") return;
    page.problem = "this browser has forgotten its sign-in, but could not tell the cluster; it ends by itself within 12 hours";
    redraw();
  }
}

/** Discards some callers' unsent text in every tab, if the person agrees. @type {(owners: string[], title: string, verb: string) => Promise<boolean>} */
async function clearDrafts(owners, title, verb) {
  if (owners.length === 0) return true;
  const agreed = await askToConfirm({ title, verb, detail: "A merge or a note was typed in this browser, and has not been sent. It will be lost." });
  if (agreed) await discardEverywhere(owners);
  return agreed;
}

/** @param {string} code */
async function exchange(code) {
  const token = newSecret();
  await retryUntilAnswered("SignIn", { tokenHash: await hashOf(token) }, { token: code });
  const { header, agent } = await retryUntilAnswered("GetCaller", {}, { token });
  const owner = await hashOf(JSON.stringify([header.clusterId, agent?.swarm, agent?.name, agent?.createTime]));
  const others = (await draftOwners()).filter((each) => each !== owner);
  if (!(await clearDrafts(others, `Sign in as ${agent?.name ?? "the operator"}, and discard another caller's text?`, "Discard and sign in"))) {
    revoke(token);
    throw new Refusal("", "the new sign-in was called off");
  }
  followSignIn();
  const earlier = signedIn();
  keepSignIn({ token, owner, agent: agent?.name, swarm: agent?.swarm, endsAt: Date.now() + lifetimeMs });
  // Revoke the earlier token now, because the browser no longer stores it.
  if (earlier) revoke(earlier.token);
}

/** @param {() => Promise<string>} getCode @returns {Promise<string>} What went wrong, if anything. */
export async function signIn(getCode) {
  [busy, page.problem] = [true, ""];
  redraw();
  try {
    if (!isSecureContext) throw new Refusal("", "this page came from another machine without TLS, so it sends no token; use https, or a tunnel to localhost");
    await exchange(await getCode());
  } catch (error) {
    page.problem = asRefusal(error).message;
  }
  busy = false;
  refresh();
  return page.problem;
}

/** @param {string} token */
async function codeFor(token) {
  const code = newSecret();
  await command("CreateSignIn", { meta: { swarm: "" }, codeHash: await hashOf(code) }, { token });
  return code;
}

/** Forgets a sign-in that has expired or been revoked, unless another tab has replaced it. @param {import("./session.js").SignIn} ended */
export function endSignIn(ended) {
  followSignIn();
  if (signedIn()?.token !== ended.token) return;
  keepSignIn(undefined);
  page.problem = "the sign-in has ended";
}

/** Forgets the sign-in before it tells the cluster, which may be down. */
export async function signOut() {
  if (!(await clearDrafts(await draftOwners(), "Sign out, and discard what you typed?", "Discard and sign out"))) return;
  dropAll();
  followSignIn();
  const token = signedIn()?.token;
  keepSignIn(undefined);
  if (token) revoke(token);
}

async function discardHeld() {
  if (await askToConfirm({ title: "Discard the hidden text?", verb: "Discard it", detail: "What was typed will be lost." })) dropAll();
}

const heldNotice = () =>
  el("p.notice.warn",
    el("span", "Text that was typed in this tab has not been sent. It is hidden until the same caller signs in again."),
    el("button", { onClick: discardHeld }, "Discard it"));

/** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
function submit(event) {
  event.preventDefault();
  const token = String(new FormData(event.currentTarget).get("token")).trim();
  event.currentTarget.reset();
  signIn(() => codeFor(token));
}

export const signInPage = () => [
  el("main.sign-in",
    el("h1", el("img", { src: "icon.svg", alt: "" }), "Ruche"),
    page.problem && el("p.notice.bad", { role: "alert" }, sentence(page.problem)),
    !busy && unsentDrafts().length > 0 && heldNotice(),
    busy ? el("p", { role: "status" }, "Signing in…") : [
      el("p", "To open the console signed in, run:"),
      el("pre", "ruche ui"),
      el("form", { onSubmit: submit },
        el("label", "Or paste a token", el("input", {
          name: "token", type: "password", required: true, autocomplete: "off", pattern: "\\s*[!-~]+\\s*", title: "A token, such as ruche_…",
        })),
        el("button.primary", "Sign in")),
      el("p.muted", "It is not kept. This browser gets a token of its own, which reads and reviews for 12 hours."),
    ]),
  dialog(),
];
