import threading
from unittest import mock

from case import Case, background
from nodes import WAIT_TIMEOUT, Cluster, eventually

import ruche


class OutputCase(Case):
    def text(self, delivery: ruche.Delivery, offset: int = 0) -> str:
        return "".join(chunk.text for chunk in self.planner.read_output(delivery.id, offset))


class OutputTest(OutputCase):
    def test_tokens_are_batched_and_sent_before_the_result(self) -> None:
        def handle(task: ruche.Task) -> None:
            for number in range(1000):
                print(number, end="é", file=task.output, flush=True)

        self.work(handle)
        with mock.patch("ruche._output._BATCH_DELAY", WAIT_TIMEOUT):
            done = self.reaches(self.send(), "completed")
        (chunk,) = self.planner.follow_output(done.id)
        self.assertEqual(chunk.text, "".join(f"{number}é" for number in range(1000)))
        self.assertEqual(self.text(done, done.output_bytes - 5), "999é")

    def test_each_attempt_adds_its_own_however_it_ends(self) -> None:
        def handle(task: ruche.Task) -> None:
            task.output.write(f"run {task.attempt} \udce9")
            task.sleep(0.01)
            if task.attempt == 2:
                raise ValueError
            raise ruche.Fail("no")

        self.work(handle)
        chunks = self.planner.read_output(self.reaches(self.send(backoff=0.001), "failed").id)
        self.assertEqual([(each.attempt, each.text) for each in chunks], [(n, f"run {n} \\udce9") for n in (1, 2, 3)])

    def test_calls_with_unknown_outcomes_leave_no_gap_or_repeat(self) -> None:
        relay, client = self.relayed(timeout=0.05)
        relay.lose["AppendOutput"] = 10**6

        def handle(task: ruche.Task) -> None:
            with self.assertLogs("ruche") as logs:
                task.output.write("one ")
                eventually(lambda: any("OUTCOME_UNKNOWN" in line for line in logs.output))
            task.output.write("two")
            relay.lose["AppendOutput"] = 1

        self.work(handle, client)
        self.assertEqual(self.text(self.reaches(self.send(), "completed")), "one two")

    def test_a_read_does_not_chase_a_task_that_goes_on_writing(self) -> None:
        self.send()
        (taken,) = self.worker.take("q")
        part = "x" * (1 << 20)
        for _ in range(2):
            self.worker.append_output(taken.id, taken.fence, part)
        chunks = self.planner.read_output(taken.id)
        next(chunks)
        for _ in range(2):
            self.worker.append_output(taken.id, taken.fence, part)
        self.assertEqual([chunk.offset for chunk in chunks], [len(part)])

    def test_it_fits_a_low_limit_on_bodies(self) -> None:
        self.operator.call("SetLimits", {"limits": {"bodyBytes": 10}})
        self.work(lambda task: task.output.write("a🐝é" * 20))
        self.assertEqual(self.text(self.reaches(self.send(), "completed")), "a🐝é" * 20)

    def test_a_full_quota_only_holds_output_back(self) -> None:
        def handle(task: ruche.Task) -> None:
            with self.assertLogs("ruche") as logs:
                task.output.write("x" * 5000)
                eventually(lambda: any("QUOTA_EXCEEDED" in line for line in logs.output))
            if task.body == "raise it":
                self.operator.call("SetLimits", {"limits": {"historyBytes": 1 << 20}})

        self.operator.call("SetLimits", {"limits": {"historyBytes": 4096}})
        self.work(handle)
        for body, size in [("leave it", 0), ("raise it", 5000)]:
            done = self.reaches(self.send(body), "completed")
            self.assertEqual((done.attempt, done.output_bytes), (1, size))

    def test_a_task_from_take_has_output_under_its_fence(self) -> None:
        self.send()
        (taken,) = self.worker.take("q")
        self.assertEqual(self.text(taken), "")
        self.assertEqual(self.worker.append_output(taken.id, taken.fence, "é"), 2)
        self.assertEqual(self.text(taken), "é")
        self.worker.finish(taken.id, taken.fence)
        self.assertRaises(ruche.StaleFenceError, self.worker.append_output, taken.id, taken.fence, "late")


class OneNodeTest(OutputCase):
    def make_cluster(self) -> Cluster:
        return self.own_cluster(1)

    def test_a_task_completes_past_the_cap(self) -> None:
        self.work(lambda task: task.output.writelines(["x" * 1_000_000] * 70))
        done = self.reaches(self.send(), "completed")
        self.assertEqual((done.attempt, done.output_bytes), (1, 64 << 20))

    def test_files_and_output_wait_out_an_outage(self) -> None:
        def handle(task: ruche.Task) -> None:
            self.cluster.kill("n1")
            if task.body == "output":
                print("late", file=task.output)
            else:
                task.attach(b"late", "file")

        self.work(handle, self.connect(self.worker_token, timeout=0.2))
        done = {}
        for body in ("output", "file"):
            with self.assertLogs("ruche") as logs:
                message = self.send(body, delay=0.2)
                eventually(lambda: any(line.startswith("WARNING:ruche:delivery") for line in logs.output))
            self.cluster.start("n1")
            done[body] = self.reaches(message, "completed")
        self.assertEqual(self.text(done["output"]), "late\n")
        self.assertEqual(self.planner.download(done["file"].result_attachments[0]).read(), b"late")


class FailoverTest(OutputCase):
    def make_cluster(self) -> Cluster:
        return self.own_cluster(3)

    def test_a_reader_follows_a_writer_through_an_election(self) -> None:
        enough = threading.Event()
        written: list[str] = []
        read: list[str] = []

        def handle(task: ruche.Task) -> None:
            while not enough.wait(0.005):
                written.append(f"{len(written)}é ")
                task.output.write(written[-1])

        self.work(handle)
        self.addCleanup(enough.set)
        running = self.reaches(self.send(), "accepted")
        eventually(lambda: self.text(running))
        following = background(lambda: read.extend(each.text for each in self.planner.follow_output(running.id, 4)))
        eventually(lambda: len(read) > 1)
        self.cluster.kill(self.cluster.status()["coordinator"])
        before = len(read)
        eventually(lambda: len(read) > before + 2)
        enough.set()
        following.result(WAIT_TIMEOUT)
        self.assertEqual("".join(read), "".join(written[1:]))
