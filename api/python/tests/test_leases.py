from case import Case
from nodes import WAIT_TIMEOUT

import ruche


class LeasesTest(Case):
    def test_takeover_stops_the_holder_and_its_heir_gets_the_work(self) -> None:
        self.send("inherit me")
        old = self.worker.lease(ttl=3)
        (task,) = self.worker.take("q", lease=old)
        holding = old.holding(task.fence)
        heir = self.connect(self.worker_token)
        with self.assertRaises(ruche.LeaseHeldError) as caught:
            heir.lease()

        with heir.lease(takeover=caught.exception.lease_id, inherit=True) as new:
            self.assertTrue(holding.stopped.wait(WAIT_TIMEOUT))
            with self.assertRaises(ruche.LeaseExpiredError):
                self.worker.take("q", lease=old)
            (again,) = heir.take("q", lease=new)
            self.assertEqual((again.body, again.attempt), ("inherit me", 2))
            self.assertIsNone(new.holding(again.fence).cause)

    def test_work_that_the_program_never_saw_is_handed_back(self) -> None:
        known, stranded = self.send(), self.send(max_attempts=1)
        with self.worker.lease(ttl=3) as lease:
            (task,) = self.worker.take("q", lease=lease)
            self.connect(self.worker_token).call("Take", {"queue": "q", "meta": {"leaseId": lease.id}})
            self.assertEqual(len(self.reaches(stranded, "pending").history), 1)
            self.assertEqual(self.reaches(known, "accepted").fence, task.fence)
