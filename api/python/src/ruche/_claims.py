"""The part of Client that claims paths and names."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

from ._call import call, waits
from ._codec import duration
from ._errors import ClaimHeldError, Error, refuse
from ._holding import Holding
from ._lease import AnyLease, Lease
from ._operations import Meta, Operations
from ._records import Claim, claim_of
from ._steps import names_of
from ._stop import delayed_cancel

if TYPE_CHECKING:
    from typing_extensions import Unpack


class Claims(Operations):
    def claim(
        self,
        *exclusive: str,
        shared: str | Sequence[str] = (),
        wait: float = 0,
        ttl: float | None = None,
        reason: str = "",
        **meta: Unpack[Meta],
    ) -> Claim:
        """Takes path:GLOB and name:TEXT resources, all or none.

        Without lease=, a detached lease holds them for ttl (5 minutes), and nothing renews that: see lock.
        """
        resources = [{"resource": each, "shared": False} for each in exclusive]
        resources += [{"resource": each, "shared": True} for each in names_of(shared)]
        request = {"resources": resources, "wait": duration(wait), "ttl": duration(ttl), "reason": reason}
        return claim_of(self._command("Claim", request, meta))

    def release(self, fence: int, **meta: Unpack[Meta]) -> None:
        """Frees a claim."""
        self._command("Release", {"fence": fence}, meta)

    @contextlib.contextmanager
    def lock(
        self,
        *exclusive: str,
        shared: str | Sequence[str] = (),
        wait: float = 0,
        ttl: float = 15,
        reason: str = "",
        lease: AnyLease | None = None,
    ) -> Iterator[Holding]:
        """Claims resources for a with block, and keeps the claim alive. wait may be of any length, or math.inf.

        Without lease=, it renews a detached lease, and so does not need the agent's own.
        A block that ends after its holding has stopped raises the cause.
        """
        own_ttl = None if lease else ttl
        for each in waits(wait):
            try:
                claim = self.claim(*exclusive, shared=shared, wait=each, ttl=own_ttl, reason=reason, lease=lease)
                break
            except ClaimHeldError as error:
                held = error
        else:
            raise held
        owner = lease._blocking if lease else Lease(self._core, claim.lease_id, ttl, None, {claim.fence: 0})
        holding = owner.holding(claim.fence)
        try:
            yield holding
        except BaseException:
            # The block's own exception matters more.
            with contextlib.suppress(Error):
                self._unlock(holding, owner, detached=lease is None)
            raise
        self._unlock(holding, owner, detached=lease is None)

    def _unlock(self, holding: Holding, owner: Lease, detached: bool) -> None:
        lost = holding.cause
        if owner._holdings.forked:
            return
        try:
            call(
                self._core,
                "Release",
                {"fence": holding.fence},
                delayed_cancel(holding._stop) if lost else lambda: False,
            )
        except Error:
            if not lost:
                raise
        finally:
            owner._holdings.abandon(holding.fence)
            if detached:
                owner._holdings.end(refuse("CLOSED", "the claim was released"))
        if lost:
            raise refuse(lost.reason, lost.message, detail=lost.detail)
