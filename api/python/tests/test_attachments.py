import base64
import hashlib
import io
import random
import tempfile
import threading
from pathlib import Path
from typing import Any
from unittest import mock

from case import Case
from nodes import WAIT_TIMEOUT, eventually

import ruche
from ruche._call import call

CHUNK = 256 << 10
# It takes several chunks to upload, and two to read.
DATA = random.Random(1).randbytes(5 * CHUNK + 7)


class AttachmentCase(Case):
    def setUp(self) -> None:
        super().setUp()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.path = Path(folder.name) / "comb.bin"
        self.path.write_bytes(DATA)

    def contents(self, attachments: tuple[ruche.Attachment, ...]) -> dict[str, bytes]:
        return {each.name: self.planner.download(each).read() for each in attachments}


class UploadTest(AttachmentCase):
    def test_a_path_bytes_and_a_file_arrive_whole(self) -> None:
        with self.path.open("rb") as file:
            file.seek(7)
            uploads = [self.planner.upload(file, "rest", content_type="image/png")]
            self.assertFalse(file.closed)
        uploads += [self.planner.upload(self.path), self.planner.upload(str(self.path), "again")]
        uploads += [self.planner.upload(b"", "empty"), self.planner.upload(bytearray(b"\xff"), "byte")]
        self.assertEqual(uploads[1].digest, f"sha256:{hashlib.sha256(DATA).hexdigest()}")
        self.planner.send("worker", attachments=uploads)

        (delivery,) = self.worker.fetch()
        expected = {"rest": DATA[7:], "comb.bin": DATA, "again": DATA, "empty": b"", "byte": b"\xff"}
        self.assertEqual(self.contents(delivery.attachments), expected)
        self.assertEqual((delivery.attachments[0].content_type, delivery.attachments[0].size), ("image/png", 5 * CHUNK))

        forwarded = self.worker.send("planner", attachments=delivery.attachments[-1:]).message_id
        self.assertEqual(self.contents(self.planner.message(forwarded).attachments), {"byte": b"\xff"})
        with self.assertRaises(ruche.NotFoundError):
            self.connect(self.issue("AddAgent", name="stranger")).download(delivery.attachments[0])

    def test_it_streams_in_chunks_through_lost_replies(self) -> None:
        relay, client = self.relayed()
        replies = relay.replies["UploadAttachment"]
        sent_at_each_read = []

        class Source(io.BytesIO):
            def read(self, size: int | None = -1) -> bytes:
                sent_at_each_read.append(len(replies))
                relay.lose["UploadAttachment"] = 1
                return super().read(size)

        sent = client.send("planner", attachments=[client.upload(Source(DATA), "data")])
        self.assertEqual(sent_at_each_read, [0, 0, 2, 4, 6, 8, 10])
        self.assertEqual([int(each["size"]) for each in replies[::2]], [*range(CHUNK, len(DATA), CHUNK), len(DATA)])
        self.assertEqual(len({each["uploadId"] for each in replies}), 1)
        self.assertEqual(self.contents(self.planner.message(sent.message_id).attachments), {"data": DATA})

    def test_a_broken_upload_leaves_nothing(self) -> None:
        def stored() -> int:
            swarms = self.operator.call("ListSwarms", {"limit": 1000})["swarms"]
            return next(int(each["historyBytes"]) for each in swarms if each["name"] == self.swarm)

        for error in (OSError, KeyboardInterrupt):
            source = mock.Mock(**{"read.side_effect": [DATA[:CHUNK]] * 3 + [error]})
            self.assertRaises(error, self.planner.upload, source, "data")
            eventually(lambda: stored() == 0)
        self.planner.upload(DATA, "data")
        self.assertGreater(stored(), len(DATA))

    def test_an_upload_is_renewed_until_it_is_attached_or_forgotten(self) -> None:
        relay, client = self.relayed()
        replies = relay.replies["UploadAttachment"]
        others = set(threading.enumerate())
        with mock.patch("ruche._uploads._RENEWAL_INTERVAL", 0.01):
            kept = client.upload(b"kept", "kept")
            client.upload(b"forgotten", "forgotten")
            eventually(lambda: [each.get("digest") for each in replies].count(kept.digest) > 2)
            (renewer,) = (each for each in set(threading.enumerate()) - others if each.name == "ruche-uploads")
            client.send("planner", attachments=[kept])
            eventually(lambda: not renewer.is_alive())

    def test_mistakes_are_named(self) -> None:
        self.assertRaisesRegex(ruche.InvalidError, "name=", self.planner.upload, b"data")
        self.assertRaisesRegex(TypeError, '"rb"', self.planner.upload, io.StringIO(), "text")
        self.assertRaises(FileNotFoundError, self.planner.upload, self.path.with_name("missing"))
        self.assertRaisesRegex(TypeError, "Client.upload", self.send, attachments=[self.path])
        with self.path.open("wb") as file:
            file.truncate((100 << 20) + 1)
        relay, client = self.relayed()
        self.assertRaisesRegex(ruche.InvalidError, "TOO_LARGE.*split the file", client.upload, self.path)
        for name in ("..", "a\\b", "a\n", "caf\udce9", "é" * 128):
            self.assertRaisesRegex(ruche.InvalidError, "no name for an attachment", client.upload, b"", name)
        self.assertEqual(relay.replies["UploadAttachment"], [])

    def test_a_damaged_file_is_never_read_to_its_end(self) -> None:
        (attachment,) = self.planner.message(self.send(attachments=[self.planner.upload(self.path)])).attachments

        def damaged(*arguments: Any) -> dict[str, Any]:
            reply = call(*arguments)
            return {**reply, "data": base64.b64encode(base64.b64decode(reply["data"])[::-1]).decode()}

        with mock.patch("ruche._history.call", damaged), self.planner.download(attachment) as file:
            self.assertEqual(len(file.read(CHUNK)), CHUNK)
            for _ in range(2):
                self.assertRaisesRegex(ruche.Error, "DAMAGED.*comb.bin", file.read, len(DATA) - CHUNK)

    def test_an_upload_that_is_damaged_on_its_way_is_cancelled(self) -> None:
        relay, client = self.relayed()
        with mock.patch("ruche._attachments.base64.b64encode", return_value=b"d2F4"):
            self.assertRaisesRegex(ruche.Error, "DAMAGED", client.upload, b"honey", "jar")
        self.assertEqual(len(relay.replies["CancelUpload"]), 1)

    def test_finish_takes_attachments(self) -> None:
        message = self.send()
        (taken,) = self.worker.take("q")
        self.worker.finish(taken.id, taken.fence, attachments=[self.worker.upload(b"done", "result")])
        self.assertEqual(self.contents(self.reaches(message, "completed").result_attachments), {"result": b"done"})


class HandlerTest(AttachmentCase):
    def test_a_handler_reads_its_message_inputs_and_children(self) -> None:
        def gather(task: ruche.Task) -> None:
            (child,) = task.gather([ruche.Call("make", "child")])
            found = [*task.attachments, *task.inputs[0].attachments, *child.attachments]
            task.attach(b" ".join(task.download(each).read() for each in found), "all")

        maker = self.connect(self.issue("AddAgent", name="maker"))
        self.work_on("make", lambda task: task.attach(task.body.encode(), "made"), client=maker)
        self.work(gather)
        first = self.planner.send("queue:make", "input").message_id
        message = self.send(after=[first], with_inputs=True, attachments=[self.planner.upload(b"own", "own")])
        self.assertEqual(
            self.contents(self.reaches(message, "completed").result_attachments), {"all": b"own input child"}
        )
        self.assertRaises(ruche.NotFoundError, self.worker.message, first)

    def test_files_are_uploaded_at_once_and_kept_only_with_a_result(self) -> None:
        relay, client = self.relayed()

        def handle(task: ruche.Task) -> None:
            task.attach(b"run %d" % task.attempt, "note")
            if task.attempt == 1:
                raise ruche.Retry(0)
            task.attach(self.path)
            self.path.unlink()
            task.on_fail(ruche.Put("failed", "yes", parent=0))
            raise ruche.Fail("see the file")

        self.work(handle, client)
        failed = self.reaches(self.send(), "failed")
        self.assertEqual(
            (self.contents(failed.result_attachments), self.value("failed")),
            ({"note": b"run 2", "comb.bin": DATA}, "yes"),
        )
        # The upload of the first run was there to be cancelled.
        self.assertEqual(list(relay.replies["CancelUpload"][0]), ["header"])

    def test_a_file_that_is_refused_raises_at_once_and_is_not_paid_for_again(self) -> None:
        self.operator.call("SetLimits", {"limits": {"historyBytes": 2 * CHUNK}})
        files = {
            "no name for an attachment": [("a/b", b"")],
            "two attachments are named": [("a", b"1"), ("A", b"2")],
            "the limit is 16": [(str(index), b"") for index in range(17)],
            "QUOTA_EXCEEDED": [("data", DATA)],
        }

        def handle(task: ruche.Task) -> str:
            for name, data in files[task.body]:
                try:
                    task.attach(data, name)
                except ruche.Error:
                    if task.subject != "caught":
                        raise
            return "paid for"

        self.work(handle)
        for why in files:
            dead = self.reaches(self.send(why), "dead")
            self.assertIn(why, dead.result)
            self.assertEqual(dead.attempt, 1)
        self.assertEqual(self.reaches(self.send("QUOTA_EXCEEDED", subject="caught"), "completed").result, "paid for")

    def test_a_call_carries_files(self) -> None:
        def parent(task: ruche.Task) -> str:
            return task.call("read", attachments=[*task.attachments, self.worker.upload(b"new", "new")])

        def read(task: ruche.Task) -> bytes:
            return b" ".join(task.download(each).read() for each in task.attachments)

        self.work_on({"q": parent, "read": read})
        message = self.send(attachments=[self.planner.upload(b"own", "own")])
        self.assertEqual(self.reaches(message, "completed").result, "own new")

    def test_an_answer_does_not_approve_another_file(self) -> None:
        def handle(task: ruche.Task) -> str:
            draft = self.worker.upload(b"first" if task.attempt == 1 else b"second", "draft")
            return task.ask("planner", "Publish?", attachments=[draft])

        self.work(handle)
        message = self.send()
        for draft, answer in ((b"first", "yes"), (b"second", "no")):
            (question,) = self.planner.take(wait=WAIT_TIMEOUT)
            self.assertEqual(self.contents(question.attachments), {"draft": draft})
            seen = f"planner\0Publish?\0draft\0{question.attachments[0].digest}"
            self.assertEqual(question.step, "call-" + hashlib.sha256(seen.encode()).hexdigest()[:16])
            self.planner.finish(question.id, question.fence, answer)
        self.assertEqual(self.reaches(message, "completed").result, "no")

    def test_a_lost_race_retries_a_task_with_files(self) -> None:
        taken = self.planner.put("key", "", parent=0).revision

        def handle(task: ruche.Task) -> None:
            task.attach(str(task.attempt).encode(), "attempt")
            task.on_complete(ruche.Put("key", "", parent=0 if task.attempt == 1 else taken))

        self.work(handle)
        done = self.reaches(self.send(backoff=0.001), "completed")
        self.assertEqual(self.contents(done.result_attachments), {"attempt": b"2"})

    def test_a_step_cannot_attach(self) -> None:
        self.work(lambda task: task.step("draw", lambda: task.attach(b"", "picture")))
        self.assertIn("task.attach cannot be inside a step", self.reaches(self.send(), "dead").result)
