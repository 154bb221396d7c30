"""Leases and what they hold, for asyncio. Threads renew them, so a blocked event loop loses none."""

import asyncio
import math
import time
from typing import Literal

from . import _holding, _lease
from ._aio_bridge import call_soon, run_blocking
from ._caller import shielded
from ._clock import MAX_SLEEP
from ._errors import Error
from ._pool import Pool
from ._stop import Stop


class Stopped:
    """Like an asyncio.Event. is_set is right on any thread, and even while the event loop is blocked."""

    def __init__(self, stop: Stop) -> None:
        self._stop = stop

    def is_set(self) -> bool:
        return self._stop.is_set()

    async def wait(self) -> Literal[True]:
        loop, fired = asyncio.get_running_loop(), asyncio.Event()
        with self._stop.calling(lambda _: call_soon(loop, fired.set)):
            await fired.wait()
        self._stop.noticed = True
        return True


class Holding:
    """Work or a claim under a lease that is kept alive."""

    def __init__(self, blocking: _holding.Holding) -> None:
        self._blocking = blocking
        self.fence = blocking.fence

    @property
    def stopped(self) -> Stopped:
        """Set when the work must stop: by this process's clock, before the cluster can reassign it."""
        return Stopped(self._blocking._stop)

    @property
    def cause(self) -> Error | None:
        """Why stopped is set, or None."""
        return self._blocking.cause


class Lease:
    """Renews itself until it is closed or the cluster ends it. Client.lease opens one.

    Pass it as lease= to take, claim or commit, and use what they return only while its holding has not stopped.
    """

    def __init__(self, blocking: _lease.Lease, pool: Pool) -> None:
        self._blocking = blocking
        self._pool = pool
        self.id = blocking.id
        self.ttl = blocking.ttl

    def holding(self, fence: int) -> Holding:
        """Tells when a fence taken under this lease may be lost. Until then it stays held: finish or release it."""
        return Holding(self._blocking.holding(fence))

    async def wait(self, timeout: float | None = None) -> bool:
        """Returns True once the lease is known to be live, or False at the timeout. Raises if it has ended."""
        deadline = math.inf if timeout is None else time.monotonic() + timeout
        while not self._blocking.wait(0):
            left = deadline - time.monotonic()
            if left <= 0:
                return False
            await asyncio.sleep(min(left, MAX_SLEEP))
        return True

    async def close(self) -> None:
        """Stops its holdings, then ends the lease. Its work is offered again without using up an attempt."""

        def close() -> None:
            with shielded():
                self._blocking.close()

        await run_blocking(self._pool, close)

    async def __aenter__(self) -> "Lease":
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()
