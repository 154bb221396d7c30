import asyncio
import contextlib
import contextvars
import signal
import threading
import time
from unittest import mock

from aio_case import AioCase, cancel, soon, until
from case import FOREVER
from nodes import WAIT_TIMEOUT, eventually
from relay import Relay

import ruche
import ruche.aio


class WorkerTest(AioCase):
    async def asyncSetUp(self) -> None:
        await super().asyncSetUp()
        self.started = asyncio.Event()
        self.causes: asyncio.Queue[str] = asyncio.Queue()

    async def wait_until_cancelled(self, task: ruche.aio.Task) -> None:
        self.started.set()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError:
            self.causes.put_nowait(task.cause.reason if task.cause and task.stopped.is_set() else "")
            raise

    async def test_a_thousand_handlers_run_at_once_on_few_threads(self) -> None:
        running, go = set(), asyncio.Event()

        async def handle(task: ruche.aio.Task) -> None:
            running.add(task.id)
            task.output.write("begun")
            await go.wait()

        before = threading.active_count()
        self.planner.submit("job", [ruche.Send("queue:q", step=str(number)) for number in range(1010)])
        self.serve("q", handle, concurrency=1000, ttl=3600)
        await until(lambda: len(running) == 1000)
        self.assertLess(threading.active_count() - before, 100)
        self.assertEqual(self.planner.job("job").counts.ready, 10)
        go.set()
        job = await self.aio(self.planner_token).job("job", wait=120)
        self.assertEqual(job.counts.completed, 1010)

    async def test_a_blocked_loop_keeps_the_lease(self) -> None:
        async def block(task: ruche.aio.Task) -> str:
            time.sleep(1.5 * task.lease.ttl)
            await task.progress("awake")
            return str(task.cause)

        self.serve("q", block, ttl=3)
        done = await self.ends(self.send(), "completed")
        self.assertEqual((done.result, done.attempt), ("None", 1))

    async def test_a_blocked_loop_hands_back_what_it_cannot_start_and_takes_no_more(self) -> None:
        async def handle(task: ruche.aio.Task) -> int:
            return task.attempt

        self.serve("q", handle, concurrency=10, ttl=3600)
        await self.ends(self.send(), "completed")
        # Nothing in this block lets the loop run.
        with mock.patch("ruche._aio_worker._START_TIMEOUT", 0):
            first = self.send(max_attempts=1)
            eventually(lambda: self.planner.message(first).deliveries[0].attempt)
            self.reaches(first, "pending")
            second = self.send()
            taken = self.planner.take("q", limit=2)
        self.assertEqual([(each.message_id, each.attempt) for each in taken], [(first, 2), (second, 1)])
        await self.ends(self.send(), "completed")

    async def test_a_loop_that_is_closed_under_its_worker_hands_back(self) -> None:
        def run_and_close() -> "asyncio.Task[None]":
            loop = asyncio.new_event_loop()
            loop.set_exception_handler(lambda *_: None)

            async def handle(task: ruche.aio.Task) -> None:
                loop.stop()
                await asyncio.Event().wait()

            working = loop.create_task(self.client.work("q", handle, ttl=3600))
            loop.run_forever()
            loop.close()
            return working

        message = self.send(max_attempts=1)
        working = await asyncio.to_thread(run_and_close)
        await self.ends(message, "pending")
        self.assertFalse(working.done())

    async def test_calls_that_fill_the_client_hold_up_no_report(self) -> None:
        has_data, go = threading.Event(), asyncio.Event()
        self.addCleanup(has_data.set)
        pipe = mock.Mock(read=lambda _: has_data.wait(2 * WAIT_TIMEOUT) and b"")

        async def handle(task: ruche.aio.Task) -> None:
            self.started.set()
            await go.wait()

        self.serve("q", handle, ttl=3600)
        message = self.send()
        await soon(self.started.wait())
        uploads = asyncio.gather(*(self.client.upload(pipe, "slow") for _ in range(40)))
        go.set()
        await self.ends(message, "completed")
        has_data.set()
        await soon(uploads)

    async def test_a_cancellation_a_timeout_and_a_lapse_cancel_the_handler(self) -> None:
        relay = Relay(self.cluster.ports["n1"])
        self.addCleanup(relay.close)
        self.serve("q", self.wait_until_cancelled, client=self.aio(self.worker_token, relay.url), ttl=3)
        message = self.send()
        await soon(self.started.wait())
        self.planner.cancel(message_id=message)
        self.assertEqual(await soon(self.causes.get()), "STALE_FENCE")

        message = self.send(attempt_timeout=1, max_attempts=1)
        self.assertIn(await soon(self.causes.get()), ("ATTEMPT_TIMED_OUT", "STALE_FENCE"))
        await self.ends(message, "dead")

        self.started.clear()
        self.send()
        await soon(self.started.wait())
        relay.lose["RenewLease"] = FOREVER
        self.assertEqual(await soon(self.causes.get()), "LEASE_LAPSED")

    async def test_a_drain_past_its_grace_hands_back_even_if_the_handler_swallows_the_cancellation(self) -> None:
        async def handle(task: ruche.aio.Task) -> None:
            with contextlib.suppress(asyncio.CancelledError):
                await self.wait_until_cancelled(task)

        running, message = self.serve("q", handle, grace=0.01), self.send(max_attempts=1)
        await soon(self.started.wait())
        self.stop.set()
        await soon(running)
        self.assertEqual(self.causes.get_nowait(), "WORKER_STOPPING")
        await self.ends(message, "pending")

    async def test_cancelling_work_hands_back_with_no_grace(self) -> None:
        running, message = self.serve("q", self.wait_until_cancelled, grace=3600), self.send(max_attempts=1)
        await soon(self.started.wait())
        await soon(cancel(running))
        self.assertTrue(running.cancelled())
        self.assertEqual(self.planner.message(message).deliveries[0].state, "pending")
        self.assertEqual(self.operator.call("ListLeases")["leases"], [])

    async def test_what_a_handler_raises_ends_only_its_attempt(self) -> None:
        variable: contextvars.ContextVar[str] = contextvars.ContextVar("variable")
        variable.set("inherited")

        async def handle(task: ruche.aio.Task) -> str:
            errors = {"exit": SystemExit(1), "cancel": asyncio.CancelledError(), "fail": ruche.Fail("no")}
            if task.body in errors:
                variable.set("leaked")
                raise errors[task.body]
            return variable.get()

        self.serve("q", handle)
        for body, state in (("exit", "dead"), ("cancel", "dead"), ("fail", "failed")):
            await self.ends(self.send(body, max_attempts=1), state)
        self.assertEqual((await self.ends(self.send(), "completed")).result, "inherited")

    async def test_one_signal_drains_every_worker_of_a_program(self) -> None:
        program = """
import asyncio, signal, sys, ruche.aio

async def handle(task):
    signal.raise_signal(int(task.body))
    await asyncio.sleep(0.3)
    return "finished"

async def main():
    await asyncio.gather(*(ruche.aio.Client(token=token).work("q", handle) for token in sys.argv[1:]))

asyncio.run(main())
"""
        for number in (signal.SIGTERM, signal.SIGINT):
            process = self.python("-c", program, self.worker_token, self.planner_token)
            await until(lambda: len(self.operator.call("ListLeases")["leases"]) == 2)
            message = self.send(str(int(number)))
            self.output(process)
            self.assertEqual(self.reaches(message, "completed").result, "finished")

    async def test_a_program_that_leaves_its_worker_running_hands_back_as_it_exits(self) -> None:
        program = """
import asyncio, ruche.aio

async def main():
    started = asyncio.Event()

    async def handle(task):
        started.set()
        await asyncio.sleep(3600)

    worker = asyncio.create_task(ruche.aio.Client().work("q", handle))
    await started.wait()

asyncio.run(main())
"""
        message = self.send(max_attempts=1)
        self.output(self.python("-c", program, RUCHE_TOKEN=self.worker_token))
        self.assertEqual(self.planner.message(message).deliveries[0].state, "pending")
