"""The usage that an attempt has yet to report. It does no I/O."""

import re
import threading
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field

from ._outcomes import dead_end

# The cluster's limits. Usage past them would get a step's value or the task's result refused with it.
_NAME = re.compile(r"[a-z0-9][a-z0-9._-]{0,63}")
_MAX_NAMES = 16
_MAX_AMOUNT = (1 << 64) - 1


@dataclass
class StepUsage:
    """Collects the usage of one step. A thread that the step started may outlive it."""

    amounts: Counter[str] = field(default_factory=Counter)
    ended: bool = False


class Usage:
    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._names: set[str] = set()
        self._unreported: Counter[str] = Counter()
        self._closed = False
        # All that the handler has used outside its steps, reported or not.
        self.outside_steps: Counter[str] = Counter()

    def add(self, amounts: Mapping[str, int], step: StepUsage | None = None) -> None:
        """Adds amounts to those of a running step, or else to those that the next report takes."""
        for name, amount in amounts.items():
            if not _NAME.fullmatch(name):
                advice = "use up to 64 lower-case letters, digits and, after the first, . _ or -"
                raise dead_end(ValueError(f"usage has the name {name!r}; {advice}"))
            if not isinstance(amount, int) or isinstance(amount, bool) or amount < 0:
                advice = "count in small units, such as millionths of a dollar"
                problem = f"usage of {name} must be a whole number, 0 or more, not {amount!r}"
                raise dead_end(ValueError(f"{problem}; {advice}"))
        with self._lock:
            if self._closed:
                raise RuntimeError("the task's handler has returned, so this usage cannot be counted")
            if len(self._names | amounts.keys()) > _MAX_NAMES:
                raise dead_end(ValueError(f"an attempt reports usage under at most {_MAX_NAMES} names"))
            self._names.update(amounts)
            if step and not step.ended:
                step.amounts.update(amounts)
            else:
                self._unreported.update(amounts)
                self.outside_steps.update(amounts)

    def put_back(self, amounts: Mapping[str, int]) -> None:
        """Leaves what a refused report had taken for the next."""
        with self._lock:
            self._unreported.update(amounts)

    def end_step(self, step: StepUsage) -> None:
        """Leaves the usage of a step that has failed for the next report."""
        with self._lock:
            self._end(step)

    def take(self, step: StepUsage | None = None) -> dict[str, int]:
        """Returns what has yet to be reported, with a step's own. The caller must report it, or put it back."""
        with self._lock:
            if step:
                self._end(step)
            taken, self._unreported = self._unreported, Counter()
        return {name: min(amount, _MAX_AMOUNT) for name, amount in taken.items() if amount}

    def close(self) -> dict[str, int]:
        """Returns the usage that goes with the outcome."""
        with self._lock:
            self._closed = True
        return self.take()

    def _end(self, step: StepUsage) -> None:
        if not step.ended:
            self._unreported.update(step.amounts)
        step.ended = True
