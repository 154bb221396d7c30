"""The files that a handler attaches to its result.

The cluster drops an upload that is not attached within 10 minutes, and a handler may run for hours. So each file is
copied aside, and uploaded only with the result.
"""

import contextlib
import tempfile
from collections.abc import Callable
from typing import IO

from ._attachments import Source, chunks_of, upload
from ._core import Core
from ._records import Attachment

_MAX_BYTES_IN_MEMORY = 1 << 20


class ResultFiles(contextlib.ExitStack):
    """Leaving it as a context manager removes the copies."""

    def __init__(self) -> None:
        super().__init__()
        # Each copy, with its name and content type.
        self._copies: list[tuple[IO[bytes], str, str]] = []

    def add(self, source: Source, name: str, content_type: str) -> None:
        copy = self.enter_context(tempfile.SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY))  # noqa: SIM115 - see the class
        for chunk in chunks_of(source):
            copy.write(chunk)
        self._copies.append((copy, name, content_type))

    def upload(self, core: Core, cancelled: Callable[[], bool]) -> list[Attachment]:
        attachments = []
        for copy, name, content_type in self._copies:
            copy.seek(0)
            attachments.append(upload(core, copy, name, content_type, cancelled))
        return attachments
