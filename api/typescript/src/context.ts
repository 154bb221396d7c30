// Reads the context in which the command line saves its clusters and their tokens. It never changes it.

import { spawnSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { homedir } from "node:os";
import { join } from "node:path";
import { decodeFile, messageOf } from "./text.ts";

export interface SavedCluster {
  id: string;
  endpoints: string[];
  /** In PEM. */
  ca: string;
  /** By agentKey. */
  tokens: Map<string, string>;
}

export interface Context {
  path: string;
  current: string;
  clusters: SavedCluster[];
}

/** What `ruche setup` has written to a git repository's config. */
export interface Repository {
  cluster: string;
  swarm: string;
  context: string;
}

export function agentKey(swarm: string, name: string): string {
  return `${swarm || "default"}/${name}`.toLowerCase();
}

/** Returns the clusters that were saved with any of these URLs, the current one first. With none, only that. */
export function clustersAt({ clusters, current }: Context, urls: readonly string[]): SavedCluster[] {
  if (urls.length === 0) return clusters.filter(({ id }) => id === current);
  const found = clusters.filter(({ endpoints }) => endpoints.some((url) => urls.includes(url)));
  return found.sort((a, b) => Number(b.id === current) - Number(a.id === current));
}

/** RUCHE_CONTEXT comes before the given path. A file that does not exist is an empty context. */
export function loadContext(given = ""): Context {
  const path = process.env.RUCHE_CONTEXT || given || join(configFolder(), "ruche", "context.json");
  try {
    const saved = objectOf(parse(decodeFile(readFileSync(path))));
    const clusters = Object.entries(objectOf(saved.clusters)).filter(([, each]) => each !== null);
    return { path, current: textOf(saved.current), clusters: clusters.map(([id, each]) => clusterOf(id, each)) };
  } catch (cause) {
    const { code } = cause as NodeJS.ErrnoException;
    if (code === "ENOENT" || code === "ENOTDIR") return { path, current: "", clusters: [] };
    const advice = "repair it, or set RUCHE_CONTEXT to another file";
    throw new Error(`the saved context ${path} cannot be read (${messageOf(cause)}); ${advice}`, { cause });
  }
}

function parse(text: string): unknown {
  try {
    return JSON.parse(text);
  } catch {
    // The parser's own error quotes the text, which holds tokens.
    throw new Error("it is not JSON");
  }
}

function clusterOf(id: string, value: unknown): SavedCluster {
  const saved = objectOf(value);
  const endpoints = saved.endpoints ?? [];
  if (!Array.isArray(endpoints)) throw new Error(`cluster ${id} needs a list of endpoints`);
  const tokens = Object.entries({ ...objectOf(saved.pending), ...objectOf(saved.agents) });
  return {
    id,
    endpoints: endpoints.map(textOf),
    ca: textOf(saved.ca),
    tokens: new Map(tokens.map(([key, token]) => [key, textOf(token)])),
  };
}

function objectOf(value: unknown): Record<string, unknown> {
  if (typeof (value ?? {}) !== "object" || Array.isArray(value))
    throw new Error("it lacks an object where one belongs");
  return (value ?? {}) as Record<string, unknown>;
}

function textOf(value: unknown): string {
  const text = value ?? "";
  if (typeof text !== "string") throw new Error("it has an id, an endpoint, a CA or a token that is not a string");
  return text;
}

function configFolder(): string {
  if (process.platform === "win32") return process.env.APPDATA ?? "";
  if (process.platform === "darwin") return join(homedir(), "Library", "Application Support");
  return process.env.XDG_CONFIG_HOME || join(homedir(), ".config");
}

/** Returns nothing unless the working folder is in a repository that has been set up. */
export function enclosingRepository(): Repository | undefined {
  const git = spawnSync("git", ["config", "--local", "--null", "--get-regexp", "^ruche\\."], { encoding: "utf8" });
  const entries = git.status === 0 ? git.stdout.split("\0") : [];
  const setting = (name: string): string => {
    const prefix = `ruche.${name}\n`;
    return entries.findLast((entry) => entry.startsWith(prefix))?.slice(prefix.length) ?? "";
  };
  const swarm = setting("swarm");
  return swarm ? { cluster: setting("cluster"), swarm, context: setting("context") } : undefined;
}
