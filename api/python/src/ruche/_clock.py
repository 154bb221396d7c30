"""The clock for deadlines that the cluster also counts."""

import sys
import time

# Python's own waits stop while the machine is suspended. So a thread that watches a deadline waits at most this.
MAX_SLEEP = 0.1


def now() -> float:
    """Counts the time that the machine is suspended, as time.monotonic does only on Windows. It is never set back."""
    if sys.platform == "linux":
        return time.clock_gettime(time.CLOCK_BOOTTIME)
    if sys.platform == "darwin":
        return time.clock_gettime(time.CLOCK_MONOTONIC_RAW)
    return time.monotonic()
