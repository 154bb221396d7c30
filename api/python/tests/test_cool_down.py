from case import Case
from nodes import eventually


class CoolDownTest(Case):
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
