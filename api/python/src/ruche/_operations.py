"""What the parts of Client share: its core, and the meta that any command takes."""

from collections.abc import Iterator, Sequence
from typing import TypedDict

from ._call import call
from ._codec import Json, Record
from ._core import Core
from ._lease import AnyLease
from ._listing import PAGE_SIZE, Listing, records


class Meta(TypedDict, total=False):
    # Makes the command safe to repeat for 24 hours, even from another process.
    idempotency_key: str
    # Refuses the command unless this lease is live. What it takes or claims is held under the lease.
    lease: AnyLease | None
    # Refuses the command unless each fence is live and the caller's.
    fences: Sequence[int]
    # Refuses the command once a later epoch has begun.
    epoch: int


def meta_of(meta: Meta) -> Json:
    for name in meta.keys() - Meta.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {name!r}")
    lease = meta.get("lease")
    return {
        "idempotencyKey": meta.get("idempotency_key"),
        "leaseId": lease._blocking.id if lease else None,
        "fences": list(meta.get("fences", ())),
        "epoch": meta.get("epoch"),
    }


class Operations:
    _core: Core

    def _command(self, operation: str, request: Json, meta: Meta) -> Json:
        return call(self._core, operation, {**request, "meta": meta_of(meta)})

    def _list(self, operation: str, request: Json, field: str, kind: type[Record]) -> Iterator[Record]:
        return Listing(self._core, operation, {**request, "limit": PAGE_SIZE}, records(kind, field))
