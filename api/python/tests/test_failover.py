import signal
import threading

from case import Case, background
from nodes import WAIT_TIMEOUT, Cluster, eventually

import ruche


class FailoverTest(Case):
    def make_cluster(self) -> Cluster:
        return self.own_cluster(3)

    def test_killing_the_leader_costs_no_write_event_or_task(self) -> None:
        before = self.cluster.status()
        # It must learn of the survivors by itself.
        client = self.connect(self.worker_token, endpoints=self.cluster.urls[before["coordinator"]])
        killed = threading.Event()
        self.work(lambda task: str(killed.wait(WAIT_TIMEOUT)), client)
        task = self.send()
        self.reaches(task, "accepted")
        events = client.watch(key_prefix="count/")

        def count(key: str) -> list[int]:
            revisions: list[int] = []
            parent = after_kill = 0
            while after_kill < 5:
                after_kill += killed.is_set()
                # A write that applied twice, or was wrongly taken for lost, would make the next one conflict.
                parent = client.put(key, "", parent=parent).revision
                revisions.append(parent)
            return revisions

        first = client.put("count/first", "", parent=0).revision
        counters = [background(lambda key=key: count(f"count/{key}")) for key in "abc"]  # type: ignore[misc]
        eventually(lambda: len(list(client.list_keys("count/"))) == 4)
        self.cluster.kill(before["coordinator"])
        killed.set()

        written = sorted([first, *(revision for counter in counters for revision in counter.result(WAIT_TIMEOUT))])
        self.assertEqual(background(lambda: [next(events).revision for _ in written]).result(WAIT_TIMEOUT), written)
        self.assertEqual(list(client.conflicts()), [])
        self.assertEqual(self.reaches(task, "completed").attempt, 1)
        with self.assertRaises(ruche.Error) as caught:
            client.put("pinned", "", parent=0, epoch=int(before["epoch"]))
        self.assertEqual(caught.exception.reason, "STALE_EPOCH")

    def test_a_long_wait_leaves_a_frozen_leader(self) -> None:
        leader = self.cluster.status()["coordinator"]
        client = self.connect(self.worker_token, endpoints=self.cluster.urls[leader])
        others = [url for name, url in self.cluster.urls.items() if name != leader]
        planner = self.connect(self.planner_token, endpoints=others, fixed_endpoints=True)
        self.cluster.signal(leader, signal.SIGSTOP)
        fetching = background(lambda: client.fetch(wait=60))
        planner.send("worker", "hello")
        self.assertEqual([each.body for each in fetching.result(WAIT_TIMEOUT)], ["hello"])


class OutageTest(Case):
    def make_cluster(self) -> Cluster:
        return self.own_cluster(1)

    def test_calls_give_up_and_a_worker_does_not(self) -> None:
        hasty = self.connect(self.worker_token, timeout=0.2)
        self.cluster.kill("n1")
        with self.assertRaises(ruche.NoCoordinatorError) as caught:
            hasty.put("key", "", parent=0)
        self.assertEqual(caught.exception.applied, "no")

        with self.assertLogs("ruche") as logs:
            self.work(lambda task: "done", hasty)
            eventually(lambda: logs.output)
        self.cluster.start("n1")
        self.assertEqual(self.reaches(self.send(), "completed").result, "done")

    def test_a_client_stays_with_its_cluster(self) -> None:
        foreign = self.own_cluster(1)
        urls = [self.cluster.urls["n1"], foreign.urls["n1"]]
        client = self.connect(self.worker_token, endpoints=urls)
        self.cluster.kill("n1")
        with self.assertRaises(ruche.Error) as caught:
            client.get("key")
        self.assertEqual(caught.exception.reason, "CLUSTER_CHANGED")
