// Sends one attempt to one node, and moves on to another when that one fails.

import { brief } from "./format.js";

/** @typedef {import("./session.js").Credentials} Credentials */

const attemptMs = 5000;
const maxPageLength = 32 * 1024;
/** The parts of an HTML page that are not its text. What is left is still shown only as text. */
const markup = /<head\b.*?<\/head>|<!--.*?-->|<[^<>]*>/gis;
const admin = new Set(["GetStatus", "ListSwarms", "DecideAuthority", "ForceRelease"]);

/** These reasons describe one attempt and not the request, so a retry may succeed. */
const transient = new Set(["UNREACHABLE", "PROXY_ERROR", "NO_COORDINATOR", "OUTCOME_UNKNOWN", "OVERLOADED"]);

export class Refusal extends Error {
  /** @param {string} reason @param {string} message @param {boolean} [mayHaveApplied] @param {string} [keptAs] A losing write's conflict. */
  constructor(reason, message, mayHaveApplied = false, keptAs = undefined) {
    super(message.replace(`${reason}: `, ""));
    this.reason = reason;
    this.mayHaveApplied = mayHaveApplied;
    this.keptAs = keptAs;
    this.transient = transient.has(reason);
  }
}

/** @type {(error: unknown) => Refusal} */
export const asRefusal = (error) => (error instanceof Refusal ? error : new Refusal("", String(error)));

/** The node that served the page comes first. */
let urls = [location.origin];
let current = location.origin;
let clusterId = "";
let membership = "";

export const nodeCount = () => urls.length;

/** A node answers in JSON, and gives a reason with every refusal. @param {Response} response */
const isFromNode = ({ ok, headers }) => (ok ? headers.get("Content-Type")?.startsWith("application/json") : headers.has("Ruche-Reason"));

/** Words an answer that a proxy gave in a node's place. @type {(response: Response, page: string, sent: boolean) => Refusal} */
function proxyError({ status, headers }, page, sent) {
  const start = page.slice(0, maxPageLength);
  const words = headers.get("Content-Type")?.startsWith("text/html") ? start.replace(markup, " ") : start;
  const said = `a proxy or another server answered ${status}: ${JSON.stringify(brief(words.replace(/\s+/g, " ").trim(), 200))}`;
  // A proxy may give any other status after it has passed the request on.
  return status === 413 ? new Refusal("TOO_LARGE", `${said}; raise its limit on a request's size`) : new Refusal("PROXY_ERROR", said, sent);
}

/** @type {<Name extends OperationName>(url: string, name: Name, request: RequestOf<Name>, as?: Credentials) => Promise<ReplyOf<Name>>} */
async function post(url, name, request, as) {
  const timeout = AbortSignal.timeout(attemptMs);
  let response, text, body;
  try {
    response = await fetch(`${url}/ruche.v1.${admin.has(name) ? "Admin" : "Coordinator"}Service/${name}`, {
      method: "POST",
      headers: { "Content-Type": "application/json", ...(as && { Authorization: `Bearer ${as.token}` }) },
      body: JSON.stringify(request),
      signal: as?.signal ? AbortSignal.any([timeout, as.signal]) : timeout,
    });
    text = await response.text();
    if (isFromNode(response)) body = JSON.parse(text);
  } catch {
    throw new Refusal("UNREACHABLE", `${url} does not answer`, as !== undefined);
  }
  if (!body) throw proxyError(response, text, as !== undefined);
  if (response.ok) return body;
  const reason = response.headers.get("Ruche-Reason") ?? "";
  const mayHaveApplied = response.headers.get("Ruche-Applied") !== "no";
  throw new Refusal(reason, body.message ?? `${url} answered ${response.status}`, mayHaveApplied, body.details?.[0]?.debug?.conflicts?.[0]?.id);
}

/** @type {(hostname: string) => boolean} */
const isLoopback = (hostname) => /^(localhost|127\.[\d.]+|\[::1\])$/.test(hostname);

/** @type {(node: URL) => boolean} */
const servesThisPage = ({ protocol, hostname, port }) =>
  protocol === location.protocol && port === location.port && (hostname === location.hostname || (isLoopback(hostname) && isLoopback(location.hostname)));

/** Fetches the list of nodes. It sends no token, since another cluster may have taken the address. @param {string} url */
async function identify(url) {
  const { header, endpoints } = await post(url, "Describe", {});
  // The node that served the page is trusted as much as the page. If it is in a new cluster, the token fails there.
  if (url === location.origin) clusterId = header.clusterId;
  if (header.clusterId !== clusterId) throw new Refusal("UNREACHABLE", `${url} is in another cluster`);
  // A loopback address from another machine is useless here.
  const reachable = endpoints.map((e) => new URL(e.url)).filter((u) => !isLoopback(u.hostname) || isLoopback(location.hostname));
  // A page that came through a proxy or a tunnel stays there. The other nodes would refuse it, if it could reach them.
  urls = [...new Set([location.origin, ...(reachable.some(servesThisPage) ? reachable.map((u) => u.origin) : [])])];
  membership = header.membership;
}

/** @type {Promise<void> | undefined} */
let identified;

/** @type {() => Promise<never>} */
const never = () => new Promise(() => {});

/**
 * Once its sign-in has ended, an attempt is not sent, and never settles. So no code that was waiting
 * for it can retry it, go on to another command, or show its reply to whoever signs in next.
 * @type {<Name extends OperationName>(name: Name, request: RequestOf<Name>, as: Credentials) => Promise<ReplyOf<Name>>}
 */
export async function attempt(name, request, as) {
  const url = current;
  try {
    identified ??= identify(url);
    await identified;
    const reply = await post(url, name, request, as);
    as.signal?.throwIfAborted();
    if (reply.header.membership !== membership) identified = undefined;
    return reply;
  } catch (error) {
    if (as.signal?.aborted) return never();
    if (url === current) {
      identified = undefined;
      if (asRefusal(error).transient) current = urls[(urls.indexOf(url) + 1) % urls.length];
    }
    throw error;
  }
}
