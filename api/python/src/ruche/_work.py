"""The part of Client that takes and ends work, one call at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from typing import TYPE_CHECKING

from ._call import call
from ._codec import Json, decode, duration
from ._operations import Meta, Operations, meta_of
from ._records import Delivery, DeliveryState, Outcome
from ._report import log
from ._steps import Finish, deliveries_of, names_of, request_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Work(Operations):
    def take(
        self,
        queue: str = "",
        *,
        delivery_id: int = 0,
        limit: int = 1,
        wait: float = 0,
        ttl: float | None = None,
        **meta: Unpack[Meta],
    ) -> list[Delivery]:
        """Accepts work from a queue, by its id, or with neither from the caller's inbox.

        Without lease=, a detached lease holds it for ttl (5 minutes), and nothing renews that.
        """
        request: Json = {"queue": queue, "deliveryId": delivery_id, "limit": limit, "ttl": duration(ttl)}
        request |= {"wait": duration(wait), "meta": meta_of(meta)}
        lease = meta.get("lease")
        return deliveries_of(lease._take(request) if lease else call(self._core, "Take", request))

    def progress(
        self, delivery_id: int, fence: int, note: str = "", *, checkpoint: str | None = None, **meta: Unpack[Meta]
    ) -> Delivery:
        """Reports progress on a task, and can save a checkpoint for the next attempt."""
        request = {"deliveryId": delivery_id, "fence": fence, "note": note, "checkpoint": checkpoint}
        return decode(Delivery, self._command("Progress", request, meta)["delivery"])

    def finish(
        self,
        delivery_id: int,
        fence: int,
        result: str = "",
        *,
        outcome: Outcome = "completed",
        retry_after: float | None = None,
        **meta: Unpack[Meta],
    ) -> Delivery:
        """Ends an attempt. If its fence has ended, the result is refused and kept as a conflict.

        retry_after delays the next attempt, after the outcome "retry" or "handed_back".
        """
        request = request_of(Finish(delivery_id, fence, result, outcome=outcome, retry_after=retry_after))
        return decode(Delivery, self._command("Finish", request, meta)["delivery"])

    def decline(self, delivery_id: int, reason: str = "", **meta: Unpack[Meta]) -> Delivery:
        """Permanently declines a task in the caller's inbox."""
        request = {"deliveryId": delivery_id, "reason": reason}
        return decode(Delivery, self._command("Decline", request, meta)["delivery"])

    def cancel(
        self,
        *,
        delivery_id: int = 0,
        message_id: int = 0,
        job: str = "",
        sender: str = "",
        queue: str = "",
        reason: str = "",
    ) -> int:
        """Cancels a delivery, message, job or queue, and its dependants. Returns how many deliveries."""
        request = {"deliveryId": delivery_id, "messageId": message_id, "job": job, "sender": sender, "queue": queue}
        return _total(self._until_done("Cancel", {**request, "reason": reason}), "cancelled")

    def requeue(
        self,
        *,
        delivery_id: int = 0,
        message_id: int = 0,
        job: str = "",
        sender: str = "",
        queue: str = "",
        states: DeliveryState | Sequence[DeliveryState] = (),
    ) -> int:
        """Offers work again that ended without completing, and restores its dependants. Returns how many deliveries.

        states is any of dead, failed, cancelled, declined and expired. By default it is all of them for a delivery
        or a message, and dead and failed for a job or a queue. What cannot run again is left, with a warning to the
        "ruche" logger.
        """
        request = {"deliveryId": delivery_id, "messageId": message_id, "job": job, "sender": sender, "queue": queue}
        if states:
            request["states"] = [f"DELIVERY_STATE_{state}".upper() for state in names_of(states)]
        replies = list(self._until_done("Requeue", request))
        skipped = _total(replies, "skipped")
        if skipped:
            why = "the recipient was revoked, or a prerequisite did not complete"
            log.warning("%d of the deliveries cannot run again: %s", skipped, why)
        return _total(replies, "requeued")

    def preempt(self, delivery_id: int, reason: str = "", *, fence: int = 0, **meta: Unpack[Meta]) -> Delivery:
        """Takes a running task from its holder and offers it again, without using up an attempt.

        It needs the review grant. With fence, it ends only that attempt.
        """
        request = {"deliveryId": delivery_id, "fence": fence, "reason": reason}
        return decode(Delivery, self._command("Preempt", request, meta)["delivery"])

    def _until_done(self, operation: str, request: Json) -> Iterator[Json]:
        while True:
            reply = call(self._core, operation, request)
            yield reply
            if not reply.get("more"):
                return
            # Feature level 1 gives no token, and resumes where it left off.
            token = reply.get("nextPageToken")
            if token:
                request = {**request, "pageToken": token}


def _total(replies: Iterable[Json], counter: str) -> int:
    return sum(int(reply.get(counter, 0)) for reply in replies)
