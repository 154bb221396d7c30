import asyncio
import contextlib
import contextvars
import signal
import threading
import time

from aio_case import AioCase, cancel, soon, until
from case import FOREVER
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
