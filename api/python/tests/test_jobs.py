import math

from case import Case, background
from nodes import WAIT_TIMEOUT
from relay import Relay

import ruche


def step(name: str, *after: str) -> ruche.Send:
    return ruche.Send("queue:q", name, step=name, after_steps=after, max_attempts=1)


class JobsTest(Case):
    def test_an_interrupted_submit_resumes_with_the_same_ids(self) -> None:
        # A chain, listed last first, and longer than Python's limit on recursion.
        steps = [step(str(number), str(number - 1)) for number in range(1100, 0, -1)] + [step("0")]
        sent_before = []

        def interrupt(sent: int) -> None:
            sent_before.append(sent)
            raise KeyboardInterrupt

        with self.assertRaises(KeyboardInterrupt):
            self.planner.submit("job", steps, progress=interrupt)
        self.assertTrue(self.planner.job("job").open)
        resumed = self.connect(self.planner_token).submit("job", steps)
        self.assertEqual([sum(each.existing for each in resumed)], sent_before)
        again = self.planner.submit("job", steps)
        self.assertEqual([each.message_id for each in again], [each.message_id for each in resumed])
        self.assertEqual(self.planner.message(again[0].message_id).step, "1100")
        counts = self.planner.job("job").counts
        self.assertEqual((counts.ready, counts.blocked, counts.total), (1, 1100, 1101))
        self.assertFalse(self.planner.job("job").open)

    def test_a_bad_plan_sends_nothing(self) -> None:
        for plan in ([step("a"), step("a")], [step("")], [step("a"), step("b", "c"), step("c", "b")]):
            with self.assertRaises(ruche.InvalidError):
                self.planner.submit("job", plan)
        self.assertEqual(self.planner.call("ListJobs")["jobs"], [])

    def test_a_refusal_names_its_step(self) -> None:
        with self.assertRaisesRegex(ruche.NotFoundError, "step 'lost'"):
            self.planner.submit("job", [step("a"), step("b"), ruche.Send("nobody", step="lost"), step("c")])

    def test_a_job_that_was_refused_halfway_settles_only_once_it_is_closed(self) -> None:
        with self.assertRaises(ruche.NotFoundError):
            self.planner.submit("job", [step("a"), ruche.Send("nobody", step="lost")])
        self.work(lambda task: "done")
        next(self.planner.results("job"))
        self.assertEqual(self.planner.job("job").outcome, "running")
        self.assertEqual(self.planner.close_job("job").outcome, "completed")

    def test_failed_work_is_requeued_with_its_dependants_and_then_purged(self) -> None:
        def fail_at_first(task: ruche.Task) -> None:
            if task.step == "a" and task.attempt == 1:
                raise ruche.Fail

        self.planner.submit("job", [step("a"), step("b", "a")])
        self.work(fail_at_first)
        self.assertEqual(self.planner.job("job", wait=WAIT_TIMEOUT).outcome, "failed")
        with self.assertLogs("ruche", "WARNING"):
            self.assertEqual(self.planner.requeue(job="job", states="cancelled"), 0)
        self.assertEqual(self.planner.requeue(job="job"), 1)
        self.assertEqual(self.planner.job("job", wait=WAIT_TIMEOUT).outcome, "completed")
        self.assertEqual(self.planner.purge(job="job"), 2)
        with self.assertRaises(ruche.NotFoundError):
            self.planner.job("job")

    def test_requeue_and_purge_follow_their_pages(self) -> None:
        self.planner.submit("job", [step(str(number)) for number in range(6000)])
        self.planner.cancel(job="job")
        relay = Relay(self.cluster.ports["n1"])
        self.addCleanup(relay.close)
        operator = self.connect(self.cluster.token, swarm=self.swarm, endpoints=relay.url, fixed_endpoints=True)
        self.assertEqual(operator.requeue(queue="q", states=["cancelled"]), 6000)
        self.planner.cancel(job="job")
        self.planner.job("job", wait=WAIT_TIMEOUT)
        self.assertEqual(operator.purge(queue="q"), 6000)
        for operation in ("Requeue", "Purge"):
            self.assertTrue(any(reply.get("nextPageToken") for reply in relay.replies[operation]), operation)

    def test_preempt_ends_the_holders_fence(self) -> None:
        self.send()
        (task,) = self.worker.take("q")
        self.assertEqual(self.operator.preempt(task.id, "stalled").state, "pending")
        with self.assertRaises(ruche.StaleFenceError):
            self.worker.finish(task.id, task.fence)

    def test_steps_too_large_for_one_request_are_split(self) -> None:
        steps = [ruche.Send("queue:q", "x" * 900_000, step=name) for name in "abcde"]
        self.planner.submit("job", steps)
        self.assertEqual(self.planner.job("job").counts.total, 5)

    def test_results_come_in_order_and_resume_in_another_client(self) -> None:
        self.planner.submit("job", [step("c", "b"), step("b", "a"), step("a")])
        self.assertFalse(self.planner.job("job", wait=0.05).settled)
        settling = background(lambda: self.planner.job("job", wait=math.inf))
        self.work(lambda task: task.body.upper())
        first = next(self.planner.results("job"))
        rest = self.connect(self.planner_token).results("job", after_revision=first.revision)
        self.assertEqual([each.delivery.result for each in (first, *rest)], ["A", "B", "C"])
        self.assertEqual(settling.result(WAIT_TIMEOUT).counts.completed, 3)

    def test_results_end_when_only_dead_work_is_in_the_way(self) -> None:
        self.planner.submit("job", [step("a"), step("b", "a")])
        self.work(lambda task: str(int(task.body)))
        self.assertEqual([each.delivery.state for each in self.planner.results("job")], ["dead"])
        self.planner.cancel(job="job")
        self.assertEqual(self.planner.job("job").counts.cancelled, 2)
