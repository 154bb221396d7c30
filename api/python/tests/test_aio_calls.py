import asyncio
import os
import threading
from unittest import mock

from aio_case import AioCase, cancel, soon, until
from nodes import WAIT_TIMEOUT, eventually, free_port
from relay import Relay

import ruche
import ruche.aio


def calls_in_flight() -> int:
    return sum(thread.name == "ruche-call" for thread in threading.enumerate())


class CallsTest(AioCase):
    async def test_callbacks_run_on_the_loop_and_may_make_calls(self) -> None:
        loop = asyncio.get_running_loop()

        async def increment(entry: ruche.Entry | None) -> str:
            self.assertIs(asyncio.get_running_loop(), loop)
            await self.client.get("other")
            return str(int(entry.value) + 1 if entry else 1)

        # More than the client has threads.
        await soon(asyncio.gather(*(self.client.update(f"key{n // 2}", increment) for n in range(80))))
        self.assertEqual([entry.value async for entry in self.client.list_keys(values=True)], ["2"] * 40)
        sent: list[int] = []
        await self.client.submit("job", (ruche.Send("queue:q", step=step) for step in "ab"), progress=sent.append)
        self.assertEqual(sent, [2])

    async def test_long_waits_hold_up_no_other_call_and_end_when_cancelled(self) -> None:
        waits = [asyncio.create_task(self.client.take("empty", wait=60)) for _ in range(50)]
        await until(lambda: calls_in_flight() >= 50)
        await soon(self.client.put("key", "value", parent=0))
        await asyncio.gather(*map(cancel, waits))
        await until(lambda: calls_in_flight() == 0)
        self.planner.send("queue:empty", "late")
        self.assertEqual([each.attempt for each in self.planner.take("empty")], [1])

    async def test_more_waits_than_the_process_has_files_leave_room_for_other_calls(self) -> None:
        program = """
import asyncio, resource, threading, ruche.aio

resource.setrlimit(resource.RLIMIT_NOFILE, (200, 200))

async def main():
    async with ruche.aio.Client() as client:
        takes = [asyncio.create_task(client.take("q", wait=60)) for _ in range(250)]
        while threading.active_count() < 250:
            await asyncio.sleep(0.05)
        # This needs a file, as a new connection does.
        open(ruche.__file__).close()
        await client.submit("job", [ruche.Send("queue:q", step=str(number)) for number in range(250)])
        print(sum(map(len, await asyncio.gather(*takes))))

asyncio.run(main())
"""
        self.assertEqual(self.output(self.python("-c", program, RUCHE_TOKEN=self.worker_token)), "250\n")

    async def test_a_take_that_is_cancelled_before_its_reply_is_read_hands_back(self) -> None:
        async with await self.client.lease() as lease:
            for held_under in (None, lease):
                message = self.send(max_attempts=1)
                taking = asyncio.create_task(self.client.take("q", lease=held_under))
                await asyncio.sleep(0)
                # The loop is blocked until the thread has its reply.
                self.reaches(message, "accepted")
                eventually(lambda: calls_in_flight() == 0)
                await cancel(taking)
                await self.ends(message, "pending")
                self.planner.cancel(message_id=message)

    async def test_what_a_cancelled_call_acquired_is_given_back_although_its_reply_never_came(self) -> None:
        relay = Relay(self.cluster.ports["n1"])
        self.addCleanup(relay.close)
        client, message = self.aio(self.worker_token, relay.url), self.send(max_attempts=1)
        lock = client.lock("name:hive", ttl=3600)
        calls = {"Take": client.take("q", wait=60), "Claim": lock.__aenter__(), "OpenLease": client.lease(ttl=3600)}
        for operation, call in calls.items():
            relay.stall[operation] = 1
            running = asyncio.ensure_future(call)
            await until(lambda: relay.replies[operation])  # noqa: B023 - it is awaited before the loop goes on
            await cancel(running)
        await self.ends(message, "pending")
        await asyncio.to_thread(self.planner.claim, "name:hive", wait=WAIT_TIMEOUT)
        await until(lambda: all(each["agent"] != "worker" for each in self.operator.call("ListLeases")["leases"]))

    async def test_a_cancelled_claim_leaves_the_line(self) -> None:
        held = self.planner.claim("name:a")
        latecomer = self.connect(self.issue("AddAgent", name="latecomer"))
        waiting = asyncio.create_task(self.client.claim("name:a", "name:b", wait=60))

        def is_blocked() -> bool:
            try:
                latecomer.release(latecomer.claim("name:b").fence)
            except ruche.ClaimHeldError:
                return True
            return False

        await until(is_blocked)
        await cancel(waiting)
        await until(lambda: not is_blocked())
        self.planner.release(held.fence)
        self.planner.claim("name:a")

    async def test_an_iterator_goes_on_after_a_cancelled_read(self) -> None:
        events = await self.client.watch(key_prefix="key")
        self.planner.put("key1", "", parent=0)
        self.assertEqual((await soon(anext(events))).key, "key1")
        with self.assertRaises(asyncio.TimeoutError):
            await asyncio.wait_for(anext(events), 0.05)
        reading = asyncio.ensure_future(anext(events))
        await asyncio.sleep(0)
        self.planner.put("key2", "", parent=0)
        eventually(lambda: calls_in_flight() == 0)
        await cancel(reading)
        self.assertEqual((await soon(anext(events))).key, "key2")

    async def test_a_lock_is_released_by_a_cancellation(self) -> None:
        entered = asyncio.Event()

        async def hold() -> None:
            async with self.client.lock("name:hive", ttl=3600) as holding:
                await self.client.put("owner", "me", parent=0, fences=[holding.fence])
                entered.set()
                await holding.stopped.wait()

        holder = asyncio.create_task(hold())
        await soon(entered.wait())
        with self.assertRaises(ruche.ClaimHeldError):
            self.planner.claim("name:hive")
        await cancel(holder)
        await until(lambda: calls_in_flight() == 0)
        self.planner.claim("name:hive")

    async def test_a_download_loses_nothing_to_a_cancelled_read(self) -> None:
        data = os.urandom(900_000)
        sent = await self.client.send("queue:q", attachments=[await self.client.upload(data, "data")])
        (attachment,) = (await self.client.message(sent.message_id)).attachments
        async with self.client.download(attachment) as file:
            start = await file.read(10)
            reading = asyncio.create_task(file.read())
            await asyncio.sleep(0)
            await cancel(reading)
            self.assertEqual(start + b"".join([chunk async for chunk in file]), data)

    async def test_connecting_can_be_cancelled_and_a_closed_client_refuses(self) -> None:
        nowhere = f"http://127.0.0.1:{free_port()}"
        with self.assertRaises(asyncio.TimeoutError):
            await asyncio.wait_for(ruche.aio.Client(nowhere, "token", timeout=3600).get("key"), 0.05)
        await until(lambda: calls_in_flight() == 0)

        client = ruche.aio.Client(nowhere, "token", timeout=0.1)
        with mock.patch.object(client, "_connect", wraps=client._connect) as connect:
            errors = await asyncio.gather(*(client.get("key") for _ in range(100)), return_exceptions=True)
        self.assertEqual(({type(each) for each in errors}, connect.call_count), ({ruche.NoCoordinatorError}, 1))

        waiting = asyncio.create_task(self.client.fetch(wait=60))
        await self.client.get("key")
        await self.client.close()
        with self.assertRaisesRegex(ruche.Error, "closed"):
            await soon(waiting)
        with self.assertRaisesRegex(ruche.Error, "CLOSED"):
            await self.client.get("key")
