// Keeps one value up to date. Polling costs the same however busy the swarm is, which a stream of its events would not.

import { asRefusal } from "./nodes.js";
import { signedIn } from "./session.js";
import { redraw, signals } from "./signals.js";
import { endSignIn, isSigningIn } from "./signin.js";

const intervalMs = 1000;
const lateMs = 1500;

/** @template Value */
export class Poll {
  /** The latest value. It is kept through a transient failure. @type {Value | undefined} */
  value;
  /** @type {import("./nodes.js").Refusal | undefined} */
  failure;
  /** The next value is overdue. A node that hangs takes much longer to count as failed. */
  late = false;
  #about = "";
  #round = 0;
  #timer = 0;
  #lateTimer = 0;

  /**
   * @param {() => Promise<Value>} read
   * @param {() => string} subject Names what is read. When that or the sign-in changes, the old value is dropped.
   * @param {number} maxIntervalMs
   */
  constructor(read, subject = () => "", maxIntervalMs = 3 * intervalMs) {
    this.read = read;
    this.subject = subject;
    this.maxIntervalMs = maxIntervalMs;
    signals.addEventListener("refresh", () => this.#run());
  }

  #stopWaiting() {
    clearTimeout(this.#lateTimer);
    [this.#lateTimer, this.late] = [0, false];
  }

  async #run() {
    clearTimeout(this.#timer);
    this.#round++;
    const [round, start, signIn] = [this.#round, performance.now(), signedIn()];
    const about = `${signIn?.token} ${this.subject()}`;
    if (about !== this.#about) [this.#about, this.value, this.failure] = [about, undefined, undefined];
    if (signIn && Date.now() >= signIn.endsAt) return endSignIn(signIn);
    if (!signIn || isSigningIn() || document.hidden) return this.#stopWaiting();
    this.#lateTimer ||= setTimeout(() => {
      this.late = true;
      redraw();
    }, lateMs);
    const [result] = await Promise.allSettled([this.read()]);
    if (round !== this.#round) return;
    this.#stopWaiting();
    this.failure = result.status === "rejected" ? asRefusal(result.reason) : undefined;
    if (!this.failure?.transient) this.value = result.status === "fulfilled" ? result.value : undefined;
    if (this.failure?.reason === "UNAUTHENTICATED") return endSignIn(signIn);
    redraw();
    // Poll a slow cluster less often, but retry soon after a failure such as an election.
    const pause = this.failure ? intervalMs / 2 : Math.min(Math.max(intervalMs, 4 * (performance.now() - start)), this.maxIntervalMs);
    this.#timer = setTimeout(() => this.#run(), pause);
  }
}
