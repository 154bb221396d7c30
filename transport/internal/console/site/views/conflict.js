// One conflict: why it was kept, and its comparison with the key.

import { idIn } from "../address.js";
import { ask } from "../api.js";
import { word } from "../format.js";
import { el } from "../html.js";
import { h } from "../lib/preact/preact.js";
import { asRefusal } from "../nodes.js";
import { at, badge, facts, heading, link, section, verbatim, who } from "../components.js";
import { discardButton, mergeOf, moveMerge } from "./draft.js";
import { Resolver } from "./resolver.js";

/** @type {Record<string, string>} */
const causes = {
  "stale parent": "The key had been written since the author read it.",
  "already exists": "The author meant to create the key, and it existed.",
  deleted: "The key did not exist.",
  fenced: "The author's lease or fence had ended.",
  proposed: "The author sent this for review, and tried no write.",
};

/** Shows the draft of a conflict that no longer exists, so that it can be copied or moved. @param {import("./draft.js").Merge} merge */
async function orphaned(merge) {
  const gone = merge.conflict;
  const { conflicts } = await ask("ListConflicts", { key: gone.key, brief: true, limit: 1000 });
  const later = conflicts.findLast((c) => c.author === gone.author && BigInt(c.id) > BigInt(gone.id) && !mergeOf(c.id));
  const next = later && (await ask("GetConflict", { conflictId: later.id })).conflict;
  /** @param {Api["Conflict"]} heir */
  function move(heir) {
    moveMerge(merge, heir);
    location.hash = merge.address;
  }
  return () => [
    heading(`Conflict ${gone.id}`),
    el("p.notice.warn", el("span", "It is gone: its author may have superseded it."), link("Back to Review", "review")),
    mergeOf(gone.id) && section("Your merge, which is not written", verbatim(merge.text),
      el("div.buttons", next && el("button.primary", { onClick: () => move(next) }, `Move the merge to conflict ${next.id}`), discardButton(merge))),
  ];
}

/** @type {View} */
export async function conflict(query) {
  const id = idIn(query, "conflict");
  let found;
  try {
    found = /** @type {import("./resolver.js").Found} */ (await ask("GetConflict", { conflictId: id }));
  } catch (error) {
    const merge = mergeOf(id);
    if (asRefusal(error).reason === "NOT_FOUND" && merge) return orphaned(merge);
    throw error;
  }
  const c = found.conflict;
  return () => [
    heading(`Conflict ${c.id}`, badge("warn", word(c.kind)), c.resolution !== "RESOLUTION_UNSPECIFIED" && badge("good", "resolved")),
    el("p", causes[word(c.kind)], !c.key && " Only its holder completes work, so this result can only be read."),
    facts({
      Key: c.key && el("code", c.key), Author: who(c.author), Recorded: at(c.createTime), Parent: c.key && c.parent,
      Work: found.messageId !== "0" && link(`message ${found.messageId}`, "message", { id: found.messageId }),
      Delivery: !c.key && c.deliveryId, Fence: c.fence !== "0" && c.fence, Epoch: c.epoch,
    }),
    h(Resolver, found),
  ];
}
