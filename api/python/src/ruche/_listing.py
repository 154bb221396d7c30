"""Reads what comes a page at a time."""

import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

from ._call import call
from ._codec import Json, Record, decode
from ._core import Core

Item = TypeVar("Item")

PAGE_SIZE = 1000


def _next_page(page: Json) -> Json | None:
    return {"pageToken": page["nextPageToken"]} if page.get("nextPageToken") else None


class Listing(Iterator[Item]):
    """Unlike a generator, it goes on from the same place after a call has failed or has been cancelled.

    items returns what a page holds. following returns the fields that ask for the next page, or None after the last.
    """

    def __init__(
        self,
        core: Core,
        operation: str,
        request: Json,
        items: Callable[[Json], Iterable[Item]],
        following: Callable[[Json], Json | None] = _next_page,
    ) -> None:
        # What has been fetched and not yet given out.
        self.ready: deque[Item] = deque()
        self._core = core
        self._operation = operation
        self._request: Json | None = request
        self._items = items
        self._following = following
        self._lock = threading.Lock()

    def __next__(self) -> Item:
        while not self.ready:
            if not self.fetch():
                raise StopIteration
        return self.ready.popleft()

    def fetch(self) -> bool:
        """Gets the next page unless something is ready. Returns False at the end."""
        with self._lock:
            if self.ready:
                return True
            if self._request is None:
                return False
            page = call(self._core, self._operation, self._request)
            self.ready.extend(self._items(page))
            changes = self._following(page)
            self._request = None if changes is None else self._request | changes
            return True


def records(kind: type[Record], field: str) -> Callable[[Json], list[Record]]:
    """Returns a function that decodes a page's list of records."""
    return lambda page: [decode(kind, each) for each in page.get(field, ())]


def pages(core: Core, operation: str, request: Json, limit: int | None = PAGE_SIZE) -> Listing[Json]:
    return Listing(core, operation, {**request, "limit": limit} if limit else request, lambda page: [page])
