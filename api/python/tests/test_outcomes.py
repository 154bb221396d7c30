import asyncio
from typing import Any

from case import Case
from nodes import WAIT_TIMEOUT, Cluster, eventually

import ruche


class OutcomesTest(Case):
    def test_what_a_handler_returns_or_raises(self) -> None:
        cases: dict[str, tuple[Any, str, int, str]] = {
            "text": ("honey", "completed", 1, "^honey$"),
            "none": (None, "completed", 1, "^$"),
            "JSON": ({"é": [1, None]}, "completed", 1, r'^{"é": \[1, null\]}$'),
            "JSON that is not UTF-8": (["caf\udce9"], "completed", 1, r'^\["caf\\udce9"\]$'),
            "zero": (0, "completed", 1, "^0$"),
            "bytes": (b"caf\xe9", "completed", 1, r"^caf\\xe9$"),
            "not UTF-8": ("\ud800", "completed", 1, r"^\\ud800$"),
            "not JSON": ({"a": {7}}, "dead", 1, r"(?s)not text or JSON.*{'a': \{7}}"),
            "not a number": (float("nan"), "dead", 1, "not text or JSON"),
            "coroutine": (asyncio.sleep(0), "dead", 1, "ruche.aio"),
            "too large": ("é" * (3 << 20), "dead", 1, "(?s)over the limit of 1048576 bytes.*ééé"),
            "fail at length": (ruche.Fail("e" * (2 << 20)), "failed", 1, "^eeee"),
            "fail": (ruche.Fail("hopeless"), "failed", 1, "^hopeless$"),
            "exception": (ValueError("oops"), "dead", 2, "ValueError: oops"),
            "exit": (SystemExit(3), "dead", 2, "SystemExit"),
        }

        def handle(task: ruche.Task) -> Any:
            result = cases[task.body][0]
            if isinstance(result, BaseException):
                raise result
            return result

        self.work(handle, concurrency=2)
        for name, (_, state, attempt, result) in cases.items():
            with self.subTest(name):
                ended = self.reaches(self.send(name, max_attempts=2, backoff=0.01), state)
                self.assertEqual(ended.attempt, attempt)
                self.assertRegex(ended.result, result)

    def test_retry_replaces_the_backoff(self) -> None:
        def handle(task: ruche.Task) -> None:
            raise ruche.Retry(3600, "rate limited")

        self.work(handle)
        task = self.send()
        waiting = eventually(lambda: [each for each in self.planner.message(task).deliveries if each.history])[0]
        self.assertGreater(waiting.available_in or 0, 3000)
        self.assertIn("rate limited", waiting.history[0].cause)

    def test_a_checkpoint_reaches_the_next_attempt_and_survives_a_requeue(self) -> None:
        def handle(task: ruche.Task) -> str:
            if len(task.checkpoint) == 2:
                return task.checkpoint
            task.progress("working")
            task.save(task.checkpoint + str(task.attempt))
            raise OSError("interrupted")

        self.work(handle)
        task = self.send(max_attempts=2, backoff=0.01)
        self.reaches(task, "dead")
        self.assertEqual(self.planner.requeue(message_id=task), 1)
        self.assertEqual(self.reaches(task, "completed").result, "12")

    def test_a_hand_back_costs_no_attempt(self) -> None:
        def handle(task: ruche.Task) -> None:
            if not task.checkpoint:
                task.save("seen")
                raise ruche.HandBack

        self.work(handle)
        self.assertEqual(self.reaches(self.send(max_attempts=1), "completed").attempt, 2)

    def test_rate_limits_cost_no_attempt(self) -> None:
        def handle(task: ruche.Task) -> None:
            raise ruche.HandBack(0.01 if task.attempt <= 5 else 3600, "status 429")

        self.work(handle)
        task = self.send(max_attempts=1)
        (waiting,) = eventually(lambda: [each for each in self.planner.message(task).deliveries if each.attempt == 7])
        self.assertEqual(waiting.state, "pending")
        self.assertGreater(waiting.available_in or 0, 3000)
        self.assertIn("status 429", waiting.history[0].cause)

    def test_a_workers_mistake_leaves_work_that_can_be_requeued(self) -> None:
        def handle(task: ruche.Task) -> str:
            if task.body and task.attempt == 1:
                task.on_complete(ruche.Send("nobody"))
            return "paid for"

        self.work(handle)
        task = self.send("first")
        dependant = self.send(after=[task])
        self.assertRegex(self.reaches(task, "dead").result, "(?s)UNKNOWN_RECIPIENT.*paid for")
        self.reaches(dependant, "blocked")
        self.assertEqual(self.planner.requeue(message_id=task), 1)
        self.reaches(dependant, "completed")

    def test_a_failure_carries_its_own_steps_and_says_what_it_left_out(self) -> None:
        def handle(task: ruche.Task) -> None:
            task.on_complete(ruche.Put("published", "", parent=0))
            if task.body:
                task.on_fail(ruche.Put("cleaned", "", parent=0))
            raise ruche.Fail("hopeless")

        self.work(handle)
        self.reaches(self.send("prepared"), "failed")
        with self.assertLogs("ruche") as logs:
            self.reaches(self.send(), "failed")
        self.assertIn("on_complete steps were left out", "".join(logs.output))
        self.assertEqual([each.key for each in self.planner.list_keys()], ["cleaned"])

    def test_a_result_that_cannot_be_recorded_goes_to_the_log(self) -> None:
        def handle(task: ruche.Task) -> str:
            self.operator.call("RevokeAgent", {"name": "worker"})
            return "paid for"

        self.send()
        with self.assertLogs("ruche", "ERROR") as logs:
            self.assertIsInstance(self.work(handle).exception(WAIT_TIMEOUT), ruche.UnauthenticatedError)
        self.assertIn("paid for", [getattr(record, "result", None) for record in logs.records])

    def test_on_complete_applies_only_with_the_completion(self) -> None:
        def handle(task: ruche.Task) -> None:
            task.on_complete(ruche.Put(f"attempt/{task.attempt}", "", parent=0))
            if task.attempt == 1:
                raise OSError("interrupted")
            if task.attempt == 2:
                task.on_complete(ruche.Put("absent", "", parent=1))
            if task.attempt == 3:
                task.on_complete(ruche.Release(1))

        self.work(handle)
        self.reaches(self.send(backoff=0.01), "completed")
        self.assertEqual([each.key for each in self.planner.list_keys()], ["attempt/4"])

    def test_cancellation_reaches_the_task_and_a_late_result_is_kept(self) -> None:
        def handle(task: ruche.Task) -> str:
            task.stopped.wait(WAIT_TIMEOUT)
            return str(task.cause)

        self.work(handle, ttl=3)
        task = self.send()
        self.reaches(task, "accepted")
        self.assertEqual(self.planner.cancel(message_id=task, reason="plans changed"), 1)
        (late,) = eventually(lambda: list(self.worker.conflicts()))
        self.assertEqual(late.kind, "fenced")
        self.assertRegex(late.proposed, "STALE_FENCE.*plans changed")

    def test_an_attempt_timeout_stops_the_task_and_costs_an_attempt(self) -> None:
        stopped = []
        self.work(lambda task: stopped.append(task.stopped.wait(WAIT_TIMEOUT)))
        self.reaches(self.send(attempt_timeout=1, max_attempts=1), "dead")
        self.assertEqual(eventually(lambda: stopped), [True])


class LimitsTest(Case):
    def make_cluster(self) -> Cluster:
        return self.own_cluster(1)

    def test_a_worker_goes_on_at_the_clusters_limits(self) -> None:
        self.operator.call("SetLimits", {"limits": {"bodyBytes": 8, "openConflicts": 1}})
        with self.assertRaises(ruche.ConflictError):
            self.worker.put("absent", "", parent=1)

        def handle(task: ruche.Task) -> str:
            if task.body == "late":
                self.planner.cancel(delivery_id=task.id)
                return "no room"
            return "over eight bytes"

        self.work(handle, ttl=3)
        self.send("late")
        self.assertEqual(self.reaches(self.send(), "dead").attempt, 1)
