from datetime import datetime, timedelta, timezone

from case import Case
from nodes import WAIT_TIMEOUT, eventually

import ruche


class FlowTest(Case):
    def test_throttles_and_queue_settings(self) -> None:
        self.operator.set_throttle("model", concurrency=5, rate=10, per=3600)
        self.assertEqual(self.operator.set_queue("q", throttles=["model"], paused=True).throttles, ("model",))
        self.send(cost=7)
        self.send(cost=7)
        self.assertEqual(self.worker.take("q"), [])
        self.assertEqual(self.operator.set_queue("q", paused=False).throttles, ("model",))
        self.assertEqual(len(self.worker.take(["other", "q"], limit=2)), 1)
        (throttle,) = self.operator.throttles()
        self.assertEqual((throttle.running, throttle.used, throttle.per, throttle.queues), (1, 7, 3600, ("q",)))
        self.assertGreater(self.worker.cool_down(3600, queue="q")[0].closed_for or 0, 3000)
        self.assertIsNone(self.operator.reopen(queue="q")[0].closed_for)
        self.operator.set_queue("q", throttles=[])
        self.operator.remove_throttle("model")
        (queue,) = self.planner.queues("q")
        self.assertEqual((queue.throttles, queue.paused, queue.counts.ready), ((), False, 1))

    def test_a_budget_pauses_a_job(self) -> None:
        self.planner.set_job("job", budget={"tokens": 10}, max_tasks=50)
        self.send(job="job")
        (task,) = self.worker.take("q")
        self.worker.progress(task.id, task.fence, memo=ruche.Memo(name="a", value="1"), usage={"tokens": 4})
        child = self.worker.send("queue:q", parent_fence=task.fence).message_id
        self.worker.finish(task.id, task.fence, outcome="suspended", wait_for=[child], usage={"tokens": 6})
        (job,) = self.planner.jobs(paused=True)
        self.assertEqual((job.usage, job.budget, job.over_budget), ({"tokens": 10}, {"tokens": 10}, ("tokens",)))
        self.assertEqual((job.counts.suspended, job.spawned, job.max_tasks), (1, 1, 50))
        self.assertEqual([each.message_id for each in self.planner.inputs(task.id)], [child])
        self.assertEqual(self.worker.take("q"), [])
        self.assertFalse(self.planner.set_job("job", budget={"tokens": 0}).paused)
        self.assertEqual(self.worker.take("q", wait=WAIT_TIMEOUT)[0].message_id, child)

    def test_a_run_time_delays_a_message(self) -> None:
        task = self.send(run_time=datetime.now(timezone.utc) + timedelta(hours=1))
        self.assertGreater(self.planner.message(task).deliveries[0].available_in or 0, 3000)

    def test_a_worker_serves_its_queues_in_turn(self) -> None:
        for queue in "aaabbb":
            self.planner.send(f"queue:{queue}", queue)
        served: list[str] = []
        self.work_on(["a", "b"], lambda task: served.append(task.body))
        eventually(lambda: len(served) == 6)
        self.assertEqual("".join(served), "ababab")

    def test_work_refuses_unclear_queues(self) -> None:
        for error, queues, handler in (
            (TypeError, {"a": str}, str),
            (TypeError, ["a"], None),
            (ValueError, [], str),
            (ValueError, ["a", ""], str),
            (ValueError, {"a": str, "queue:A": repr}, None),
        ):
            with self.subTest(queues), self.assertRaises(error):
                self.worker.work(queues, handler)  # type: ignore[arg-type]


class ScheduleTest(Case):
    def test_a_schedule_is_kept_paused_and_removed(self) -> None:
        send = ruche.Send(("queue:q",), "digest", work=True, max_attempts=2, backoff=3, max_backoff=4, cost=5)
        self.operator.set_schedule("daily", "0 9 * * *", send, time_zone="Europe/Paris", overlap="allow")
        self.assertTrue(self.operator.pause_schedule("daily").paused)
        (kept,) = self.operator.schedules()
        self.assertEqual((kept.send, kept.time_zone, kept.overlap), (send, "Europe/Paris", "allow"))
        self.assertFalse(self.operator.pause_schedule("daily", False).paused)
        self.operator.remove_schedule("daily")
        self.assertEqual(list(self.operator.schedules()), [])

    def test_a_schedule_sends(self) -> None:
        self.operator.set_schedule("often", "* * * * * *", ruche.Send("queue:q", "tick"))
        self.addCleanup(self.operator.remove_schedule, "often")
        (task,) = self.worker.take("q", wait=WAIT_TIMEOUT)
        (schedule,) = self.operator.schedules()
        self.assertEqual((task.body, task.job, schedule.sent), ("tick", schedule.last_job, 1))
