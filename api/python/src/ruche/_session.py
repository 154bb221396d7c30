"""Numbers a client's commands so that the cluster can detect repeats, and holds the latest epoch seen."""

import secrets
import threading

from ._codec import Json
from ._errors import refuse

# The fewest calls between a busy client's reports of settled calls. Each report lists every call in flight.
_SETTLE_INTERVAL = 32
_MAX_OPEN = 1 << 14


class Session:
    def __init__(self, cluster_id: str) -> None:
        self.cluster_id = cluster_id
        self.coordinator = ""
        self.epoch = 0
        self.membership = 0
        self._revision = 0
        self.reset()

    def reset(self) -> None:
        """Starts a new series of calls. A forked child that kept its parent's would get its parent's replies."""
        self._lock = threading.Lock()
        self._name = secrets.token_hex(16)
        self._last = 0
        self._reported = 0
        self._open: set[int] = set()

    def bind(self, url: str, header: Json) -> None:
        """Records the id of the first cluster that the client reaches, and refuses any other."""
        found = header.get("clusterId", "")
        with self._lock:
            self.cluster_id = self.cluster_id or found
        if found != self.cluster_id:
            raise refuse(
                "CLUSTER_CHANGED",
                f"{url} is now in cluster {found}, not {self.cluster_id}; "
                "it was restored or replaced, so check its state before you connect afresh",
            )

    def observe(self, header: Json) -> bool:
        """Reports whether the header's epoch is the latest known."""
        if header.get("clusterId") != self.cluster_id:
            return True
        epoch = int(header.get("epoch", 0))
        with self._lock:
            if epoch > self.epoch:
                self.coordinator, self.epoch = header.get("coordinator", ""), epoch
            self._revision = max(self._revision, int(header.get("revision", 0)))
            self.membership = max(self.membership, int(header.get("membership", 0)))
            return epoch == self.epoch

    def begin(self) -> Json:
        """Numbers a call. Periodically the call also reports which others are settled."""
        with self._lock:
            self._last += 1
            call: Json = {"client": self._name, "sequence": self._last, "born": self._revision}
            if not self._open or self._last - self._reported > max(_SETTLE_INTERVAL, len(self._open)):
                self._reported = self._last
                waiting = sorted(self._open)
                call["settled"] = (waiting[_MAX_OPEN] if len(waiting) > _MAX_OPEN else self._last) - 1
                call["open"] = waiting[:_MAX_OPEN]
            self._open.add(self._last)
            return call

    def settle(self, call: Json) -> None:
        """Promises that the call will not be sent again."""
        with self._lock:
            self._open.discard(call["sequence"])
