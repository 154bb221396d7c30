// Chooses a forward proxy as the Go client does, and words a proxy's own errors.

import { STATUS_CODES, type IncomingMessage } from "node:http";
import { escapeControls } from "../text.ts";
import { hideTokens, hostOf, inNetwork, isLoopback, portOf } from "./address.ts";

const MAX_TEXT = 200;
const MAX_PAGE_BYTES = 32 << 10;
// The parts of an HTML page that are not its text.
const MARKUP = /<head\b.*?<\/head>|<!--.*?-->|<[^<>]*>/gis;

/** An HTTP answer that did not come from a node. */
export class ProxyError extends Error {
  readonly status: number;
  /** Set for an answer that waiting will not change, such as a redirect, a 403 or a 404. */
  readonly isPermanent: boolean;

  constructor(status: number, source: string, text = "") {
    const message = `${source} answered ${status} ${STATUS_CODES[status] ?? ""}`.trim();
    super(text ? `${message}: ${escapeControls(JSON.stringify(text))}` : message);
    this.status = status;
    this.isPermanent = status < 500 && status !== 408 && status !== 429;
  }
}

export function proxyError(response: IncomingMessage, page: Buffer, token: string): ProxyError {
  let text = page.toString("utf8", 0, MAX_PAGE_BYTES);
  if (response.headers["content-type"]?.startsWith("text/html")) text = text.replace(MARKUP, " ");
  if (response.headers.location) text = `Location: ${response.headers.location}`;
  // The page may repeat the request's headers. An operator's token from a file need not look like one of Ruche's.
  text = hideTokens(text.replace(/\s+/g, " ").trim());
  if (token) text = text.replaceAll(token, "…");
  const shortened = text.length > MAX_TEXT ? `${text.slice(0, MAX_TEXT)}…` : text;
  return new ProxyError(response.statusCode ?? 0, "a proxy or another server", shortened);
}

/** Ignores HTTP_PROXY, since that proxy could read the token. */
export function forwardProxy(url: URL): URL | undefined {
  const setting = variable("HTTPS_PROXY");
  if (url.protocol !== "https:" || !setting || isLoopback(url)) return undefined;
  const exceptions = variable("NO_PROXY").toLowerCase().split(",");
  if (exceptions.some((pattern) => matches(url, pattern.trim()))) return undefined;
  const proxy = setting.includes("://") ? setting : `http://${setting}`;
  if (!/^http:/i.test(proxy) || !URL.canParse(proxy)) {
    // The setting may hold a password, so it is not quoted.
    throw new TypeError("HTTPS_PROXY must be an http URL, such as http://proxy.example.com:3128");
  }
  return new URL(proxy);
}

function variable(name: string): string {
  return (process.env[name] || process.env[name.toLowerCase()] || "").trim();
}

/** A pattern is *, a network, a domain with its subdomains, or after a dot only those. A host may have a port. */
function matches(url: URL, pattern: string): boolean {
  const host = hostOf(url);
  if (inNetwork(host, pattern)) return true;
  const name = pattern.replace(new RegExp(`:${portOf(url)}$`), "").replace(/^\[|\]$/g, "");
  if (/^\*?\./.test(name)) return host.endsWith(name.replace("*", ""));
  return name === "*" || (name !== "" && `.${host}`.endsWith(`.${name}`));
}
