"""The files that a handler attaches to its result."""

import math
import threading
import time

from ._attachments import Source, cancel_uploads, check_names, upload
from ._call import call_until_answered
from ._codec import Json
from ._core import Core
from ._records import Attachment
from ._report import log
from ._stop import Stop, delayed_cancel


class ResultFiles:
    def __init__(self, core: Core, delivery_id: int, stop: Stop) -> None:
        self._core = core
        self._delivery_id = delivery_id
        self._stopped = delayed_cancel(stop)
        self._lock = threading.Lock()
        # It has the names of the uploads that are under way too.
        self._names: list[str] = []
        # By the upload's id.
        self.attachments: dict[int, Attachment] = {}

    def add(self, source: Source, name: str, content_type: str) -> None:
        with self._lock:
            check_names([*self._names, name])
            self._names.append(name)
        try:
            upload_id, attachment = upload(self._core, source, name, content_type, self._send)
        except BaseException:
            with self._lock:
                self._names.remove(name)
            raise
        self.attachments[upload_id] = attachment

    def _send(self, operation: str, request: Json) -> Json:
        """Waits out an outage, so that it costs the task no attempt. A second call could not safely repeat a chunk."""
        warn_at = time.monotonic() + self._core.timeout

        def cancelled() -> bool:
            nonlocal warn_at
            if time.monotonic() > warn_at:
                warn_at = math.inf
                log.warning("delivery %d: its attachment waits for the cluster to answer", self._delivery_id)
            return self._stopped()

        return call_until_answered(self._core, operation, request, cancelled)

    def close(self) -> None:
        """Drops the uploads that the outcome did not attach."""
        cancel_uploads(self._core, self.attachments)
