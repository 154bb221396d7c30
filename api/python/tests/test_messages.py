from datetime import datetime, timedelta, timezone

from case import Case

import ruche


class MessagesTest(Case):
    def test_each_recipient_moves_its_own_states_and_cursor(self) -> None:
        self.issue("AddAgent", name="idle")
        sent = self.planner.send(["worker", "idle"], "hello", subject="greeting")
        (got,) = self.worker.fetch()
        self.assertEqual((got.sender, got.subject, got.body, got.state), ("planner", "greeting", "hello", "delivered"))
        self.assertEqual(self.worker.mark(got.id, "read")[0].state, "read")
        self.assertEqual(len(self.worker.fetch()), 1)
        self.worker.mark([got.id])
        self.assertEqual(self.worker.advance_cursor(got.sequence), got.sequence)
        self.assertEqual(self.worker.fetch(), [])

        message = self.planner.message(sent.message_id)
        states = {each.recipient: each.state for each in message.deliveries}
        self.assertEqual(states, {"worker": "acknowledged", "idle": "pending"})
        assert message.create_time
        self.assertLess(abs(datetime.now(timezone.utc) - message.create_time), timedelta(minutes=10))

    def test_work_by_hand(self) -> None:
        done, refused = (self.planner.send("worker", work=True) for _ in range(2))
        (task,) = self.worker.take()
        self.worker.progress(task.id, task.fence, "half way")
        self.assertEqual(self.reaches(done.message_id, "accepted").note, "half way")
        self.worker.finish(task.id, task.fence, "result")
        self.assertEqual(self.reaches(done.message_id, "completed").result, "result")
        self.assertEqual(self.worker.decline(refused.deliveries[0].id, "busy").state, "declined")
        with self.assertRaises(ruche.Error) as caught:
            self.worker.finish(task.id, task.fence, outcome="failed")
        self.assertEqual(caught.exception.reason, "ALREADY_FINISHED")

    def test_a_proposal_with_a_correlation_id_and_an_expiry(self) -> None:
        now = datetime.now(timezone(timedelta(hours=-11)))
        sent = self.planner.send(
            "worker", correlation_id="c1", propose_key="memory", expire_time=now + timedelta(hours=1)
        )
        self.assertNotEqual(sent.conflict_id, 0)
        self.assertEqual(self.worker.fetch()[0].correlation_id, "c1")
        with self.assertRaises(ruche.Error) as caught:
            self.planner.send("worker", expire_time=now - timedelta(hours=1))
        self.assertEqual(caught.exception.reason, "INVALID")
