import threading
import unittest

from nodes import WAIT_TIMEOUT, eventually

from ruche._pool import Pool, leave_pool, turn_to_connect


class PoolTest(unittest.TestCase):
    def test_jobs_that_leave_make_room_and_then_take_turns_to_connect(self) -> None:
        pool, go = Pool("test", 2), threading.Event()
        self.addCleanup(go.set)
        turns: list[bool] = []

        def job() -> None:
            leave_pool()
            with turn_to_connect(0) as has_turn:
                turns.append(has_turn)
                go.wait(WAIT_TIMEOUT)

        for _ in range(5):
            pool.submit(job)
        eventually(lambda: len(turns) == 5)
        self.assertEqual(turns.count(True), 2)
