// What surrounds every view: the navigation, the swarm, the caller and the state of the connection.

import { askToConfirm, dialog, isInDialog, toast } from "./dialog.js";
import { href, isId, route, swarm } from "./address.js";
import { dropDraft, unsentDrafts } from "./drafts.js";
import { brief, number } from "./format.js";
import { el } from "./html.js";
import { link } from "./components.js";
import { caller, summary, swarms } from "./background.js";
import { isOperator, signedIn } from "./session.js";
import { signOut } from "./signin.js";
import { mergeName } from "./views/draft.js";

/** @param {string} shown */
function navigation(shown) {
  const counts = summary.value;
  /** @type {[string, string, number, string][]} */
  const items = [
    ["Overview", "", 0, ""], ["Agents", "agents", 0, ""], ["Queues", "queues", Number(counts?.counts.dead), "dead"],
    ["Review", "review", Number(counts?.openConflicts) + Number(counts?.pendingRequests) + Number(counts?.pausedJobs ?? 0), "waiting"],
  ];
  return el("nav", { "aria-label": "Views" }, items.map(([title, view, count, what]) =>
    el("a", { href: href(view), "aria-current": title === shown && "page" }, title,
      count > 0 && el("span.count", number(count), el("span.unseen", ` ${what}`)))));
}

/** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
function jump(event) {
  event.preventDefault();
  const text = String(new FormData(event.currentTarget).get("text")).trim();
  if (text.startsWith("queue:")) location.hash = href("queue", { name: text.slice("queue:".length) });
  else location.hash = isId(text) ? href("message", { id: text }) : href("agents", { prefix: text });
}

function swarmChoice() {
  const names = [...new Set([swarm(), ...(swarms.value ?? []).map((s) => s.name)])].sort();
  /** @param {Event & { currentTarget: HTMLSelectElement }} event */
  const onChange = (event) => {
    location.hash = href("", { swarm: event.currentTarget.value });
  };
  return el("select", { "aria-label": "Swarm", onChange, value: swarm(), disabled: !isOperator() },
    names.map((name) => el("option", { key: name, value: name }, name)));
}

/** @param {string | undefined} outage */
function liveness(outage) {
  if (outage) return el("span.live.lost", "Stale");
  return caller.value ? el("span.live", "Live") : el("span.live.lost", "Connecting");
}

/** Links to unsent text that the current view does not show. */
function unsentElsewhere() {
  const here = route().view === "conflict" && mergeName(route().query.get("id") ?? "");
  return unsentDrafts().filter(([name]) => name !== here && !isInDialog(name)).map(([name, { title, address, text }]) => {
    const onClick = async () => (await askToConfirm({ title: `Discard your ${title}?`, detail: el("code", brief(text, 200)), verb: "Discard it" })) && dropDraft(name);
    return el("p.notice", { key: name },
      el("span", "Not sent yet: your ", el("a", { href: address }, title), "."), el("button", { onClick, "aria-label": `Discard your ${title}` }, "Discard"));
  });
}

/** @type {(shown: string, outage: string | undefined, content: Content) => Content} */
export const frame = (shown, outage, content) => [
  el("button.skip", { onClick: () => document.querySelector("h1")?.focus() }, "Skip to the content"),
  el("header",
    el("span.brand", link([el("img", { src: "icon.svg", alt: "" }), "Ruche"], "")),
    navigation(shown),
    el("div.tools",
      el("form", { role: "search", onSubmit: jump },
        el("input", {
          name: "text", type: "search", required: true, autocomplete: "off", placeholder: "Message id or agent", "aria-label": "Go to a message or an agent",
        })),
      swarmChoice(),
      liveness(outage),
      el("span.muted", signedIn()?.agent ?? "operator"),
      el("button", { onClick: signOut }, "Sign out"))),
  el(outage ? "main.stale" : "main",
    el("div.outage", { role: "alert" }, outage && el("p.notice.warn", `${outage} What you see may be out of date, and comes back by itself.`)),
    el("div", unsentElsewhere()),
    content),
  toast(),
  dialog(),
];
