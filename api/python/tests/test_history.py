from datetime import datetime, timedelta, timezone
from typing import Any
from unittest import mock

from case import Case

import ruche
from ruche._call import call


class SearchTest(Case):
    def test_each_filter_of_messages(self) -> None:
        self.issue("AddAgent", name="third")
        self.work(lambda task: "Honey " * 50)
        task = self.send("nectar", job="forage")
        self.reaches(task, "completed")
        note = self.planner.send("third", "wax", correlation_id="comb").message_id
        tomorrow = datetime.now(timezone.utc) + timedelta(days=1)
        filters: list[tuple[dict[str, Any], list[int]]] = [
            ({}, [note, task]),
            ({"agent": "worker"}, [task]),
            ({"agent": "planner", "other_agent": "third"}, [note]),
            ({"job": "forage"}, [task]),
            ({"queue": "q"}, [task]),
            ({"state": "pending"}, [note]),
            ({"text": "honey"}, [task]),
            ({"correlation_id": "comb"}, [note]),
            ({"since_time": tomorrow}, []),
            ({"until_time": tomorrow}, [note, task]),
            ({"until_time": tomorrow - timedelta(days=2)}, []),
        ]
        for given, expected in filters:
            with self.subTest(given):
                self.assertEqual([each.id for each in self.planner.search_messages(**given)], expected)
        (found,) = self.planner.search_messages(job="forage", brief=True)
        self.assertEqual((found.body, found.delivery_count, len(found.deliveries[0].result)), ("nectar", 1, 200))

    def test_a_search_goes_on_past_empty_pages(self) -> None:
        needle = self.planner.send("worker", "needle").message_id
        written = self.planner.put("key", "needle", parent=0).revision
        hay = "hay " * 200_000
        for index in range(24):
            self.planner.commit(ruche.Send("worker", hay), ruche.Put(f"hay/{index}", hay, parent=0))
        with mock.patch("ruche._listing.call", wraps=call) as calls:
            self.assertEqual([each.id for each in self.planner.search_messages(text="needle")], [needle])
            self.assertGreater(calls.call_count, 1, "the search had no empty page")
            calls.reset_mock()
            self.assertEqual([each.revision for each in self.planner.search_writes(text="needle")], [written])
            self.assertGreater(calls.call_count, 1, "the search had no empty page")

    def test_writes_and_earlier_values(self) -> None:
        first = self.planner.put("plan/a", "one", parent=0)
        second = self.worker.put("plan/a", "two", parent=first.revision)
        deleted = self.planner.delete("plan/a", parent=second.revision)
        self.planner.put("other", "three", parent=0)
        writes = [(each.author, each.value, each.deleted) for each in self.planner.search_writes(key_prefix="plan/")]
        self.assertEqual(writes, [("planner", "", True), ("worker", "two", False), ("planner", "one", False)])
        self.assertEqual([each.value for each in self.planner.search_writes(agent="worker")], ["two"])
        self.assertEqual([each.value for each in self.planner.search_writes(key="other")], ["three"])

        earlier = [self.planner.get("plan/a", revision=each.revision) for each in (first, second, deleted)]
        self.assertEqual([each and each.value for each in earlier], ["one", "two", None])
        self.assertEqual(self.operator.purge(key="plan/a"), 3)
        self.assertIsNone(self.planner.get("plan/a", revision=first.revision))
