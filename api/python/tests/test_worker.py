import threading
import time

from case import FOREVER, Case, background
from nodes import WAIT_TIMEOUT, eventually

import ruche


class WorkerTest(Case):
    def test_the_lease_is_renewed_while_the_handler_computes(self) -> None:
        def spin(task: ruche.Task) -> str:
            end = time.monotonic() + 1.5 * task.lease.ttl
            while time.monotonic() < end:
                pass
            return "done"

        self.work(spin, ttl=3)
        self.assertEqual(self.reaches(self.send(), "completed").attempt, 1)

    def test_it_runs_and_holds_no_more_than_its_concurrency(self) -> None:
        together = threading.Barrier(4, timeout=WAIT_TIMEOUT)
        self.planner.submit("job", [ruche.Send("queue:q", step=str(number)) for number in range(6)])
        self.work(lambda task: str(together.wait()), concurrency=3)
        for ready in (3, 0):
            eventually(lambda: together.n_waiting == 3)
            counts = self.planner.job("job").counts
            self.assertEqual((counts.accepted, counts.ready), (3, ready))
            together.wait()
        self.assertEqual(self.planner.job("job", wait=WAIT_TIMEOUT).counts.completed, 6)

    def test_stopping_drains(self) -> None:
        started, go = threading.Event(), threading.Event()

        def handle(task: ruche.Task) -> str:
            started.set()
            go.wait(WAIT_TIMEOUT)
            return f"stopped: {task.stopped.is_set()}"

        relay, client = self.relayed()
        running, task = self.work(handle, client, concurrency=2, ttl=2), self.send()
        started.wait(WAIT_TIMEOUT)
        self.stop.set()
        # A successor of the same agent waits, however often the draining worker renews.
        stop_successor = threading.Event()
        successor = background(lambda: self.worker.work("q", lambda task: "successor", stop=stop_successor))
        self.addCleanup(successor.result, WAIT_TIMEOUT)
        self.addCleanup(stop_successor.set)
        renewals = len(relay.replies["RenewLease"])
        eventually(lambda: len(relay.replies["RenewLease"]) > renewals + 3)
        later = self.send()
        go.set()
        running.result(WAIT_TIMEOUT)
        done = self.reaches(task, "completed")
        self.assertEqual((done.result, done.attempt), ("stopped: False", 1))
        self.assertEqual(self.reaches(later, "completed").result, "successor")

    def test_a_handler_that_finishes_after_the_grace_with_no_result_is_not_run_again(self) -> None:
        def handle(task: ruche.Task) -> None:
            self.stop.set()
            # A handler that never looks at task.stopped.
            eventually(lambda: task._stop.cause)

        task = self.send()
        self.work(handle, grace=0).result(WAIT_TIMEOUT)
        self.assertEqual(self.reaches(task, "completed").attempt, 1)

    def test_after_the_grace_results_are_kept_and_the_rest_is_handed_back(self) -> None:
        together = threading.Barrier(3, timeout=WAIT_TIMEOUT)

        def handle(task: ruche.Task) -> str | None:
            together.wait()
            task.stopped.wait(WAIT_TIMEOUT)
            return task.body or None

        running = self.work(handle, concurrency=2, grace=0.01)
        finished, unfinished = self.send("result"), self.send(max_attempts=1)
        together.wait()
        self.stop.set()
        running.result(WAIT_TIMEOUT)
        self.assertEqual(self.reaches(finished, "completed").result, "result")
        # Had it cost its one attempt, it would be dead.
        self.reaches(unfinished, "pending")
        self.assertEqual(self.operator.call("ListLeases")["leases"], [])

    def test_a_lapse_stops_the_task_and_costs_neither_its_result_nor_an_attempt(self) -> None:
        relay, client = self.relayed()

        def handle(task: ruche.Task) -> str:
            # The cluster still gets the renewals, so the lease survives.
            relay.lose["RenewLease"] = FOREVER
            task.stopped.wait(WAIT_TIMEOUT)
            relay.lose.clear()
            task.lease.wait(WAIT_TIMEOUT)
            renewals = len(relay.replies["RenewLease"])
            eventually(lambda: len(relay.replies["RenewLease"]) > renewals)
            return str(task.cause)

        self.work(handle, client, ttl=2)
        done = self.reaches(self.send(), "completed")
        self.assertRegex(done.result, "^LEASE_LAPSED")
        self.assertEqual((done.attempt, done.history), (1, ()))

    def test_it_opens_a_new_lease_when_it_loses_one(self) -> None:
        self.work(lambda task: None)
        first = self.reaches(self.send(), "completed").lease_id
        self.connect(self.worker_token).call("CloseLease", {"meta": {"leaseId": first}})
        self.assertGreater(self.reaches(self.send(), "completed").lease_id, first)

    def test_it_gives_up_on_a_live_process_of_the_same_agent(self) -> None:
        with self.connect(self.worker_token).lease(ttl=3):
            self.assertIsInstance(self.work(lambda task: None, grace=0).exception(WAIT_TIMEOUT), ruche.LeaseHeldError)

    def test_it_gives_up_on_a_revoked_token(self) -> None:
        running = self.work(lambda task: None)
        self.reaches(self.send(), "completed")
        self.operator.call("RevokeAgent", {"name": "worker"})
        self.assertIsInstance(running.exception(WAIT_TIMEOUT), ruche.UnauthenticatedError)

    def test_it_refuses_a_coroutine(self) -> None:
        async def handle(task: ruche.Task) -> None:
            pass

        with self.assertRaisesRegex(TypeError, "use ruche.aio.Client"):
            self.work(handle).result(WAIT_TIMEOUT)
