"""Runs the README's fragments. Its two whole programs are the examples, which test_programs runs."""

import contextlib
import io
import re
from typing import Any

from case import ROOT, Case
from nodes import WAIT_TIMEOUT

import ruche

BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)
# A lease that lapsed on a busy machine would make a handler repeat its pages or its output.
TTL = 3600


class ReadmeTest(Case):
    def test_the_fragments(self) -> None:
        pages: list[int] = []

        def convert_page(_body: str, page: int) -> None:
            pages.append(page)
            if len(pages) == 3:
                raise ruche.Retry(0)

        names: dict[str, Any] = {"ruche": ruche, "client": self.planner, "convert_page": convert_page}
        for block in BLOCKS:
            if not block.startswith(("import ruche", "notes =")):
                exec(block, names)
        self.assertEqual((self.value("visits"), self.value("owner")), ("1", "me"))

        # An earlier attempt has done most of the pages, since each waits for the disks.
        task = self.send("book")
        (earlier,) = self.worker.take("q")
        self.worker.progress(earlier.id, earlier.fence, checkpoint="95")
        self.worker.finish(earlier.id, earlier.fence, outcome="handed_back")
        self.work(names["convert"], ttl=TTL)
        self.assertEqual(self.reaches(task, "completed").result, "converted")
        self.assertEqual(pages, [95, 96, 97, 97, 98, 99])
        (follow_up,) = self.planner.call("Take", {"queue": "publish"})["deliveries"]
        self.assertEqual(follow_up["body"], "book")

    def test_the_handler_with_files_and_output(self) -> None:
        names: dict[str, Any] = {"ruche": ruche, "model": str.split, "render": str.encode}
        exec(next(block for block in BLOCKS if block.startswith("def summarise")), names)
        self.work_on("summarise", names["summarise"], ttl=TTL)
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(next(block for block in BLOCKS if block.startswith("notes =")), {"client": self.planner})
        self.assertEqual(printed.getvalue(), "Beesdance.summary.pdf 10\n")

    def test_the_durable_handler(self) -> None:
        names: dict[str, Any] = {"ruche": ruche, "outline": str.split}
        exec(next(block for block in BLOCKS if block.startswith("def publish")), names)
        editor = self.connect(self.issue("AddAgent", name="editor"))
        self.work_on({"q": names["publish"], "write": lambda task: task.body.upper()}, ttl=TTL)
        task = self.send("one two")
        (question,) = editor.take(wait=WAIT_TIMEOUT)
        editor.finish(question.id, question.fence, "yes")
        self.assertEqual(self.reaches(task, "completed").result, "ONE\nTWO")
