// Cancellation and timers.

/** The last argument of every call. */
export interface CallOptions {
  /** Stops the call. It then rejects with the signal's reason, or with OutcomeUnknownError if it may have applied. */
  signal?: AbortSignal | undefined;
}

/** Undoes a subscription or a timer. */
export type Cancel = () => void;

// Node runs a longer timer at once.
const MAX_TIMER = 2 ** 31 - 1;
const TICK = 250;

const subscribers = new WeakMap<AbortSignal, Set<() => void>>();

/** Runs at once if the signal has aborted. Subscribers share one listener, since Node warns of more than ten. */
export function onAbort(signal: AbortSignal | undefined, run: () => void): Cancel {
  if (signal?.aborted) run();
  if (!signal || signal.aborted) return () => {};
  const waiting = subscribers.get(signal) ?? new Set();
  if (!subscribers.has(signal)) {
    subscribers.set(signal, waiting);
    signal.addEventListener("abort", () => waiting.forEach((each) => each()), { once: true });
  }
  waiting.add(run);
  return () => waiting.delete(run);
}

/** Aborts a controller with the first of the signals. Unlike AbortSignal.any, it can be undone, and so leaks nothing. */
export function follow(controller: AbortController, ...signals: (AbortSignal | undefined)[]): Cancel {
  const cancels = signals.map((signal) => onAbort(signal, () => controller.abort(signal?.reason)));
  return () => cancels.forEach((cancel) => cancel());
}

/** Returns a signal that aborts some time after another. Its timer does not keep the process alive. */
export function delayed(signal: AbortSignal, delay: number): AbortSignal {
  const controller = new AbortController();
  onAbort(signal, () => after(delay, () => controller.abort(signal.reason)));
  return controller.signal;
}

/** Sets a timer of any length, which does not keep the process alive. */
export function after(delay: number, run: () => void): Cancel {
  let cancelRest: Cancel | undefined;
  const fire = delay > MAX_TIMER ? () => (cancelRest = after(delay - MAX_TIMER, run)) : run;
  const timer = setTimeout(fire, Math.min(Math.max(delay, 0), MAX_TIMER)).unref();
  return () => {
    clearTimeout(timer);
    cancelRest?.();
  };
}

/** Like after, but a blocked event loop counts as one tick. The reply that it waits for may have come meanwhile. */
export function afterRunning(delay: number, run: () => void): Cancel {
  let left = delay;
  const timer = setInterval(() => {
    left -= TICK;
    if (left > 0) return;
    clearInterval(timer);
    run();
  }, TICK).unref();
  return () => clearInterval(timer);
}

/** Resolves after the delay, or as soon as the signal aborts. It does not keep the process alive. */
export async function pause(delay: number, signal?: AbortSignal): Promise<void> {
  const cancels: Cancel[] = [];
  await new Promise<void>((resolve) => cancels.push(after(delay, resolve), onAbort(signal, resolve)));
  cancels.forEach((cancel) => cancel());
}

/** Settles as the promise does, or rejects as soon as the signal aborts. */
export async function abortable<Value>(promise: Promise<Value>, signal: AbortSignal | undefined): Promise<Value> {
  let cancel: Cancel | undefined;
  try {
    return await new Promise<Value>((resolve, reject) => {
      promise.then(resolve, reject);
      cancel = onAbort(signal, () => reject(signal?.reason));
    });
  } finally {
    cancel?.();
  }
}

/** None of the client's sockets and timers keeps the process alive. Only what the program waits for does, with this. */
export async function keepingAlive<Value>(run: () => Promise<Value>): Promise<Value> {
  const timer = setInterval(() => {}, MAX_TIMER);
  try {
    return await run();
  } finally {
    clearInterval(timer);
  }
}

/** Wakes those who wait for some state to change. */
export class Condition {
  readonly #waiters = new Set<() => void>();

  notify(): void {
    this.#waiters.forEach((wake) => wake());
  }

  /** Resolves once the test passes, or the signal aborts. */
  async until(test: () => boolean, signal?: AbortSignal): Promise<void> {
    while (!test() && !signal?.aborted) {
      let wake = (): void => {};
      const woken = new Promise<void>((resolve) => (wake = resolve));
      this.#waiters.add(wake);
      const cancel = onAbort(signal, wake);
      await woken;
      cancel();
      this.#waiters.delete(wake);
    }
  }
}

/** Lets a number of callers in at once, and the rest in order. */
export class Semaphore {
  readonly #waiters = new Set<() => void>();
  #free: number;

  constructor(size: number) {
    this.#free = size;
  }

  async acquire(signal: AbortSignal): Promise<void> {
    if (this.#free > 0) {
      this.#free--;
      return;
    }
    await new Promise<void>((resolve, reject) => {
      const admit = (): void => {
        cancel();
        resolve();
      };
      this.#waiters.add(admit);
      const cancel = onAbort(signal, () => {
        this.#waiters.delete(admit);
        reject(signal.reason);
      });
    });
  }

  release(): void {
    const [next] = this.#waiters;
    if (!next) {
      this.#free++;
      return;
    }
    this.#waiters.delete(next);
    next();
  }
}
