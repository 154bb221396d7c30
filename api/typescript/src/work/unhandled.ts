// Keeps a suspension from counting as an unhandled rejection.
//
// A handler may start two branches and await them in turn. A suspension rejects both, and nothing ever awaits the second.
// A listener for unhandledRejection cannot hide just that. Its presence stops Node from acting on any other rejection,
// and the program's own listeners, which often end the process, would still hear of this one. So the events are filtered.

import { Suspended } from "./outcomes.ts";

type Emit = (this: unknown, event: string | symbol, ...details: unknown[]) => boolean;

const emitter = process as { emit: Emit };
const hidden = new WeakSet<object>();
let filter: Emit | undefined;

/** Call it before each suspension, since another library may have replaced process.emit meanwhile. */
export function hideSuspensions(): void {
  const { emit } = emitter;
  if (emit === filter) return;
  filter = function (event, ...details) {
    return isSuspension(event, details) || emit.call(this, event, ...details);
  };
  emitter.emit = filter;
}

function isSuspension(event: string | symbol, [first, second]: unknown[]): boolean {
  // A handler may await the branch later, as in a finally block.
  if (event === "rejectionHandled") return hidden.has(first as object);
  if (!(first instanceof Suspended)) return false;
  if (event === "unhandledRejection") hidden.add(second as object);
  // With --unhandled-rejections=strict, Node raises it as an uncaught exception first.
  return event === "unhandledRejection" || second === "unhandledRejection";
}
