"""The nodes that a client knows, the one that it is using, and how it reaches them."""

import contextlib
import functools
import logging
import ssl
import threading
import time
from collections.abc import Mapping, Sequence

from ._codec import Json
from ._connection import DIAL_TIMEOUT, Check, Connection, within
from ._endpoint import DESCRIBE_PATH, Endpoint
from ._errors import Error, NoCoordinatorError, refuse
from ._session import Ledger
from ._dial import Race

_CONTRACT = "ruche.v1"
_REQUIRED_FEATURES = ("call-replay",)
# How often a client that is on another node tries the coordinator again.
_FOLLOW_EVERY = 10.0
# Spaces out the questions to a node whose list is behind the replies that it forwards.
_ASK_EVERY = 0.1
_ROUND_PAUSE = 0.1
# Keeps a node's restart from being worth a warning.
_NOTICE_AFTER = 1.0


class Nodes:
    def __init__(self, urls: Sequence[str], ca: str | None, fixed: bool, ledger: Ledger) -> None:
        self._tls = functools.cache(lambda: ssl.create_default_context(cafile=ca))
        if ca:
            try:
                self._tls()
            except OSError as error:
                raise ValueError(f"the CA {ca!r} is not a readable file of PEM certificates: {error}") from error
        self.operations: dict[str, Json] = {}
        # A cluster never loses a feature, so a node that is behind cannot take one away.
        self.features: set[str] = set()
        self.described = 0.0
        self._fixed = fixed
        self._ledger = ledger
        self._lock = threading.Lock()
        self._endpoints = [Endpoint(url, self._tls) for url in urls]
        self._current = self._endpoints[0]
        self._named: dict[str, Endpoint] = {}
        # The URLs that are known to lead to this cluster from here, so that another cluster there has replaced it.
        self._ours = {endpoint.url for endpoint in self._endpoints}
        # The advertised URLs that led elsewhere, until the list of nodes changes.
        self._forgotten: set[str] = set()
        self._closed = False
        self._learned = 0
        self._following = False
        self._followed = (0, 0)
        self._follow_at = 0.0

    def all(self) -> list[Endpoint]:
        """Returns every endpoint, from the current one on, even if that has been dropped."""
        with self._lock:
            return [self._current, *self._others()]

    def _others(self) -> list[Endpoint]:
        if self._current not in self._endpoints:
            return self._endpoints
        at = self._endpoints.index(self._current)
        return self._endpoints[at + 1 :] + self._endpoints[:at]

    def leave(self, failed: Endpoint | None) -> None:
        """Moves on from an endpoint that failed, unless another caller already has."""
        with self._lock:
            if failed is self._current:
                self._current = next(iter(self._others()), failed)

    def connect(self, timeout: float) -> None:
        """Goes on trying while no node is up. The timeout does not cut a round of tries short."""
        start, said = time.monotonic(), False
        while True:
            try:
                endpoint, connection = self.reach_any(lambda: None)
            except NoCoordinatorError as error:
                waited = time.monotonic() - start
                # A node that is up and fails the TLS handshake shows a mistake in the settings.
                if waited >= timeout or isinstance(error.__cause__, ssl.SSLError):
                    raise
                if waited > _NOTICE_AFTER and not said:
                    logging.getLogger("ruche").warning("still trying, for up to %g s: %s", timeout, error.message)
                    said = True
                time.sleep(_ROUND_PAUSE)
            else:
                endpoint.keep(connection)
                return

    def reach_any(self, check: Check) -> tuple[Endpoint, Connection]:
        """Tries each endpoint once."""
        check()
        current = self._current
        connection = current.reuse()
        if connection:
            return current, connection
        endpoints = self.all()
        race = Race(endpoints, lambda endpoint: self.reach(endpoint, lambda: None))
        winner = race.run(check)
        if winner is None:
            raise _unreached({endpoint: race.failures[endpoint] for endpoint in endpoints})
        with self._lock:
            if self._current is endpoints[0]:
                self._current = winner[0]
        return winner

    def reach(self, endpoint: Endpoint, check: Check) -> Connection:
        """Returns a connection whose other end has shown itself to be of this cluster, and so may see the token."""
        return endpoint.reuse() or self._greet(endpoint, check)

    def _greet(self, endpoint: Endpoint, check: Check) -> Connection:
        """Only an address that is ours can refuse the client.

        Any other was heard of through a tunnel or a proxy, and may mean something else here.
        """
        try:
            return self._describe(endpoint, check)
        except Error as refusal:
            if refusal.reason == "NO_COORDINATOR" or endpoint.url in self._ours:
                raise
            self._forget(endpoint)
            raise ConnectionError(
                f"from here, this advertised address is not a node of this cluster ({refusal.reason})"
            ) from None

    def _forget(self, stranger: Endpoint) -> None:
        self.leave(stranger)
        with self._lock:
            self._forgotten.add(stranger.url)
            self._endpoints = [each for each in self._endpoints if each is not stranger]
            self._named = {name: each for name, each in self._named.items() if each is not stranger}

    def _describe(self, endpoint: Endpoint, check: Check) -> Connection:
        connection = endpoint.dial()
        try:
            self._accept(endpoint, connection.post(DESCRIBE_PATH, b"{}", "", within(DIAL_TIMEOUT, check)))
            if not connection.is_usable():
                # A proxy that allows one request for each connection.
                connection.close()
                connection = endpoint.dial()
        except BaseException:
            connection.close()
            raise
        return connection

    def _accept(self, endpoint: Endpoint, found: Json | Error) -> None:
        if isinstance(found, Error):
            raise found
        if found.get("contract") != _CONTRACT:
            raise refuse(
                "UNAVAILABLE_OPERATION",
                f"{endpoint.url} speaks contract {found.get('contract')!r}, and this client {_CONTRACT}; "
                "use a client that matches",
            )
        for feature in _REQUIRED_FEATURES:
            if feature not in found.get("features", ()):
                raise refuse("UNAVAILABLE_OPERATION", f"{endpoint.url} lacks the feature {feature}; upgrade it")
        self._ledger.bind(endpoint.url, found["header"])
        self._ours.add(endpoint.url)
        self._ledger.observe(found["header"])
        self.note_contract(found)
        if not self._fixed:
            self._learn(endpoint, found)

    def note_contract(self, found: Json) -> None:
        self.operations.update({each["name"]: each for each in found.get("operations", ())})
        self.features.update(found.get("features", ()))
        self.described = time.monotonic()

    def _learn(self, source: Endpoint, found: Json) -> None:
        with self._lock:
            membership = int(found["header"].get("membership", 0))
            if self._closed or membership < self._learned:
                return
            if membership > self._learned:
                self._forgotten.clear()
            advertised = {node["url"] for node in found.get("endpoints", ())}
            # A client that reached a node at its advertised address sees the network as the nodes do.
            if source.url in advertised:
                self._ours |= advertised
            self._learned, before, self._named = membership, self._named, {}
            for node in found.get("endpoints", ()):
                try:
                    endpoint = Endpoint(node["url"], self._tls)
                except ValueError:
                    continue
                # A loopback address means nothing to a client that heard of it from another machine.
                if endpoint.url in self._forgotten or (endpoint.is_loopback and not source.is_loopback):
                    continue
                known = next((each for each in self._endpoints if each.url == endpoint.url), None)
                if not known:
                    self._endpoints.append(endpoint)
                self._named[node["node"]] = known or endpoint
            # A call would only wait at an address that no node advertises any more.
            for gone in set(before.values()) - set(self._named.values()) if self._named else ():
                self._endpoints.remove(gone)
                if gone is not self._current:
                    gone.close()

    def follow(self) -> None:
        """Learns of new nodes and moves to the coordinator, in the background: any node will do meanwhile."""
        seen = (self._ledger.epoch, self._ledger.membership)
        with self._lock:
            settled = self._learned >= seen[1] and self._named.get(self._ledger.coordinator) is self._current
            tried = seen == self._followed and time.monotonic() < self._follow_at
            if self._fixed or self._following or settled or tried:
                return
            gap = _ASK_EVERY if self._learned < seen[1] else _FOLLOW_EVERY
            self._following, self._followed, self._follow_at = True, seen, time.monotonic() + gap
        try:
            threading.Thread(target=self._catch_up, name="ruche-follow", daemon=True).start()
        except RuntimeError:
            # The interpreter is shutting down, and the caller still needs its reply.
            self._following = False

    def _catch_up(self) -> None:
        # A node that fails here fails its calls too, and they move on.
        with contextlib.suppress(OSError, Error):
            current = self._current
            if self._learned < self._ledger.membership or self._ledger.coordinator not in self._named:
                current.keep(self._greet(current, lambda: None))
            coordinator = self._named.get(self._ledger.coordinator, current)
            if coordinator is not current:
                coordinator.keep(self._greet(coordinator, lambda: None))
                with self._lock:
                    self._current = coordinator
        self._following = False

    def close(self) -> None:
        self._closed = True
        for endpoint in self.all():
            endpoint.close()

    def after_fork(self) -> None:
        self._lock, self._following = threading.Lock(), False
        for endpoint in self.all():
            endpoint.after_fork()


def _unreached(failures: Mapping[Endpoint, Exception]) -> Exception:
    """Returns a refusal that one of the endpoints gave, or else says how each failed."""
    for failure in failures.values():
        if not isinstance(failure, OSError | NoCoordinatorError):
            return failure
    accounts = "; ".join(f"{endpoint.url}: {failure}" for endpoint, failure in failures.items())
    summary = refuse(
        "NO_COORDINATOR",
        f"no node answered ({accounts}); check that the cluster is running and that the endpoints are right",
    )
    summary.__cause__ = next((each for each in failures.values() if _is_tls_mistake(each)), None)
    return summary


def _is_tls_mistake(failure: Exception) -> bool:
    """Leaves out a handshake that only broke off, as it does at a proxy whose node is not up yet."""
    not_tls = isinstance(failure, ssl.SSLError) and failure.reason == "WRONG_VERSION_NUMBER"
    return not_tls or isinstance(failure, ssl.SSLCertVerificationError)
