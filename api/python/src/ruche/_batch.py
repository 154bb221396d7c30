"""Sends any number of messages, in commits that fit the cluster's limits."""

from collections.abc import Callable, Sequence

from ._codec import Json, decode
from ._errors import Error, is_decision, refuse
from ._records import Sent
from ._steps import Send, encode_step


def send_in_batches(
    sends: Sequence[Send],
    commit: Callable[[list[Json], bool], Json],
    *,
    max_steps: int,
    max_bytes: int,
    refused: Callable[[int, Error], None],
    progress: Callable[[int], object] | None = None,
) -> dict[int, Sent]:
    """Gives commit each batch, and whether it is the last. Returns the replies by the index of their sends.

    refused is told of a send that the cluster refuses. Unless it raises, that send is left out.
    """
    encoded = [encode_step(send) for send in sends]
    replies: dict[int, Sent] = {}
    sent = 0
    while sent < len(sends):
        batch = _fitting(encoded[sent : sent + max_steps], max_bytes)
        try:
            results = commit(batch, sent + len(batch) == len(sends))["results"]
        except Error as error:
            if not is_decision(error):
                raise
            if len(batch) == 1:
                refused(sent, error)
                sent += 1
            # Halving finds the step at fault, or a size that the cluster's limits allow.
            max_steps = max(len(batch) // 2, 1)
            continue
        replies.update(enumerate((decode(Sent, result["send"]) for result in results), sent))
        sent += len(batch)
        if progress:
            progress(sent)
    return replies


def _fitting(steps: list[Json], max_bytes: int) -> list[Json]:
    """Returns the first step, and as many more as fit."""
    size = 0
    for count, step in enumerate(steps):
        size += len(ascii(step))
        if size > max_bytes and count:
            return steps[:count]
    return steps


def step_error(steps: Sequence[Send], index: int, error: Error) -> Error:
    name = steps[index].step
    message = f"step {name!r}: {error.message.removeprefix('step 1: ')}"
    return refuse(error.reason, message, error.applied, {**error.detail, "step": name, "index": index})
