"""What a lease holds, and until when this process may rely on it.

A fence whose reply was lost is orphaned: it must be handed back, or the lease would hold it for as long
as the lease lives.
"""

import contextlib
import math
import threading
from collections.abc import Iterator, Mapping

from ._clock import now
from ._errors import Error, refuse
from ._stop import Stop, Stoppable


class Holding(Stoppable):
    """Work or a claim under a lease that is kept alive."""

    def __init__(self, fence: int, stop: Stop) -> None:
        self.fence = fence
        self._stop = stop
        self._since = now()
        # Set while a worker is responsible for finishing the task. Renewals must not hand it back after a lapse: that
        # would race with the result, or offer the task again while its handler still runs.
        self._reserved = False


class Holdings:
    def __init__(self, ttl: float, sent: float) -> None:
        # Guards everything here, and is notified when the deadline moves or the lease ends.
        self.changed = threading.Condition()
        # The margin is for clocks that run at different rates.
        self._safe_ttl = ttl - ttl / 50
        self.deadline = sent + self._safe_ttl
        # Set when the lease has ended for certain.
        self.ended: Error | None = None
        # Set from when the deadline passes until a renewal shows that the lease survived.
        self.lapsed: Error | None = None
        # The delivery of each fence that came with a takeover, until the program first uses it.
        self.inherited: dict[int, int] = {}
        self.forked = False
        self._tracked: dict[int, Holding] = {}
        # The calls in flight that may return a fence, numbered in order.
        self._takes: set[int] = set()
        self._last_take = 0
        # For each fence that only a renewal has listed, the last call that could still return it.
        self._untracked: dict[int, int] = {}
        # When each running attempt times out.
        self._timeouts: dict[Stop, float] = {}

    def check_deadline(self) -> None:
        """Stops what has run out of time. After a suspend the lapse comes first, as it uses up no attempt."""
        with self.changed:
            if not self.lapsed and not self.ended and now() >= self.deadline:
                self.lapsed = refuse("LEASE_LAPSED", "the lease could not be renewed in time and may be lost")
                self._stop_all(self.lapsed)
            if self._timeouts:
                self._check_timeouts()

    def _check_timeouts(self) -> None:
        checked = now()
        for stop in [stop for stop, due in self._timeouts.items() if due <= checked]:
            del self._timeouts[stop]
            stop.fire(refuse("ATTEMPT_TIMED_OUT", "the attempt ran past its timeout"))

    def next_deadline(self) -> float:
        """Returns when check_deadline will next have something to stop."""
        with self.changed:
            return min([math.inf if self.lapsed else self.deadline, *self._timeouts.values()])

    @contextlib.contextmanager
    def timing_out(self, stop: Stop, seconds: float | None) -> Iterator[None]:
        """Fires an attempt's stop after so many seconds, if it has a timeout."""
        if seconds is not None:
            with self.changed:
                self._timeouts[stop] = now() + seconds
        try:
            yield
        finally:
            with self.changed:
                self._timeouts.pop(stop, None)

    def extend(self, sent: float) -> None:
        """Counts the TTL from when a successful renewal was sent."""
        with self.changed:
            self.check_deadline()
            if sent + self._safe_ttl > max(self.deadline, now()):
                self.deadline, self.lapsed = sent + self._safe_ttl, None
                self.changed.notify_all()

    def end(self, cause: Error) -> None:
        with self.changed:
            # Check first, so that lapsed records whether the deadline passed before the lease ended.
            self.check_deadline()
            self.ended = self.ended or cause
            self._stop_all(cause)
            self.changed.notify_all()

    def after_fork(self) -> None:
        """Ends the child's copy. The lease belongs to the parent, and the child would not learn of its loss."""
        self.changed, self.forked = threading.Condition(), True
        self.end(refuse("CLOSED", "the lease belongs to the parent process"))

    def _stop_all(self, cause: Error) -> None:
        for holding in self._tracked.values():
            holding._stop.fire(cause)

    def holding(self, fence: int) -> Holding:
        with self.changed:
            self.inherited.pop(fence, None)
            if fence in self._tracked:
                return self._tracked[fence]
        stop = Stop()
        stop.fire(_not_held(fence))
        return Holding(fence, stop)

    def reserve(self, fence: int) -> Holding:
        """Like holding, for a caller that promises to finish the task or abandon it."""
        with self.changed:
            holding = self.holding(fence)
            holding._reserved = True
            return holding

    def may_hold(self, fence: int) -> bool:
        """Returns False once the cluster has shown that a fence has ended."""
        return fence in self._tracked and not self.ended

    def track(self, fence: int) -> Stop:
        with self.changed:
            if fence not in self._tracked:
                self._tracked[fence] = Holding(fence, Stop(self.check_deadline))
            stop = self._tracked[fence]._stop
            cause = self.ended or self.lapsed
            if cause:
                stop.fire(cause)
            return stop

    def abandon(self, fence: int) -> None:
        """Stops a fence permanently, even if a later take returns it again. The next renewal hands it back."""
        with self.changed:
            self.track(fence).fire(_not_held(fence))
            self._tracked[fence]._reserved = False

    def lose(self, fence: int, cause: str) -> None:
        """Stops a fence with the cause that the cluster reported."""
        with self.changed:
            if fence in self._tracked:
                self._tracked[fence]._stop.fire(refuse("STALE_FENCE", f"fence {fence} has ended: {cause}"))

    @contextlib.contextmanager
    def track_call(self) -> Iterator[list[int]]:
        """Registers a call that may return fences. Add those that it returned to the yielded list."""
        with self.changed:
            self._last_take += 1
            take = self._last_take
            self._takes.add(take)
        fences: list[int] = []
        try:
            yield fences
        finally:
            with self.changed:
                self._takes.remove(take)
                for fence in fences:
                    self.track(fence)
                    self.inherited.pop(fence, None)

    def next_inherited(self) -> tuple[int, int] | None:
        """Returns the oldest fence and its delivery."""
        with self.changed:
            fence = min(self.inherited, default=0)
            return (fence, self.inherited.pop(fence)) if fence else None

    def reconcile(self, sent: float, held: Mapping[int, int]) -> list[int]:
        """Compares the tracked fences with the reply to a renewal sent at the given time. Returns the orphans."""
        with self.changed:
            oldest_take = min(self._takes, default=self._last_take + 1)
            self._untracked = {
                fence: self._untracked.get(fence, self._last_take) for fence in held if fence not in self._tracked
            }
            for fence, last_take in self._untracked.items():
                if last_take < oldest_take:
                    self.abandon(fence)
            for fence, holding in list(self._tracked.items()):
                if fence not in held and holding._since < sent:
                    holding._stop.fire(_not_held(fence))
                    del self._tracked[fence]
                    self.inherited.pop(fence, None)
            # Those that were just abandoned, and those that were stopped by a lapse that the lease survived.
            return [
                fence
                for fence, holding in self._tracked.items()
                if fence in held and holding._stop.cause and not holding._reserved
            ]


def _not_held(fence: int) -> Error:
    return refuse("STALE_FENCE", f"the lease does not hold fence {fence}")
