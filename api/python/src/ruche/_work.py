"""The part of Client that takes and ends work, one call at a time."""

from __future__ import annotations

from typing import TYPE_CHECKING

from ._call import call
from ._codec import Json, decode, duration
from ._operations import Meta, Operations, meta_of
from ._records import Delivery, Outcome
from ._steps import Finish, deliveries_of, request_of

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
        return deliveries_of(lease._take(request) if lease else call(self._link, "Take", request))

    def progress(
        self, delivery_id: int, fence: int, note: str = "", *, checkpoint: str | None = None, **meta: Unpack[Meta]
    ) -> Delivery:
        """Shows that work is moving, and can save a checkpoint for the next attempt."""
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
        """Ends an attempt. If its fence has ended, the result is refused and kept as a conflict."""
        request = request_of(Finish(delivery_id, fence, result, outcome=outcome, retry_after=retry_after))
        return decode(Delivery, self._command("Finish", request, meta)["delivery"])

    def decline(self, delivery_id: int, reason: str = "", **meta: Unpack[Meta]) -> Delivery:
        """Refuses work in the caller's inbox for good."""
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
        """Ends the unfinished deliveries of whichever is named, and their dependants. Returns how many."""
        request = {"deliveryId": delivery_id, "messageId": message_id, "job": job, "sender": sender, "queue": queue}
        return self._until_done("Cancel", {**request, "reason": reason}, "cancelled")

    def requeue(
        self, *, delivery_id: int = 0, message_id: int = 0, job: str = "", sender: str = "", queue: str = ""
    ) -> int:
        """Offers the dead work of whichever is named again, with all its attempts. Returns how much."""
        request = {"deliveryId": delivery_id, "messageId": message_id, "job": job, "sender": sender, "queue": queue}
        return self._until_done("Requeue", request, "requeued")

    def _until_done(self, operation: str, request: Json, counter: str) -> int:
        count = 0
        while True:
            reply = call(self._link, operation, request)
            count += int(reply.get(counter, 0))
            if not reply.get("more"):
                return count
