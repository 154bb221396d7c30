"""The planner's part of Client."""

import dataclasses
from collections.abc import Callable, Iterable, Iterator, Sequence

from ._call import LONG_WAIT, call, waits
from ._codec import Json, decode, duration
from ._errors import Error, is_outcome, refuse
from ._operations import Operations
from ._records import Job, Result, Sent
from ._steps import Send, encode_step, names_of

# The bounds on one of submit's commits.
_MOST_STEPS = 250
_MOST_BYTES = 1 << 20


class Jobs(Operations):
    def submit(self, job: str, steps: Iterable[Send], *, progress: Callable[[int], object] | None = None) -> list[Sent]:
        """Sends a job's steps, each after those in its after_steps, and returns the replies in the order given.

        Each needs a step name of its own. progress hears how many have been sent. It is safe to run again,
        from any process of the same agent: a step that the job already has keeps its id.
        """
        if not job:
            raise refuse("INVALID", "the job has no name")
        sends = [dataclasses.replace(step, job=job) for step in steps]
        order = _sort(sends)
        encoded = [encode_step(sends[index]) for index in order]
        replies: dict[int, Sent] = {}
        most = _MOST_STEPS
        while (sent := len(replies)) < len(order):
            batch = _fitting(encoded[sent : sent + most])
            try:
                results = call(self._link, "Commit", {"steps": batch})["results"]
            except Error as error:
                if not is_outcome(error):
                    raise
                if len(batch) == 1:
                    raise _blame(sends, order[sent], error) from None
                # Halving finds the step at fault, or a size that the cluster's limits allow.
                most = len(batch) // 2
                continue
            for index, result in zip(order[sent : sent + len(batch)], results, strict=True):
                replies[index] = decode(Sent, result["send"])
            if progress:
                progress(len(replies))
        return [replies[index] for index in range(len(sends))]

    def job(self, job: str, *, sender: str = "", wait: float = 0) -> Job:
        """Counts a job's deliveries by state, and can wait for it to settle. wait may be math.inf."""
        for each in waits(wait):
            reply = call(self._link, "GetJob", {"job": job, "sender": sender, "wait": duration(each)})
            if reply["job"].get("settled"):
                break
        return decode(Job, reply["job"])

    def results(self, job: str, *, sender: str = "", after_revision: int = 0) -> Iterator[Result]:
        """Yields a job's results as they come, and ends once it has settled.

        To resume in another process, pass the revision of the last result handled. Start it once submit has
        returned: a job that is half sent can settle.
        """
        poll = {"job": job, "sender": sender, "limit": 1000, "wait": duration(LONG_WAIT)}
        page: Json = {"revision": after_revision}
        while not page.get("done"):
            page = call(self._link, "ListResults", {**poll, "afterRevision": page["revision"]})
            for result in page.get("results", ()):
                yield decode(Result, result)


def _fitting(steps: list[Json]) -> list[Json]:
    """Returns the first step, and as many more as fit."""
    size = 0
    for count, step in enumerate(steps):
        size += len(ascii(step))
        if size > _MOST_BYTES and count:
            return steps[:count]
    return steps


def _blame(steps: Sequence[Send], index: int, error: Error) -> Error:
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
            raise _blame(steps, index, refuse("INVALID", "each step needs a name of its own"))
    placed: dict[int, None] = {}
    entered: set[int] = set()
    # A stack, since a long chain would pass the limit on recursion.
    stack = [(index, False) for index in reversed(range(len(steps)))]
    while stack:
        index, ready = stack.pop()
        if ready or index in placed:
            placed[index] = None
        elif index in entered:
            circle = refuse("INVALID", "it waits for itself, directly or through others; break the circle")
            raise _blame(steps, index, circle)
        else:
            entered.add(index)
            stack.append((index, True))
            stack += [(named[name], False) for name in reversed(names_of(steps[index].after_steps)) if name in named]
    return list(placed)
