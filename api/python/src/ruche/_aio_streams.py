"""Async iterators and downloads. A cancelled read loses nothing, and the next goes on from the same place."""

import functools
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from typing import Any, BinaryIO, Concatenate, TypeVar, cast

from ._aio_bridge import Arguments, Wrapper
from ._listing import Listing

Item = TypeVar("Item")

_READ_BYTES = 256 << 10


class AsyncListing(AsyncIterator[Item]):
    """Makes its first call when it is first read."""

    def __init__(self, owner: Wrapper, start: Callable[[Any], Iterator[Item]]) -> None:
        self._owner = owner
        self._start = start
        self._listing: Listing[Item] | None = None

    async def open(self) -> Listing[Item]:
        if not self._listing:
            listing = cast(Listing[Item], await self._owner._run(self._start))
            self._listing = self._listing or listing
        return self._listing

    async def __anext__(self) -> Item:
        listing = await self.open()
        while not listing.ready:
            if not await self._owner._run(lambda _: listing.fetch()):
                raise StopAsyncIteration
        return listing.ready.popleft()

    async def aclose(self) -> None:
        """For contextlib.aclosing. Between reads there is no call in flight, and so nothing to close."""


def iterable(
    method: Callable[Concatenate[Any, Arguments], Iterator[Item]],
) -> Callable[Concatenate[Wrapper, Arguments], AsyncIterator[Item]]:
    @functools.wraps(method)
    def start(self: Wrapper, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> AsyncIterator[Item]:
        return AsyncListing(self, lambda blocking: method(blocking, *args, **kwargs))

    return start


class Download:
    """An attachment's content. Use it in async with, and await its read or take its chunks with async for."""

    def __init__(self, owner: Wrapper, start: Callable[[Any], BinaryIO]) -> None:
        self._owner = owner
        self._start = start
        self._file: BinaryIO | None = None
        # One thread at a time fills the buffer, even if its caller has been cancelled. The event loop empties it.
        self._filling = threading.Lock()
        self._buffer = bytearray()
        self._has_ended = False

    async def read(self, size: int = -1) -> bytes:
        """Returns size bytes, or all that are left. The read that reaches the end checks the digest."""
        while not self._has_ended and not 0 <= size <= len(self._buffer):
            await self._owner._run(self._fill)
        data = bytes(self._buffer if size < 0 else self._buffer[:size])
        del self._buffer[: len(data)]
        return data

    def _fill(self, blocking: object) -> None:
        with self._filling:
            self._file = self._file or self._start(blocking)
            # A plain read could fetch two chunks, and drop the first if the second failed.
            data = cast(Any, self._file).read1(_READ_BYTES)
            self._buffer += data
            self._has_ended = not data

    async def __aiter__(self) -> AsyncIterator[bytes]:
        while data := await self.read(_READ_BYTES):
            yield data

    async def __aenter__(self) -> "Download":
        await self._owner._run(self._fill)
        return self

    async def __aexit__(self, *exception: object) -> None:
        """There is no call in flight between reads, and so nothing to close."""


def downloading(
    method: Callable[Concatenate[Any, Arguments], BinaryIO],
) -> Callable[Concatenate[Wrapper, Arguments], Download]:
    @functools.wraps(method)
    def start(self: Wrapper, /, *args: Arguments.args, **kwargs: Arguments.kwargs) -> Download:
        return Download(self, lambda blocking: method(blocking, *args, **kwargs))

    return start
