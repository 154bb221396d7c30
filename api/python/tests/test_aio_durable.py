"""Durable calls under gather, TaskGroup and timeouts."""

import asyncio
import contextlib
import sys
from collections import Counter
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from aio_case import AioCase, soon

import ruche
import ruche.aio
from ruche.aio import Task


async def in_task_group(*calls: Coroutine[Any, Any, Any]) -> list[Any]:
    if sys.version_info >= (3, 11):
        async with asyncio.TaskGroup() as group:
            started = [group.create_task(call) for call in calls]
        return [each.result() for each in started]
    return await asyncio.gather(*calls)


async def with_exceptions(*calls: Awaitable[Any]) -> list[Any]:
    return await asyncio.gather(*calls, return_exceptions=True)


class DurableTest(AioCase):
    async def outcome(self, parent: Callable[[Task], Awaitable[object]], state: str = "completed") -> ruche.Delivery:
        """Runs parent on queue:q. A child in queue:child gives its body in upper case, or fails."""

        async def child(task: Task) -> str:
            if task.body == "fail":
                raise ruche.Fail("hopeless")
            return task.body.upper()

        self.serve({"q": parent, "child": child}, concurrency=4, ttl=3600)
        return await self.ends(self.send(max_attempts=1), state)

    async def test_branches_finish_their_steps_and_send_their_children_before_one_suspension(self) -> None:
        paid: Counter[str] = Counter()
        seen: list[object] = []

        async def parent(task: Task) -> object:
            async def draft(name: str, seconds: float) -> str:
                paid[name] += 1
                await asyncio.sleep(seconds)
                task.use(tokens=1)
                return name

            async def branch(name: str, seconds: float) -> str:
                return await task.call("child", await task.step(name, lambda: draft(name, seconds)))

            joins: list[Any] = [asyncio.gather, with_exceptions, in_task_group]
            results = []
            for number, join in enumerate(joins):
                results += await join(branch(f"a{number}", 0), branch(f"b{number}", 0.2))
                seen.extend(results)
            return " ".join(results)

        done = await self.outcome(parent)
        self.assertEqual(done.result, "A0 B0 A1 B1 A2 B2")
        self.assertEqual((list(paid.values()), done.usage), ([1] * 6, {"tokens": 6}))
        self.assertEqual({type(each) for each in seen}, {str})

    async def test_gathered_calls_are_all_sent_by_the_first_run(self) -> None:
        runs = []

        async def parent(task: Task) -> None:
            runs.append(task.attempt)
            await asyncio.gather(*(task.call("nobody", str(n % 25)) for n in range(50)), task.ask("planner", "Go?"))

        waiting = await self.outcome(parent, "suspended")
        self.assertEqual((runs, len(list(self.planner.children(waiting.id)))), ([1], 51))

    async def test_a_branch_that_reports_progress_sends_its_child_before_the_suspension(self) -> None:
        async def parent(task: Task) -> None:
            async def chatty() -> None:
                for number in range(30):
                    await task.progress(str(number))
                await task.call("nobody")

            await asyncio.gather(task.ask("planner", "Go?"), chatty())

        waiting = await self.outcome(parent, "suspended")
        self.assertEqual(len(list(self.planner.children(waiting.id))), 2)

    async def test_gathered_steps_of_one_name_keep_their_values(self) -> None:
        async def parent(task: Task) -> object:
            def later(number: int) -> Callable[[], Awaitable[int]]:
                return lambda: asyncio.sleep(0.05 * (3 - number), number if task.attempt == 1 else -1)

            values = await asyncio.gather(*(task.step("fetch", later(number)) for number in range(3)))
            await asyncio.gather(task.sleep(0.01), task.sleep(0.02))
            return [values, task.attempt]

        self.assertEqual((await self.outcome(parent)).result, "[[0, 1, 2], 2]")

    async def test_a_name_that_two_branches_use_is_refused_although_they_do_not_overlap(self) -> None:
        async def parent(task: Task) -> None:
            first_is_done = asyncio.Event()

            async def branch(is_first: bool) -> None:
                if not is_first:
                    await first_is_done.wait()
                await task.step("fetch", lambda: is_first)
                first_is_done.set()

            await in_task_group(branch(True), branch(False))

        self.assertIn("give each its own name", (await self.outcome(parent, "dead")).result)

    async def test_a_failed_child_in_a_task_group_fails_the_task(self) -> None:
        failed = await self.outcome(lambda task: in_task_group(task.call("child", "fail")), "failed")
        self.assertIn("hopeless", failed.result)

    async def test_a_timeout_cancels_a_step_and_withdraws_a_wait(self) -> None:
        async def parent(task: Task) -> object:
            async def think(seconds: float) -> object:
                return await task.step(f"think for {seconds}", lambda: asyncio.sleep(seconds, "thought"))

            async def give_up_on_a_child() -> None:
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(task.call("nobody"), 0.3)

            with contextlib.suppress(asyncio.TimeoutError):
                await asyncio.wait_for(think(3600), 0.01)
            # While a step runs, the task is not suspended, so the timeout can fire.
            giving_up = asyncio.create_task(give_up_on_a_child())
            await task.step("wait", lambda: giving_up)
            return [await soon(think(0)), await soon(task.call("child", "x"))]

        self.assertEqual((await self.outcome(parent)).result, '["thought", "X"]')

    async def test_repeating_a_cancelled_step_stops_the_run_unless_another_branch_waits(self) -> None:
        async def parent(task: Task) -> object:
            if task.attempt == 1:
                unstarted = asyncio.create_task(task.step("think", lambda: "unstarted"))
                unstarted.cancel()
                await asyncio.wait([unstarted])
            elif task.attempt == 2:
                with contextlib.suppress(asyncio.TimeoutError):
                    await asyncio.wait_for(task.step("think", lambda: asyncio.sleep(3600)), 0.01)
                await asyncio.gather(task.sleep(0.01), task.step("think", lambda: "beside a sleep"))
            elif task.attempt == 3:
                await task.sleep(3600)
            return await task.step("think", lambda: task.attempt)

        self.serve({"q": parent})
        ended = await self.ends(self.send(max_attempts=2, backoff=0.001), "completed")
        self.assertEqual(ended.result, "3")

    async def test_a_step_under_way_is_saved_when_another_branch_raises_or_cools_down(self) -> None:
        paid: Counter[str] = Counter()

        async def parent(task: Task) -> object:
            async def slow(name: str) -> None:
                paid[name] += 1
                await asyncio.sleep(0.2)

            async def disturb(attempt: int, how: Callable[[], Awaitable[None]]) -> None:
                if task.attempt == attempt:
                    await how()

            async def retry() -> None:
                raise ruche.HandBack

            await asyncio.gather(task.step("a", lambda: slow("a")), disturb(1, retry))
            limited = task.step("limited", lambda: in_task_group(disturb(2, lambda: task.cool_down(0.01))))
            await in_task_group(task.step("b", lambda: slow("b")), limited)
            return task.attempt

        self.assertEqual((await self.outcome(parent)).result, "3")
        self.assertEqual(paid, {"a": 1, "b": 1})

    async def test_files_output_and_follow_ups(self) -> None:
        async def parent(task: Task) -> None:
            async with task.download(task.attachments[0]) as file:
                await task.attach((await file.read()).upper(), "loud.txt")
            print("done", file=task.output)
            task.on_complete(ruche.Put("spawned", str(await task.spawn("nobody") > 0), parent=0))

        self.serve("q", parent, ttl=3600)
        planner = self.aio(self.planner_token)
        sent = await planner.send("queue:q", attachments=[await planner.upload(b"bees", "notes.txt")])
        chunks = [chunk.text async for chunk in planner.follow_output(sent.deliveries[0].id)]
        self.assertEqual("".join(chunks), "done\n")
        (loud,) = (await self.ends(sent.message_id, "completed")).result_attachments
        self.assertEqual((await planner.download(loud).read(), self.value("spawned")), (b"BEES", "True"))
