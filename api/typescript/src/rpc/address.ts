import { BlockList, isIP } from "node:net";

export const DEFAULT_URL = "http://127.0.0.1:7420";

/** Returns an endpoint's URL with no slash at its end. HOST:PORT means http on loopback and https elsewhere. */
export function completeUrl(text: string): string {
  const given = text.trim().replace(/\/+$/, "");
  if (given.includes("@")) throw new TypeError("an endpoint cannot hold a user or a password; give a token instead");
  let url = given;
  if (/^[^/]+:\d+$/.test(given) && URL.canParse(`http://${given}`)) {
    url = `${isLoopback(new URL(`http://${given}`)) ? "http" : "https"}://${given}`;
  }
  if (!/^https?:\/\/[!-~]+$/i.test(url) || /[?#]/.test(url) || !URL.canParse(url) || new URL(url).port === "0") {
    throw new TypeError(`endpoint ${JSON.stringify(hideTokens(text))} is not a URL such as ${DEFAULT_URL}`);
  }
  return url;
}

export function hideTokens(text: string): string {
  return text.replace(/ruche_[\w-]{26,}/gi, "ruche_…");
}

/** Returns the host without an IPv6 address's brackets. */
export function hostOf(url: URL): string {
  return url.hostname.replace(/^\[|\]$/g, "");
}

export function portOf(url: URL): number {
  return Number(url.port) || (url.protocol === "https:" ? 443 : 80);
}

export function isLoopback(url: URL): boolean {
  const host = hostOf(url);
  return host === "localhost" || inNetwork(host, "127.0.0.0/8") || inNetwork(host, "::1");
}

/** Reports whether a host is an IP address within a network, which may be one address. */
export function inNetwork(host: string, network: string): boolean {
  const [address = "", bits] = network.split("/");
  const most = isIP(address) === 4 ? 32 : 128;
  if (!isIP(host) || !isIP(address) || !/^\d+$/.test(bits ?? "0") || Number(bits) > most) return false;
  const list = new BlockList();
  list.addSubnet(address, Number(bits ?? most), familyOf(address));
  return list.check(host, familyOf(host));
}

function familyOf(address: string): "ipv4" | "ipv6" {
  return isIP(address) === 4 ? "ipv4" : "ipv6";
}
