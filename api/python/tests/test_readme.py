"""Runs the README's fragments. Its two whole programs are the examples, which test_programs runs."""

import contextlib
import io
import re
from typing import Any

from case import ROOT, Case

import ruche

BLOCKS = re.findall(r"```python\n(.*?)```", (ROOT / "README.md").read_text(encoding="utf-8"), re.DOTALL)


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

        task = self.send("book")
        self.work(names["convert"])
        self.assertEqual(self.reaches(task, "completed").result, "converted")
        self.assertEqual(pages, [0, 1, 2, *range(2, 100)])
        (follow_up,) = self.planner.call("Take", {"queue": "publish"})["deliveries"]
        self.assertEqual(follow_up["body"], "book")

    def test_the_handler_with_files_and_output(self) -> None:
        names: dict[str, Any] = {"ruche": ruche, "model": str.split, "render": str.encode}
        exec(next(block for block in BLOCKS if block.startswith("def summarise")), names)
        self.work_on("summarise", names["summarise"])
        with contextlib.redirect_stdout(io.StringIO()) as printed:
            exec(next(block for block in BLOCKS if block.startswith("notes =")), {"client": self.planner})
        self.assertEqual(printed.getvalue(), "Beesdance.summary.pdf 10\n")

    def test_the_durable_handler(self) -> None:
        names: dict[str, Any] = {"ruche": ruche, "outline": str.split}
        exec(next(block for block in BLOCKS if block.startswith("def publish")), names)
        editor = self.connect(self.issue("AddAgent", name="editor"))
        self.work_on({"q": names["publish"], "write": lambda task: task.body.upper()})
        task = self.send("one two")
        (question,) = editor.take(wait=30)
        editor.finish(question.id, question.fence, "yes")
        self.assertEqual(self.reaches(task, "completed").result, "ONE\nTWO")
