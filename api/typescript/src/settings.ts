// Decides where a client connects and as whom: by its options, then the environment, then the saved context.

import { readFileSync } from "node:fs";
import { agentKey, clustersAt, enclosingRepository, loadContext, type Context, type SavedCluster } from "./context.ts";
import { refuse } from "./errors.ts";
import type { Milliseconds } from "./gen/types.ts";
import { completeUrl, DEFAULT_URL, hideTokens, isLoopback } from "./rpc/address.ts";
import type { Settings } from "./rpc/core.ts";
import { decodeFile, messageOf, type Logger } from "./text.ts";

const DEFAULT_TIMEOUT = 30_000;
const MAX_LISTED_AGENTS = 20;
const OPTIONS = ["agent", "token", "endpoints", "ca", "swarm", "timeout", "fixedEndpoints", "logger"];

export interface ClientOptions {
  /** The name of an agent in the command line's saved context. Else RUCHE_AS. */
  agent?: string | undefined;
  /** An agent's token, or the operator's. Else RUCHE_TOKEN_FILE, RUCHE_TOKEN, or an agent from RUCHE_ENROLMENT_TOKEN. */
  token?: string | undefined;
  /** URLs of nodes; one that is up is enough. Else RUCHE_ENDPOINTS, the saved cluster's, or http://127.0.0.1:7420. */
  endpoints?: string | readonly string[] | undefined;
  /** The path of the cluster's ca.pem. Else RUCHE_CA, the CA that is saved with the endpoints, or Node's authorities. */
  ca?: string | undefined;
  /** The swarm that an operator addresses, or that holds the saved agent. Else RUCHE_SWARM. */
  swarm?: string | undefined;
  /** How long a call keeps trying while the cluster cannot answer, in addition to its wait; 30 seconds by default. */
  timeout?: Milliseconds | undefined;
  /** Ignores the addresses that nodes advertise, even where it could reach them. */
  fixedEndpoints?: boolean | undefined;
  /** By default, warnings go to standard error. */
  logger?: Logger | undefined;
}

export interface Choices {
  /** To be tried in turn. There are several if the agent is saved for several clusters at one URL. */
  settings: [Settings, ...Settings[]];
  /** Set if the process is to enrol an agent with this token. */
  enrolment: string;
}

/** Refuses an option that does not exist, since a misspelt one would have no effect. */
export function checkOptions(what: string, options: unknown, known: readonly string[]): void {
  if (typeof options !== "object" || options === null) throw new TypeError(`${what} takes an object of options`);
  const unknown = Object.keys(options).find((name) => !known.includes(name));
  if (unknown) throw new TypeError(`${what} has no option ${JSON.stringify(unknown)}; it has ${known.join(", ")}`);
}

export function chooseSettings(options: ClientOptions): Choices {
  checkOptions("Client", options, OPTIONS);
  const { timeout = DEFAULT_TIMEOUT, fixedEndpoints = false } = options;
  if (typeof timeout !== "number" || !(timeout > 0)) throw new RangeError("timeout must be more than 0 milliseconds");
  const { token, agent } = identity(options);
  const enrolment = token === undefined && !agent ? checkToken(variable("RUCHE_ENROLMENT_TOKEN")) : "";
  const given: Settings = {
    endpoints: givenUrls(options.endpoints),
    token: checkToken(token ?? ""),
    trust: { file: options.ca ?? variable("RUCHE_CA") },
    swarm: options.swarm ?? variable("RUCHE_SWARM"),
    timeout,
    fixedEndpoints,
  };
  return { settings: agent ? asSavedAgent(given, agent) : [withSavedCluster(given)], enrolment };
}

function variable(name: string): string {
  return process.env[name]?.trim() ?? "";
}

function checkToken(token: string): string {
  if (/^[!-~]*$/.test(token.trim())) return token.trim();
  throw new TypeError("the token holds a space or a character that no token has; copy it again");
}

function givenUrls(endpoints: ClientOptions["endpoints"]): string[] {
  const listed = endpoints ?? variable("RUCHE_ENDPOINTS");
  const urls = typeof listed === "string" ? listed.split(/[\s,]+/).filter(Boolean) : listed;
  if (urls.length === 0 && endpoints !== undefined) {
    throw new TypeError(`there are no endpoints; give a URL such as ${DEFAULT_URL}`);
  }
  return urls.map(completeUrl);
}

/** Returns the token or the saved agent's name, or neither if nothing says who acts. */
function identity({ token, agent }: ClientOptions): { token?: string; agent?: string } {
  if (token !== undefined && agent !== undefined) throw new TypeError("token and agent both say who acts; give one");
  if (token !== undefined) return { token };
  if (agent?.trim() === "")
    throw new TypeError("agent is empty; give the name of one that `ruche agent add` has saved");
  if (agent !== undefined) return { agent: agent.trim() };
  const [name, file, secret] = ["RUCHE_AS", "RUCHE_TOKEN_FILE", "RUCHE_TOKEN"].map(variable);
  if (name && (file || secret)) {
    throw new TypeError("RUCHE_AS and a token in the environment both say who acts; unset one, or give `agent`");
  }
  if (name) return { agent: name };
  if (file) return { token: readToken(file) };
  return secret ? { token: secret } : {};
}

function readToken(path: string): string {
  let problem = "is empty";
  try {
    const token = decodeFile(readFileSync(path)).trim();
    if (token) return token;
  } catch (error) {
    problem = `cannot be read: ${messageOf(error)}`;
  }
  // The variable may have been given the token itself.
  throw new Error(hideTokens(`RUCHE_TOKEN_FILE names ${path}, which ${problem}`));
}

/** Takes only endpoints and a CA from the context. A program never falls back to the saved operator's token. */
function withSavedCluster(given: Settings): Settings {
  let clusters: SavedCluster[] = [];
  try {
    clusters = clustersAt(loadContext(), given.endpoints);
  } catch (error) {
    if (given.endpoints.length === 0) throw error;
  }
  const saved = clusters.flatMap((cluster) => cluster.endpoints);
  const endpoints = [given.endpoints, saved].find((urls) => urls.length > 0) ?? [DEFAULT_URL];
  return { ...given, endpoints, trust: { ...given.trust, pem: clusters.map((cluster) => cluster.ca).join("") } };
}

function asSavedAgent(given: Settings, agent: string): Choices["settings"] {
  const { context, swarm } = agentsContext(given, agent);
  const clusters = clustersAt(context, given.endpoints);
  if (!clusters[0]) {
    const which = given.endpoints.length > 0 ? `with the endpoint ${given.endpoints.join(" or ")}` : "as current";
    const advice = "start one with `ruche up`, or set RUCHE_ENDPOINTS and RUCHE_TOKEN";
    throw refuse("UNAUTHENTICATED", `no cluster is saved ${which} in ${context.path}; ${advice}`);
  }
  const key = agentKey(swarm, agent);
  const withAgent = clusters.filter((cluster) => cluster.tokens.has(key));
  const [first, ...others] = withAgent.map((cluster) => atSavedEndpoints({ ...given, swarm }, cluster, key));
  if (first) return [first, ...others];
  const problem = `no token is saved for ${JSON.stringify(hideTokens(key))} in ${context.path}`;
  throw refuse("UNAUTHENTICATED", `${problem}; ${listAgents(clusters[0], swarm)}`);
}

/** The enclosing repository's context and swarm count, unless a setting names others. */
function agentsContext(given: Settings, agent: string): { context: Context; swarm: string } {
  const repository = enclosingRepository();
  if (!repository || !["", repository.swarm].includes(given.swarm.toLowerCase())) {
    return { context: loadContext(), swarm: given.swarm };
  }
  const inside = { ...loadContext(repository.context), current: repository.cluster };
  const own = clustersAt(inside, given.endpoints).find(({ id }) => id === repository.cluster);
  if (!own && (given.endpoints.length > 0 || process.env.RUCHE_CONTEXT)) {
    return { context: loadContext(), swarm: given.swarm };
  }
  if (own && !given.swarm && !own.tokens.has(agentKey(repository.swarm, agent))) {
    const outside = loadContext();
    const isSaved = clustersAt(outside, given.endpoints).some(({ tokens }) => tokens.has(agentKey("", agent)));
    if (isSaved) return { context: outside, swarm: "" };
  }
  return { context: inside, swarm: repository.swarm };
}

function atSavedEndpoints(given: Settings, cluster: SavedCluster, key: string): Settings {
  const saved =
    given.endpoints.length > 0 ? given.endpoints.filter((url) => cluster.endpoints.includes(url)) : cluster.endpoints;
  const endpoints = saved.map(completeUrl).filter((url) => /^https:/i.test(url) || isLoopback(new URL(url)));
  if (endpoints.length === 0) {
    const problem = `a saved token goes only over https or to this machine, and cluster ${cluster.id} has ${saved.join(", ") || "no endpoint"}`;
    throw refuse("UNAUTHENTICATED", `${problem}; set RUCHE_ENDPOINTS and RUCHE_TOKEN`);
  }
  const token = checkToken(cluster.tokens.get(key) ?? "");
  return { ...given, endpoints, token, trust: { ...given.trust, pem: cluster.ca }, clusterId: cluster.id };
}

function listAgents(cluster: SavedCluster, swarm: string): string {
  const prefix = agentKey(swarm, "");
  const names = [...cluster.tokens.keys()]
    .filter((key) => key.startsWith(prefix))
    .map((key) => key.slice(prefix.length));
  const listed =
    names.length > 0 ? `the saved agents are ${names.sort().slice(0, MAX_LISTED_AGENTS).join(", ")}; ` : "";
  return `${listed}add one with: ruche agent add NAME`;
}
