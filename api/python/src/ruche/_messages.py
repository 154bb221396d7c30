"""The part of Client that sends and receives messages."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, cast

from ._codec import decode, duration
from ._listing import pages
from ._operations import Meta, Operations
from ._records import AfterPolicy, Attachment, Delivery, Message, Sent
from ._steps import Send, deliveries_of, request_of

if TYPE_CHECKING:
    from typing_extensions import Unpack


class SendOptions(Meta, total=False):
    subject: str
    content_type: str
    work: bool
    priority: int
    max_attempts: int | None
    delay: float | None
    expires_in: float | None
    backoff: float | None
    max_backoff: float | None
    attempt_timeout: float | None
    after: Sequence[int]
    job: str
    step: str
    after_steps: str | Sequence[str]
    correlation_id: str
    expire_time: datetime | None
    propose_key: str
    parent_fence: int | None
    after_policy: AfterPolicy | None
    with_inputs: bool
    headers: Mapping[str, str] | None
    fairness_key: str
    cost: int | None
    run_time: datetime | None
    attachments: Sequence[Attachment]


class Messages(Operations):
    def send(self, to: str | Sequence[str], body: str = "", **options: Unpack[SendOptions]) -> Sent:
        """Makes one delivery for each recipient, or none at all. The options are the fields of Send."""
        fields: dict[str, Any] = dict(options)
        meta = {name: fields.pop(name) for name in Meta.__optional_keys__ & fields.keys()}
        return decode(Sent, self._command("Send", request_of(Send(to, body, **fields)), cast(Meta, meta)))

    def fetch(
        self, *, limit: int = 100, wait: float = 0, after_sequence: int | None = None, **meta: Unpack[Meta]
    ) -> list[Delivery]:
        """Returns the deliveries after the cursor, oldest first, and marks them delivered."""
        request = {"limit": limit, "wait": duration(wait), "afterSequence": after_sequence}
        return deliveries_of(self._command("Fetch", request, meta))

    def mark(
        self,
        delivery_ids: int | Iterable[int],
        state: Literal["read", "acknowledged"] = "acknowledged",
        *,
        advance_cursor: bool = False,
        **meta: Unpack[Meta],
    ) -> list[Delivery]:
        """Marks deliveries read or acknowledged. advance_cursor moves it past the acknowledged prefix."""
        ids = [delivery_ids] if isinstance(delivery_ids, int) else list(delivery_ids)
        request = {"deliveryIds": ids, "state": f"DELIVERY_STATE_{state}".upper(), "advanceCursor": advance_cursor}
        return deliveries_of(self._command("Mark", request, meta))

    def advance_cursor(self, sequence: int, **meta: Unpack[Meta]) -> int:
        """Moves the caller's cursor forward, and returns it."""
        return int(self._command("AdvanceCursor", {"sequence": sequence}, meta)["cursor"])

    def message(self, message_id: int) -> Message:
        """Returns a message and the state of each delivery."""
        found = list(pages(self._core, "GetMessage", {"messageId": message_id}))
        deliveries = [each for page in found for each in page.get("deliveries", ())]
        return decode(Message, {**found[0]["message"], "deliveries": deliveries, "deliveryCount": len(deliveries)})
