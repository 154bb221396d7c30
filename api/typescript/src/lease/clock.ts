// The clock for deadlines that the cluster also counts.

/**
 * A moment by two clocks, in whole milliseconds, which all threads share. The monotonic clock stops while the machine
 * is suspended, and the wall clock can be set back. Neither can hide elapsed time from the other.
 */
export interface Instant {
  monotonic: number;
  wall: number;
}

export function now(): Instant {
  return { monotonic: Number(process.hrtime.bigint() / 1_000_000n), wall: Date.now() };
}

export function elapsedSince(then: Instant): number {
  const { monotonic, wall } = now();
  return Math.max(monotonic - then.monotonic, wall - then.wall);
}

/** An instant that one thread writes and another reads. A torn read only makes it seem older. */
export class SharedInstant {
  readonly buffer: SharedArrayBuffer;
  readonly #cells: BigInt64Array;

  constructor(buffer = new SharedArrayBuffer(16)) {
    this.buffer = buffer;
    this.#cells = new BigInt64Array(buffer);
  }

  get(): Instant {
    return { monotonic: Number(Atomics.load(this.#cells, 0)), wall: Number(Atomics.load(this.#cells, 1)) };
  }

  set(instant: Instant): void {
    Atomics.store(this.#cells, 0, BigInt(instant.monotonic));
    Atomics.store(this.#cells, 1, BigInt(instant.wall));
  }
}
