"""Real node processes, of the binary that RUCHE_BINARY names."""

import contextlib
import json
import os
import random
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

# These tests are of this tree, whatever is installed.
sys.path.insert(0, str(Path(__file__).resolve().parent.parent / "src"))

import ruche

# No test may find the clusters of the person who runs it.
os.environ["RUCHE_CONTEXT"] = os.path.join(os.devnull, "context.json")

# Bounds every wait. Only a test that fails takes this long.
WAIT_TIMEOUT = 30.0

Found = TypeVar("Found")

# Below the ports that the system gives to outgoing connections, one of which could take a node's.
_ports = iter(random.sample(range(20000, 32000), 1000))


def eventually(look: Callable[[], Found | None]) -> Found:
    deadline = time.monotonic() + WAIT_TIMEOUT
    while True:
        found = look()
        if found:
            return found
        if time.monotonic() > deadline:
            raise AssertionError("it never happened")
        time.sleep(0.02)


def free_port() -> int:
    for port in _ports:
        with socket.socket() as probe, contextlib.suppress(OSError):
            probe.bind(("127.0.0.1", port))
            return port
    raise OSError("no port is free")


def _listens(port: int) -> bool:
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Cluster:
    def __init__(self, size: int, *, tls: bool = False, folder: Path | None = None) -> None:
        """With a folder, the first node runs on a copy of it."""
        binary = os.environ.get("RUCHE_BINARY")
        if not binary:
            raise RuntimeError("set RUCHE_BINARY to the path of ruche, or run `make test-python`")
        self._binary = os.path.abspath(binary)
        self._tls = tls
        self._home = Path(tempfile.mkdtemp(prefix="ruche-python-"))
        self.context = self._home / "context.json"
        self._env = {"HOME": str(self._home), "XDG_CONFIG_HOME": str(self._home), "RUCHE_CONTEXT": str(self.context)}
        self._processes: dict[str, subprocess.Popen[bytes]] = {}
        self.ports = {f"n{number + 1}": free_port() for number in range(size)}
        self.urls = {name: f"{'https' if tls else 'http'}://127.0.0.1:{port}" for name, port in self.ports.items()}
        self.ca = self._home / "n1" / "ca.pem"
        try:
            made = self._adopt(folder) if folder else self._create("n1", "init", "--json")
            self.token: str = json.loads(made)["operatorToken"]
            for name in list(self.ports)[1:]:
                self._create(name, "join", json.loads(self.run("admin", "invite", "--json"))["token"])
            eventually(lambda: sum(node["voter"] and node["healthy"] for node in self.status()["nodes"]) == size)
        except BaseException:
            self.close()
            raise

    def run(self, *arguments: str) -> str:
        done = subprocess.run(
            [self._binary, *arguments], env=self._env, capture_output=True, text=True, timeout=WAIT_TIMEOUT, check=False
        )
        if done.returncode:
            raise RuntimeError(f"ruche {arguments[:2]} failed: {done.stderr}")
        return done.stdout

    def _create(self, name: str, *how: str) -> str:
        # A node serves TLS if it advertises a name that is not loopback. Nothing looks this one up.
        advertised = f"{'node.invalid' if self._tls else '127.0.0.1'}:{self.ports[name]}"
        flags = [f"--data-dir={self._home / name}", f"--name={name}", f"--peer-addr=127.0.0.1:{free_port()}"]
        flags += [f"--client-addr={advertised}", f"--client-listen=127.0.0.1:{self.ports[name]}"]
        output = self.run("admin", *how, *flags)
        self.start(name)
        return output

    def _adopt(self, folder: Path) -> str:
        shutil.copytree(folder, self._home / "n1")
        self.start("n1", f"--client-addr=127.0.0.1:{self.ports['n1']}", f"--peer-addr=127.0.0.1:{free_port()}")
        return self.run("admin", "operator-token", f"--data-dir={self._home / 'n1'}", "--json")

    def start(self, name: str, *flags: str) -> None:
        command = [self._binary, "serve", f"--data-dir={self._home / name}", *flags]
        log = self._home / f"{name}.log"
        with log.open("ab") as output:
            self._processes[name] = process = subprocess.Popen(command, env=self._env, stderr=output)
        eventually(lambda: _listens(self.ports[name]) or process.poll() is not None)
        if process.poll() is not None:
            raise RuntimeError(f"{name} stopped: {log.read_text()}")

    def signal(self, name: str, number: int) -> None:
        self._processes[name].send_signal(number)

    def kill(self, name: str) -> None:
        process = self._processes.pop(name)
        process.kill()
        process.wait()

    def connect(self, token: str, **options: Any) -> ruche.Client:
        defaults: dict[str, Any] = {
            "endpoints": list(self.urls.values()),
            "ca": self.ca,
            "swarm": "",
            "fixed_endpoints": self._tls,
        }
        return ruche.Client(token=token, **(defaults | options))

    def status(self) -> dict[str, Any]:
        with self.connect(self.token) as operator:
            for _ in range(30):
                # Without a coordinator, each call first waits two seconds for one.
                status = operator.call("GetStatus")
                if status["coordinator"]:
                    return status
        raise TimeoutError("there is no coordinator")

    def close(self) -> None:
        for name in list(self._processes):
            self.kill(name)
        shutil.rmtree(self._home)
