"""The certificates that a client trusts, which follow its CA file and the rotations of the cluster's CA."""

import contextlib
import hashlib
import os
import ssl
import threading
from collections.abc import Sequence

from ._codec import Json


class Trust:
    def __init__(self, path: str, saved: str = "") -> None:
        """Trusts the file, or else the saved certificates, or else the system's authorities."""
        self.path = path
        self.has_own_ca = bool(path or saved)
        self._lock = threading.Lock()
        # Maps the hash of each CA that has been replaced to its successor, in DER.
        self._successors: dict[str, bytes] = {}
        self._file_version: tuple[int, int, int] | None = None
        self._context: ssl.SSLContext | None = None
        if path:
            try:
                self._read(path)
            except OSError as error:
                raise ValueError(f"the CA {path!r} is not a readable file of PEM certificates: {error}") from error
        elif saved:
            try:
                self._use(ssl.create_default_context(cadata=saved))
            except (ssl.SSLError, TypeError) as error:
                raise ValueError(f"the CA in the saved context is not PEM certificates: {error}") from error

    def context(self) -> ssl.SSLContext:
        """Returns the settings for a new connection. While the file is missing or damaged, its last content counts."""
        with self._lock:
            if self.path and os.path.isfile(self.path):
                with contextlib.suppress(OSError):
                    self._read(self.path)
            if self._context is None:
                self._context = ssl.create_default_context()
            return self._context

    def follow(self, rotations: Sequence[Json]) -> None:
        """Takes the rotations that a node has listed, over a connection that this trust has verified."""
        with self._lock:
            unknown = [each for each in rotations if each["replacedHash"] not in self._successors]
            if self.has_own_ca and self._context and unknown:
                for each in unknown:
                    self._successors[each["replacedHash"]] = ssl.PEM_cert_to_DER_cert(each["certificate"])
                self._use(self._context)

    def after_fork(self) -> None:
        self._lock = threading.Lock()

    def _read(self, path: str) -> None:
        stat = os.stat(path)
        version = (stat.st_ino, stat.st_mtime_ns, stat.st_size)
        if version != self._file_version:
            self._use(ssl.create_default_context(cafile=path))
            self._file_version = version

    def _use(self, context: ssl.SSLContext) -> None:
        """A context cannot forget a CA, so one that trusts a replaced CA is made again."""
        trusted = context.get_ca_certs(binary_form=True)
        latest = [self._latest(each) for each in trusted]
        self._context = context if latest == trusted else ssl.create_default_context(cadata=b"".join(latest))

    def _latest(self, certificate: bytes) -> bytes:
        for _ in self._successors:
            certificate = self._successors.get(hashlib.sha256(certificate).hexdigest(), certificate)
        return certificate
