// Text on its way to the cluster, to a log, or in from a file.

import { inspect } from "node:util";

const LONE_SURROGATE = /\p{Surrogate}/gu;

/** Writes half a surrogate pair, which UTF-8 cannot hold, as an escape such as \ud83d. */
export function escapeSurrogates(text: string): string {
  return text.isWellFormed() ? text : text.replace(LONE_SURROGATE, escapeUnit);
}

/** Keeps text from steering a terminal. */
export function escapeControls(text: string): string {
  return text.replace(/[^\P{Control}\n\t]/gu, escapeUnit);
}

function escapeUnit(unit: string): string {
  return `\\u${unit.charCodeAt(0).toString(16).padStart(4, "0")}`;
}

/** Returns the whole characters among the first bytes of the text's UTF-8. */
export function truncate(text: string, bytes: number): string {
  return text.slice(0, new TextEncoder().encodeInto(text, new Uint8Array(bytes)).read);
}

/** Decodes a file as UTF-8, or as UTF-16 if it has that byte order mark. */
export function decodeFile(data: Buffer): string {
  const encodings: Record<string, string> = { fffe: "utf-16le", feff: "utf-16be" };
  return new TextDecoder(encodings[data.toString("hex", 0, 2)] ?? "utf-8").decode(data);
}

/** Describes any thrown value in a line. */
export function messageOf(error: unknown): string {
  if (error instanceof AggregateError && !error.message) return error.errors.map(messageOf).join("; ");
  if (error instanceof Error) return String(error.message);
  return typeof error === "string" ? error : inspect(error);
}

/** Where a client reports what it works around. `console` and most logging libraries fit. */
export interface Logger {
  warn(message: string): void;
}

export const stderrLogger: Logger = {
  warn: (message) => console.warn(`ruche: ${escapeControls(message)}`),
};
