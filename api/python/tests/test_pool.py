import threading
import unittest

from case import background
from nodes import WAIT_TIMEOUT, eventually

from ruche._caller import Caller
from ruche._pool import Pool, leave_pool, turn_to_connect
from ruche._turns import Turns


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

    def test_a_cancelled_caller_stops_waiting_for_its_turn_and_keeps_none(self) -> None:
        turns, caller = Turns(1), Caller()

        def wait() -> bool:
            with caller.served(), turns.take(2 * WAIT_TIMEOUT) as has_turn:
                return has_turn

        with turns.take(0):
            waiting = background(wait)
            eventually(lambda: caller._interrupt)
            caller.cancel()
            self.assertFalse(waiting.result(WAIT_TIMEOUT))
        with turns.take(0) as first, turns.take(0) as second:
            self.assertEqual((first, second), (True, False))
