"""The client on a cluster that has yet to be upgraded: the data folder that the first release made."""

import unittest
from collections.abc import Callable
from unittest import mock

from case import ROOT, Case
from nodes import Cluster

import ruche
from ruche._records import job_of


class OutcomeTest(unittest.TestCase):
    def test_a_job_has_an_outcome_even_if_the_coordinator_gives_none(self) -> None:
        # A node of this release that relays such an answer adds the field's zero value.
        for relayed in ({}, {"outcome": "JOB_OUTCOME_UNSPECIFIED"}):
            for state in ("completed", "cancelled", "failed"):
                job = job_of({"settled": True, "counts": {state: "1", "total": "1"}, **relayed})
                self.assertEqual(job.outcome, state)
            self.assertEqual(job_of({"counts": {"ready": "1", "total": "1"}, **relayed}).outcome, "running")


class Level1Test(Case):
    def make_cluster(self) -> Cluster:
        cluster = Cluster(1, folder=ROOT.parent.parent / "cmd/ruche/testdata/format1/folder")
        self.addCleanup(cluster.close)
        return cluster

    def test_everyday_calls_send_nothing_new(self) -> None:
        self.planner.submit("job", [ruche.Send("queue:q", "a b", step="a")])
        enrolment = self.issue("CreateEnrolment", namePrefix="bee-")
        self.python("-c", "import ruche; ruche.Client().work('q', lambda task: '')", RUCHE_ENROLMENT_TOKEN=enrolment)
        self.assertEqual(self.planner.job("job", wait=30).outcome, "completed")
        self.assertEqual(self.planner.requeue(job="job"), 0)
        self.assertEqual(self.planner.update("key", lambda entry: "value").value, "value")

    def test_output_is_dropped_and_the_task_completes(self) -> None:
        self.work(lambda task: task.output.write("token"))
        with self.assertLogs("ruche") as logs:
            self.assertEqual(self.reaches(self.send(), "completed").attempt, 1)
        self.assertRegex(logs.output[0], "output is dropped.*needs feature level 2")

    def test_new_outcomes_become_retries(self) -> None:
        def handle(task: ruche.Task) -> object:
            if task.attempt == 1:
                raise ruche.HandBack(0.01)
            return object()

        self.work(handle)
        self.assertEqual(self.reaches(self.send(max_attempts=2), "dead").attempt, 2)

    def test_a_step_that_needs_level_2_does_not_run_its_task_for_ever(self) -> None:
        def handle(task: ruche.Task) -> str:
            task.on_complete(ruche.Put("seen", "", parent=0, discard_on_conflict=True))
            return "paid for"

        self.work(handle)
        dead = self.reaches(self.send(max_attempts=1), "dead")
        self.assertRegex(dead.result, "(?s)UNAVAILABLE_OPERATION.*paid for")

    def test_newer_features_ask_for_the_upgrade(self) -> None:
        advice = "UNAVAILABLE_OPERATION.*needs feature level 2.*ruche admin upgrade"
        refused: list[Callable[[], object]] = [
            lambda: self.send(fairness_key="acme"),
            lambda: self.planner.set_job("job", paused=True),
            lambda: self.operator.set_throttle("model"),
            lambda: self.operator.set_schedule("daily", "@daily", ruche.Send("queue:q")),
            lambda: self.worker.work(["a", "b"], str),
            lambda: self.planner.search_messages(),
            lambda: self.planner.search_writes(),
            lambda: self.planner.get("key", revision=1),
            lambda: self.planner.upload(b"", "file"),
            lambda: self.planner.follow_output(1),
        ]
        for attempt in refused:
            self.assertRaisesRegex(ruche.Error, advice, attempt)
        self.assertEqual((list(self.planner.jobs()), list(self.planner.queues())), ([], []))

        ran: list[str] = []
        calls: list[Callable[[ruche.Task], object]] = [
            lambda task: task.step("pay", lambda: ran.append("pay")),
            lambda task: task.call("child"),
            lambda task: task.sleep(1),
            lambda task: task.use(tokens=1),
            lambda task: task.attach(b"", "file"),
        ]
        self.work(lambda task: calls[int(task.body)](task))
        for index in range(len(calls)):
            self.assertRegex(self.reaches(self.send(str(index), max_attempts=1), "dead").result, advice)
        self.assertEqual(ran, [])
        self.operator.call("RaiseLevel")
        self.reaches(self.send("0", max_attempts=1), "completed")

    def test_a_running_client_notices_the_upgrade(self) -> None:
        with self.assertRaisesRegex(ruche.Error, "UNAVAILABLE_OPERATION"):
            self.planner.close_job("job")
        self.operator.call("RaiseLevel")
        with mock.patch("ruche._call._FEATURE_CACHE_TTL", 0), self.assertRaises(ruche.NotFoundError):
            self.planner.submit("job", [ruche.Send("queue:q", step="a"), ruche.Send("nobody", step="lost")])
        self.assertTrue(self.planner.job("job").open)
        self.assertFalse(self.planner.close_job("job").open)
