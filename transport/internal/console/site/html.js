// Elements are built only here, from nodes and text. Nothing is ever parsed as markup.

import { h } from "./lib/preact/preact.js";

// These characters would hide or reorder what a reviewer reads. Tabs and line ends are left alone, and so is
// the first group: the marks that emoji and some scripts need, where they follow such a character.
const unseen = /(?<=[^\p{ASCII}\p{DI}])(\ufe0f\u200d?|\u200c|\u200d)|[^\P{Cc}\t\n]|\p{DI}|[\u2028\u2029]/gu;

/** Escapes a character as the command line does. @param {string} c */
function escapeCharacter(c) {
  const digits = (c.codePointAt(0) ?? 0).toString(16);
  return digits.length > 4 ? `\\U${digits.padStart(8, "0")}` : `\\u${digits.padStart(4, "0")}`;
}

/** @type {(text: string) => string} */
const visible = (text) => text.replace(unseen, (c, needed) => needed ?? (c === "\r" ? "␍" : escapeCharacter(c)));

/** @type {(content: Content) => Content} */
const escapeContent = (content) => (typeof content === "string" ? visible(content) : Array.isArray(content) ? content.map(escapeContent) : content);

/**
 * Makes an element, such as el("p.muted", "text") or el("a", { href }, "text").
 * @param {string} selector A tag, and any classes.
 * @param {(Content | Record<string, unknown>)[]} rest Attributes if any, then content.
 */
export function el(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  // Preact's nodes have no constructor, which distinguishes them from attributes.
  const attributes = rest[0]?.constructor === Object ? /** @type {Record<string, unknown>} */ (rest.shift()) : {};
  return h(tag, { class: classes.join(" ") || undefined, ...attributes }, ...rest.map(escapeContent));
}
