// A fake language model for research.ts, which refuses 3% of its topics. Put your provider's call in its place.

import { setTimeout } from "node:timers/promises";

const TOPICS = 200;

/** The provider answered with status 429. */
export class RateLimited extends Error {
  /** In milliseconds. */
  readonly retryAfter: number;

  constructor(retryAfter: number) {
    super("the model is rate-limited");
    this.retryAfter = retryAfter;
  }
}

export interface Reply {
  text: string;
  tokens: number;
  refused?: boolean;
}

export async function complete(prompt: string, signal: AbortSignal): Promise<Reply> {
  await setTimeout(50, undefined, { signal });
  const colon = prompt.indexOf(":");
  const subject = prompt.slice(colon + 1).trim();
  const tokens = 100 + Math.floor([...prompt].length / 4);
  switch (prompt.slice(0, colon)) {
    case "List the topics of":
      return { text: Array.from({ length: TOPICS }, (_, number) => `${subject}, topic ${number}`).join("\n"), tokens };
    case "List the sources on":
      if (/(17|50|83)$/.test(subject)) return { text: "the model refused this topic", tokens, refused: true };
      return { text: `${subject}, source 1\n${subject}, source 2`, tokens };
    case "Summarise":
      return { text: `[${subject}]`, tokens };
    default: {
      const topics = subject ? subject.split("\n").length : 0;
      return { text: `A report on ${topics} topics and ${subject.split("[").length - 1} sources.`, tokens };
    }
  }
}
