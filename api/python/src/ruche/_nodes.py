"""The nodes that a client knows, the one that it is using, and how it reaches them."""

import contextlib
import logging
import ssl
import threading
import time
from collections.abc import Mapping, Sequence

from ._caller import check_caller
from ._codec import Json
from ._connection import DIAL_TIMEOUT, Check, Connection, with_timeout
from ._dial import ParallelDial
from ._endpoint import DESCRIBE_PATH, Endpoint
from ._errors import Error, NoCoordinatorError, refuse
from ._proxy import ProxyError
from ._session import Session
from ._trust import Trust

_CONTRACT = "ruche.v1"
_REQUIRED_FEATURES = ("call-replay",)
# How often a client that is on another node tries the coordinator again.
_REFRESH_INTERVAL = 10.0
# Rate-limits refreshes while a node's list is behind the replies that it forwards.
_MIN_REFRESH_GAP = 0.1
_ROUND_DELAY = 0.1
# Long enough that a node's restart produces no warning.
_NOTICE_AFTER = 1.0


class Nodes:
    def __init__(self, urls: Sequence[str], trust: Trust, fixed: bool, session: Session) -> None:
        self._trust = trust
        self._tls = self._trust.context
        self.operations: dict[str, Json] = {}
        # It only grows: a cluster never loses a feature, and a lagging node may report too few.
        self.features: set[str] = set()
        self.described = 0.0
        self._fixed = fixed
        self._session = session
        self._lock = threading.Lock()
        self._endpoints = [Endpoint(url, self._tls) for url in urls]
        self._current = self._endpoints[0]
        self._by_name: dict[str, Endpoint] = {}
        # The URLs that were configured, or are known to reach this cluster from this machine. If another cluster
        # answers at one, this cluster has been replaced.
        self._confirmed = {endpoint.url for endpoint in self._endpoints}
        # The advertised URLs that did not reach this cluster, until the list of nodes changes.
        self._forgotten: set[str] = set()
        self._closed = False
        self._membership = 0
        self._following = False
        self._followed = (0, 0)
        self._follow_at = 0.0

    def all(self) -> list[Endpoint]:
        """Returns every endpoint. The current one comes first, even if it has been dropped from the list."""
        with self._lock:
            return [self._current, *self._others()]

    def _others(self) -> list[Endpoint]:
        if self._current not in self._endpoints:
            return self._endpoints
        at = self._endpoints.index(self._current)
        return self._endpoints[at + 1 :] + self._endpoints[:at]

    def renewal_targets(self, unanswered: int) -> list[Endpoint]:
        """Returns where to send a renewal after this many unanswered ones.

        Through a proxy or a tunnel, the addresses that have never answered may all be out of reach. So they take their
        turns beside those that have, and never in their place.
        """
        endpoints = self.all()
        reached = [each for each in endpoints if each.reached]
        others = [each for each in endpoints if each not in reached]
        targets = [reached[unanswered % len(reached)]] if reached else []
        return [*targets, others[(unanswered - 1) % len(others)]] if others and unanswered else targets

    def fail_over(self, failed: Endpoint | None) -> None:
        """Switches to the next endpoint after a failure, unless another caller has already switched."""
        with self._lock:
            if failed is self._current:
                self._current = next(iter(self._others()), failed)

    def connect(self, timeout: float) -> None:
        """Keeps trying while no node is up. The timeout does not cut a round of tries short."""
        start, warned = time.monotonic(), False
        while True:
            try:
                endpoint, connection = self.reach_any(check_caller)
            except NoCoordinatorError as error:
                waited = time.monotonic() - start
                if waited >= timeout or _is_misconfigured(error.__cause__):
                    raise
                if waited > _NOTICE_AFTER and not warned:
                    logging.getLogger("ruche").warning("still trying, for up to %g s: %s", timeout, error.message)
                    warned = True
                time.sleep(_ROUND_DELAY)
            else:
                endpoint.put_idle(connection)
                return

    def reach_any(self, check: Check) -> tuple[Endpoint, Connection]:
        """Tries each endpoint once."""
        check()
        current = self._current
        connection = current.take_idle()
        if connection:
            return current, connection
        endpoints = self.all()
        dials = ParallelDial(endpoints, lambda endpoint: self.reach(endpoint, lambda: None))
        winner = dials.run(check)
        if winner is None:
            raise _dial_error({endpoint: dials.failures[endpoint] for endpoint in endpoints})
        with self._lock:
            if self._current is endpoints[0]:
                self._current = winner[0]
        return winner

    def reach(self, endpoint: Endpoint, check: Check) -> Connection:
        """Returns a connection to a node that has shown that it belongs to this cluster, and so may see the token."""
        return endpoint.take_idle() or self._verify_endpoint(endpoint, check)

    def _verify_endpoint(self, endpoint: Endpoint, check: Check) -> Connection:
        """Does the handshake, and raises a refusal only from a confirmed endpoint.

        Any other address was learned through a tunnel or a proxy, and may reach an unrelated server from here.
        """
        try:
            return self._handshake(endpoint, check)
        except Error as refusal:
            if refusal.reason == "NO_COORDINATOR" or endpoint.url in self._confirmed:
                raise
            why = refusal.reason
        except ProxyError as error:
            if not error.is_permanent or endpoint.url in self._confirmed:
                raise
            why = str(error)
        self._forget(endpoint)
        raise ConnectionError(f"from here, this advertised address is not a node of this cluster ({why})")

    def _forget(self, foreign: Endpoint) -> None:
        self.fail_over(foreign)
        with self._lock:
            self._forgotten.add(foreign.url)
            self._endpoints = [each for each in self._endpoints if each is not foreign]
            self._by_name = {name: each for name, each in self._by_name.items() if each is not foreign}

    def _handshake(self, endpoint: Endpoint, check: Check) -> Connection:
        connection = endpoint.dial()
        try:
            self._accept(endpoint, connection.post(DESCRIBE_PATH, b"{}", "", with_timeout(DIAL_TIMEOUT, check)))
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
        self._session.bind(endpoint.url, found["header"])
        self._confirmed.add(endpoint.url)
        endpoint.reached = True
        self._session.observe(found["header"])
        self.note_contract(found)
        if endpoint.url.startswith("https:"):
            self._trust.follow(found.get("caRotations", ()))
        # With fixed endpoints, the client takes no address, but must not ask again for what it has heard.
        self._learn(endpoint, found | {"endpoints": ()} if self._fixed else found)

    def note_contract(self, found: Json) -> None:
        self.operations.update({each["name"]: each for each in found.get("operations", ())})
        self.features.update(found.get("features", ()))
        self.described = time.monotonic()

    def _learn(self, source: Endpoint, found: Json) -> None:
        with self._lock:
            membership = int(found["header"].get("membership", 0))
            if self._closed or membership < self._membership:
                return
            if membership > self._membership:
                self._forgotten.clear()
            advertised = {node["url"] for node in found.get("endpoints", ())}
            # A client that reached a node at its advertised address sees the network as the nodes do.
            if source.url in advertised:
                self._confirmed |= advertised
            self._membership, before, self._by_name = membership, self._by_name, {}
            for node in found.get("endpoints", ()):
                try:
                    endpoint = Endpoint(node["url"], self._tls)
                except ValueError:
                    continue
                # A loopback address that came from another machine is useless here.
                if endpoint.url in self._forgotten or (endpoint.is_loopback and not source.is_loopback):
                    continue
                known = next((each for each in self._endpoints if each.url == endpoint.url), None)
                if not known:
                    self._endpoints.append(endpoint)
                self._by_name[node["node"]] = known or endpoint
            # A call would only time out at an address that no node advertises any more.
            for gone in set(before.values()) - set(self._by_name.values()) if self._by_name else ():
                self._endpoints.remove(gone)
                if gone is not self._current:
                    gone.close()

    def follow(self) -> None:
        """Learns of new nodes and CAs, and moves to the coordinator, in the background. Nodes forward meanwhile."""
        seen = (self._session.epoch, self._session.membership)
        with self._lock:
            in_place = self._fixed or self._by_name.get(self._session.coordinator) is self._current
            up_to_date = in_place and self._membership >= seen[1]
            tried = seen == self._followed and time.monotonic() < self._follow_at
            if (self._fixed and not self._trust.has_own_ca) or self._following or up_to_date or tried:
                return
            gap = _MIN_REFRESH_GAP if self._membership < seen[1] else _REFRESH_INTERVAL
            self._following, self._followed, self._follow_at = True, seen, time.monotonic() + gap
        try:
            threading.Thread(target=self._catch_up, name="ruche-follow", daemon=True).start()
        except RuntimeError:
            # The interpreter is shutting down, and the caller still needs its reply.
            self._following = False

    def _catch_up(self) -> None:
        # The error can be ignored: calls to this node will fail too, and they fail over.
        with contextlib.suppress(OSError, Error):
            current = self._current
            if self._membership < self._session.membership or self._session.coordinator not in self._by_name:
                current.put_idle(self._verify_endpoint(current, lambda: None))
            coordinator = self._by_name.get(self._session.coordinator, current)
            if coordinator is not current:
                coordinator.put_idle(self._verify_endpoint(coordinator, lambda: None))
                with self._lock:
                    self._current = coordinator
        self._following = False

    def close(self) -> None:
        self._closed = True
        for endpoint in self.all():
            endpoint.close()

    def after_fork(self) -> None:
        self._lock, self._following = threading.Lock(), False
        self._trust.after_fork()
        for endpoint in self.all():
            endpoint.after_fork()


def _dial_error(failures: Mapping[Endpoint, Exception]) -> Exception:
    """Returns a refusal that one of the endpoints gave, or else says how each failed."""
    for failure in failures.values():
        if not isinstance(failure, OSError | NoCoordinatorError):
            return failure
    details = "; ".join(f"{endpoint.url}: {failure}" for endpoint, failure in failures.items())
    summary = refuse(
        "NO_COORDINATOR",
        f"no node answered ({details}); check that the cluster is running and that the endpoints are right",
    )
    summary.__cause__ = next((each for each in failures.values() if _is_misconfigured(each)), None)
    return summary


def is_other_cluster(error: Error) -> bool:
    """Reports whether a client could not connect because the endpoints belong to another cluster than it expects."""
    return error.reason == "CLUSTER_CHANGED" or isinstance(error.__cause__, ssl.SSLCertVerificationError)


def _is_misconfigured(failure: BaseException | None) -> bool:
    """Reports whether waiting would not help. A TLS handshake that was only interrupted does not count."""
    if isinstance(failure, ProxyError):
        return failure.is_permanent
    not_tls = isinstance(failure, ssl.SSLError) and failure.reason == "WRONG_VERSION_NUMBER"
    return not_tls or isinstance(failure, ssl.SSLCertVerificationError)
