import { hasReason, isOutage, isTransient } from "../errors.ts";
import { pause } from "../signals.ts";
import { escapeSurrogates, messageOf, truncate } from "../text.ts";
import { MAX_RETRY_DELAY, RETRY_DELAY, type Attempt } from "./attempt.ts";

// How long small writes are collected before they are sent as one.
const BATCH_DELAY = 100;
const MAX_BATCH_BYTES = 256 << 10;
// The longest character. A batch can always hold one.
const MIN_BATCH_BYTES = 4;
// The cluster's limit on a task's output. It also bounds what waits here during an outage.
const MAX_OUTPUT_BYTES = 64 << 20;

/** A task's live output. What the cluster has of it is always a prefix of what was written. */
export class Output {
  readonly #attempt: Attempt;
  readonly #signal: AbortSignal;
  /** Aborts once no more text is accepted. */
  readonly #ended = new AbortController();
  #unsent = "";
  /** The first half of a surrogate pair, which the next write may complete. */
  #half = "";
  #written = 0;
  #sent = 0;
  #batchBytes = MAX_BATCH_BYTES;
  #sending: Promise<void> | undefined;

  /** @internal */
  constructor(attempt: Attempt, signal: AbortSignal) {
    this.#attempt = attempt;
    this.#signal = signal;
  }

  /** Adds text. It never waits for the cluster, and a refusal is only logged. */
  write(text: string): void {
    if (typeof text !== "string") throw new TypeError("a task's output is text; decode it, or use task.attach");
    const whole = this.#half + text;
    this.#half = /[\ud800-\udbff]/.test(whole.slice(-1)) ? whole.slice(-1) : "";
    this.#append(whole.slice(0, whole.length - this.#half.length));
  }

  #append(given: string): void {
    if (!given || this.#ended.signal.aborted || this.#written > MAX_OUTPUT_BYTES) return;
    const text = escapeSurrogates(given);
    this.#unsent += text;
    this.#written += Buffer.byteLength(text);
    this.#sending ??= this.#sendAll();
  }

  /**
   * Resolves once all that was written has been sent or given up. It must come before the fence ends.
   * @internal
   */
  async drain(): Promise<void> {
    this.#append(this.#half);
    this.#ended.abort();
    await this.#sending;
  }

  async #sendAll(): Promise<void> {
    try {
      while (this.#unsent) {
        await pause(this.#written - this.#sent < this.#batchBytes ? BATCH_DELAY : 0, this.#ended.signal);
        await this.#sendBatch();
      }
    } catch (error) {
      this.#ended.abort();
      this.#unsent = "";
      // A handler learns from its signal that its fence has ended.
      if (hasReason(error, "STALE_FENCE")) return;
      this.#attempt.warn(`the rest of this attempt's output is dropped: ${messageOf(error)}`);
    } finally {
      this.#sending = undefined;
    }
  }

  /** The offset makes it safe to send again, whatever became of the last try. */
  async #sendBatch(): Promise<void> {
    const { core, ids } = this.#attempt;
    for (let delay = RETRY_DELAY; ; delay = Math.min(2 * delay, MAX_RETRY_DELAY)) {
      const text = truncate(this.#unsent, Math.min(this.#batchBytes, this.#written - this.#sent));
      const size = Buffer.byteLength(text);
      const isLastTry = this.#ended.signal.aborted;
      try {
        await core.require("output", "a task's output", this.#signal);
        await core.call("AppendOutput", { ...ids, attemptOffset: this.#sent, text }, { signal: this.#signal });
        this.#unsent = this.#unsent.slice(text.length);
        this.#sent += size;
        return;
      } catch (error) {
        if (hasReason(error, "TOO_LARGE") && size > MIN_BATCH_BYTES) {
          // Halving finds what fits the swarm's limit on a body, or the room that the output has left.
          this.#batchBytes = Math.max(size >> 1, MIN_BATCH_BYTES);
          return;
        }
        // An outage holds up the result too. A full quota does not, so the result must not wait for it.
        if (!isTransient(error) || this.#signal.aborted || (isLastTry && !isOutage(error))) throw error;
        if (delay === RETRY_DELAY) this.#attempt.warn(`its output is held back: ${messageOf(error)}`);
      }
      await pause(delay, this.#ended.signal);
    }
  }
}
