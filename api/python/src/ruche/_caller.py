"""Lets a coroutine cancel the blocking code that a thread runs for it. On any other thread, these do nothing."""

import contextlib
import threading
from collections.abc import Callable, Iterator

from ._errors import Error

_this_thread = threading.local()


class CallerGone(BaseException):
    """Ends the work of a caller that was cancelled. It is no Error, so that nothing retries it."""


class Caller:
    def __init__(self) -> None:
        self.is_gone = False
        self._lock = threading.Lock()
        self._interrupt: Callable[[], object] | None = None
        self._undos: list[Callable[[], object]] = []
        self._has_finished = False

    def cancel(self) -> bool:
        """Returns True if the work has finished and left something to undo. Otherwise its own thread does that."""
        with self._lock:
            self.is_gone = True
            if self._interrupt:
                self._interrupt()
            return self._has_finished and bool(self._undos)

    @contextlib.contextmanager
    def served(self) -> Iterator[None]:
        """Marks the work that this thread does for the caller."""
        try:
            with _serving(self):
                yield
        finally:
            with self._lock:
                self._has_finished, is_gone = True, self.is_gone
            if is_gone:
                self.undo()

    def undo(self) -> None:
        for undo in reversed(self._undos):
            # What cannot be given back now is freed when its lease ends.
            with contextlib.suppress(Error):
                undo()


def _caller() -> Caller | None:
    return getattr(_this_thread, "caller", None)


@contextlib.contextmanager
def _serving(caller: Caller | None) -> Iterator[None]:
    before, _this_thread.caller = _caller(), caller
    try:
        yield
    finally:
        _this_thread.caller = before


def shielded() -> contextlib.AbstractContextManager[None]:
    """Lets a block run to its end even if the caller is cancelled."""
    return _serving(None)


def check_caller() -> None:
    caller = _caller()
    if caller and caller.is_gone:
        raise CallerGone


def undo_if_cancelled(undo: Callable[[], object]) -> None:
    """Registers how to give back something that the caller will never see if it is cancelled."""
    caller = _caller()
    if caller:
        caller._undos.append(undo)


@contextlib.contextmanager
def interrupted_by(interrupt: Callable[[], object]) -> Iterator[None]:
    """Has a cancellation call interrupt, which must make the block end at once."""
    caller = _caller()
    if not caller:
        yield
        return
    with caller._lock:
        check_caller()
        caller._interrupt = interrupt
    try:
        yield
    finally:
        with caller._lock:
            caller._interrupt = None
