import queue
import sys
import time
import unittest
from unittest import mock

from case import Case
from nodes import WAIT_TIMEOUT

import ruche
from ruche import _clock

HOUR = 3600.0


@unittest.skipUnless(sys.platform in ("linux", "darwin"), "the clock differs here")
class SuspendTest(Case):
    """The cluster clock does not count these suspends, as when the cluster is on the same laptop."""

    def setUp(self) -> None:
        super().setUp()
        self.slept = 0.0
        read = time.clock_gettime
        patch = mock.patch("time.clock_gettime", lambda clock: read(clock) + self.slept)
        patch.start()
        self.addCleanup(patch.stop)
        self.started: queue.Queue[ruche.Task] = queue.Queue()

    def until_stopped(self, task: ruche.Task) -> str | None:
        self.started.put(task)
        if task.attempt > 1:
            return "done"
        task.stopped.wait()
        return None

    def suspend(self, task: ruche.Task, seconds: float) -> str:
        """Returns why the task was stopped. It only waits, since a look at the task would check the clock."""
        self.slept += seconds
        self.assertTrue(task.stopped.wait(WAIT_TIMEOUT))
        assert task.cause
        return task.cause.reason

    def test_a_worker_stops_its_task_and_carries_on(self) -> None:
        self.work(self.until_stopped, ttl=HOUR)
        # The suspend passes this timeout too, and must still cost no attempt.
        sent = self.send(attempt_timeout=1.5 * HOUR, max_attempts=1)
        self.assertEqual(self.suspend(self.started.get(timeout=WAIT_TIMEOUT), 2 * HOUR), "LEASE_LAPSED")
        self.assertEqual(self.reaches(sent, "completed").result, "done")

    def test_an_attempts_timeout_counts_it(self) -> None:
        self.work(self.until_stopped, ttl=24 * HOUR)
        sent = self.send(attempt_timeout=HOUR, max_attempts=1)
        self.assertEqual(self.suspend(self.started.get(timeout=WAIT_TIMEOUT), 2 * HOUR), "ATTEMPT_TIMED_OUT")
        self.reaches(sent, "dead")


class ClockTest(unittest.TestCase):
    def test_each_system_reads_the_clock_that_counts_a_suspend(self) -> None:
        clocks = mock.Mock(CLOCK_BOOTTIME=1, CLOCK_MONOTONIC_RAW=2, clock_gettime=float)
        for platform, want in {"linux": 1, "darwin": 2}.items():
            with mock.patch.multiple(_clock, sys=mock.Mock(platform=platform), time=clocks):
                self.assertEqual(_clock.now(), want)
