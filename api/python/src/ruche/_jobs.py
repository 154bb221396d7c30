"""The planner's part of Client."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from ._batch import send_in_batches, step_error
from ._call import LONG_POLL, call, require, supports, waits
from ._codec import Json, duration
from ._errors import Error, refuse
from ._listing import PAGE_SIZE, Listing, pages, records
from ._operations import Meta, Operations
from ._records import Job, Result, Sent, job_of
from ._steps import Send, names_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

# The limits on each commit that submit makes.
_MAX_COMMIT_STEPS = 250
_MAX_COMMIT_BYTES = 1 << 20


class Jobs(Operations):
    def submit(self, job: str, steps: Iterable[Send], *, progress: Callable[[int], object] | None = None) -> list[Sent]:
        """Sends a job's steps, each after those in its after_steps, and returns the replies in the order given.

        Each needs a step name of its own. progress is called with the number of steps sent so far.
        It is safe to run again, from any process of the same agent: an existing step keeps its id.

        The job is open from the first commit to the last, so it cannot settle half sent. After an error it stays
        open until a submit with the same first step succeeds, or until close_job. A cluster at feature level 1
        keeps no job open.
        """
        if not job:
            raise refuse("INVALID", "the job has no name")
        sends = [dataclasses.replace(step, job=job) for step in steps]
        order = _sort(sends)
        keeps_open = supports(self._core, "job-submissions")

        def commit(batch: list[Json], last: bool) -> Json:
            request: Json = {"steps": batch}
            if keeps_open:
                request["submission"] = {"job": job, "name": sends[order[0]].step, "last": last}
            return call(self._core, "Commit", request)

        def refused(position: int, error: Error) -> None:
            raise step_error(sends, order[position], error) from None

        sent = send_in_batches(
            [sends[index] for index in order],
            commit,
            max_steps=_MAX_COMMIT_STEPS,
            max_bytes=_MAX_COMMIT_BYTES,
            refused=refused,
            progress=progress,
        )
        replies = dict(zip(order, sent.values(), strict=True))
        return [replies[index] for index in range(len(sends))]

    def job(self, job: str, *, sender: str = "", wait: float = 0) -> Job:
        """Gives a job's outcome and counts, and can wait for it to settle. wait may be math.inf."""
        for each in waits(wait):
            reply = call(self._core, "GetJob", {"job": job, "sender": sender, "wait": duration(each)})
            if reply["job"].get("settled"):
                break
        return job_of(reply["job"])

    def jobs(self, *, paused: bool = False) -> Iterator[Job]:
        """Yields the caller's jobs, and those of agents that it reviews. With paused, only those that are paused."""
        request = {"limit": PAGE_SIZE, "paused": True} if paused else {"limit": PAGE_SIZE}
        return Listing(self._core, "ListJobs", request, lambda page: map(job_of, page.get("jobs", ())))

    def set_job(
        self,
        job: str,
        *,
        sender: str = "",
        budget: Mapping[str, int] | None = None,
        max_depth: int | None = None,
        max_tasks: int | None = None,
        paused: bool | None = None,
        **meta: Unpack[Meta],
    ) -> Job:
        """Changes the settings that it is given. It can come before the job's first message.

        Once a name's usage reaches its budget, none of the job's tasks starts. Raising the amount resumes the job, and
        0 removes that budget. max_depth and max_tasks cap what its tasks spawn: 8 levels and 100,000 tasks at first.
        """
        require(self._core, "budgets", "set_job")
        request: Json = {"job": job, "sender": sender, "budget": dict(budget or {}), "paused": paused}
        request |= {"maxDepth": max_depth, "maxTasks": max_tasks}
        return job_of(self._command("SetJob", request, meta)["job"])

    def close_job(self, job: str, *, sender: str = "", **meta: Unpack[Meta]) -> Job:
        """Lets an open job settle with the steps that it has, for a planner that will not be run again."""
        return job_of(self._command("CloseJob", {"job": job, "sender": sender}, meta)["job"])

    def purge(self, *, job: str = "", sender: str = "", queue: str = "", key: str = "") -> int:
        """Drops a job's or a queue's finished work, or a key's history. Returns how many deliveries or writes."""
        replies = pages(self._core, "Purge", {"job": job, "sender": sender, "queue": queue, "key": key}, limit=None)
        return sum(int(reply.get("purged", 0)) for reply in replies)

    def results(self, job: str, *, sender: str = "", after_revision: int = 0) -> Iterator[Result]:
        """Yields a job's results as they come, and ends once it has settled.

        To resume in another process, pass the revision of the last result handled. The end of the results does
        not mean success: job gives the outcome.
        """
        poll = {"job": job, "sender": sender, "limit": PAGE_SIZE, "wait": duration(LONG_POLL)}
        poll["afterRevision"] = after_revision

        def following(page: Json) -> Json | None:
            return None if page.get("done") else {"afterRevision": page["revision"]}

        return Listing(self._core, "ListResults", poll, records(Result, "results"), following)


def _sort(steps: Sequence[Send]) -> list[int]:
    """Puts each step after its prerequisites, and otherwise keeps the order.

    A prerequisite that is not in the list must have been submitted before.
    """
    named: dict[str, int] = {}
    for index, step in enumerate(steps):
        if not step.step or named.setdefault(step.step, index) != index:
            raise step_error(steps, index, refuse("INVALID", "each step needs a name of its own"))
    placed: dict[int, None] = {}
    entered: set[int] = set()
    # A stack, since a long chain would pass the limit on recursion.
    stack = [(index, False) for index in reversed(range(len(steps)))]
    while stack:
        index, ready = stack.pop()
        if ready or index in placed:
            placed[index] = None
        elif index in entered:
            cycle = refuse("INVALID", "it waits for itself, directly or through others; break the cycle")
            raise step_error(steps, index, cycle)
        else:
            entered.add(index)
            stack.append((index, True))
            stack += [(named[name], False) for name in reversed(names_of(steps[index].after_steps)) if name in named]
    return list(placed)
