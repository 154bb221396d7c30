"""Keeps a client's uploads from expiring until they are attached."""

import threading
import time
import weakref
from collections.abc import Callable
from typing import TypeAlias

from ._codec import Json
from ._errors import Error, is_transient
from ._records import Attachment

# Well within the 10 minutes for which the cluster keeps an idle upload.
_RENEWAL_INTERVAL = 120.0

# Makes a call, given its operation and its request.
Send: TypeAlias = Callable[[str, Json], Json]


class Uploads:
    """Renews each upload for as long as the program refers to its Attachment. One thread runs while there are any."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._attachments: dict[int, weakref.ref[Attachment]] = {}
        self._is_renewing = False

    def keep(self, upload_id: int, attachment: Attachment, send: Send) -> None:
        with self._lock:
            self._attachments[upload_id] = weakref.ref(attachment)
            if not self._is_renewing:
                threading.Thread(target=self._renew_all, args=(send,), name="ruche-uploads", daemon=True).start()
                self._is_renewing = True

    def forget(self, upload_id: int) -> None:
        with self._lock:
            self._attachments.pop(upload_id, None)

    def _renew_all(self, send: Send) -> None:
        while True:
            time.sleep(_RENEWAL_INTERVAL)
            with self._lock:
                kept = self._attachments.copy()
                if not kept:
                    self._is_renewing = False
                    return
            for upload_id, reference in kept.items():
                if not _renew(upload_id, reference(), send):
                    self.forget(upload_id)


def _renew(upload_id: int, attachment: Attachment | None, send: Send) -> bool:
    """Reports whether to renew it again. The cluster refuses once it has been attached."""
    if attachment is None:
        return False
    try:
        send("UploadAttachment", {"uploadId": upload_id, "offset": attachment.size, "last": True})
    except Error as error:
        return is_transient(error)
    return True
