"""Runs the research example on three nodes, while workers and the coordinator are killed."""

import itertools
import json
import signal
import subprocess
import tempfile
from collections import defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from case import ROOT, Case, background
from nodes import WAIT_TIMEOUT, Cluster, eventually

import ruche

QUEUES = ("plan", "study", "read")


def most_at_once(spans: Iterable[tuple[float, float]]) -> int:
    edges = sorted(edge for start, end in spans for edge in ((start, 1), (end, -1)))
    return max(itertools.accumulate(change for _, change in edges))


def time_of(event: ruche.Event) -> float:
    assert event.time
    return event.time.timestamp()


class ResearchTest(Case):
    topics = 200
    burst = 5000

    def make_cluster(self) -> Cluster:
        return self.own_cluster(3)

    def setUp(self) -> None:
        super().setUp()
        folder = tempfile.TemporaryDirectory(prefix="ruche-research-")
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        (self.folder / "log").touch()
        self.enrolment = self.issue("CreateEnrolment", namePrefix="bee-")

    def research(self, *arguments: str, **variables: str) -> subprocess.Popen[str]:
        variables |= {"RECORD": str(self.folder), "TOPICS": str(self.topics)}
        return self.python(str(ROOT / "tests/recorded_research.py"), *arguments, **variables)

    def start_worker(self) -> subprocess.Popen[str]:
        return self.research("work", RUCHE_ENROLMENT_TOKEN=self.enrolment)

    def log(self) -> list[dict[str, Any]]:
        # The last line may be half written.
        return [json.loads(line) for line in (self.folder / "log").read_text().split("\n")[:-1]]

    def await_completed(self, count: int) -> None:
        """Has no limit on the whole wait, so that a slow machine passes as long as the job advances."""
        done = 0
        while done < count:
            done = eventually(lambda: self.completed_beyond(done))  # noqa: B023 - it is called before done changes

    def completed_beyond(self, count: int) -> int | None:
        completed = self.planner.job("bees", wait=0.3).counts.completed
        return completed if completed > count else None

    def cause(self, fault: str) -> None:
        (self.folder / fault).touch()
        eventually(lambda: not (self.folder / fault).exists())

    def send_one_page(self, tenant: str) -> ruche.Sent:
        return self.planner.send("queue:read", f"a page for {tenant}", fairness_key=tenant)

    def test_the_research_example(self) -> None:
        self.assertLess(len((ROOT / "examples/research.py").read_text().splitlines()), 75)
        failed = self.topics * 3 // 100
        studied = self.topics - failed
        sources = 2 * studied
        report = f"A report on {studied} topics and {sources} sources."

        editor = self.connect(self.issue("AddAgent", name="editor"))
        self.output(self.research("setup", RUCHE_TOKEN=self.cluster.token, RUCHE_SWARM=self.swarm))
        burst = [ruche.Send("queue:read", f"page {n}", step=str(n), fairness_key="bulk") for n in range(self.burst)]
        tenants = {sent.deliveries[0].id: "bulk" for sent in self.planner.submit("burst", burst)}
        events = self.operator.watch()
        history = background(lambda: list(itertools.takewhile(lambda event: event.key != "end", events)))
        # One tenant finds the whole burst ahead of it, and another comes while it is being served.
        small = {"early": self.send_one_page("early")}
        asking = self.research("ask", "acme", "bees", "bees", RUCHE_TOKEN=self.planner_token)
        eventually(lambda: [job for job in self.planner.jobs() if job.name == "bees"])
        workers = [self.start_worker() for _ in range(4)]

        self.await_completed(10)
        self.cause("429")
        self.await_completed(40)
        small["late"] = self.send_one_page("late")
        self.cause("crash-after-saving")
        eventually(lambda: any(worker.poll() for worker in workers))
        self.cause("crash-before-saving")
        self.await_completed(self.topics)
        self.cluster.kill(self.cluster.status()["coordinator"])
        self.assertLess(self.planner.job("bees").counts.completed, studied + sources)
        self.await_completed(studied + sources)
        self.planner.set_job("burst", paused=True)

        (question,) = editor.take(wait=60)
        self.assertEqual(question.body, f"Publish this report?\n\n{report}")
        eventually(lambda: self.planner.job("bees").counts.suspended == 1)
        self.assertIsNone(asking.poll())
        editor.finish(question.id, question.fence, "yes")
        printed = self.output(asking)

        killed = {worker.pid for worker in workers if worker.poll() == -signal.SIGKILL}
        self.assertEqual(len(killed), 2)
        costs = self.check_calls(killed)
        self.assertEqual(len(costs), 2 + self.topics + sources)
        self.assertEqual(printed, f"completed: {report}\n{failed} failed; {sum(costs)} tokens\n")
        self.assertEqual(self.planner.job("bees").counts.total, 1 + self.topics + sources + 1)

        self.planner.put("end", "", parent=0)
        tenants |= {sent.deliveries[0].id: tenant for tenant, sent in small.items()}
        self.check_starts(history.result(WAIT_TIMEOUT), tenants, list(small.values()))

    def check_calls(self, killed: set[int]) -> list[int]:
        """Checks what the model saw, and returns what each of the job's steps must have cost."""
        log = self.log()
        saved = set()
        by_prompt = defaultdict(list)
        for line in log:
            if line["kind"] == "saved":
                saved.add(line["prompt"])
            elif line["kind"] == "call":
                self.assertFalse(line["prompt"] in saved, f"a saved step ran twice: {line}")
                by_prompt[line["prompt"]].append(line)
        crashes = {line["kind"]: line["prompt"] for line in log if line["kind"].startswith("crash")}
        self.assertIn(crashes["crash-after-saving"], saved)
        self.assertEqual(len(by_prompt[crashes["crash-before-saving"]]), 2)

        calls = [line for line in log if line["kind"] == "call"]
        self.assertLessEqual(most_at_once((call["start"], call["end"]) for call in calls), 10)
        # Only the last call of a handler in a killed process can have been answered and not reported.
        last_calls = {(call["process"], call["handler"]): call for call in calls if call["process"] in killed}
        for repeats in by_prompt.values():
            for call in repeats[:-1]:
                self.assertIn(call, last_calls.values(), "a call was repeated although its worker lived")
        return [repeats[-1]["tokens"] for prompt, repeats in by_prompt.items() if "page" not in prompt]

    def check_starts(self, events: list[ruche.Event], tenants: dict[int, str], small: list[ruche.Sent]) -> None:
        changes = [event for event in events if event.type == "delivery_changed" and event.queue in QUEUES]
        starts = [event for event in changes if event.state == "accepted"]

        running: set[int] = set()
        for event in changes:
            (running.add if event.state == "accepted" else running.discard)(event.delivery_id)
            self.assertLessEqual(len(running), 10)

        # The events' times are whole milliseconds of wall time, and the rate is kept by another clock.
        window = 0.98
        for tenant in ("acme", "bulk"):
            times = [time_of(event) for event in starts if tenants.get(event.delivery_id, "acme") == tenant]
            self.assertLessEqual(most_at_once((time, time + window) for time in times), 40, tenant)

        for page in small:
            sent = next(event.revision for event in events if event.message_id == page.message_id)
            turns = [tenants.get(event.delivery_id) for event in starts if event.revision > sent]
            ahead = turns[: turns.index(tenants[page.deliveries[0].id])]
            self.assertLessEqual(ahead.count("bulk"), 1)

        cool_downs = [event for event in events if event.type == "throttle_changed"]
        self.assertTrue(cool_downs, "the 429 closed no throttle")
        resumed = next(event for event in starts if event.revision > cool_downs[0].revision)
        self.assertGreaterEqual(time_of(resumed) - time_of(cool_downs[0]), 2 * window)
