"""One keep-alive HTTP connection, whose waits can be abandoned."""

import contextlib
import http.client
import io
import json
import socket
import ssl
import time
from collections.abc import Callable
from typing import Any, cast
from urllib.parse import SplitResult

from ._codec import Json
from ._errors import Applied, Error, refuse

DIAL_TIMEOUT = 3.0
_CHECK_EVERY = 0.2
# Well under the time after which a node, or a firewall on the way, drops an idle connection.
_LONGEST_IDLE = 50.0

# A Check is called while a connection is silent, and raises to abandon the exchange.
Check = Callable[[], None]


def within(seconds: float, also: Check) -> Check:
    deadline = time.monotonic() + seconds

    def check() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError(f"no answer in {seconds:.3g} seconds")
        also()

    return check


class Connection:
    """It dials the node itself, so no proxy setting and no redirect can send the token elsewhere."""

    def __init__(self, url: SplitResult, tls: ssl.SSLContext | None) -> None:
        self._url = url
        self._used = time.monotonic()
        self._open = True
        self._socket = socket.create_connection((url.hostname, url.port or (443 if tls else 80)), DIAL_TIMEOUT)
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        if tls:
            self._socket = tls.wrap_socket(self._socket, server_hostname=url.hostname)

    def post(self, path: str, payload: bytes, token: str, check: Check) -> Json | Error:
        """Returns the node's reply or refusal. Without either, it closes and raises OSError."""
        head = f"POST {self._url.path}{path} HTTP/1.1\r\nHost: {self._url.netloc}\r\n"
        head += f"Content-Type: application/json\r\nContent-Length: {len(payload)}\r\n"
        head += f"Authorization: Bearer {token}\r\n\r\n" if token else "\r\n"
        try:
            self._socket.settimeout(_CHECK_EVERY)
            unsent = memoryview(head.encode() + payload)
            while unsent:
                unsent = unsent[_patiently(self._socket.send, unsent, check) :]
            with http.client.HTTPResponse(cast(socket.socket, _Reader(self._socket, check))) as response:
                response.begin()
                answer = _answer_of(response)
        except BaseException as error:
            self.close()
            if isinstance(error, http.client.HTTPException):
                raise ConnectionError(f"the reply was cut short or is not HTTP ({type(error).__name__})") from error
            raise
        self._used = time.monotonic()
        if response.will_close:
            self.close()
        return answer

    def is_usable(self) -> bool:
        """Finds a connection that the node has closed before a command is risked on it."""
        if not self._open or time.monotonic() - self._used > _LONGEST_IDLE:
            return False
        self._socket.setblocking(False)
        try:
            self._socket.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
        return False

    def close(self) -> None:
        # A forked child may hold the socket too, and the node must see at once that a wait is over.
        with contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
        self.abandon()

    def abandon(self) -> None:
        """Lets go of the socket and leaves it working for the parent process."""
        self._open = False
        self._socket.close()


class _Reader(io.RawIOBase):
    """Stands in for the socket, whose own file is ruined by its first time-out."""

    def __init__(self, source: socket.socket, check: Check) -> None:
        self._source = source
        self._check = check

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return _patiently(self._source.recv_into, buffer, self._check)


def _patiently(transfer: Callable[[Any], int], buffer: Any, check: Check) -> int:
    while True:
        try:
            return transfer(buffer)
        except TimeoutError as error:
            # With an errno, it is the kernel that has given up on the connection.
            if error.errno is not None:
                raise
        check()


def _answer_of(response: http.client.HTTPResponse) -> Json | Error:
    try:
        body = json.loads(response.read())
    except ValueError:
        body = None
    if not isinstance(body, dict):
        body = {}
    if response.status == 200 and isinstance(body.get("header"), dict):
        return body
    reason = response.getheader("Ruche-Reason")
    if not reason:
        raise ConnectionError(f"the reply (HTTP {response.status}) is not a Ruche node's")
    detail = (body.get("details") or [{}])[0].get("debug") or {}
    applied = cast(Applied, response.getheader("Ruche-Applied") or "unknown")
    message = detail.get("message") or body.get("message", "").removeprefix(f"{reason}: ")
    return refuse(reason, message, applied, detail)
