"""The base of the tests: a swarm of their own on a cluster, with a planner and a worker."""

import atexit
import functools
import hashlib
import logging
import os
import secrets
import subprocess
import sys
import threading
import unittest
from collections.abc import Callable
from concurrent.futures import Future
from pathlib import Path
from typing import Any, TypeVar

from nodes import WAIT_TIMEOUT, Cluster, eventually
from relay import Relay

import ruche

ROOT = Path(__file__).resolve().parent.parent
FOREVER = 10**9

Returned = TypeVar("Returned")

# Workers log what these tests do to them on purpose.
logging.getLogger("ruche").addHandler(logging.NullHandler())


@functools.cache
def _shared_cluster() -> Cluster:
    cluster = Cluster(3)
    atexit.register(cluster.close)
    return cluster


def background(run: Callable[[], Returned]) -> Future[Returned]:
    future: Future[Returned] = Future()

    def settle() -> None:
        try:
            future.set_result(run())
        except BaseException as error:  # noqa: BLE001 - the future raises it
            future.set_exception(error)

    threading.Thread(target=settle, daemon=True).start()
    return future


class Case(unittest.TestCase):
    def make_cluster(self) -> Cluster:
        return _shared_cluster()

    def own_cluster(self, size: int, *, tls: bool = False) -> Cluster:
        cluster = Cluster(size, tls=tls)
        self.addCleanup(cluster.close)
        return cluster

    def setUp(self) -> None:
        self.cluster = self.make_cluster()
        self.swarm = swarm = f"test-{secrets.token_hex(4)}"
        self.connect(self.cluster.token).call("CreateSwarm", {"name": swarm})
        self.operator = self.connect(self.cluster.token, swarm=swarm)
        self.planner_token = self.issue("AddAgent", name="planner")
        self.worker_token = self.issue("AddAgent", name="worker")
        self.planner, self.worker = self.connect(self.planner_token), self.connect(self.worker_token)
        self.stop = threading.Event()

    def issue(self, operation: str, **request: Any) -> str:
        token = secrets.token_hex(16)
        self.operator.call(operation, {"tokenHash": hashlib.sha256(token.encode()).hexdigest(), **request})
        return token

    def connect(self, token: str, **options: Any) -> ruche.Client:
        client = self.cluster.connect(token, **options)
        self.addCleanup(client.close)
        return client

    def relayed(self, **options: Any) -> tuple[Relay, ruche.Client]:
        """Returns a client of the worker's that talks only through the relay."""
        relay = Relay(self.cluster.ports["n1"])
        self.addCleanup(relay.close)
        return relay, self.connect(self.worker_token, endpoints=relay.url, fixed_endpoints=True, **options)

    def work(
        self, handler: Callable[[ruche.Task], Any], client: ruche.Client | None = None, **options: Any
    ) -> Future[None]:
        """Serves queue:q until self.stop is set or the test ends."""
        return self.work_on("q", handler, client=client, **options)

    def work_on(self, *served: Any, client: ruche.Client | None = None, **options: Any) -> Future[None]:
        running = background(lambda: (client or self.worker).work(*served, stop=self.stop, **options))
        self.addCleanup(running.exception, WAIT_TIMEOUT)
        self.addCleanup(self.stop.set)
        return running

    def send(self, body: str = "", **options: Any) -> int:
        return self.planner.send("queue:q", body, **options).message_id

    def reaches(self, message_id: int, state: str) -> ruche.Delivery:
        def look() -> ruche.Delivery | None:
            (delivery,) = self.planner.message(message_id).deliveries
            return delivery if delivery.state == state else None

        return eventually(look)

    def value(self, key: str) -> str | None:
        entry = self.planner.get(key)
        return entry.value if entry else None

    def python(self, *arguments: str, **variables: str) -> subprocess.Popen[str]:
        """Starts a program that has only these RUCHE_ variables, and the endpoints."""
        env = {name: value for name, value in os.environ.items() if not name.startswith(("RUCHE_", "OTEL_", "TRACE"))}
        env |= {"PYTHONPATH": str(Path(ruche.__file__).parent.parent), "RUCHE_CONTEXT": os.environ["RUCHE_CONTEXT"]}
        env |= {"RUCHE_ENDPOINTS": ",".join(self.cluster.urls.values()), **variables}
        process = subprocess.Popen([sys.executable, *arguments], env=env, stdout=subprocess.PIPE, text=True)
        self.addCleanup(process.communicate)
        self.addCleanup(process.kill)
        return process

    def output(self, process: subprocess.Popen[str]) -> str:
        text = process.communicate(timeout=WAIT_TIMEOUT)[0]
        self.assertEqual(process.returncode, 0)
        return text
