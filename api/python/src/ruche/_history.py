"""The part of Client for what the cluster keeps on disk: past messages and writes, attachments and output."""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator
from datetime import datetime
from typing import TYPE_CHECKING, BinaryIO

from ._attachments import Source, cancel_uploads, download, name_of, upload
from ._call import LONG_POLL, call, require
from ._caller import undo_if_cancelled
from ._codec import Json, duration, timestamp
from ._listing import Listing, records
from ._operations import Meta, Operations
from ._records import Attachment, DeliveryState, Message, OutputChunk, Write

if TYPE_CHECKING:
    from typing_extensions import Unpack


class History(Operations):
    def search_messages(
        self,
        *,
        agent: str = "",
        other_agent: str = "",
        job: str = "",
        queue: str = "",
        state: DeliveryState = "unspecified",
        since_time: datetime | None = None,
        until_time: datetime | None = None,
        text: str = "",
        correlation_id: str = "",
        brief: bool = False,
    ) -> Iterator[Message]:
        """Yields the messages and tasks that match every filter, newest first.

        agent sent it, received it or has held it, and so did other_agent. text is in its subject, body or a result,
        in any case. brief cuts each body and result to 200 characters.
        """
        require(self._core, "history", "a search")
        request: Json = {"agent": agent, "otherAgent": other_agent, "job": job, "queue": queue, "text": text}
        request |= {"sinceTime": timestamp(since_time), "untilTime": timestamp(until_time), "brief": brief}
        request |= {"state": f"DELIVERY_STATE_{state}".upper(), "correlationId": correlation_id}
        return self._list("SearchMessages", request, "messages", Message)

    def search_writes(
        self,
        *,
        agent: str = "",
        key: str = "",
        key_prefix: str = "",
        since_time: datetime | None = None,
        until_time: datetime | None = None,
        text: str = "",
        brief: bool = False,
    ) -> Iterator[Write]:
        """Yields the puts and deletes that match every filter, newest first. text is in the key or the value."""
        require(self._core, "history", "a search")
        request: Json = {"agent": agent, "key": key, "keyPrefix": key_prefix, "text": text, "brief": brief}
        request |= {"sinceTime": timestamp(since_time), "untilTime": timestamp(until_time)}
        return self._list("SearchWrites", request, "writes", Write)

    def upload(self, source: Source, name: str = "", *, content_type: str = "") -> Attachment:
        """Streams a path, bytes or a binary file of up to 100 MiB to the cluster. name defaults to the file's own.

        Give the result to send or finish. Until then, the cluster keeps the file for as long as the program refers to
        the result and the client is open, and up to 10 minutes more. An upload that breaks off is cancelled.
        """
        send = functools.partial(call, self._core)
        upload_id, attachment = upload(self._core, source, name or name_of(source), content_type, send)
        undo_if_cancelled(lambda: cancel_uploads(self._core, [upload_id]))
        return attachment

    def download(self, attachment: Attachment, *, input_of: int = 0) -> BinaryIO:
        """Streams an attachment of a message or a result. The read that reaches its end checks the digest.

        input_of is a delivery that has it among its inputs or children, for a caller who cannot see its message.
        """
        require(self._core, "attachments", "an attachment")
        return download(attachment, input_of, functools.partial(call, self._core))

    def append_output(self, delivery_id: int, fence: int, text: str, **meta: Unpack[Meta]) -> int:
        """Adds to the output of a task that came from take, and returns its size. A handler uses task.output."""
        require(self._core, "output", "a task's output")
        request = {"deliveryId": delivery_id, "fence": fence, "text": text}
        return int(self._command("AppendOutput", request, meta).get("bytes", 0))

    def read_output(self, delivery_id: int, offset: int = 0) -> Iterator[OutputChunk]:
        """Yields a task's output so far, from an offset in bytes."""
        require(self._core, "output", "a task's output")
        return self._output(delivery_id, offset, wait=0)

    def follow_output(self, delivery_id: int, offset: int = 0) -> Iterator[OutputChunk]:
        """Like read_output, and goes on through elections until the task has ended.

        To resume in another process, pass the last chunk's offset plus the size of its text in UTF-8.
        """
        require(self._core, "output", "a task's output")
        return self._output(delivery_id, offset, wait=LONG_POLL)

    def _output(self, delivery_id: int, offset: int, wait: float) -> Iterator[OutputChunk]:
        # Without a wait, it stops at the end that the output had at first, however fast the task writes.
        end = math.inf

        def following(page: Json) -> Json | None:
            nonlocal end
            reached = int(page.get("nextOffset", 0))
            end = min(end, int(page.get("bytes", 0)))
            return None if page.get("done") or (not wait and reached >= end) else {"offset": reached}

        request = {"deliveryId": delivery_id, "offset": offset, "wait": duration(wait)}
        return Listing(self._core, "ReadOutput", request, records(OutputChunk, "chunks"), following)
