"""One keep-alive HTTP connection, on which a request in flight can be cancelled."""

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
from ._proxy import ForwardProxy, proxy_error

DIAL_TIMEOUT = 3.0
_CHECK_INTERVAL = 0.2
# Well under the time after which a node, or a firewall on the way, drops an idle connection.
_MAX_IDLE_TIME = 50.0

# A Check is called periodically while a request is blocked on its socket. It raises to cancel the request.
Check = Callable[[], None]


def with_timeout(seconds: float, inner: Check) -> Check:
    deadline = time.monotonic() + seconds

    def check() -> None:
        if time.monotonic() > deadline:
            raise TimeoutError(f"no answer in {seconds:.3g} seconds")
        inner()

    return check


class Connection:
    """Connects when it is created, so an error there means that no request was sent.

    http.client follows no redirect, and a forward proxy only tunnels TLS, so the token goes only to this address.
    """

    def __init__(self, url: SplitResult, tls: ssl.SSLContext | None, proxy: ForwardProxy | None = None) -> None:
        host = url.hostname or ""
        self._http: http.client.HTTPConnection
        if tls and proxy:
            self._http = http.client.HTTPSConnection(proxy.host, proxy.port, timeout=DIAL_TIMEOUT, context=tls)
            self._http.set_tunnel(host, url.port or 443, dict(proxy.headers))
        elif tls:
            self._http = http.client.HTTPSConnection(host, url.port or 443, timeout=DIAL_TIMEOUT, context=tls)
        else:
            self._http = http.client.HTTPConnection(host, url.port or 80, timeout=DIAL_TIMEOUT)
        try:
            self._http.connect()
        except (OSError, http.client.HTTPException) as error:
            self._http.close()
            # TLS is spoken with the node, so its errors are not the proxy's.
            if not proxy or isinstance(error, ssl.SSLError):
                raise
            raise proxy.explain(error) from error
        self._socket: socket.socket = self._http.sock
        self._base_path = url.path
        self._last_used = time.monotonic()

    def post(self, path: str, payload: bytes, token: str, check: Check) -> Json | Error:
        """Returns the node's reply or refusal. Without either, it closes the connection and raises OSError."""
        headers = {"Content-Type": "application/json"}
        if token:
            headers["Authorization"] = f"Bearer {token}"
        try:
            # With a socket set, http.client never reconnects. A new connection might reach another cluster.
            self._http.sock = _CancellableSocket(self._socket, check)
            self._http.request("POST", self._base_path + path, payload, headers)
            with self._http.getresponse() as response:
                answer = _parse_response(response, token)
        except BaseException as error:
            self.close()
            if isinstance(error, http.client.HTTPException):
                raise ConnectionError(f"the reply was cut short or is not HTTP ({type(error).__name__})") from error
            raise
        finally:
            # An idle connection must not keep the request alive through its check.
            self._http.sock = None
        self._last_used = time.monotonic()
        if response.will_close:
            self.close()
        return answer

    def certificate(self) -> bytes:
        """Returns the certificate that the other end of a TLS connection showed, in DER."""
        return cast(ssl.SSLSocket, self._socket).getpeercert(binary_form=True) or b""

    def is_usable(self) -> bool:
        """Detects a connection that the node has closed, where a command's outcome would be unknown."""
        if self._socket.fileno() < 0 or time.monotonic() - self._last_used > _MAX_IDLE_TIME:
            return False
        self._socket.setblocking(False)
        try:
            self._socket.recv(1)
        except OSError as error:
            return isinstance(error, BlockingIOError | ssl.SSLWantReadError)
        return False

    def interrupt(self) -> None:
        """Makes a request fail that another thread has in flight."""
        # SSLSocket.shutdown would drop the encryption first, and that thread may be about to write.
        with contextlib.suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)

    def close(self) -> None:
        # A forked child may hold the socket too. Only a shutdown tells the node at once that a wait is over.
        self.interrupt()
        self._socket.close()

    def close_after_fork(self) -> None:
        """Closes the child's copy of the socket, and leaves the parent's working."""
        self._socket.close()


class _CancellableSocket(io.RawIOBase):
    """The socket that http.client uses for one request. It calls check whenever a read or write stays blocked.

    A plain socket timeout cannot do this: after one, neither sendall nor the socket's file can be resumed.
    """

    def __init__(self, inner: socket.socket, check: Check) -> None:
        self._inner = inner
        self._check = check
        inner.settimeout(_CHECK_INTERVAL)

    def sendall(self, data: bytes) -> None:
        unsent = memoryview(data)
        while unsent:
            sent = self._transfer(self._inner.send, unsent)
            unsent = unsent[sent:]

    def makefile(self, mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._transfer(self._inner.recv_into, buffer)

    def close(self) -> None:
        """Does nothing. On "Connection: close", http.client calls this before it has read the body."""

    def _transfer(self, operation: Callable[[Any], int], buffer: Any) -> int:
        while True:
            try:
                return operation(buffer)
            except TimeoutError as error:
                # With an errno, this is the kernel's timeout and the connection is dead.
                if error.errno is not None:
                    raise
            self._check()


def _parse_response(response: http.client.HTTPResponse, token: str) -> Json | Error:
    content = response.read()
    try:
        body = json.loads(content)
    except ValueError:
        body = None
    if not isinstance(body, dict):
        body = {}
    if response.status == 200 and isinstance(body.get("header"), dict):
        return body
    reason = response.getheader("Ruche-Reason")
    if not reason and response.status == 200 and response.getheader("Content-Type") == "application/json":
        raise ConnectionError("the reply was cut short, or is not a Ruche node's")
    if not reason:
        raise proxy_error(response, content, token)
    detail = (body.get("details") or [{}])[0].get("debug") or {}
    applied = cast(Applied, response.getheader("Ruche-Applied") or "unknown")
    message = detail.get("message") or body.get("message", "").removeprefix(f"{reason}: ")
    return refuse(reason, message, applied, detail)
