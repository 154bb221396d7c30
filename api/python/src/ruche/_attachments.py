"""Uploads and reads attachments, a chunk at a time."""

import base64
import contextlib
import functools
import hashlib
import io
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, BinaryIO, Protocol, TypeAlias

from ._call import call, require
from ._caller import shielded
from ._codec import Json, decode
from ._core import Core
from ._errors import Error, refuse
from ._records import Attachment
from ._uploads import Send

if TYPE_CHECKING:
    from typing_extensions import Buffer

_CHUNK_BYTES = 256 << 10
# The cluster's limits.
_MAX_BYTES = 100 << 20
_MAX_ATTACHMENTS = 16
_MAX_NAME_BYTES = 255
_UNSAFE_IN_NAME = re.compile(r"[/\\\x00-\x1f\x7f\ud800-\udfff]")
# How long an upload waits to be cancelled. The cluster drops it anyway, 10 minutes later.
_CANCEL_TIMEOUT = 2.0


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


# A str is a path.
Source: TypeAlias = "str | os.PathLike[str] | bytes | bytearray | Readable"


def name_of(source: Source) -> str:
    path = source if isinstance(source, str | os.PathLike) else getattr(source, "name", None)
    if not isinstance(path, str | os.PathLike):
        raise refuse("INVALID", "the attachment has no file name of its own; give it one with name=")
    return os.path.basename(path)


def _chunks_of(source: Source) -> Iterator[bytes]:
    """Reads a file object from where it stands, and leaves it open."""
    if isinstance(source, bytes | bytearray):
        _check_size(len(source))
        yield from _chunks_of(io.BytesIO(source))
    elif isinstance(source, str | os.PathLike):
        _check_size(os.path.getsize(source))
        with open(source, "rb") as file:
            yield from _chunks_of(file)
    else:
        size = 0
        for chunk in iter(lambda: source.read(_CHUNK_BYTES), b""):
            if not isinstance(chunk, bytes | bytearray):
                raise TypeError(f'the file gave {type(chunk).__name__}, not bytes; open it with the mode "rb"')
            size += len(chunk)
            _check_size(size)
            yield chunk


def _check_size(size: int) -> None:
    if size > _MAX_BYTES:
        raise refuse("TOO_LARGE", f"an attachment has at most {_MAX_BYTES} bytes; split the file, or compress it")


def check_names(names: Sequence[str]) -> None:
    """Refuses what the cluster would refuse only later, once the files had been uploaded."""
    if len(names) > _MAX_ATTACHMENTS:
        problem = f"there are {len(names)} attachments, and the limit is {_MAX_ATTACHMENTS}"
        raise refuse("TOO_LARGE", f"{problem}; pack them in one file")
    seen = set()
    for name in names:
        if name in ("", ".", "..") or _UNSAFE_IN_NAME.search(name) or len(name.encode()) > _MAX_NAME_BYTES:
            advice = f"give a file name of up to {_MAX_NAME_BYTES} bytes, with no slash or control character"
            raise refuse("INVALID", f"{name!r} is no name for an attachment; {advice}")
        # Like the cluster, bytes.lower changes only ASCII letters.
        folded = name.encode().lower()
        if folded in seen:
            raise refuse("INVALID", f"two attachments are named {name!r}, ignoring case; rename one")
        seen.add(folded)


def upload(core: Core, source: Source, name: str, content_type: str, send: Send) -> tuple[int, Attachment]:
    """Returns the upload's id too. Each chunk is a command, so one whose reply is lost still applies once."""
    check_names([name])
    require(core, "attachments", "an attachment")
    chunks = _chunks_of(source)
    chunk = next(chunks, b"")
    hashed = hashlib.sha256()
    reply: Json = {}
    try:
        while not reply.get("digest"):
            following = next(chunks, b"")
            request = {"uploadId": reply.get("uploadId"), "offset": reply.get("size"), "last": not following}
            reply = send("UploadAttachment", {**request, "data": base64.b64encode(chunk).decode()})
            hashed.update(chunk)
            chunk = following
        _check_digest(name, hashed.hexdigest(), reply["digest"])
    except BaseException:
        if reply:
            cancel_uploads(core, [int(reply["uploadId"])])
        raise
    upload_id = int(reply["uploadId"])
    attachment = decode(Attachment, {**reply, "name": name, "contentType": content_type})
    core.uploads.keep(upload_id, attachment, functools.partial(call, core))
    return upload_id, attachment


def cancel_uploads(core: Core, upload_ids: Iterable[int]) -> None:
    """Drops those that have not been attached."""
    deadline = time.monotonic() + _CANCEL_TIMEOUT
    for upload_id in upload_ids:
        core.uploads.forget(upload_id)
        with contextlib.suppress(Error), shielded():
            call(core, "CancelUpload", {"uploadId": upload_id}, lambda: time.monotonic() > deadline)


def download(attachment: Attachment, input_of: int, send: Send) -> BinaryIO:
    request = {"messageId": attachment.message_id, "digest": attachment.digest, "inputOf": input_of}
    raw = _Download(attachment, lambda offset: send("ReadAttachment", {**request, "offset": offset}))
    return io.BufferedReader(raw)


def _check_digest(name: str, found: str, expected: str) -> None:
    if f"sha256:{found}" != expected:
        advice = "try again, and if that fails too, run: ruche admin verify"
        raise refuse("DAMAGED", f"the attachment {name!r} does not match its digest in the cluster; {advice}")


class _Download(io.RawIOBase):
    """Checks the digest before it gives out the last chunk, so nobody gets the whole of a damaged file."""

    def __init__(self, attachment: Attachment, read_at: Callable[[int], Json]) -> None:
        self.name = attachment.name
        self._digest = attachment.digest
        self._read_at = read_at
        self._hash = hashlib.sha256()
        self._offset = 0
        # Reading the first chunk now makes a refusal come from the call that opens the file.
        self._fetch()

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: "Buffer") -> int:
        if self._chunk.tell() == self._chunk_bytes and not self._is_last:
            self._fetch()
        return self._chunk.readinto(buffer)

    def _fetch(self) -> None:
        """Changes nothing if it raises, so the read can be tried again."""
        reply = self._read_at(self._offset)
        data = base64.b64decode(reply.get("data", ""))
        hashed = self._hash.copy()
        hashed.update(data)
        is_last = not data or self._offset + len(data) >= int(reply.get("size", 0))
        if is_last:
            _check_digest(self.name, hashed.hexdigest(), self._digest)
        self._hash, self._is_last = hashed, is_last
        self._chunk, self._chunk_bytes = io.BytesIO(data), len(data)
        self._offset += len(data)
