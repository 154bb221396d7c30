import contextlib
import hashlib
import pickle
import threading
import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any
from unittest import mock

from case import Case, background
from nodes import WAIT_TIMEOUT, Cluster, eventually

import ruche


class DurableCase(Case):
    def serve(self, parent: Callable[[ruche.Task], Any], client: ruche.Client | None = None) -> None:
        """Runs parent on queue:q, with one thread. A child in queue:child does as its body says."""

        def child(task: ruche.Task) -> str:
            if task.body == "fail":
                raise ruche.Fail("hopeless")
            if task.body == "die":
                raise OSError("broken")
            return task.body.upper()

        self.work_on({"q": parent, "Child": child}, client=client)

    def completes(self, **options: Any) -> str:
        return self.reaches(self.send(max_attempts=1, **options), "completed").result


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


class ChildrenTest(DurableCase):
    def test_gather_gives_every_ending_in_order(self) -> None:
        def handle(task: ruche.Task) -> object:
            calls = [ruche.Call("child", body, max_attempts=1) for body in ("a", "fail", "a", "die")]
            ended = task.gather([*calls, ruche.Call("queue:child", "b", name="named")])
            self.assertEqual(task.inputs, ())
            return [task.gather([]), *(f"{each.state} {each.result}" for each in ended)]

        self.serve(handle)
        self.assertEqual(
            self.completes(job="job"),
            '[[], "completed A", "failed hopeless", "completed A", "dead OSError: broken", "completed B"]',
        )
        name = "call-" + hashlib.sha256(b"queue:child\0a").hexdigest()[:16]
        steps = [result.delivery.step for result in self.planner.results("job")]
        self.assertLessEqual({name, f"{name}#2", "named"}, set(steps))
        self.assertEqual(len(steps), 6)

    def test_call_returns_or_raises_and_spawn_does_not_wait(self) -> None:
        def handle(task: ruche.Task) -> None:
            spawned.add(task.spawn("unserved", "later"))
            try:
                task.call("child", "die", max_attempts=1)
            except ruche.ChildError as error:
                caught.append((error.state, error.text, task.call("child", "a")))
            task.call("child", "fail")

        spawned: set[int] = set()
        caught: list[tuple[str, str, str]] = []
        self.serve(handle)
        failed = self.reaches(self.send(fairness_key="acme", headers={"traceparent": "t"}), "failed")
        self.assertRegex(failed.result, "sent to queue:child, ended as failed: hopeless")
        self.assertEqual(set(caught), {("dead", "OSError: broken", "A")})
        (later,) = self.planner.take("unserved")
        self.assertEqual({later.message_id}, spawned)
        self.assertEqual((later.parent_id, later.fairness_key), (failed.id, "acme"))
        self.assertEqual(later.headers, {"traceparent": "t"})

    def test_a_large_gather_takes_few_commits_and_gets_every_result(self) -> None:
        def handle(task: ruche.Task) -> object:
            ended = task.gather([ruche.Call("unserved", str(number)) for number in range(2100)])
            return [len(ended), len({each.message_id for each in ended}), *{each.state for each in ended}]

        relay, client = self.relayed()
        self.work(handle, client)
        task = self.send()
        self.reaches(task, "suspended")
        self.assertEqual([len(reply["results"]) for reply in relay.replies["Commit"]], [1000, 1000, 100])
        self.assertEqual(relay.replies["ListChildren"], [])
        self.operator.cancel(queue="unserved")
        self.assertEqual(self.reaches(task, "completed").result, '[2100, 2100, "cancelled"]')

    def test_a_gather_fits_lower_limits(self) -> None:
        self.operator.call("SetLimits", {"limits": {"steps": 2}})
        with mock.patch("ruche._unwind._MAX_WAIT_FOR", 2):
            self.serve(
                lambda task: "".join(each.result for each in task.gather(ruche.Call("child", c) for c in "abcde"))
            )
            self.assertEqual(self.completes(), "ABCDE")

    def test_a_requeued_parent_gets_back_its_cancelled_child(self) -> None:
        self.work(lambda task: task.call("manual"))
        task = self.send()
        (child,) = self.planner.children(self.reaches(task, "suspended").id)
        self.planner.cancel(message_id=task)
        self.reaches(child.message_id, "cancelled")
        self.planner.requeue(message_id=task)
        (taken,) = self.planner.take("manual", wait=WAIT_TIMEOUT)
        self.planner.finish(taken.id, taken.fence, "back")
        self.assertEqual((taken.id, self.reaches(task, "completed").result), (child.delivery_id, "back"))

    def test_a_runaway_handler_is_stopped(self) -> None:
        self.planner.set_job("job", max_depth=2)
        self.work(lambda task: task.call("q"))
        dead = self.reaches(self.send(job="job"), "dead")
        self.assertRegex(dead.result, "TOO_LARGE.*2 levels of children")
        self.assertEqual(dead.attempt, 2)

    def test_a_dead_child_makes_its_parent_dead_until_both_are_requeued(self) -> None:
        mended = threading.Event()
        self.work_on({"q": lambda task: task.call("child"), "child": lambda task: "fine" if mended.is_set() else {7}})
        task = self.send(job="job")
        self.assertIn("ended as dead", self.reaches(task, "dead").result)
        mended.set()
        self.planner.requeue(job="job")
        self.assertEqual(self.reaches(task, "completed").result, "fine")

    def test_a_named_child_is_matched_whatever_its_body_even_if_it_was_cancelled(self) -> None:
        def handle(task: ruche.Task) -> object:
            calls = [ruche.Call(queue, f"from run {task.attempt}", name=queue) for queue in ("unserved", "child")]
            cancelled, completed = task.gather(calls)
            return [cancelled.state, completed.result]

        self.serve(handle)
        task = self.send()
        self.reaches(task, "suspended")
        self.operator.cancel(queue="unserved")
        self.assertEqual(self.reaches(task, "completed").result, '["cancelled", "FROM RUN 1"]')

    def test_a_handler_that_asks_for_another_child_in_every_run_is_stopped(self) -> None:
        def varying(task: ruche.Task) -> object:
            return task.call("child", "stable") + task.call("child", str(uuid.uuid4()))

        def deployed(task: ruche.Task) -> object:
            # A deploy in every other run adds two calls at the top.
            first = max(22 - (task.attempt - 1) // 2 * 2, 0)
            return [task.call("child", str(number)) for number in range(first, 24)]

        def reordered(task: ruche.Task) -> object:
            return [task.call("child", name=str((task.attempt + number) % 12)) for number in range(12)]

        handlers = {"varying": varying, "deployed": deployed, "reordered": reordered}
        self.serve(lambda task: handlers[task.body](task))
        dead = self.reaches(self.send("varying"), "dead")
        self.assertIn("compute those in a step", dead.result)
        self.assertEqual(len(list(self.planner.children(dead.id))), 11)
        self.assertEqual(self.reaches(self.send("deployed"), "completed").attempt, 25)
        self.assertEqual(self.reaches(self.send("reordered"), "completed").attempt, 13)

    def test_large_results_are_read_once_and_large_prerequisites_in_full(self) -> None:
        def handle(task: ruche.Task) -> object:
            ended = task.inputs or task.gather([ruche.Call("large", letter) for letter in "abcde"])
            return "".join(each.result[-1] for each in ended)

        relay, client = self.relayed()
        self.work_on({"q": handle, "large": lambda task: task.body * 900_000}, client=client)
        self.assertEqual((self.completes(), relay.replies["ListInputs"]), ("abcde", []))
        after = [self.planner.send("queue:large", letter).message_id for letter in "vwxyz"]
        self.assertEqual(self.completes(after=after, with_inputs=True), "vwxyz")

    def test_a_dependant_gets_its_inputs(self) -> None:
        self.serve(lambda task: [f"{each.step} {each.state}" for each in task.inputs])
        reduce = ruche.Send("queue:q", step="all", after_steps=["a", "b"], after_policy="ended", with_inputs=True)
        steps = [ruche.Send("queue:child", "a", step="a"), ruche.Send("queue:child", "fail", step="b"), reduce]
        last = self.planner.submit("job", steps)[-1]
        self.assertEqual(self.reaches(last.message_id, "completed").result, '["a completed", "b failed"]')


class AskTest(DurableCase):
    def test_an_answer_a_decline_and_a_timeout(self) -> None:
        def handle(task: ruche.Task) -> str:
            draft = task.call("child", "draft")
            try:
                return task.ask("editor", "Publish?\r\nIt is final.", about=draft, timeout=float(task.body))
            except ruche.DeclinedError as error:
                return error.text
            except ruche.ExpiredError:
                return "no answer"

        editor = self.connect(self.issue("AddAgent", name="editor"))
        self.serve(handle)
        task = self.send("3600")
        (question,) = editor.take(wait=WAIT_TIMEOUT)
        self.assertEqual((question.subject, question.body), ("Publish?", "Publish?\r\nIt is final.\n\nDRAFT"))
        self.assertEqual(question.step, "call-" + hashlib.sha256(f"editor\0{question.body}".encode()).hexdigest()[:16])
        editor.finish(question.id, question.fence, "yes")
        self.assertEqual(self.reaches(task, "completed").result, "yes")

        task = self.send("3600")
        editor.decline(editor.take(wait=WAIT_TIMEOUT)[0].id, "not mine")
        self.assertIn("not mine", self.reaches(task, "completed").result)
        self.assertEqual(self.completes(body="0.05"), "no answer")

    def test_an_answer_does_not_approve_another_question(self) -> None:
        amounts = iter((10, 9000, 9000))
        self.work(lambda task: task.ask("planner", f"Pay {next(amounts)}?"))
        task = self.send()
        for asked, answer in (("Pay 10?", "yes"), ("Pay 9000?", "no")):
            (question,) = self.planner.take(wait=WAIT_TIMEOUT)
            self.assertEqual(question.body, asked)
            self.planner.finish(question.id, question.fence, answer)
        self.assertEqual(self.reaches(task, "completed").result, "no")

    def test_an_answer_does_not_approve_another_draft(self) -> None:
        self.work(lambda task: task.ask("planner", "a" + "é" * 70, about="first" if task.attempt == 1 else "second"))
        task = self.send()
        for draft, answer in (("first", "yes"), ("second", "no")):
            (question,) = self.planner.take(wait=WAIT_TIMEOUT)
            self.assertEqual((question.subject, question.body.split()[-1]), ("a" + "é" * 59, draft))
            self.planner.finish(question.id, question.fence, answer)
        self.assertEqual(self.reaches(task, "completed").result, "no")


class CoolDownTest(DurableCase):
    def test_it_closes_the_queues_throttles_and_costs_no_attempt(self) -> None:
        self.operator.set_throttle("model")
        self.operator.set_queue("q", throttles="model")
        self.work(lambda task: task.cool_down(3600) if task.attempt == 1 else "done")
        task = self.send(max_attempts=1)
        self.assertGreater(eventually(lambda: next(self.operator.throttles()).closed_for), 3000)
        self.operator.reopen(throttle="model")
        self.assertEqual(self.reaches(task, "completed").attempt, 2)

    def test_past_the_longest_cool_down_only_the_task_waits(self) -> None:
        day = 24 * 3600
        self.operator.set_throttle("model")
        self.operator.set_queue("q", throttles="model")
        self.work(lambda task: task.cool_down(7 * day))
        task = self.send(max_attempts=1)
        self.assertGreater(eventually(lambda: self.planner.message(task).deliveries[0].available_in), 6 * day)
        self.assertGreater(next(self.operator.throttles()).closed_for or 0, day - 600)

    def test_without_a_throttle_only_the_task_waits(self) -> None:
        self.work(lambda task: task.cool_down(3600))
        task = self.send(max_attempts=1)
        self.assertGreater(eventually(lambda: self.planner.message(task).deliveries[0].available_in), 3000)
