"""The planner's part of Client."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from ._call import LONG_POLL, call, pages, supports, waits
from ._codec import Json, decode, duration
from ._errors import Error, is_decision, refuse
from ._operations import Meta, Operations
from ._records import Job, Result, Sent, job_of
from ._steps import Send, encode_step, names_of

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
        encoded = [encode_step(sends[index]) for index in order]
        replies: dict[int, Sent] = {}
        batch_size = _MAX_COMMIT_STEPS
        keeps_open = supports(self._core, "job-submissions")
        while len(replies) < len(order):
            sent = len(replies)
            batch = _fitting(encoded[sent : sent + batch_size])
            commit: Json = {"steps": batch}
            if keeps_open:
                last = sent + len(batch) == len(order)
                commit["submission"] = {"job": job, "name": sends[order[0]].step, "last": last}
            try:
                results = call(self._core, "Commit", commit)["results"]
            except Error as error:
                if not is_decision(error):
                    raise
                if len(batch) == 1:
                    raise _step_error(sends, order[sent], error) from None
                # Halving finds the step at fault, or a size that the cluster's limits allow.
                batch_size = len(batch) // 2
                continue
            for index, result in zip(order[sent : sent + len(batch)], results, strict=True):
                replies[index] = decode(Sent, result["send"])
            if progress:
                progress(len(replies))
        return [replies[index] for index in range(len(sends))]

    def job(self, job: str, *, sender: str = "", wait: float = 0) -> Job:
        """Gives a job's outcome and counts, and can wait for it to settle. wait may be math.inf."""
        for each in waits(wait):
            reply = call(self._core, "GetJob", {"job": job, "sender": sender, "wait": duration(each)})
            if reply["job"].get("settled"):
                break
        return job_of(reply["job"])

    def close_job(self, job: str, *, sender: str = "", **meta: Unpack[Meta]) -> Job:
        """Lets an open job settle with the steps that it has, for a planner that will not be run again."""
        return job_of(self._command("CloseJob", {"job": job, "sender": sender}, meta)["job"])

    def purge(self, *, job: str = "", sender: str = "", queue: str = "") -> int:
        """Drops a job's or a queue's finished work, with its results. Returns how many deliveries."""
        replies = pages(self._core, "Purge", {"job": job, "sender": sender, "queue": queue}, limit=None)
        return sum(int(reply.get("purged", 0)) for reply in replies)

    def results(self, job: str, *, sender: str = "", after_revision: int = 0) -> Iterator[Result]:
        """Yields a job's results as they come, and ends once it has settled.

        To resume in another process, pass the revision of the last result handled. The end of the results does
        not mean success: job gives the outcome.
        """
        poll = {"job": job, "sender": sender, "limit": 1000, "wait": duration(LONG_POLL)}
        page: Json = {"revision": after_revision}
        while not page.get("done"):
            page = call(self._core, "ListResults", {**poll, "afterRevision": page["revision"]})
            for result in page.get("results", ()):
                yield decode(Result, result)


def _fitting(steps: list[Json]) -> list[Json]:
    """Returns the first step, and as many more as fit."""
    size = 0
    for count, step in enumerate(steps):
        size += len(ascii(step))
        if size > _MAX_COMMIT_BYTES and count:
            return steps[:count]
    return steps


def _step_error(steps: Sequence[Send], index: int, error: Error) -> Error:
    name = steps[index].step
    message = f"step {name!r}: {error.message.removeprefix('step 1: ')}"
    return refuse(error.reason, message, error.applied, {**error.detail, "step": name, "index": index})


def _sort(steps: Sequence[Send]) -> list[int]:
    """Puts each step after its prerequisites, and otherwise keeps the order.

    A prerequisite that is not in the list must have been submitted before.
    """
    named: dict[str, int] = {}
    for index, step in enumerate(steps):
        if not step.step or named.setdefault(step.step, index) != index:
            raise _step_error(steps, index, refuse("INVALID", "each step needs a name of its own"))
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
            raise _step_error(steps, index, cycle)
        else:
            entered.add(index)
            stack.append((index, True))
            stack += [(named[name], False) for name in reversed(names_of(steps[index].after_steps)) if name in named]
    return list(placed)
