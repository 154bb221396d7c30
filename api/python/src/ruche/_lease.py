"""A lease that renews itself."""

import contextlib
import functools
import os
import socket
import threading
from collections.abc import Callable, Mapping
from typing import Protocol

from ._call import call
from ._caller import undo_if_cancelled
from ._clock import now
from ._codec import Json, duration, seconds_of
from ._core import Core
from ._errors import Error, LeaseExpiredError, LeaseHeldError, refuse
from ._holding import Holding, Holdings
from ._renew import Renewer, held_of

# Bounds the renewals made to establish the first deadline. On a slow network none would be prompt enough.
_MAX_OPENING_RENEWALS = 3
# The suffix of a lease's instance if it only keeps an ephemeral agent from being retired. Any other lease takes it
# over.
STANDBY = " (standby)"


class AnyLease(Protocol):
    """What lease= takes: a Lease of either client."""

    @property
    def _blocking(self) -> "Lease": ...


class Lease:
    """Renews itself until it is closed or the cluster ends it. Client.lease opens one.

    Pass it as lease= to take, claim or commit, and use what they return only while its holding has not stopped.
    """

    def __init__(self, core: Core, lease_id: int, ttl: float, sent: float | None, held: Mapping[int, int]) -> None:
        # sent is None if the reply was a replay, which does not show how long the lease has left.
        self.id = lease_id
        self.ttl = ttl
        self._core = core
        if sent is None:
            sent = self._renew()
        for _ in range(_MAX_OPENING_RENEWALS):
            if now() - sent > ttl / 2:
                sent = self._renew()
        self._holdings = holdings = Holdings(ttl, sent)
        for fence, delivery_id in held.items():
            holdings.track(fence)
            if delivery_id:
                holdings.inherited[fence] = delivery_id
        core.leases[lease_id] = holdings
        if core.closed:
            holdings.end(refuse("CLOSED", "the client was closed"))
        threading.Thread(target=Renewer(core, lease_id, ttl, holdings).run, name="ruche-lease", daemon=True).start()

    @property
    def _blocking(self) -> "Lease":
        return self

    def _renew(self) -> float:
        sent = now()
        call(self._core, "RenewLease", {"meta": {"leaseId": self.id}})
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
            ended = holdings.ended
            if ended:
                # Several threads may raise it, and each needs a traceback of its own.
                raise refuse(ended.reason, ended.message, ended.applied, ended.detail)
            return not holdings.lapsed

    def close(self) -> None:
        """Stops its holdings, then ends the lease. Its work is offered again without using up an attempt."""
        self._close(lambda: False)

    def _close(self, cancelled: Callable[[], bool]) -> None:
        self._holdings.end(refuse("CLOSED", "the lease was closed"))
        if not self._holdings.forked:
            with contextlib.suppress(LeaseExpiredError):
                call(self._core, "CloseLease", {"meta": {"leaseId": self.id}}, cancelled)

    def _take(self, request: Json, cancelled: Callable[[], bool] = lambda: False) -> Json:
        """Returns inherited work first. The lease already holds it, so only a take that names it finds it."""
        meta = {"leaseId": self.id}
        while not request.get("deliveryId"):
            inherited = self._holdings.next_inherited()
            if not inherited:
                break
            fence, delivery_id = inherited
            try:
                reply = call(self._core, "Take", {"meta": meta, "deliveryId": delivery_id}, cancelled)
            except BaseException as error:
                self._holdings.abandon(fence)
                if not isinstance(error, Error) or error.reason != "ALREADY_FINISHED":
                    raise
            else:
                if reply.get("deliveries"):
                    undo_if_cancelled(functools.partial(self._holdings.abandon, fence))
                    return reply
                self._holdings.abandon(fence)
        return call(self._core, "Take", {"meta": meta, **request}, cancelled)

    def __enter__(self) -> "Lease":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def this_instance() -> str:
    return f"{socket.gethostname()}/{os.getpid()}"


def request_lease(core: Core, request: Json, cancelled: Callable[[], bool] = lambda: False) -> Json:
    """Calls OpenLease, and takes over the agent's standby lease if it has one."""
    try:
        return call(core, "OpenLease", request, cancelled)
    except LeaseHeldError as error:
        if not error.detail.get("lease", {}).get("instance", "").endswith(STANDBY):
            raise
        return call(core, "OpenLease", {**request, "takeover": error.lease_id}, cancelled)


def open_lease(core: Core, instance: str, ttl: float, more: Json, cancelled: Callable[[], bool]) -> Lease:
    request = {"instance": instance or this_instance(), "ttl": duration(ttl), **more}
    sent = now()
    reply = request_lease(core, request, cancelled)
    lease, replayed = reply["lease"], reply["header"].get("replayed")
    return Lease(core, int(lease["id"]), seconds_of(lease["ttl"]), None if replayed else sent, held_of(reply))
