// The children that a handler asks for, and what it gets back from them.

import { createHash } from "node:crypto";
import type { AttachmentInit, Input, Milliseconds, SendRequest } from "../gen/types.ts";
import { escapeSurrogates, truncate } from "../text.ts";
import { ChildError, deadEnd, DeclinedError, ExpiredError } from "./outcomes.ts";

// Keeps a question's subject short enough for a list.
const MAX_SUBJECT_BYTES = 120;
/** It begins the name of a child that was given none. */
export const DERIVED_PREFIX = "call-";

const SEND_OPTIONS = [
  "subject",
  "contentType",
  "priority",
  "maxAttempts",
  "delay",
  "expiresIn",
  "backoff",
  "maxBackoff",
  "attemptTimeout",
  "correlationId",
  "headers",
  "fairnessKey",
  "cost",
  "attachments",
] as const;

/** A child joins its parent's job, and inherits the priority, fairness key and headers. */
export interface ChildOptions extends Pick<SendRequest, (typeof SEND_OPTIONS)[number]> {
  /** Identifies the child in every run of the handler. By default its queue and body do. */
  name?: string | undefined;
}

export interface ChildCall extends ChildOptions {
  queue: string;
  body?: string | undefined;
}

export interface AskOptions {
  /** What they are to approve or judge, such as a draft. They get it in full, below the question. */
  about?: string | undefined;
  attachments?: readonly AttachmentInit[] | undefined;
  /** The question expires if nobody has taken it within this time. */
  timeout?: Milliseconds | undefined;
}

export interface Child {
  name: string;
  send: SendRequest;
}

export function childOf(call: ChildCall): Child {
  if (typeof call !== "object") throw deadEnd(new TypeError("a child is an object, such as { queue, body }"));
  const { queue, body = "", name, ...options } = call;
  checkKeys("a child", options, SEND_OPTIONS);
  const to = `queue:${textOf("a child's queue", queue).replace(/^queue:/, "")}`;
  const send = { ...options, to, body: textOf("a child's body", body) };
  return { name: name || derivedName(to, send.body), send: withSendableText(send) };
}

/** Its name comes from all that the agent sees, so an answer is matched with nothing else. */
export function questionOf(agent: string, given: string, options: AskOptions): Child {
  checkKeys("a question", options, ["about", "attachments", "timeout"]);
  const { attachments = [], timeout } = options;
  const to = textOf("the agent", agent);
  const question = textOf("the question", given);
  const about = textOf("about", options.about ?? "");
  if (!question.trim()) throw deadEnd(new TypeError("the question is empty; say what is to be answered or approved"));
  if (/^group:/i.test(to)) {
    throw deadEnd(new TypeError("a question has one answer, so ask one agent, or a queue that the group takes from"));
  }
  if (timeout !== undefined && !(timeout > 0)) throw deadEnd(new RangeError("a question's timeout must be above 0"));
  // Lists show only the subject.
  const subject = truncate(question.trim().split("\n", 1).join(), MAX_SUBJECT_BYTES).trim();
  const body = about ? `${question}\n\n${about}` : question;
  const name = derivedName(to, body, ...attachments.flatMap((each) => [each.name ?? "", each.digest ?? ""]));
  return { name, send: { to, body, subject, attachments, expiresIn: timeout } };
}

/** Escapes any half of a surrogate pair in a message's prose, which a model or a slice may have left there. */
export function withSendableText(send: SendRequest): SendRequest {
  const escaped = (text: string | undefined): string | undefined =>
    typeof text === "string" ? escapeSurrogates(text) : text;
  return { ...send, body: escaped(send.body), subject: escaped(send.subject) };
}

export function resultOf(child: Input): string {
  if (child.state === "completed") return child.result;
  if (child.state === "dead") throw deadEnd(new ChildError(child));
  if (child.state === "declined") throw new DeclinedError(child);
  throw child.state === "expired" ? new ExpiredError(child) : new ChildError(child);
}

function derivedName(...parts: string[]): string {
  return DERIVED_PREFIX + createHash("sha256").update(parts.join("\0")).digest("hex").slice(0, 16);
}

function checkKeys(what: string, options: object, known: readonly string[]): void {
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown) throw deadEnd(new TypeError(`${what} has no option ${JSON.stringify(unknown)}`));
}

export function textOf(what: string, value: unknown): string {
  if (typeof value === "string") return escapeSurrogates(value);
  throw deadEnd(new TypeError(`${what} must be a string; encode other values with JSON.stringify`));
}
