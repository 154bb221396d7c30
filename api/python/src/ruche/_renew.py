"""Keeps a lease alive, on threads of its own."""

import contextlib
import threading

from ._call import Call, hand_back
from ._clock import MAX_SLEEP, now
from ._codec import Json
from ._core import Core
from ._endpoint import Endpoint
from ._errors import Error
from ._holding import Holdings

# Only renewals find orphaned work, and tell a busy holder about a cancellation or a takeover.
_MAX_RENEWAL_INTERVAL = 5.0
_RENEWAL_TIMEOUT = 10.0


def held_of(reply: Json) -> dict[int, int]:
    """Maps each fence that a reply lists to its delivery, or to 0 for a claim."""
    return {int(each["fence"]): int(each.get("deliveryId", 0)) for each in reply.get("holdings", ())}


class Renewer:
    def __init__(self, core: Core, lease_id: int, ttl: float, holdings: Holdings) -> None:
        self._core = core
        self._id = lease_id
        self._ttl = ttl
        self._holdings = holdings
        self._request = {"meta": {"leaseId": lease_id}}
        self._retry_interval = min(ttl / 6, 1.0)
        self._due = now() + self._retry_interval
        self._unanswered = 0

    def run(self) -> None:
        """While a renewal is unanswered it sends more, to each node in turn, and leaves the earlier ones in flight."""
        holdings = self._holdings
        with holdings.changed:
            while not holdings.ended:
                holdings.check_deadline()
                if now() >= self._due:
                    targets = self._core.nodes.renewal_targets(self._unanswered)
                    self._unanswered += 1
                    self._due = now() + self._retry_interval
                    # If no thread can be started, this one must survive to enforce the deadline.
                    with contextlib.suppress(RuntimeError):
                        for at in targets:
                            threading.Thread(target=self._renew, args=(at,), name="ruche-renewal", daemon=True).start()
                wake = min(self._due, holdings.next_deadline())
                holdings.changed.wait(min(wake - now(), MAX_SLEEP))
        self._core.leases.pop(self._id, None)

    def _renew(self, at: Endpoint) -> None:
        holdings, sent = self._holdings, now()

        def cancelled() -> bool:
            return bool(holdings.ended) or now() - sent > min(self._ttl, _RENEWAL_TIMEOUT)

        renewal = Call(self._core, "RenewLease", self._request, cancelled)
        answer = renewal.once(at)
        if isinstance(answer, Error) and answer.reason == "STALE_EPOCH":
            answer = renewal.once(at)
        if isinstance(answer, Error) and answer.reason == "CLUSTER_CHANGED":
            # Another cluster may have taken over this one address while this cluster still runs, so try the others.
            try:
                answer = renewal.run()
            except Error as error:
                answer = error
        if isinstance(answer, Error):
            if answer.reason in ("LEASE_EXPIRED", "UNAUTHENTICATED", "CLUSTER_CHANGED"):
                holdings.end(answer)
            elif answer.reason in ("NO_COORDINATOR", "OUTCOME_UNKNOWN") and not holdings.ended:
                # A busy worker makes no other call that would move it off a dead node.
                self._core.nodes.fail_over(at)
            return
        held = held_of(answer)
        with holdings.changed:
            holdings.extend(sent)
            orphaned = holdings.reconcile(sent, held)
            self._unanswered = 0
            self._due = holdings.deadline - self._ttl + min(self._ttl / 3, _MAX_RENEWAL_INTERVAL)
            holdings.changed.notify_all()
        for fence in orphaned:
            hand_back(self._core, fence, held[fence], cancelled)
