import { onAbort, type Cancel } from "../signals.ts";

const SIGNALS = ["SIGTERM", "SIGINT"] as const;

let terminating = new AbortController();
let subscribers = 0;

function terminate(): void {
  stopListening();
  terminating.abort();
}

function stopListening(): void {
  for (const name of SIGNALS) process.off(name, terminate);
}

/** Runs a function at the first SIGTERM or SIGINT. The next signal has its usual effect. */
export function onTermination(run: () => void): Cancel {
  if (subscribers++ === 0) {
    terminating = new AbortController();
    for (const name of SIGNALS) process.on(name, terminate);
  }
  const cancel = onAbort(terminating.signal, run);
  return () => {
    cancel();
    if (--subscribers === 0) stopListening();
  };
}
