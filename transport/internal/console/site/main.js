// Follows the address, and draws the view that it names.

import { showToast, withdraw } from "./dialog.js";
import { claimAddress, route } from "./address.js";
import { sentence } from "./format.js";
import { frame } from "./frame.js";
import { el } from "./html.js";
import { render } from "./lib/preact/preact.js";
import { Refusal } from "./nodes.js";
import { heading } from "./components.js";
import { Poll } from "./poll.js";
import { caller, status, summary } from "./background.js";
import { followSignIn, onSignInChange, perSignIn, signedIn } from "./session.js";
import { refresh, signals } from "./signals.js";
import { isSigningIn, signIn, signInPage } from "./signin.js";
import { agent } from "./views/agent.js";
import { agents } from "./views/agents.js";
import { conflict } from "./views/conflict.js";
import { message } from "./views/message.js";
import { overview, overviewWithoutQuorum } from "./views/overview.js";
import { job, queue } from "./views/queue.js";
import { queues } from "./views/queues.js";
import { review } from "./views/review.js";

/** Each view, with the part of the navigation that it belongs to. @type {Map<string, [View, string]>} */
const views = new Map([
  ["", [overview, "Overview"]],
  ["agents", [agents, "Agents"]],
  ["agent", [agent, "Agents"]],
  ["queues", [queues, "Queues"]],
  ["queue", [queue, "Queues"]],
  ["job", [job, "Queues"]],
  ["message", [message, "Queues"]],
  ["review", [review, "Review"]],
  ["conflict", [conflict, "Review"]],
]);

/** @type {View} */
const unknown = () => Promise.reject(new Refusal("NOT_FOUND", `there is no view called “${route().view}”`));

const named = () => views.get(route().view) ?? [unknown, ""];

// When only a list's page or filter changes, the old data stays until the new arrives, to keep the focus and scroll position.
const subject = () => [route().view, ...["swarm", "id", "name", "sender"].map((name) => route().query.get(name))].join("\n");

/** What a view asks for and offers depends on the cluster's features and the caller's grants, so those are read first. */
async function readView() {
  caller.value ??= await caller.read();
  return named()[0](route().query);
}

const shown = new Poll(readView, subject);

/** The subject whose heading last got the focus. */
const focused = perSignIn(() => ({ subject: "" }));

function content() {
  const [own, wanted] = [signedIn()?.swarm, route().query.get("swarm")];
  if (own && wanted && wanted !== own) {
    return [heading("This cannot be shown"), el("p.notice.bad", `This address is in swarm ${wanted}, and you are signed in to ${own}.`)];
  }
  if (shown.value) return shown.value();
  if (shown.failure && !shown.failure.transient) return [heading("This cannot be shown"), el("p.notice.bad", sentence(shown.failure.message))];
  return named()[0] === overview && status.value ? overviewWithoutQuorum() : el("p.muted", "Loading…");
}

function outage() {
  const failure = [caller.failure, shown.failure, summary.failure].find((each) => each?.transient);
  if (failure?.reason === "OVERLOADED") return "The cluster is overloaded.";
  if (failure?.reason === "PROXY_ERROR") return sentence(failure.message);
  if (failure?.reason === "UNREACHABLE") {
    return `No node answers. Is the cluster running${location.protocol === "https:" ? ", and does this browser trust each node's certificate" : ""}?`;
  }
  if (failure) return "No node that answers can reach a coordinator.";
  return caller.late ? "The cluster is slow to answer." : undefined;
}

function draw() {
  const root = /** @type {HTMLElement} */ (document.getElementById("console"));
  const ready = signedIn() && !isSigningIn();
  const page = ready ? frame(named()[1], outage(), el("div", { key: subject() }, content())) : signInPage();
  // The key stops Preact from reusing one sign-in's fields and components for the next.
  render(el("div", { key: signedIn()?.token }, page), root);
  const title = document.querySelector("h1");
  document.title = ready && title ? `${title.textContent} · Ruche` : "Ruche";
  // Do not take the focus from a control that the person has moved to.
  if (ready && title && focused.subject !== subject()) {
    if (focused.subject && !document.activeElement?.matches("select")) title.focus();
    focused.subject = subject();
  }
}

async function follow() {
  const { view, query } = route();
  const code = query.get("code");
  withdraw();
  showToast("");
  if (!code) {
    claimAddress();
    return refresh();
  }
  query.delete("code");
  history.replaceState(null, "", `#/${view}${query.size > 0 ? "?" : ""}${query}`);
  const problem = await signIn(async () => code);
  claimAddress();
  // An earlier sign-in may be another caller's, so a failure must show.
  if (problem && signedIn()) showToast(sentence(`the earlier sign-in goes on, because ${problem}`), true);
}

let queued = false;
function queueDraw() {
  if (queued) return;
  queued = true;
  queueMicrotask(() => {
    queued = false;
    draw();
  });
}

/** Another tab may have signed in or out, perhaps while this one was frozen. */
function resume() {
  followSignIn();
  refresh();
}

/** The first click of a double click often moves another button under the pointer. @param {MouseEvent} event */
function ignoreSecondClick(event) {
  if (event.detail < 2 || !(event.target instanceof Element) || !event.target.closest("button")) return;
  event.preventDefault();
  event.stopPropagation();
}

onSignInChange(claimAddress);
signals.addEventListener("refresh", queueDraw);
signals.addEventListener("draw", queueDraw);
addEventListener("click", ignoreSecondClick, { capture: true });
addEventListener("hashchange", follow);
addEventListener("storage", resume);
addEventListener("pageshow", (event) => event.persisted && resume());
document.addEventListener("visibilitychange", resume);
follow();
