"""Matches the calls of one run of a handler with what earlier runs saved. It does no I/O.

The names are stored in the cluster, and the Go client and the command line use the same ones:

- A step's memo is step:NAME, and holds JSON. A sleep's is sleep:NAME.
- A child's step is its given name, or else call- and 16 hex digits of the SHA-256 of its recipient, NUL and its body.
  For a question, the name and the digest of each attachment follow, each after a NUL.
- A name that repeats in one run becomes NAME#2, NAME#3 and so on.
"""

import contextlib
import threading
import traceback
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Literal

from ._children import DERIVED_PREFIX, Child, derived_name
from ._outcomes import dead_end
from ._records import Delivery, Input, Memo, Sent

_ENDED = ("completed", "failed", "dead", "cancelled", "declined", "expired")
# A child with no name is known by its body. If that holds a clock or a random number, every run sends a new child and
# waits for it, and the task pays for children until its job's cap. A deploy causes the same once, so only a long
# series of such runs is an error.
_MAX_DIVERGED_RUNS = 10


def running_among(children: Iterable[Input]) -> list[int]:
    return [child.message_id for child in children if child.state not in _ENDED]


class Replay:
    def __init__(self, delivery: Delivery) -> None:
        self.memos = {memo.name: memo.value for memo in delivery.memos}
        # By step. A first attempt has none to list.
        self.children: dict[str, Input] = {}
        self.listed = delivery.attempt == 1
        self._attempt = delivery.attempt
        # The steps of the last wait, until this run has sent its first new child.
        self._awaited = [each.step for each in delivery.inputs if not each.prerequisite]
        # A handler may make its calls from several threads.
        self._lock = threading.Lock()
        self._repeats: Counter[tuple[str, str]] = Counter()
        self._used: set[tuple[str, str]] = set()
        self._running_steps: set[str] = set()
        # Why each step that returned no value failed, by its given name.
        self._failures: dict[str, str] = {}

    def memo_name(self, kind: Literal["step", "sleep"], name: str) -> str:
        return f"{kind}:{self._unique(kind, name)}"

    @contextlib.contextmanager
    def running_step(self, name: str) -> Iterator[None]:
        with self._lock:
            if name in self._running_steps:
                problem = f"another step named {name!r} is running, and a rerun could swap their values"
                raise dead_end(RuntimeError(f"{problem}; give each its own name"))
            self._running_steps.add(name)
        try:
            yield
        finally:
            self._running_steps.remove(name)

    @contextlib.contextmanager
    def noting_failure(self, name: str) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.note_failure(name, "".join(traceback.format_exception_only(error)).strip())
            raise

    def note_failure(self, name: str, why: str) -> None:
        if isinstance(name, str):
            self._failures.setdefault(name, why)

    def failure_of(self, name: str) -> str | None:
        return self._failures.get(name)

    def step_of(self, child: Child) -> str:
        return self._unique("child", child.name or derived_name(child.to, child.body))

    def _unique(self, kind: str, name: str) -> str:
        if not isinstance(name, str) or not name:
            raise dead_end(ValueError(f"a {kind} needs a name, which is a str that is not empty, and got {name!r}"))
        with self._lock:
            # It goes round again only if the handler itself has used a name such as NAME#2.
            while True:
                self._repeats[kind, name] += 1
                count = self._repeats[kind, name]
                unique = name if count == 1 else f"{name}#{count}"
                if (kind, unique) not in self._used:
                    self._used.add((kind, unique))
                    return unique

    def note_listed(self, children: Iterable[Input]) -> None:
        self.children.update({child.step: child for child in children})
        self.listed = True

    def needs_sending(self, step: str) -> bool:
        """Includes a cancelled child: if it was cancelled with its parent, sending it again restores it."""
        known = self.children.get(step)
        return known is None or known.state == "cancelled"

    def note_sent(self, steps: Sequence[str], replies: Mapping[int, Sent]) -> bool:
        """Reports whether the children must be listed, because one has ended and a reply gives no result."""
        needs_list = False
        for index, reply in replies.items():
            step, delivery = steps[index], reply.deliveries[0]
            if step in self.children and self.children[step].state == delivery.state:
                continue
            needs_list |= delivery.state in _ENDED
            self.children[step] = Input(
                message_id=reply.message_id,
                delivery_id=delivery.id,
                recipient=delivery.recipient,
                step=step,
                state=delivery.state,
                result="",
                prerequisite=False,
                attachments=(),
            )
        return needs_list

    def check_divergence(self) -> Memo | None:
        """Runs before a new child is sent. Returns a memo to save, which counts the runs in a row that have diverged.

        A run has diverged if the last wait was for a child with no name, and it has asked for none of that wait.
        """
        with self._lock:
            asked_again = any(("child", step) in self._used for step in self._awaited)
            if asked_again or not any(step.startswith(DERIVED_PREFIX) for step in self._awaited):
                self._awaited = []
                return None
            runs = int(self.memos.get(f"diverged:{self._attempt - 1}", 0)) + 1
            if runs >= _MAX_DIVERGED_RUNS:
                problem = "the handler did not ask again for the children that it had waited for"
                advice = "a child with no name is known by its recipient and body, so compute those in a step"
                raise dead_end(RuntimeError(f"in {runs} runs in a row, {problem}; {advice}, or name the child"))
            self._awaited = []
        return Memo(name=f"diverged:{self._attempt}", value=str(runs))
