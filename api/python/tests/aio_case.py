"""The base of the tests of the asyncio client."""

import asyncio
import contextlib
import unittest
from collections.abc import Awaitable, Callable
from typing import Any

from case import Case
from nodes import WAIT_TIMEOUT, Found, eventually

import ruche
import ruche.aio


async def soon(awaitable: Awaitable[Found]) -> Found:
    return await asyncio.wait_for(awaitable, WAIT_TIMEOUT)


async def until(look: Callable[[], Found | None]) -> Found:
    return await asyncio.to_thread(eventually, look)


async def cancel(running: "asyncio.Future[Any]") -> None:
    running.cancel()
    with contextlib.suppress(asyncio.CancelledError):
        await running


class AioCase(Case, unittest.IsolatedAsyncioTestCase):
    """self.client is the worker's agent. The blocking self.planner looks on."""

    async def asyncSetUp(self) -> None:
        asyncio.get_running_loop().set_debug(False)
        self.client = self.aio(self.worker_token)

    def aio(self, token: str, url: str = "") -> ruche.aio.Client:
        client = ruche.aio.Client(url or list(self.cluster.urls.values()), token, swarm="", fixed_endpoints=bool(url))
        self.addAsyncCleanup(client.close)
        return client

    def serve(self, *served: Any, client: ruche.aio.Client | None = None, **options: Any) -> "asyncio.Task[None]":
        running = asyncio.create_task((client or self.client).work(*served, stop=self.stop, **options))
        self.addAsyncCleanup(cancel, running)
        return running

    async def ends(self, message_id: int, state: str) -> ruche.Delivery:
        return await asyncio.to_thread(self.reaches, message_id, state)
