// A line-based three-way merge, which updates a draft when its key gets a newer value.
// It uses the diff in diff.js, whose time is bounded, because a value can have a million lines.

import { changes } from "./diff.js";

const [ownMark, middleMark, newerMark] = ["<<<<<<< your merge", "=======", ">>>>>>> the key's new value"];

/** @typedef {{ from: number, to: number, lines: string[], own: boolean }} Edit It replaces the base's lines from one up to another. */

/** @type {(base: string[], edited: string[], own: boolean) => Edit[]} */
function editsOf(base, edited, own) {
  /** @type {Edit[]} */
  const edits = [];
  let at = 0;
  for (const { added, removed, count, value } of changes(base, edited, 1000)) {
    const to = added ? at : at + count;
    if (added || removed) edits.push({ from: at, to, lines: added ? value : [], own });
    at = to;
  }
  return edits;
}

/** Groups the edits that overlap or touch. @param {Edit[]} edits */
function regionsOf(edits) {
  /** @type {{ from: number, to: number, edits: Edit[] }[]} */
  const regions = [];
  for (const edit of edits.toSorted((a, b) => a.from - b.from)) {
    const last = regions.at(-1);
    if (last && edit.from <= last.to) {
      last.to = Math.max(last.to, edit.to);
      last.edits.push(edit);
    } else {
      regions.push({ from: edit.from, to: edit.to, edits: [edit] });
    }
  }
  return regions;
}

/** Returns some of the base's lines, with edits made. @type {(base: string[], from: number, to: number, edits: Edit[]) => string[]} */
function applied(base, from, to, edits) {
  const runs = [];
  let at = from;
  for (const edit of edits) {
    runs.push(base.slice(at, edit.from), edit.lines);
    at = edit.to;
  }
  return [...runs, base.slice(at, to)].flat();
}

/** Where both changed the same lines, the result has both versions between conflict markers. @type {(base: string, own: string, newer: string) => string} */
export function threeWayMerge(baseText, ownText, newerText) {
  const [base, own, newer] = [baseText, ownText, newerText].map((text) => text.split("\n"));
  const regions = regionsOf([...editsOf(base, own, true), ...editsOf(base, newer, false)]);
  const merged = regions.map(({ from, to, edits }) => {
    const sides = [edits.filter((edit) => edit.own), edits.filter((edit) => !edit.own)].filter((side) => side.length > 0);
    const [first, second] = sides.map((side) => applied(base, from, to, side));
    const agree = !second || (first.length === second.length && first.every((line, i) => line === second[i]));
    return { from, to, own: true, lines: agree ? first : [ownMark, ...first, middleMark, ...second, newerMark] };
  });
  return applied(base, 0, base.length, merged).join("\n");
}

/** @type {(text: string) => boolean} */
export const hasConflictMarkers = (text) => text.includes(ownMark) || text.includes(newerMark);
