// Two texts side by side, with what differs marked by line and by word.

import { counted } from "./format.js";
import { el } from "./html.js";
import { diffArrays } from "./lib/diff/diff/array.js";

const contextLines = 3;
const maxRows = 1000;
const [contextChars, mostChangedChars] = [200, 2000];

/** @typedef {{ number: number, content: Content }} Line */
/** @typedef {{ left?: Line, right?: Line, changed?: boolean, skipped?: number }} Row */

/** If the diff does not finish in time, the whole text counts as changed. @type {(left: string[], right: string[], ms: number) => import("diff").ChangeObject<string[]>[]} */
export const changes = (left, right, ms) =>
  diffArrays(left, right, { timeout: ms }) ?? [
    { value: left, removed: true, added: false, count: left.length },
    { value: right, removed: false, added: true, count: right.length },
  ];

/** Keeps both ends of a long text, and says how much was left out. @type {(text: string, kept: number) => Content} */
const shortened = (text, kept) =>
  text.length <= 3 * kept ? text
    : [text.slice(0, kept), el("span.skipped", ` … ${counted(text.length - 2 * kept, "character")} not shown … `), text.slice(-kept)];

/** @type {(left: string, right: string) => [Content, Content]} */
function markWords(left, right) {
  const [before, after] = [left, right].map((text) => text.match(/[\p{L}\p{N}_]+|\s+|./gsu) ?? []);
  const parts = changes(before, after, 20 + left.length / 2000);
  /** @param {(typeof parts)[number]} part */
  const marked = ({ added, removed, value }) =>
    (added || removed ? el(added ? "ins" : "del", shortened(value.join(""), mostChangedChars)) : shortened(value.join(""), contextChars));
  return [parts.filter((p) => !p.added).map(marked), parts.filter((p) => !p.removed).map(marked)];
}

/** @type {(left: string[], right: string[]) => Row[]} */
function rowsOf(left, right) {
  /** @type {Row[]} */
  const rows = [];
  const [parts, wordsUntil] = [changes(left, right, 300), performance.now() + 500];
  let [l, r] = [0, 0];
  for (let i = 0; i < parts.length; i++) {
    const { added, removed, count } = parts[i];
    if (added || removed) {
      const [gone, come] = added ? [0, count] : [count, parts[i + 1]?.added ? parts[++i].count : 0];
      for (let n = 0; n < Math.max(gone, come); n++) {
        const [a, b] = n < Math.min(gone, come) && performance.now() < wordsUntil
          ? markWords(left[l], right[r]) : [left[l], right[r]].map((line) => shortened(line ?? "", mostChangedChars));
        rows.push({
          changed: true, left: n < gone ? { number: ++l, content: a } : undefined, right: n < come ? { number: ++r, content: b } : undefined,
        });
      }
      continue;
    }
    const skipped = count > 4 * contextLines ? count - 2 * contextLines : 0;
    for (let n = 0; n < count - skipped; n++) {
      if (skipped && n === contextLines) {
        rows.push({ skipped });
        [l, r] = [l + skipped, r + skipped];
      }
      const content = shortened(left[l], contextChars);
      rows.push({ left: { content, number: ++l }, right: { content, number: ++r } });
    }
  }
  return rows;
}

/** Adds a sign, so that colour is not the only indication of a change. @type {(line: Line | undefined, kind: string, sign: string) => Content} */
const cells = (line, kind, sign) =>
  line ? [el(`td.gutter${kind}`, `${line.number}${sign}`), el(`td${kind}`, line.content)] : [el("td.gutter.absent"), el("td.absent")];

/** A side that does not exist has no text. @type {(...sides: { title: Content, text?: string }[]) => Content} */
export function sideBySide(...sides) {
  // A trailing newline is shown, as an empty line, only if just one side has it.
  const end = sides.every((side) => side.text?.endsWith("\n") ?? true) ? -1 : undefined;
  const [left, right] = sides.map((side) => side.text?.slice(0, end).split("\n") ?? []);
  const rows = rowsOf(left, right);
  const table = el("table.diff",
    el("colgroup", sides.map(() => [el("col.gutter"), el("col")])),
    el("thead", el("tr", sides.map((side) => el("th", { colSpan: 2, scope: "colgroup" }, side.title)))),
    el("tbody",
      rows.slice(0, maxRows).map((row) => el("tr", row.skipped
        ? el("td.skipped", { colSpan: 4 }, counted(row.skipped, "unchanged line"))
        : [cells(row.left, row.changed ? ".removed" : "", row.changed ? " −" : "  "), cells(row.right, row.changed ? ".added" : "", row.changed ? " +" : "  ")])),
      rows.length > maxRows &&
        el("tr", el("td.skipped", { colSpan: 4 }, `${counted(rows.length - maxRows, "more row")} not shown; the whole texts are below`))));
  return el("div.scroller", { tabIndex: 0, role: "group", "aria-label": "The comparison" }, table);
}
