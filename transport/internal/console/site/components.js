// Components that several views share.

import { href, hrefWith, route, swarm } from "./address.js";
import { ago, clock, number, word } from "./format.js";
import { el } from "./html.js";
import { signedIn } from "./session.js";

export const none = () => el("span.muted", "–");

/** @type {(count: number | string) => Content} */
export const amount = (count) => (Number(count) > 0 ? number(count) : el("span.muted", "0"));

/** @type {(title: Content, ...rest: Content[]) => Content} */
export const heading = (title, ...rest) => el("div.heading", el("h1", { tabIndex: -1 }, title), ...rest);

/** @type {(title: string, ...content: Content[]) => Content} */
export const section = (title, ...content) => el("section", { key: title, "aria-label": title }, el("h2", { tabIndex: -1 }, title), ...content);

/** Adapts a shell command to the current swarm and the signed-in agent. @param {string} command */
function adaptCommand(command) {
  const agent = signedIn()?.agent;
  const flags = (agent ? ` --as ${agent}` : "") + (swarm() === "default" ? "" : ` --swarm ${swarm()}`);
  // Whatever follows "--" belongs to another program.
  return (agent ? command.replace(/ --as \w+/, "") : command).replace(/(?= -- )|$/, flags);
}

/** An empty state: an explanation, and a command to try. @type {(text: string, command?: string) => Content} */
export const empty = (text, command) => el("p.empty", text, command && [" ", el("code", adaptCommand(command))]);

/** @type {(tone: "good" | "warn" | "bad" | "busy" | "plain", text: string) => Content} */
export const badge = (tone, text) => el(`span.badge.${tone}`, text);

/** @type {Record<string, "good" | "warn" | "bad" | "busy">} */
const tones = {
  completed: "good", acknowledged: "good", accepted: "busy", suspended: "busy", blocked: "warn", expired: "warn", dead: "bad", failed: "bad",
};

/** @type {(state: Api["DeliveryState"]) => Content} */
export const stateBadge = (state) => badge(tones[word(state)] ?? "plain", word(state));

/** @type {(time: string | undefined) => Content} */
export const since = (time) => (time ? el("time", { dateTime: time, title: clock(time) }, ago(time)) : none());

/** @type {(time: string | undefined) => Content} */
export const at = (time) => (time ? el("time", { dateTime: time, title: time }, clock(time)) : none());

/** @type {(text: Content, view: string, query?: Record<string, string>) => Content} */
export const link = (text, view, query) => el("a", { href: href(view, query) }, text);

/** Links a name, which stays on one line if it can. @type {(name: string, view: string, query: Record<string, string>) => Content} */
export const named = (name, view, query) => el("a.name", { href: href(view, query) }, name);

/** Links an agent or a queue. The operator and the cluster have no page. @type {(name: string) => Content} */
export function who(name) {
  if (!name) return none();
  if (name.startsWith("queue:")) return named(name, "queue", { name: name.slice("queue:".length) });
  return name.startsWith("@") ? name : named(name, "agent", { name });
}

/** Shows a user's text whole, in a box that the keyboard can scroll. @type {(text: string) => Content} */
export const verbatim = (text) => el("pre", { tabIndex: 0 }, text);

/** A definition list, without the entries that are empty. @type {(all: Record<string, Content>) => Content} */
export const facts = (all) =>
  el("dl.facts", Object.entries(all).filter(([, value]) => value).map(([name, value]) => el("div", { key: name }, el("dt", name), el("dd", value))));

/**
 * @template Row
 * @param {Row[]} rows
 * @param {(row: Row) => string} keyOf
 * @param {Record<string, (row: Row) => Content>} columns A name that begins with # is a number's.
 * @param {(row: Row) => boolean} [isFlagged]
 */
export function table(rows, keyOf, columns, isFlagged) {
  const all = Object.entries(columns).map(([name, cell]) => ({
    name: name.replace("#", ""), kind: name.startsWith("#") ? ".number" : name === "Actions" ? ".actions" : "", cell,
  }));
  return el("div.wide", el("table",
    el("thead", el("tr", all.map(({ name, kind }) => el(`th${kind}`, { scope: "col" }, el("span", name))))),
    el("tbody", rows.map((row) => el(isFlagged?.(row) ? "tr.flagged" : "tr", { key: keyOf(row) },
      all.map(({ name, kind, cell }) => el(`td${kind}`, { "data-label": name }, el("div", cell(row)))))))));
}

/** Links a list's pages. @type {(name: string, next: string) => Content} */
export function pager(name, next) {
  const later = route().query.has(name);
  /** @param {Event & { currentTarget: HTMLElement }} event */
  function onClick({ target, currentTarget }) {
    const title = currentTarget.closest("section, main")?.querySelector("h1, h2");
    if (target !== currentTarget && title instanceof HTMLElement) title.focus();
  }
  return (later || next) && el("p.pager", { onClick },
    later && el("a", { href: hrefWith({ [name]: "" }) }, "First page"),
    next && el("a", { href: hrefWith({ [name]: next }) }, "Next page"));
}

/** Links the values of one part of the query. @type {(name: string, choices: [string, Content][], chosen: string) => Content} */
export const tabs = (name, choices, chosen) =>
  el("ul.tabs", choices.map(([value, label]) =>
    el("li", { key: value }, el("a", { href: hrefWith({ [name]: value, page: "" }), "aria-current": value === chosen }, label))));
