"""The part of Client that reads, writes and watches shared state."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any

from ._call import LONG_POLL, backoff, call, require
from ._codec import Json, decode, duration
from ._errors import ConflictError, NotFoundError
from ._listing import PAGE_SIZE, Listing, records
from ._operations import Meta, Operations
from ._records import Conflict, Entry, Event
from ._steps import Delete, Put, Step, decode_result, encode_step, request_of

if TYPE_CHECKING:
    from typing_extensions import Unpack

    from ._lease import AnyLease


class State(Operations):
    def get(self, key: str, *, stale: bool = False, revision: int = 0) -> Entry | None:
        """Reads a key, or returns None if it does not exist. A stale read may be behind.

        With a revision, it reads the value that the key had then, or returns None if no such value is kept.
        """
        request: Json = {"key": key, "stale": stale}
        if revision:
            require(self._core, "history", "an earlier value of a key")
            request["revision"] = revision
        try:
            return decode(Entry, call(self._core, "Get", request)["entry"])
        except NotFoundError:
            return None

    def list_keys(self, prefix: str = "", *, values: bool = False, stale: bool = False) -> Iterator[Entry]:
        """Yields the keys that the caller may read, in order."""
        return self._list("ListKeys", {"prefix": prefix, "values": values, "stale": stale}, "entries", Entry)

    def put(
        self,
        key: str,
        value: str,
        *,
        parent: int,
        supersedes: int = 0,
        discard_on_conflict: bool = False,
        **meta: Unpack[Meta],
    ) -> Entry:
        """Writes a key if its revision is the parent; 0 if it must not exist.

        Otherwise it raises ConflictError, and the write is kept for review unless discard_on_conflict is set.
        """
        step = Put(key, value, parent=parent, supersedes=supersedes, discard_on_conflict=discard_on_conflict)
        reply = self._command("Put", request_of(step), meta)
        return dataclasses.replace(decode(Entry, reply["entry"]), value=value)

    def delete(
        self, key: str, *, parent: int, supersedes: int = 0, discard_on_conflict: bool = False, **meta: Unpack[Meta]
    ) -> Entry:
        """Deletes a key if its revision is the parent. A conflict is handled as in put."""
        step = Delete(key, parent=parent, supersedes=supersedes, discard_on_conflict=discard_on_conflict)
        return decode(Entry, self._command("Delete", request_of(step), meta)["entry"])

    def update(
        self,
        key: str,
        change: Callable[[Entry | None], str],
        *,
        lease: AnyLease | None = None,
        fences: Sequence[int] = (),
    ) -> Entry:
        """Reads a key, calls change, and writes the result by compare-and-swap, retrying until the write succeeds.

        Each retry supersedes the conflict of the one before, so a loop that succeeds leaves nothing to review.
        """
        supersedes, attempts = 0, itertools.count()
        while True:
            entry = self.get(key)
            value, parent = change(entry), entry.revision if entry else 0
            if not isinstance(value, str):
                raise TypeError(f"change returned {type(value).__name__}, not str")
            try:
                return self.put(key, value, parent=parent, supersedes=supersedes, lease=lease, fences=fences)
            except ConflictError as error:
                # If there was no room to keep this write as a conflict, it superseded nothing, so keep the earlier id.
                if error.conflicts:
                    supersedes = error.conflicts[0].id
            backoff(next(attempts))

    def conflicts(self, key: str = "") -> Iterator[Conflict]:
        """Yields the caller's open conflicts, and those that it reviews."""
        return self._list("ListConflicts", {"key": key}, "conflicts", Conflict)

    def commit(self, *steps: Step, **meta: Unpack[Meta]) -> list[Any]:
        """Applies steps in order, all or nothing. Each result is of the type that the step's method returns."""
        reply = self._command("Commit", {"steps": [encode_step(step) for step in steps]}, meta)
        return [decode_result(result) for result in reply["results"]]

    def watch(self, after_revision: int | None = None, *, key_prefix: str = "") -> Iterator[Event]:
        """Yields every event after a revision, or from now on, in order, through elections and lost connections.

        It ends only with an error, such as CompactedError if it has fallen too far behind.
        """
        poll = {"afterRevision": after_revision, "keyPrefix": key_prefix, "limit": PAGE_SIZE}

        def following(page: Json) -> Json:
            return {"afterRevision": page["revision"], "wait": duration(LONG_POLL)}

        events = Listing(self._core, "ListEvents", poll, records(Event, "events"), following)
        # The first call is made now and does not wait. It fixes the starting revision, which would otherwise move if
        # the call were resent.
        events.fetch()
        return events
