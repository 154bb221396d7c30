"""The part of Client that controls how fast queues give out work."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ._call import require
from ._codec import Json, decode, duration
from ._operations import Meta, Operations
from ._records import Queue, Throttle
from ._steps import names_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Flow(Operations):
    def set_throttle(
        self,
        name: str,
        *,
        concurrency: int | None = None,
        rate: int | None = None,
        per: float | None = None,
        per_key: bool = False,
        **meta: Unpack[Meta],
    ) -> Throttle:
        """Creates a throttle, or replaces all its limits. set_queue applies it to a queue.

        At most concurrency tasks run at once, and at most rate units start in any window of per seconds. A task's units
        are its cost. With per_key, each fairness key has these limits to itself.
        """
        request = {"name": name, "concurrency": concurrency, "rate": rate, "per": duration(per), "perKey": per_key}
        return decode(Throttle, self._flow_command("SetThrottle", request, meta)["throttle"])

    def remove_throttle(self, name: str, **meta: Unpack[Meta]) -> None:
        """Removes a throttle that no queue uses."""
        self._flow_command("RemoveThrottle", {"name": name}, meta)

    def throttles(self) -> Iterator[Throttle]:
        """Yields the throttles of the queues that the caller may read, take from or review."""
        require(self._core, "flow-control", "listing throttles")
        return self._list("ListThrottles", {}, "throttles", Throttle)

    def cool_down(self, seconds: float, *, throttle: str = "", queue: str = "", **meta: Unpack[Meta]) -> list[Throttle]:
        """Closes a throttle, or all those of a queue, for every worker. They then reopen gradually."""
        return self._cool({"throttle": throttle, "queue": queue, "duration": duration(seconds)}, meta)

    def reopen(self, *, throttle: str = "", queue: str = "", **meta: Unpack[Meta]) -> list[Throttle]:
        """Ends a cool-down now."""
        return self._cool({"throttle": throttle, "queue": queue, "reopen": True}, meta)

    def set_queue(
        self,
        queue: str,
        *,
        paused: bool | None = None,
        throttles: str | Sequence[str] | None = None,
        **meta: Unpack[Meta],
    ) -> Queue:
        """Changes the settings that it is given. throttles replaces the queue's throttles, and [] removes them."""
        request: Json = {"queue": queue, "paused": paused}
        if throttles is not None:
            request |= {"throttles": names_of(throttles), "clearThrottles": not throttles}
        return decode(Queue, self._flow_command("SetQueue", request, meta)["queue"])

    def queues(self, prefix: str = "") -> Iterator[Queue]:
        """Yields the queues that the caller may read."""
        return self._list("ListQueues", {"prefix": prefix}, "queues", Queue)

    def _cool(self, request: Json, meta: Meta) -> list[Throttle]:
        return [decode(Throttle, each) for each in self._flow_command("CoolDown", request, meta)["throttles"]]

    def _flow_command(self, operation: str, request: Json, meta: Meta) -> Json:
        require(self._core, "flow-control", operation)
        return self._command(operation, request, meta)
