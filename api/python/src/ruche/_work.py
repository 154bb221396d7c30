"""The part of Client that takes and ends work, one call at a time."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from ._call import call, require
from ._codec import Json, decode, duration
from ._operations import Meta, Operations, meta_of
from ._records import Attachment, Delivery, DeliveryState, Input, Memo, Outcome
from ._report import log
from ._steps import Finish, deliveries_of, names_of, request_of, source_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Work(Operations):
    def take(
        self,
        queue: str | Sequence[str] = "",
        *,
        delivery_id: int = 0,
        limit: int = 1,
        wait: float = 0,
        ttl: float | None = None,
        **meta: Unpack[Meta],
    ) -> list[Delivery]:
        """Accepts work from a queue or the first of several that has any, by its id, or else from the caller's inbox.

        Without lease=, a detached lease holds it for ttl (5 minutes), and nothing renews that.
        """
        request: Json = {"deliveryId": delivery_id, "limit": limit, "ttl": duration(ttl)}
        request |= source_of(names_of(queue))
        request |= {"wait": duration(wait), "meta": meta_of(meta)}
        lease = meta.get("lease")
        return deliveries_of(lease._blocking._take(request) if lease else call(self._core, "Take", request))

    def progress(
        self,
        delivery_id: int,
        fence: int,
        note: str = "",
        *,
        checkpoint: str | None = None,
        memo: Memo | None = None,
        usage: Mapping[str, int] | None = None,
        **meta: Unpack[Meta],
    ) -> Delivery:
        """Reports progress on a task. It can save a checkpoint or a memo for later attempts, and add to its usage."""
        request: Json = {"deliveryId": delivery_id, "fence": fence, "note": note, "checkpoint": checkpoint}
        if memo:
            request["memo"] = {"name": memo.name, "value": memo.value}
        if usage:
            request["usage"] = dict(usage)
        return decode(Delivery, self._command("Progress", request, meta)["delivery"])

    def finish(
        self,
        delivery_id: int,
        fence: int,
        result: str = "",
        *,
        outcome: Outcome = "completed",
        retry_after: float | None = None,
        wait_for: Sequence[int] = (),
        wait_timeout: float | None = None,
        usage: Mapping[str, int] | None = None,
        attachments: Sequence[Attachment] = (),
        **meta: Unpack[Meta],
    ) -> Delivery:
        """Ends an attempt. If its fence has ended, the result is refused and kept as a conflict.

        retry_after delays the next attempt, after the outcome "retry" or "handed_back". After "suspended", the next
        attempt comes when the messages in wait_for have ended, or at wait_timeout.
        """
        step = Finish(
            delivery_id,
            fence,
            result,
            outcome=outcome,
            retry_after=retry_after,
            wait_for=wait_for,
            wait_timeout=wait_timeout,
            usage=usage,
            attachments=attachments,
        )
        return decode(Delivery, self._command("Finish", request_of(step), meta)["delivery"])

    def inputs(self, delivery_id: int) -> Iterator[Input]:
        """Yields a task's prerequisites if it was sent with_inputs, and what it last waited for."""
        require(self._core, "task-trees", "listing inputs")
        return self._list("ListInputs", {"deliveryId": delivery_id}, "inputs", Input)

    def children(self, delivery_id: int) -> Iterator[Input]:
        """Yields what any attempt of a task has spawned, in the order sent."""
        require(self._core, "task-trees", "listing children")
        return self._list("ListChildren", {"deliveryId": delivery_id}, "children", Input)

    def memos(self, delivery_id: int) -> Iterator[Memo]:
        """Yields the results of the steps that a task has saved. It keeps them until it completes."""
        require(self._core, "memos", "listing memos")
        return self._list("ListMemos", {"deliveryId": delivery_id}, "memos", Memo)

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
        """Cancels a delivery, message, job or queue, with its dependants and descendants. Returns how many."""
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
