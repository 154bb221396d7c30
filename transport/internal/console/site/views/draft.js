// The draft of a merge, which belongs to one conflict, and the box that it is typed in.

import { askToConfirm } from "../dialog.js";
import { href } from "../address.js";
import { draftNamed, dropDraft, keepDraft } from "../drafts.js";
import { el } from "../html.js";
import { threeWayMerge, hasConflictMarkers } from "../merge.js";

/**
 * @typedef {object} MergeFields
 * @property {Api["Conflict"]} conflict
 * @property {Api["Entry"] | undefined} seen The value of the key that the text accounts for.
 * @property {string} like The value that the text began as, with its own line ends.
 * @property {string[]} lostAs Each write of it that loses is kept as a conflict.
 * @property {string} [news] What the last comparison did to the text.
 */

/** @typedef {import("../drafts.js").Draft & MergeFields} Merge */

/** A merge is named by the address of its conflict. @type {(id: string) => string} */
export const mergeName = (id) => href("conflict", { id });

/** @param {string} id */
export const mergeOf = (id) => /** @type {Merge | undefined} */ (draftNamed(mergeName(id)));

/** @type {(merge: Merge, change: Partial<Merge>) => void} */
export function changeMerge(merge, change) {
  Object.assign(merge, change);
  keepDraft(merge.address, merge);
}

/** @param {Api["Conflict"]} conflict */
const belongingTo = (conflict) => ({ conflict, title: `merge of conflict ${conflict.id}`, address: mergeName(conflict.id) });

/** A text box turns every line end into LF. @type {(text: string) => string} */
const asTyped = (text) => text.replace(/\r\n?/g, "\n");

/** Restores CRLF line ends if the original value used only those. @type {(text: string, like: string) => string} */
const withLineEnds = (text, like) => (like.includes("\r\n") && !/(^|[^\r])\n/.test(like) ? text.replaceAll("\n", "\r\n") : text);

/** @type {(merge: Merge) => string} */
export const valueOf = (merge) => withLineEnds(merge.text, merge.like);

/** @type {(conflict: Api["Conflict"], seen: Api["Entry"] | undefined) => void} */
export function startMerge(conflict, seen) {
  const like = seen?.value ?? conflict.proposed;
  changeMerge({ ...belongingTo(conflict), seen, like, text: asTyped(like), lostAs: [], unsent: false }, {});
}

/** @type {(merge: Merge, title: string, verb: string) => Promise<boolean>} */
const mayLose = async (merge, title, verb) => !merge.unsent || askToConfirm({ title, verb, detail: "What you have typed will be lost." });

/** @param {Merge} merge */
export async function startOver(merge) {
  if (!(await mayLose(merge, "Start over from the proposal?", "Start over"))) return;
  const like = merge.conflict.proposed;
  changeMerge(merge, { like, text: asTyped(like), unsent: false, news: "" });
}

/** @param {Merge} merge */
export function discardButton(merge) {
  const onClick = async () => (await mayLose(merge, "Discard the merge?", "Discard it")) && dropDraft(merge.address);
  return el("button", { key: "discard", onClick }, "Discard the merge");
}

/** Moves a draft to the conflict that superseded its own. @type {(merge: Merge, conflict: Api["Conflict"]) => void} */
export function moveMerge(merge, conflict) {
  const old = merge.address;
  changeMerge(merge, belongingTo(conflict));
  dropDraft(old);
}

/** Merges the key's newer value into a draft. @type {(merge: Merge, newer: Api["Entry"] | undefined) => void} */
export function catchUp(merge, newer) {
  if (!newer) return changeMerge(merge, { seen: undefined, news: "The key was deleted. To write the merge is to create it again." });
  const text = threeWayMerge(asTyped(merge.seen?.value ?? ""), merge.text, asTyped(newer.value));
  const news = `What changed up to revision ${newer.revision}, by ${newer.author}, is now in your merge.`;
  changeMerge(merge, { text, news, seen: newer, like: newer.value });
}

/** @param {HTMLElement | null} element */
const focus = (element) => element?.focus();

/** @type {(merge: Merge, readOnly: boolean) => Content} */
export function editor(merge, readOnly) {
  /** @param {Event & { currentTarget: HTMLTextAreaElement }} event */
  const onInput = (event) => changeMerge(merge, { text: event.currentTarget.value, unsent: true });
  const mixed = withLineEnds(asTyped(merge.like), merge.like) !== merge.like;
  return [
    el("label", "Merged value", el("textarea", { rows: 12, spellcheck: false, autocomplete: "off", ref: focus, value: merge.text, readOnly, onInput })),
    el("div", { role: "status" },
      merge.news && el("p.notice", merge.news),
      hasConflictMarkers(merge.text) && el("p.notice.warn",
        "You and the newer write changed the same lines. Both versions are between <<<<<<< and >>>>>>>. Keep what is right, and remove the marks.")),
    mixed && el("p.notice.warn", "The text has mixed line ends, and the merge will have only one kind."),
  ];
}
