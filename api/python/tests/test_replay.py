from case import FOREVER, Case
from nodes import eventually

import ruche


class ReplayTest(Case):
    def test_a_lost_reply_is_settled_by_replay(self) -> None:
        relay, client = self.relayed()
        relay.lose["Send"] = 2
        sent = client.send("planner", "once")
        self.assertEqual([each.message_id for each in self.planner.fetch()], [sent.message_id])
        self.assertTrue(relay.replies["Send"][-1]["header"]["replayed"])

    def test_a_lost_refusal_is_replayed_too(self) -> None:
        relay, client = self.relayed()
        relay.lose["Put"] = 1
        with self.assertRaises(ruche.ConflictError):
            client.put("key", "late", parent=1)
        self.assertEqual(len(list(client.conflicts())), 1)

    def test_giving_up_says_that_a_command_may_have_applied(self) -> None:
        relay, client = self.relayed(timeout=0.3)
        relay.lose.update(Send=FOREVER, Get=FOREVER)
        with self.assertRaises(ruche.OutcomeUnknownError) as caught:
            client.send("planner", "once", idempotency_key="k")
        self.assertEqual(caught.exception.applied, "unknown")
        with self.assertRaises(ruche.NoCoordinatorError):
            client.get("key")

        sent = self.worker.send("planner", "once", idempotency_key="k")
        self.assertEqual([each.message_id for each in self.planner.fetch()], [sent.message_id])

    def test_a_worker_that_loses_replies_does_a_task_once(self) -> None:
        relay, client = self.relayed()
        relay.lose.update(OpenLease=1, Take=1, Commit=1)
        attempts = []

        def handle(task: ruche.Task) -> None:
            attempts.append(task.attempt)
            task.on_complete(ruche.Send("planner", "follow-up"))

        self.work(handle, client)
        self.reaches(self.send(), "completed")
        eventually(lambda: len(relay.replies["Commit"]) > 1)
        self.assertEqual(attempts, [1])
        self.assertEqual([each.body for each in self.planner.fetch()], ["follow-up"])

    def test_a_forked_child_does_not_get_its_parents_replies(self) -> None:
        program = """
import os, ruche
with ruche.Client() as client, client.lease() as lease:
    child = os.fork()
    if child == 0:
        client.send("planner", "child")
        lease.close()
        os._exit(0)
    os.waitpid(child, 0)
    client.send("planner", "parent", lease=lease)
"""
        self.output(self.python("-W", "ignore", "-c", program, RUCHE_TOKEN=self.worker_token))
        self.assertEqual([each.body for each in self.planner.fetch()], ["child", "parent"])
