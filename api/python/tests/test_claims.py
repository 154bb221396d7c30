import math
import time
from unittest import mock

from case import Case, background
from nodes import WAIT_TIMEOUT, eventually

import ruche


class ClaimsTest(Case):
    def test_a_refusal_names_the_holder_and_a_released_fence_guards_nothing(self) -> None:
        claim = self.worker.claim("path:src/**", shared="name:docs", reason="refactoring")
        self.assertEqual((claim.exclusive, claim.shared), (("path:src/**",), ("name:docs",)))
        self.planner.claim(shared=["name:docs"])
        with self.assertRaises(ruche.ClaimHeldError) as caught, self.planner.lock("path:src/a.py", wait=0.05):
            pass
        held = caught.exception
        self.assertEqual((held.claim.agent, held.claim.reason, held.overlap), ("worker", "refactoring", "src/a.py"))

        entry = self.worker.put("key", "guarded", parent=0, fences=[claim.fence])
        self.worker.release(claim.fence)
        with self.assertRaises(ruche.StaleFenceError):
            self.worker.put("key", "late", parent=entry.revision, fences=[claim.fence])

    def test_hold_outlasts_its_ttl_and_then_lets_the_next_in(self) -> None:
        def wait_for_it() -> int:
            with self.planner.lock("name:seat", wait=math.inf) as second:
                return second.fence

        with self.worker.lock("name:seat", ttl=3) as first:
            waiting = background(wait_for_it)
            self.assertFalse(first.stopped.wait(3.5))
            self.assertFalse(waiting.done())
        self.assertGreater(waiting.result(WAIT_TIMEOUT), first.fence)

    def test_a_lock_keeps_its_place_from_one_wait_to_the_next(self) -> None:
        def lock(client: ruche.Client, own: str) -> int:
            with client.lock("name:seat", own, wait=math.inf) as holding:
                return holding.fence

        def waiter_for(resource: str) -> ruche.Claim | None:
            try:
                prober.release(prober.claim(resource).fence)
            except ruche.ClaimHeldError as error:
                return error.claim
            return None

        holder, prober = (self.connect(self.issue("AddAgent", name=name)) for name in ("holder", "prober"))
        held = holder.claim("name:seat")
        with mock.patch("ruche._call.LONG_POLL", 0.05):
            first = background(lambda: lock(self.worker, "name:first"))
            waiter = eventually(lambda: waiter_for("name:first"))
            self.assertEqual((waiter.agent, waiter.fence), ("worker", 0))
            # The second waits in one call, and so would be ahead of any repeat that had lost its place.
            second = background(lambda: self.planner.claim("name:seat", "name:second", wait=WAIT_TIMEOUT))
            eventually(lambda: waiter_for("name:second"))
            time.sleep(0.2)
            holder.release(held.fence)
            self.assertLess(first.result(WAIT_TIMEOUT), second.result(WAIT_TIMEOUT).fence)

    def test_a_block_that_raises_frees_its_claim(self) -> None:
        with self.worker.lease() as lease:
            with self.assertRaises(KeyError), self.worker.lock("name:seat", lease=lease):
                raise KeyError
            self.assertEqual(self.planner.claim("name:seat").exclusive, ("name:seat",))

    def test_a_block_that_lost_its_claim_hears_and_raises(self) -> None:
        with (
            self.worker.lease(ttl=3) as lease,
            self.assertRaisesRegex(ruche.StaleFenceError, "stuck"),
            self.worker.lock("name:seat", lease=lease) as holding,
        ):
            self.operator.call("ForceRelease", {"fence": holding.fence, "reason": "stuck"})
            eventually(holding.stopped.is_set)
