from case import Case, background
from nodes import WAIT_TIMEOUT

import ruche


class StateTest(Case):
    def test_a_write_that_loses_is_kept(self) -> None:
        first = self.planner.put("plan", "one", parent=0)
        second = self.planner.put("plan", "deux é🐝", parent=first.revision)
        with self.assertRaises(ruche.ConflictError) as caught:
            self.worker.put("plan", "mine", parent=first.revision)
        (kept,) = self.worker.conflicts("plan")
        self.assertEqual(caught.exception.conflicts[0].id, kept.id)
        self.assertEqual((kept.kind, kept.proposed, kept.winner), ("stale_parent", "mine", second.revision))
        self.assertEqual(self.value("plan"), "deux é🐝")
        self.planner.delete("plan", parent=second.revision)
        self.assertIsNone(self.planner.get("plan"))

    def test_update_loses_nothing_and_leaves_nothing_to_review(self) -> None:
        def add() -> None:
            for _ in range(10):
                self.worker.update("count", lambda entry: str(int(entry.value) + 1 if entry else 1))

        for thread in [background(add) for _ in range(4)]:
            thread.result(WAIT_TIMEOUT)
        self.assertEqual(self.value("count"), "40")
        self.assertEqual(list(self.worker.conflicts()), [])

    def test_a_loser_that_is_not_kept_still_loses_and_update_goes_on(self) -> None:
        self.operator.call("SetLimits", {"limits": {"openConflicts": 1}})
        for discard, kept in ((True, 0), (False, 1), (False, 0)):
            with self.assertRaises(ruche.ConflictError) as caught:
                self.worker.put("absent", "", parent=1, discard_on_conflict=discard)
            self.assertEqual(len(caught.exception.conflicts), kept)

        def lose_once(entry: ruche.Entry | None) -> str:
            if entry:
                return entry.value + "+"
            return self.planner.put("key", "first", parent=0).value

        self.assertEqual(self.worker.update("key", lose_once).value, "first+")

    def test_commit_is_all_or_nothing(self) -> None:
        steps = ruche.Put("a", "1", parent=0), ruche.Send("worker", "see a")
        with self.assertRaises(ruche.ConflictError):
            self.planner.commit(*steps, ruche.Delete("absent", parent=1))
        self.assertEqual((self.value("a"), self.worker.fetch()), (None, []))
        entry, sent = self.planner.commit(*steps)
        self.assertEqual([each.revision for each in self.planner.list_keys()], [entry.revision])
        self.assertEqual([each.message_id for each in self.worker.fetch()], [sent.message_id])

    def test_keys_come_from_every_page(self) -> None:
        keys = [f"k/{number:04}" for number in range(1200)]
        for part in (keys[:600], keys[600:]):
            self.planner.commit(*(ruche.Put(key, key, parent=0) for key in part))
        self.assertEqual([each.value for each in self.planner.list_keys("k/", values=True)], keys)

    def test_watch_resumes_after_a_revision(self) -> None:
        first = self.planner.put("key", "", parent=0)
        self.planner.delete("key", parent=first.revision)
        event = next(self.worker.watch(first.revision))
        self.assertEqual((event.type, event.key, event.actor), ("key_deleted", "key", "planner"))
