// Numbers, times and names, as people read them.

/** @type {(count: number | string) => string} */
export const number = (count) => Number(count).toLocaleString("en");

/** @type {(count: number | string, one: string, many?: string) => string} */
export const counted = (count, one, many = `${one}s`) => `${number(count)} ${Number(count) === 1 ? one : many}`;

/** @type {(bytes: number | string) => string} */
export function size(bytes) {
  const unit = ["KiB", "MiB", "GiB", "TiB"].map((name, i) => ({ name, bytes: 1024 ** (i + 1) })).findLast((each) => each.bytes <= Number(bytes));
  return unit ? `${number((Number(bytes) / unit.bytes).toFixed(1))} ${unit.name}` : counted(bytes, "byte");
}

/** Reads a duration of the API, such as "1.5s". @type {(duration: string | undefined) => number} */
export const seconds = (duration) => parseFloat(duration ?? "0");

/** @type {(total: number) => string} */
export function span(total) {
  const s = Math.max(0, Math.floor(total));
  if (s < 60) return `${s}s`;
  if (s < 3600) return `${Math.floor(s / 60)}m ${s % 60}s`;
  if (s < 86400) return `${Math.floor(s / 3600)}h ${Math.floor(s / 60) % 60}m`;
  return `${Math.floor(s / 86400)}d ${Math.floor(s / 3600) % 24}h`;
}

/** @type {(time: string) => string} */
export const ago = (time) => `${span((Date.now() - Date.parse(time)) / 1000)} ago`;

/** Gives the date too, unless it is today's. @type {(time: string) => string} */
export function clock(time) {
  const date = new Date(time);
  const day = date.toDateString() === new Date().toDateString() ? "" : `${date.toLocaleDateString("sv")} `;
  return day + date.toLocaleTimeString("en-GB");
}

/** Turns DELIVERY_STATE_DEAD into "dead". @type {(value: string) => string} */
export const word = (value) =>
  value.replace(/^(DELIVERY_STATE|REQUEST_STATE|CONFLICT_KIND|EVENT_TYPE|JOB_OUTCOME|RESOLUTION|ACTION|ROLE)_/, "").toLowerCase().replaceAll("_", " ");

/** @type {(text: string) => string} */
export const capitalised = (text) => text[0].toUpperCase() + text.slice(1);

/** Formats a refusal's message as a sentence. One that begins with a name keeps its case. @type {(text: string) => string} */
export const sentence = (text) => `${text.replace(/^(an?|another|no|only|the|there|this)(?= )/, capitalised)}.`;

/** @type {(text: string, most?: number) => string} */
export const brief = (text, most = 120) => (text.length > most ? `${text.slice(0, most)}…` : text);

/**
 * Lists usage by name, against a budget if there is one. A node of the first release gives neither.
 * @type {(usage?: Record<string, string>, budget?: Record<string, string>) => string}
 */
export function amounts(usage = {}, budget = {}) {
  const [used, allowed] = [new Map(Object.entries(usage)), new Map(Object.entries(budget))];
  return [...new Set([...used.keys(), ...allowed.keys()])].sort()
    .map((name) => `${name} ${number(used.get(name) ?? 0)}${allowed.has(name) ? ` of ${number(allowed.get(name) ?? 0)}` : ""}`).join(", ");
}

/** @type {(grant: { action: string, pattern: string }) => string} */
export const grantText = (grant) => `${word(grant.action)}=${grant.pattern}`;
