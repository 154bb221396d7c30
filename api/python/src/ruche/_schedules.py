"""The part of Client that sends messages on a schedule."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import TYPE_CHECKING

from ._call import require
from ._codec import Json, decode
from ._operations import Meta, Operations
from ._records import Overlap
from ._steps import Send, request_of, send_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


@dataclass(frozen=True, kw_only=True)
class Schedule:
    """Sends a message at each occurrence of a cron expression. problem says why the latest was not sent."""

    name: str
    cron: str
    time_zone: str
    # Only Client.schedules sets it.
    send: Send | None = field(hash=False, metadata={"decode": lambda request: send_of(request) if request else None})
    overlap: Overlap = field(metadata={"decode": lambda name: "allow" if name == "OVERLAP_ALLOW" else "skip"})
    paused: bool
    owner: str
    next_time: datetime | None
    last_time: datetime | None
    last_job: str
    sent: int
    skipped: int
    problem: str


class Schedules(Operations):
    def set_schedule(
        self,
        name: str,
        cron: str,
        send: Send,
        *,
        time_zone: str = "",
        overlap: Overlap = "skip",
        paused: bool = False,
        **meta: "Unpack[Meta]",
    ) -> Schedule:
        """Creates or replaces a schedule. Each occurrence is sent once, as a job of its own.

        time_zone is an IANA name; UTC by default. An occurrence is skipped while the job of the last has not settled,
        unless overlap is "allow".
        """
        request: Json = {"name": name, "cron": cron, "send": request_of(send), "timeZone": time_zone}
        request |= {"overlap": f"OVERLAP_{overlap}".upper(), "paused": paused}
        return decode(Schedule, self._schedule_command("SetSchedule", request, meta)["schedule"])

    def pause_schedule(self, name: str, paused: bool = True, **meta: "Unpack[Meta]") -> Schedule:
        """Pauses a schedule, or with False resumes it. The occurrences in between are not made up."""
        reply = self._schedule_command("PauseSchedule", {"name": name, "paused": paused}, meta)
        return decode(Schedule, reply["schedule"])

    def remove_schedule(self, name: str, **meta: "Unpack[Meta]") -> None:
        """Removes a schedule, and leaves the jobs that it has sent."""
        self._schedule_command("RemoveSchedule", {"name": name}, meta)

    def schedules(self) -> Iterator[Schedule]:
        """Yields the schedules that the caller owns, or whose recipients it reviews."""
        require(self._core, "schedules", "listing schedules")
        return self._list("ListSchedules", {}, "schedules", Schedule)

    def _schedule_command(self, operation: str, request: Json, meta: Meta) -> Json:
        require(self._core, "schedules", operation)
        return self._command(operation, request, meta)
