import hashlib
import threading
import uuid
from unittest import mock

from durable_case import DurableCase
from nodes import WAIT_TIMEOUT

import ruche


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
