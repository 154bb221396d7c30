// Keeps, takes or merges one conflict, against the value that the reviewer has seen.

import { done, showToast } from "../dialog.js";
import { swarm } from "../address.js";
import { command } from "../api.js";
import { sideBySide } from "../diff.js";
import { dropDraft } from "../drafts.js";
import { sentence, word } from "../format.js";
import { mayKeep, mayReadKey, mayWriteKey } from "../grants.js";
import { el } from "../html.js";
import { Component } from "../lib/preact/preact.js";
import { hasConflictMarkers } from "../merge.js";
import { asRefusal } from "../nodes.js";
import { link, section, verbatim } from "../components.js";
import { attachmentTable } from "./attachments.js";
import { perSignIn } from "../session.js";
import { redraw, refresh } from "../signals.js";
import { catchUp, changeMerge, discardButton, editor, mergeOf, startMerge, startOver, valueOf } from "./draft.js";

/** @typedef {{ conflict: Api["Conflict"], current?: Api["Entry"], messageId: string }} Found */

/** The conflicts for which a resolution has been sent. It is kept when the view changes. */
const sent = perSignIn(() => ({ ids: new Set() }));

/** @type {(entry: Api["Entry"] | undefined) => string} */
const revisionOf = (entry) => entry?.revision ?? "0";

/** @type {(conflict: Api["Conflict"], entry: Api["Entry"] | undefined, moved: boolean) => string} */
function keyTitle(conflict, entry, moved) {
  if (entry) return `The key ${moved ? "as you saw it" : "now"}: revision ${entry.revision}, by ${entry.author}`;
  if (!mayReadKey(conflict)) return "The key is not yours to read";
  return moved ? "The key did not exist" : "The key does not exist";
}

/** @type {(conflict: Api["Conflict"], entry: Api["Entry"] | undefined, title: string) => Content} */
const comparison = (conflict, entry, title) => [
  sideBySide(
    { title, text: entry?.value },
    { title: `${conflict.author} proposed${conflict.delete ? " to delete it" : ""}`, text: conflict.delete ? undefined : conflict.proposed }),
  el("details", el("summary", "The whole texts"), el("div.pair", verbatim(entry?.value ?? ""), verbatim(conflict.proposed))),
];

/** @type {(conflict: Api["Conflict"], refusal: import("../nodes.js").Refusal) => string} */
function explain(conflict, { reason, message, keptAs }) {
  if (reason !== "CONFLICT") return sentence(message);
  const lost = mayReadKey(conflict) ? "The key moved on just before that, so nothing was written."
    : "The key exists, so nothing was written. To replace it you must see it, which takes a grant to read it.";
  return lost + (keptAs ? ` Your merge is kept as conflict ${keptAs}.` : "");
}

/**
 * Holds the value that the reviewer has seen. That is the parent of a write, and it changes only when they ask.
 * @extends {Component<Found>}
 */
export class Resolver extends Component {
  problem = "";
  /** The last diff is cached, because it is slow to compute. @type {{ title: string, content: Content } | undefined} */
  compared;

  /** @param {Found} props */
  constructor(props) {
    super(props);
    const merge = mergeOf(props.conflict.id);
    this.seen = merge ? merge.seen : props.current;
  }

  isOpen = () => this.props.conflict.resolution === "RESOLUTION_UNSPECIFIED";
  isBusy = () => this.isOpen() && sent.ids.has(this.props.conflict.id);
  hasMoved = () => revisionOf(this.props.current) !== revisionOf(this.seen);

  /** @param {"KEEP" | "TAKE" | "MERGE"} how */
  async resolve(how) {
    const { conflict } = this.props;
    const [merge, meta] = [how === "MERGE" ? mergeOf(conflict.id) : undefined, { swarm: swarm() }];
    sent.ids.add(conflict.id);
    this.problem = "";
    redraw();
    try {
      const { entry } = await command("ResolveConflict", {
        meta, conflictId: conflict.id, resolution: `RESOLUTION_${how}`, value: merge && valueOf(merge),
        // "Keep" writes nothing, so it does not matter whether the key has changed.
        parent: how === "KEEP" ? undefined : revisionOf(this.seen),
      });
      if (merge) dropDraft(merge.address);
      // Close the conflicts left by this merge's earlier tries. If that fails, they only stay open.
      const tries = merge?.lostAs ?? [];
      await Promise.allSettled(tries.map((conflictId) => command("ResolveConflict", { meta, conflictId, resolution: "RESOLUTION_KEEP" })));
      done(`Resolved conflict ${conflict.id}.${entry ? "" : " Nothing was written."}`);
    } catch (error) {
      const refusal = asRefusal(error);
      sent.ids.delete(conflict.id);
      if (merge && refusal.keptAs) changeMerge(merge, { lostAs: [...merge.lostAs, refusal.keptAs] });
      this.problem = explain(conflict, refusal);
      if (this.left) showToast(`Conflict ${conflict.id} is not resolved. ${this.problem}`, true);
      refresh();
    }
  }

  /** @override */
  componentWillUnmount() {
    this.left = true;
  }

  movedNotice() {
    const { conflict, current } = this.props;
    const onClick = () => {
      const merge = mergeOf(conflict.id);
      if (merge) catchUp(merge, current);
      [this.seen, this.problem] = [current, ""];
      document.querySelector(merge ? "textarea" : "h1")?.focus();
      redraw();
    };
    return el("p.notice.warn",
      el("span", "The key has moved on while you were reviewing: ", current ? `${current.author} wrote revision ${current.revision}.` : "it was deleted."),
      el("button", { onClick }, "Compare with the new value"));
  }

  /** @type {(label: string, how: "KEEP" | "TAKE" | "MERGE", blocked: boolean, kind?: string) => Content} */
  button(label, how, blocked, kind = "") {
    const onClick = () => !blocked && !this.isBusy() && this.resolve(how);
    return el(`button${kind}`, { key: how, onClick, "aria-disabled": blocked || this.isBusy() }, label);
  }

  /** @param {import("./draft.js").Merge | undefined} merge */
  choices(merge) {
    const { conflict } = this.props;
    const writes = this.isOpen() && mayWriteKey(conflict);
    if (merge) {
      const editable = !this.isBusy();
      return [
        writes && this.button("Write the merge", "MERGE", this.hasMoved() || hasConflictMarkers(merge.text), ".primary"),
        writes && editable && !conflict.delete && el("button", { key: "over", onClick: () => startOver(merge) }, "Start over from the proposal"),
        editable && discardButton(merge),
      ];
    }
    if (!this.isOpen() || !mayKeep(conflict)) return undefined;
    if (!conflict.key) return this.button("Keep the work as it is", "KEEP", false, ".primary");
    const onClick = () => !this.isBusy() && startMerge(conflict, this.seen);
    return [
      this.button("Keep the key as it is", "KEEP", false),
      writes && this.button("Take the proposal", "TAKE", this.hasMoved()),
      writes && el("button", { key: "merge", onClick, "aria-disabled": this.isBusy() }, "Merge…"),
    ];
  }

  /** Says why there are fewer choices than usual, or none. */
  standing() {
    const { conflict } = this.props;
    if (!this.isOpen()) {
      return el("p.notice.good", el("span", `${conflict.resolver} resolved it with ${word(conflict.resolution)}.`), link("Back to Review", "review"));
    }
    if (!mayKeep(conflict)) return el("p.muted", `It waits for someone with a grant to review ${conflict.key ? "this key" : conflict.author}.`);
    return conflict.key && !mayWriteKey(conflict) && el("p.muted", "To take or merge a proposal, you also need a grant to write its key.");
  }

  difference() {
    const { conflict } = this.props;
    const title = keyTitle(conflict, this.seen, this.hasMoved());
    if (this.compared?.title !== title) this.compared = { title, content: comparison(conflict, this.seen, title) };
    return section("What differs", this.compared.content);
  }

  render() {
    const { conflict, current } = this.props;
    const merge = mergeOf(conflict.id);
    // With nothing to write, there is no reason to hold on to an old value.
    if (!this.isOpen() || (!merge && !mayWriteKey(conflict))) this.seen = current;
    const changedBefore = conflict.key && conflict.winner !== "0" && this.seen && this.seen.revision !== conflict.winner;
    return [
      this.isOpen() && changedBefore && el("p.notice", `It lost to revision ${conflict.winner}, and the key has been written again since.`),
      conflict.key ? this.difference() : section("The result that was refused", verbatim(conflict.proposed), attachmentTable(conflict.attachments)),
      // A draft stays even if another reviewer gets there first.
      el("div", merge && editor(merge, this.isBusy())),
      el("div.buttons", this.choices(merge), this.isBusy() && el("span.muted", "Waiting for the cluster…")),
      // These come last, so that they cannot move a button under the pointer.
      el("div", { role: "alert" }, this.hasMoved() && !this.isBusy() && this.movedNotice(), this.problem && el("p.notice.bad", this.problem)),
      this.standing(),
    ];
  }
}
