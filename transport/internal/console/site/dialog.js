// Confirmation dialogs for commands, and the toast that reports the result. A live list can move under
// the pointer, so each command started from a list first names its target in a dialog.

import { swarm } from "./address.js";
import { draftNamed, dropDraft, keepDraft } from "./drafts.js";
import { sentence } from "./format.js";
import { el } from "./html.js";
import { asRefusal } from "./nodes.js";
import { perSignIn, signedIn } from "./session.js";
import { redraw, refresh } from "./signals.js";

/**
 * @typedef {object} Question
 * @property {string} title
 * @property {Content} detail
 * @property {string} verb
 * @property {{ label: string, required?: boolean }} [field]
 * @property {(text: string) => Promise<string>} [run] Runs the command, and returns the text of the toast.
 * @property {(agreed: boolean) => void} [answer] Receives the answer, if there is no command.
 */

/** @typedef {Question & { askedAt: string, draftName: string, busy?: boolean, problem?: string }} OpenQuestion */

/** @type {OpenQuestion | undefined} */
let open;
const toastState = perSignIn(() => ({ text: "", bad: false }));

/** Identifies the sign-in, swarm and view. A command uses the current ones, so a dialog closes if any changes. */
const context = () => `${signedIn()?.token} ${swarm()} ${location.hash.split("?")[0]}`;

/** @type {(text: string, bad?: boolean) => void} */
export function showToast(text, bad = false) {
  [toastState.text, toastState.bad] = [text, bad];
  redraw();
}

/** Reports a command's success, and moves the focus off a control that is about to be removed. @param {string} text */
export function done(text) {
  showToast(text);
  document.querySelector("h1")?.focus({ preventScroll: true });
  refresh();
}

export const toast = () =>
  el("div.toast", { role: "status" }, toastState.text &&
    el(toastState.bad ? "p.notice.bad" : "p.notice.good", el("span", toastState.text), el("button", { onClick: () => showToast("") }, "Dismiss")));

/** Closes the open dialog. What was typed in it still counts as unsent. */
export function withdraw() {
  open?.answer?.(false);
  open = undefined;
}

/** @param {Question} question */
function ask(question) {
  withdraw();
  open = { ...question, askedAt: context(), draftName: `${swarm()} ${question.title}` };
  showToast("");
}

/** @type {(label: string, question: Question, kind?: string) => Content} */
export const action = (label, question, kind = "") =>
  el(`button${kind}`, { "aria-label": question.title.replace(/\?$/, ""), onClick: () => ask(question) }, label);

/** Asks for confirmation before something is discarded. @type {(question: Question) => Promise<boolean>} */
export const askToConfirm = (question) => new Promise((answer) => ask({ ...question, answer }));

/** @type {(draftName: string) => boolean} */
export const isInDialog = (draftName) => open?.draftName === draftName;

/** @type {(question: OpenQuestion, text: string) => void} */
function keepText(question, text) {
  if (text === "") return dropDraft(question.draftName);
  const title = `${question.field?.label.toLowerCase()} for “${question.title}”`;
  keepDraft(question.draftName, { title, address: location.hash, text, unsent: true });
}

/** @param {SubmitEvent & { currentTarget: HTMLFormElement }} event */
async function submit(event) {
  event.preventDefault();
  const [question, box] = [open, event.currentTarget.closest("dialog")];
  if (question?.askedAt !== context() || question.busy) return;
  if (!question.run) {
    question.answer?.(true);
    return box?.close();
  }
  question.busy = true;
  redraw();
  try {
    const result = await question.run(draftNamed(question.draftName)?.text ?? "");
    dropDraft(question.draftName);
    box?.close();
    done(result);
  } catch (error) {
    [question.busy, question.problem] = [false, sentence(asRefusal(error).message)];
    if (open !== question) showToast(question.problem, true);
    refresh();
  }
}

/** @param {OpenQuestion} question */
function field(question) {
  /** @param {Event & { currentTarget: HTMLInputElement }} event */
  const onInput = (event) => keepText(question, event.currentTarget.value);
  return question.field && el("label", question.field.label, el("input", {
    value: draftNamed(question.draftName)?.text ?? "", onInput, required: question.field.required, readOnly: question.busy, autocomplete: "off",
  }));
}

/** @param {HTMLDialogElement | null} element */
const show = (element) => element?.showModal();

export function dialog() {
  if (open?.askedAt !== context()) withdraw();
  const question = open;
  if (!question) return undefined;
  const onClose = () => {
    if (open !== question) return;
    withdraw();
    redraw();
  };
  /** @param {Event & { currentTarget: HTMLElement }} event */
  const back = (event) => event.currentTarget.closest("dialog")?.close();
  return el("dialog", { key: question, ref: show, onClose, "aria-labelledby": "question" },
    el("form", { onSubmit: submit },
      el("h2", { id: "question" }, question.title),
      el("p", question.detail),
      field(question),
      question.problem && el("p.notice.bad", { role: "alert" }, question.problem),
      el("div.buttons",
        el("button.primary", { "aria-disabled": question.busy }, question.busy ? "Waiting for the cluster…" : question.verb),
        // Focus "Back", so that a second Enter does not discard anything.
        el("button", { type: "button", onClick: back, autofocus: !question.run }, question.busy ? "Hide" : "Back"))));
}
