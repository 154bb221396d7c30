"""A lease that renews itself."""

import contextlib
import os
import socket
import threading
from collections.abc import Callable, Mapping

from ._call import call
from ._clock import now
from ._codec import Json, duration, seconds_of
from ._errors import Error, LeaseExpiredError, LeaseHeldError, refuse
from ._holding import Holding, Holdings
from ._core import Link
from ._renew import Renewer, held_of

# Bounds the tries at a first deadline, which a slow network would never give.
_OPENING_RENEWALS = 3
# Ends the instance of a lease that only keeps an ephemeral agent from being retired. Any other takes its place.
STANDBY = " (standby)"


class Lease:
    """Renews itself until it is closed or the cluster ends it. Client.lease opens one.

    Pass it as lease= to take, claim or commit, and use what they bring only while its holding has not stopped.
    """

    def __init__(self, link: Link, lease_id: int, ttl: float, sent: float | None, held: Mapping[int, int]) -> None:
        # sent is None if the reply was a replay, which says nothing of how long the lease has left.
        self.id = lease_id
        self.ttl = ttl
        self._link = link
        if sent is None:
            sent = self._renew()
        for _ in range(_OPENING_RENEWALS):
            if now() - sent > ttl / 2:
                sent = self._renew()
        self._holdings = holdings = Holdings(ttl, sent)
        for fence, delivery_id in held.items():
            holdings.know(fence)
            if delivery_id:
                holdings.inherited[fence] = delivery_id
        link.leases[lease_id] = holdings
        if link.closed:
            holdings.end(refuse("CLOSED", "the client was closed"))
        threading.Thread(target=Renewer(link, lease_id, ttl, holdings).run, name="ruche-lease", daemon=True).start()

    def _renew(self) -> float:
        sent = now()
        call(self._link, "RenewLease", {"meta": {"leaseId": self.id}})
        return sent

    def holding(self, fence: int) -> Holding:
        """Tells when a fence taken under this lease may be lost. Until then it stays held: finish or release it."""
        return self._holdings.holding(fence)

    def wait(self, timeout: float | None = None) -> bool:
        """Returns True once the lease is known to be live, or False at the timeout. Raises if it has ended.

        A lease that could not be renewed in time may have survived. What it held then is handed back.
        """
        holdings = self._holdings
        with holdings.changed:
            holdings.check_deadline()
            holdings.changed.wait_for(lambda: holdings.ended or not holdings.lapsed, timeout)
            if ended := holdings.ended:
                # Several threads may raise it, and each needs a traceback of its own.
                raise refuse(ended.reason, ended.message, ended.applied, ended.detail)
            return not holdings.lapsed

    def close(self) -> None:
        """Stops its holdings, then ends the lease. Its work is offered again at no cost in attempts."""
        self._close(lambda: False)

    def _close(self, cancelled: Callable[[], bool]) -> None:
        self._holdings.end(refuse("CLOSED", "the lease was closed"))
        if not self._holdings.forked:
            with contextlib.suppress(LeaseExpiredError):
                call(self._link, "CloseLease", {"meta": {"leaseId": self.id}}, cancelled)

    def _take(self, request: Json, cancelled: Callable[[], bool] = lambda: False) -> Json:
        """Gives inherited work first. The lease already holds it, so only a take that names it finds it."""
        meta = {"leaseId": self.id}
        while not request.get("deliveryId") and (inherited := self._holdings.next_inherited()):
            fence, delivery_id = inherited
            try:
                reply = call(self._link, "Take", {"meta": meta, "deliveryId": delivery_id}, cancelled)
            except Error as error:
                self._holdings.disown(fence)
                if error.reason != "ALREADY_FINISHED":
                    raise
            else:
                if reply.get("deliveries"):
                    return reply
                self._holdings.disown(fence)
        return call(self._link, "Take", {"meta": meta, **request}, cancelled)

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def this_instance() -> str:
    return f"{socket.gethostname()}/{os.getpid()}"


def request_lease(link: Link, request: Json, cancelled: Callable[[], bool] = lambda: False) -> Json:
    """Calls OpenLease, and takes over a standby lease that is in the way."""
    try:
        return call(link, "OpenLease", request, cancelled)
    except LeaseHeldError as error:
        if not error.detail.get("lease", {}).get("instance", "").endswith(STANDBY):
            raise
        return call(link, "OpenLease", {**request, "takeover": error.lease_id}, cancelled)


def open_lease(link: Link, instance: str, ttl: float, more: Json, cancelled: Callable[[], bool]) -> Lease:
    request = {"instance": instance or this_instance(), "ttl": duration(ttl), **more}
    sent = now()
    reply = request_lease(link, request, cancelled)
    lease, replayed = reply["lease"], reply["header"].get("replayed")
    return Lease(link, int(lease["id"]), seconds_of(lease["ttl"]), None if replayed else sent, held_of(reply))
