import contextlib
import pickle
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from case import background
from durable_case import DurableCase
from nodes import WAIT_TIMEOUT, Cluster, eventually

import ruche


class StepTest(DurableCase):
    def test_a_saved_step_does_not_run_again(self) -> None:
        ran: list[int] = []
        seen: list[Any] = []

        def pair() -> tuple[int, str]:
            ran.append(len(ran))
            return ran[-1], "é"

        def handle(task: ruche.Task) -> None:
            if task.attempt > 1:
                # A deploy has added a step.
                task.step("new", lambda: None)
            seen.append([task.step("pair", pair), task.step("pair", pair), task.step("pair#2", pair)])
            task.sleep(0.01)
            task.sleep(3600 if task.attempt > 1 else 0)

        self.work(handle)
        waiting = eventually(self.asleep(self.send(max_attempts=1), attempt=3))
        self.assertEqual(seen, [[[0, "é"], [1, "é"], [2, "é"]]] * 2)
        self.assertEqual(
            {memo.name: memo.value for memo in self.planner.memos(waiting.id)},
            {
                "step:pair": '[0,"é"]',
                "step:pair#2": '[1,"é"]',
                "step:pair#2#2": '[2,"é"]',
                "step:new": "null",
                "sleep:sleep": "null",
                "sleep:sleep#2": "null",
            },
        )
        self.assertGreater(waiting.available_in or 0, 3000)

    def asleep(self, message_id: int, attempt: int) -> Callable[[], ruche.Delivery | None]:
        def look() -> ruche.Delivery | None:
            (delivery,) = self.planner.message(message_id).deliveries
            return delivery if (delivery.state, delivery.attempt) == ("suspended", attempt) else None

        return look

    def test_step_is_still_the_tasks_own_name(self) -> None:
        self.work(lambda task: [task.step, pickle.loads(pickle.dumps(task.step)), task in {task}])
        self.assertEqual(self.completes(job="job", step="first"), '["first", "first", true]')

    def test_memos_that_do_not_fit_the_take_are_read(self) -> None:
        ran: list[str] = []

        def large(letter: str) -> str:
            ran.append(letter)
            return letter * 900_000

        def handle(task: ruche.Task) -> str:
            values = [task.step(letter, lambda: large(letter)) for letter in "abcde"]  # noqa: B023
            task.sleep(0.01)
            return "".join(value[-1] for value in values)

        self.work(handle)
        self.assertEqual((self.completes(), ran), ("abcde", list("abcde")))

    def test_a_value_that_cannot_be_saved_is_paid_for_once(self) -> None:
        values = {"not JSON": {7}, "could not be saved.*TOO_LARGE": "x" * (2 << 20)}

        def handle(task: ruche.Task) -> None:
            def pay() -> object:
                task.use(tokens=5)
                return values[task.body]

            task.step("pay", pay)

        self.work(handle)
        for why in values:
            dead = self.reaches(self.send(why), "dead")
            self.assertEqual((dead.attempt, dead.usage), (1, {"tokens": 5}))
            self.assertRegex(dead.result, why)

    def test_a_mistake_is_named_and_not_retried(self) -> None:
        cases: dict[str, Callable[[Any], object]] = {
            "cannot be inside a step": lambda task: task.step("outer", lambda: task.call("child")),
            "its own name": lambda task: task.step("x", lambda: background(lambda: task.step("x", str)).result()),
            "needs a function": lambda task: task.step("eager", "value"),
            "needs a name": lambda task: task.step("", str),
            "whole number": lambda task: task.use(dollars=0.5),
            "lower-case": lambda task: task.use(Tokens=1),
            "at most 16": lambda task: [task.use(**{f"n{number}": 1}) for number in range(17)],
            "json.dumps": lambda task: task.call("child", {"a": 1}),
            "keyword argument 'job'": lambda task: task.call("child", job="other"),
            "list of ruche.Call": lambda task: task.gather(["child"]),
            "Client.upload": lambda task: task.call("child", attachments=["notes.txt"]),
            "one answer": lambda task: task.ask("group:all", "Well?"),
            "finite": lambda task: task.sleep(float("inf")),
            "suspension was refused (INVALID": lambda task: task.sleep(10**10),
            "above 0": lambda task: task.ask("planner", "Well?", timeout=0),
            "UNKNOWN_RECIPIENT": lambda task: task.ask("nobody", "Well?"),
        }
        self.work(lambda task: cases[task.body](task))
        for why in cases:
            with self.subTest(why):
                dead = self.reaches(self.send(why, backoff=0), "dead")
                self.assertIn(why, dead.result)
                self.assertEqual(dead.attempt, 1)

    def test_a_handler_that_swallows_its_suspension_does_not_complete(self) -> None:
        ran: list[int] = []

        def handle(task: ruche.Task) -> str:
            with contextlib.suppress(BaseException), contextlib.suppress(Exception):
                task.sleep(0.01)
            with contextlib.suppress(BaseException):
                task.step("after", lambda: ran.append(task.attempt))
            with contextlib.suppress(BaseException):
                task.spawn("unserved", f"from run {task.attempt}")
            if task.body and task.attempt == 1:
                raise ruche.Fail("too early")
            return str(task.attempt)

        self.work(handle)
        self.assertEqual((self.completes(), self.completes(body="raise"), ran), ("2", "2", [2, 2]))
        self.assertEqual([each.body for each in self.planner.take("unserved", limit=9)], ["from run 2"] * 2)

    def test_a_task_that_is_told_to_stop_starts_no_further_step(self) -> None:
        ran: list[str] = []

        def handle(task: ruche.Task) -> str:
            task.step("slow", lambda: task.stopped.wait(WAIT_TIMEOUT))
            with contextlib.suppress(Exception):
                task.step("next", lambda: ran.append("next"))
            return "done"

        running = self.work(handle, grace=0)
        task = self.send()
        self.reaches(task, "accepted")
        self.stop.set()
        running.result(WAIT_TIMEOUT)
        names = [memo.name for memo in self.planner.memos(self.reaches(task, "pending").id)]
        self.assertEqual((ran, names), ([], ["step:slow"]))


class UsageTest(DurableCase):
    def test_usage_is_counted_once_however_the_attempt_ends(self) -> None:
        def handle(task: ruche.Task) -> None:
            def saved() -> None:
                task.use(saved=1)
                task.progress("a note")
                before.append(self.planner.job("job").usage)

            def raises() -> None:
                task.use(raised=1)
                raise OSError("broken")

            task.use(outside=1)
            task.step("saved", saved)
            if task.attempt < 3:
                task.step("raises", raises)
            task.use(last=1)
            raise ruche.Fail("enough")

        before: list[dict[str, int]] = []
        relay, client = self.relayed()
        relay.lose.update(Progress=3, Finish=1)
        self.work(handle, client)
        self.reaches(self.send(job="job", backoff=0.01), "failed")
        self.assertEqual(before, [{"outside": 1}])
        self.assertEqual(self.planner.job("job").usage, {"outside": 3, "saved": 1, "raised": 2, "last": 1})

    def test_a_late_steps_usage_is_counted_once(self) -> None:
        def handle(task: ruche.Task) -> None:
            def pay() -> None:
                task.use(tokens=7)
                self.planner.cancel(job="job")

            task.step("pay", pay)

        # The replies are lost for longer than the client's timeout.
        relay, client = self.relayed(timeout=0.2)
        relay.lose["Progress"] = 8
        running = self.work(handle, client)
        self.reaches(self.send(job="job"), "cancelled")
        eventually(lambda: len(relay.replies["Progress"]) > 8)
        self.stop.set()
        running.result(WAIT_TIMEOUT)
        self.assertEqual(self.planner.job("job").usage, {"tokens": 7})


class ThreadTest(DurableCase):
    def test_steps_and_calls_from_a_pool(self) -> None:
        def handle(task: ruche.Task) -> str:
            def pay(letter: str) -> str:
                paid.append(letter)
                task.use(tokens=1)
                return letter

            with ThreadPoolExecutor(4) as pool:
                return "".join(pool.map(lambda c: task.call("child", task.step(c, lambda: pay(c))), "abcdefgh"))

        paid: list[str] = []
        self.serve(handle)
        self.assertEqual((self.completes(job="job"), sorted(paid)), ("ABCDEFGH", list("abcdefgh")))
        job = self.planner.job("job")
        self.assertEqual((job.usage, job.counts.total), ({"tokens": 8}, 9))

    def test_a_suspension_waits_for_another_threads_step(self) -> None:
        def handle(task: ruche.Task) -> Any:
            def slow() -> int:
                started.set()
                time.sleep(0.3)
                return task.attempt

            stepping = background(lambda: task.step("slow", slow))
            started.wait(WAIT_TIMEOUT)
            task.sleep(0.01)
            return stepping.result()

        started = threading.Event()
        self.work(handle)
        self.assertEqual(self.completes(), "1")

    def test_a_step_that_outlives_its_handler_is_counted_and_the_last(self) -> None:
        def stray(task: ruche.Task) -> None:
            def slow() -> None:
                started.set()
                time.sleep(0.3)
                task.use(tokens=1)

            task.step("slow", slow)
            self.reaches(task.message_id, "completed")
            self.assertRaisesRegex(RuntimeError, "has returned", task.use, tokens=10)
            task.step("next", lambda: self.fail("it ran"))

        def handle(task: ruche.Task) -> None:
            strays.append(background(lambda: stray(task)))
            started.wait(WAIT_TIMEOUT)

        started = threading.Event()
        strays: list[Future[None]] = []
        self.work(handle)
        self.completes(job="job")
        self.assertEqual(self.planner.job("job").usage, {"tokens": 1})
        self.assertIn("the attempt is over", str(strays[0].exception(WAIT_TIMEOUT)))


class StepOutageTest(DurableCase):
    def make_cluster(self) -> Cluster:
        return self.own_cluster(1)

    def test_a_steps_value_outlasts_an_outage(self) -> None:
        def handle(task: ruche.Task) -> Any:
            def pay() -> int:
                task.use(tokens=7)
                if task.attempt == 1:
                    self.cluster.kill("n1")
                    killed.set()
                return task.attempt

            return task.step("pay", pay)

        task = self.send()
        killed = threading.Event()
        self.work(handle, self.connect(self.worker_token, timeout=0.2))
        killed.wait(WAIT_TIMEOUT)
        # The outage lasts longer than the client's timeout.
        time.sleep(0.5)
        self.cluster.start("n1")
        done = self.reaches(task, "completed")
        self.assertEqual((done.result, done.usage), ("1", {"tokens": 7}))
