"""One node's address, the idle connections to it, and whether it still answers."""

import contextlib
import ipaddress
import re
import ssl
import threading
import time
from collections.abc import Callable
from urllib.parse import urlsplit

from ._connection import Check, Connection, with_timeout
from ._proxy import ProxyError, forward_proxy

DEFAULT_URL = "http://127.0.0.1:7420"
DESCRIBE_PATH = "/ruche.v1.CoordinatorService/Describe"

_MAX_IDLE = 64
# A long poll and a frozen node are both silent. A probe on a second connection tells them apart.
_PROBE_AFTER = 2.0
_PROBE_TIMEOUT = 2.0
# The issuer of the certificate that a node serves until it has its cluster's CA.
_PLACEHOLDER_CA = b"ruche node in no cluster"


class Endpoint:
    def __init__(self, text: str, tls: Callable[[], ssl.SSLContext]) -> None:
        self.url = complete_url(text)
        self._parts = parts = urlsplit(self.url)
        self.is_loopback = _is_loopback(parts.hostname)
        # Set once a handshake has succeeded here.
        self.reached = False
        self._proxy = None if self.is_loopback else forward_proxy(parts)
        self.last_reply = time.monotonic()
        self._tls = tls
        self._lock = threading.Lock()
        self._idle: list[Connection] = []
        self._closed = False
        self._probing = threading.Lock()
        self._probe_failed_at = float("-inf")

    def dial(self) -> Connection:
        if self._parts.scheme != "https":
            return Connection(self._parts, None)
        with contextlib.suppress(ssl.SSLCertVerificationError):
            return Connection(self._parts, self._tls(), self._proxy)
        if self._has_placeholder_certificate():
            raise ConnectionError("the node has yet to form or join a cluster, and its log says why")
        # The node may have joined since the first try. If not, this raises the same error.
        return Connection(self._parts, self._tls(), self._proxy)

    def _has_placeholder_certificate(self) -> bool:
        """ssl does not show a certificate that it has refused, so this connects with no check, and sends nothing."""
        unchecked = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        unchecked.check_hostname, unchecked.verify_mode = False, ssl.CERT_NONE
        with contextlib.closing(Connection(self._parts, unchecked, self._proxy)) as connection:
            return _PLACEHOLDER_CA in connection.certificate()

    def take_idle(self) -> Connection | None:
        while True:
            with self._lock:
                if not self._idle:
                    return None
                connection = self._idle.pop()
            if connection.is_usable():
                return connection
            connection.close()

    def put_idle(self, connection: Connection) -> None:
        """Returns a connection that has just had a reply to the idle pool."""
        self.last_reply = time.monotonic()
        with self._lock:
            if not self._closed and len(self._idle) < _MAX_IDLE:
                self._idle.append(connection)
                return
        connection.close()

    def check_alive(self, since: float, check: Check) -> None:
        """Raises if the node has failed a probe since a call was sent. Waiting calls share one probe."""
        if time.monotonic() - max(since, self.last_reply) > _PROBE_AFTER and self._probing.acquire(blocking=False):
            try:
                self._probe(check)
            finally:
                self._probing.release()
        if self._probe_failed_at > since:
            raise TimeoutError("the node has stopped answering")

    def _probe(self, check: Check) -> None:
        try:
            pooled = self.take_idle()
            connection = pooled or self.dial()
            connection.post(DESCRIBE_PATH, b"{}", "", with_timeout(_PROBE_TIMEOUT, check))
        except ProxyError:
            # A proxy that answers will also tell the waiting calls if their node has gone.
            self.last_reply = time.monotonic()
            return
        except OSError:
            self._probe_failed_at = time.monotonic()
            self._drop_idle()
            return
        self.last_reply = time.monotonic()
        if pooled:
            self.put_idle(connection)
        else:
            # It has had no handshake, so it may lead to another cluster and must not be reused.
            connection.close()

    def _drop_idle(self) -> None:
        with self._lock:
            idle, self._idle = self._idle, []
        for connection in idle:
            connection.close()

    def close(self) -> None:
        self._closed = True
        self._drop_idle()

    def after_fork(self) -> None:
        self._lock, self._probing = threading.Lock(), threading.Lock()
        while self._idle:
            self._idle.pop().close_after_fork()


def complete_url(text: str) -> str:
    """Also accepts host:port, which means http on loopback and https elsewhere, as nodes serve."""
    try:
        url = _add_scheme(text.strip().rstrip("/"))
        parts = urlsplit(url)
        valid = parts.scheme in ("http", "https") and parts.hostname and parts.port != 0
    except ValueError:
        valid = False
    if not valid or not re.fullmatch(r"[!-~]+", url):
        raise ValueError(f"endpoint {text!r} is not a URL such as {DEFAULT_URL}")
    return url


def is_plaintext(url: str) -> bool:
    """Reports whether a token that is sent to this URL would cross a network unencrypted."""
    parts = urlsplit(complete_url(url))
    return parts.scheme == "http" and not _is_loopback(parts.hostname)


def _add_scheme(url: str) -> str:
    if "://" in url:
        return url
    bare = urlsplit(f"//{url}")
    if not bare.port:
        return url
    return ("http://" if _is_loopback(bare.hostname) else "https://") + url


def _is_loopback(host: str | None) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host or "").is_loopback
    except ValueError:
        return False
