"""Runs the README's code. Its planner is an example, which test_programs runs."""

import asyncio
import contextlib
import io
import re
from typing import Any

from aio_case import AioCase
from case import ROOT, Case
from nodes import WAIT_TIMEOUT, Cluster

import ruche

README = (ROOT / "README.md").read_text(encoding="utf-8")
BLOCKS = re.findall(r"```python\n(.*?)```", README, re.DOTALL)
# A lease that lapsed on a busy machine would make a handler repeat its pages or its output.
TTL = 3600


class FirstWorkerTest(Case):
    def make_cluster(self) -> Cluster:
        return self.own_cluster(1)

    def test_each_client_needs_under_15_lines(self) -> None:
        setup, start = (block.splitlines() for block in re.findall(r"```sh\n(.*?)```", README, re.DOTALL)[:2])
        self.cluster.run(*setup[1].split()[1:])
        self.cluster.run("agent", "add", "planner")
        saved = {"RUCHE_CONTEXT": str(self.cluster.context), "RUCHE_ENDPOINTS": ""}
        for program in BLOCKS[:2]:
            self.assertLess(len(setup + program.splitlines() + start), 15)
            worker = self.python("-c", program, **saved)
            printed = self.output(self.python(str(ROOT / "examples/planner.py"), RUCHE_AS="planner", **saved))
            self.assertIn("last completed 1\n", printed)
            worker.terminate()
            self.output(worker)
            # Otherwise the next planner would find the job done.
            self.cluster.run("purge", "--job", "count-words", "--as", "planner")


class AsyncReadmeTest(AioCase):
    async def test_the_handler_with_branches(self) -> None:
        names: dict[str, Any] = {"ruche": ruche, "asyncio": asyncio, "write": lambda text: asyncio.sleep(0, text * 2)}
        exec(next(block for block in BLOCKS if block.startswith("async def review")), names)
        self.serve({"q": names["review"], "check": lambda task: asyncio.sleep(0, task.body.upper())}, ttl=TTL)
        self.assertEqual((await self.ends(self.send("a b"), "completed")).result, "AA\nBB")


class ReadmeTest(Case):
    def test_the_fragments(self) -> None:
        pages: list[int] = []

        def convert_page(_body: str, page: int) -> None:
            pages.append(page)
            if len(pages) == 3:
                raise ruche.Retry(0)

        names: dict[str, Any] = {"ruche": ruche, "client": self.planner, "convert_page": convert_page}
        for block in BLOCKS:
            if not block.startswith(("import ", "notes =")):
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
