// Opens a socket to a node, through a forward proxy and TLS where those apply.

import { once } from "node:events";
import { request, type IncomingMessage } from "node:http";
import { connect, isIP, type Socket } from "node:net";
import { unescape } from "node:querystring";
import { connect as connectTls, type TLSSocket } from "node:tls";
import { afterRunning } from "../signals.ts";
import { messageOf } from "../text.ts";
import { hostOf, portOf } from "./address.ts";
import { ProxyError } from "./proxy.ts";
import type { Trust } from "./trust.ts";

export const DIAL_TIMEOUT = 3000;
// The issuer of the certificate that a node serves until it has its cluster's CA.
const PLACEHOLDER_CA = "ruche node in no cluster";

/** The other end's certificate is not trusted, or it does not speak TLS. Waiting would not help. */
export class TlsError extends Error {}

/** An error from this means that no request was sent. The socket does not keep the process alive. */
export async function dial(url: URL, proxy: URL | undefined, trust: Trust): Promise<Socket> {
  const first = proxy ?? url;
  const tcp = connect({ host: hostOf(first), port: portOf(first), noDelay: true, keepAlive: true }).unref();
  let socket = tcp;
  // Whoever uses the socket hears of its errors too. This covers the time in between.
  tcp.on("error", () => {});
  const cancel = afterRunning(DIAL_TIMEOUT, () => socket.destroy(new Error(`no connection in ${DIAL_TIMEOUT} ms`)));
  try {
    await (proxy ? tunnel(tcp, proxy, url) : once(tcp, "connect"));
    if (url.protocol !== "https:") return tcp;
    const host = hostOf(url);
    const name = isIP(host) ? {} : { servername: host };
    // verify makes the check, since Node does not show a certificate that it has refused.
    const secure = connectTls({
      socket: tcp,
      host,
      ...name,
      secureContext: trust.context(),
      rejectUnauthorized: false,
    });
    socket = secure.unref().on("error", () => {});
    await verify(secure);
    return secure;
  } catch (error) {
    socket.destroy();
    throw error;
  } finally {
    cancel();
  }
}

async function tunnel(socket: Socket, proxy: URL, url: URL): Promise<void> {
  const source = `the proxy ${proxy.host}, from HTTPS_PROXY`;
  const path = `${url.hostname}:${portOf(url)}`;
  const headers: Record<string, string> = { host: path };
  if (proxy.username) {
    const credentials = `${unescape(proxy.username)}:${unescape(proxy.password)}`;
    headers["proxy-authorization"] = `Basic ${Buffer.from(credentials).toString("base64")}`;
  }
  let response: IncomingMessage;
  try {
    const asking = request({ method: "CONNECT", path, headers, createConnection: () => socket }).end();
    [response] = (await once(asking, "connect")) as [IncomingMessage];
  } catch (cause) {
    throw new Error(`no tunnel through ${source}: ${messageOf(cause)}`, { cause });
  }
  if (response.statusCode !== 200) throw new ProxyError(response.statusCode ?? 0, `${source},`);
}

async function verify(socket: TLSSocket): Promise<void> {
  try {
    await once(socket, "secureConnect");
  } catch (cause) {
    const isPlain = /WRONG_VERSION_NUMBER|PACKET_LENGTH_TOO_LONG/.test((cause as NodeJS.ErrnoException).code ?? "");
    throw isPlain ? new TlsError("it does not speak TLS; write the endpoint with http://", { cause }) : cause;
  }
  if (socket.authorized) return;
  if (socket.getPeerX509Certificate()?.issuer?.includes(PLACEHOLDER_CA)) {
    throw new Error("the node has yet to form or join a cluster, and its log says why");
  }
  const advice = "check the host name, and give the cluster's ca.pem in RUCHE_CA";
  throw new TlsError(`its certificate is not trusted (${String(socket.authorizationError)}); ${advice}`);
}
