"""One request, across all its attempts."""

import contextlib
import itertools
import math
import random
import time
from collections.abc import Callable, Iterator, Mapping

from ._caller import CallerGone, check_caller, interrupted_by, shielded, undo_if_cancelled
from ._codec import Json, dump, duration, json_name, seconds_of
from ._connection import Check, Connection, with_timeout
from ._core import Core
from ._endpoint import Endpoint
from ._errors import Error, cause_of_unknown, is_decision, is_from_node, is_transient, needs_level_2, refuse, unknown
from ._holding import Holdings
from ._pool import leave_pool, turn_to_connect, turn_to_wait
from ._proxy import ProxyError
from ._steps import Finish, request_of
from ._tracing import trace_send

# The wait of each call in a loop that waits indefinitely.
LONG_POLL = 30.0

_MIN_BACKOFF = 0.005
_MAX_BACKOFF = 0.25
# Longer than a node's own wait for an election. The caller then gets that node's definite refusal, not an unknown
# outcome.
_MIN_REPLY_TIMEOUT = 4.0
_TURN_TIMEOUT = 0.5
# Thousands of long polls that woke as often as that would take the GIL from renewals.
_LONG_POLL_TURN_TIMEOUT = 10.0
_MAX_REQUEST_BYTES = 4 << 20
# How long a client caches the fact that the cluster lacks a feature.
_FEATURE_CACHE_TTL = 10.0
# How long a send waits to learn its job's trace. A silent node adds up to 0.2 seconds.
_TRACE_LOOKUP_TIMEOUT = 0.8
# These commands give their caller something that it must give back.
_ACQUIRING = ("Take", "Claim", "OpenLease")

# A separate generator, so that a program that has seeded the global one keeps its sequence.
_jitter = random.SystemRandom()


class _Cancelled(Exception):
    """The client was closed, or the caller has stopped waiting."""


def call(core: Core, operation: str, request: Json, cancelled: Callable[[], bool] = lambda: False) -> Json:
    """Sends a request until it has an outcome. If it names a lease, that lease tracks the fences in the reply."""
    if operation not in core.nodes.operations:
        _refresh_features(core)
    if operation not in ("Send", "Commit"):
        return _call(core, operation, request, cancelled)
    return trace_send(
        request,
        lambda traced: _call(core, operation, traced, cancelled),
        lambda: supports(core, "tracing", cancelled),
        lambda job: _trace_headers(core, job),
    )


def _call(core: Core, operation: str, request: Json, cancelled: Callable[[], bool]) -> Json:
    pending = Call(core, operation, request, cancelled)
    if operation not in (*_ACQUIRING, "Commit"):
        return pending.run()
    holdings = core.leases.get(int(pending.meta.get("leaseId", 0)))
    with holdings.track_call() if holdings else contextlib.nullcontext(list[int]()) as fences:
        reply = pending.run()
        acquired = _fences_in(reply)
        new = {fence: each for fence, each in acquired.items() if not (holdings and holdings.may_hold(fence))}
        fences += acquired
    # With an idempotency key, the caller can ask for the same reply again.
    if "idempotencyKey" not in pending.meta:
        if operation == "OpenLease":
            undo_if_cancelled(lambda: call(core, "CloseLease", {"meta": {"leaseId": reply["lease"]["id"]}}))
        elif new:
            undo_if_cancelled(lambda: _abandon(core, holdings, new))
    return reply


def _fences_in(reply: Json) -> dict[int, int]:
    """Maps each fence that a reply gives to its delivery, or to 0 for a claim."""
    parts = [reply, *(each.get("take") or each.get("claim") or {} for each in reply.get("results", ()))]
    held = [each for part in parts for each in part.get("deliveries", [part]) if "fence" in each]
    return {int(each["fence"]): int(each.get("id", 0)) for each in held}


def _abandon(core: Core, holdings: Holdings | None, held: Mapping[int, int]) -> None:
    for fence, delivery_id in held.items():
        if holdings:
            holdings.abandon(fence)
        hand_back(core, fence, delivery_id)


def hand_back(core: Core, fence: int, delivery_id: int, cancelled: Callable[[], bool] = lambda: False) -> None:
    """Frees a task, or a claim if delivery_id is 0. If this fails, a renewal or the end of the lease frees it."""
    with contextlib.suppress(Error):
        if delivery_id:
            call(core, "Finish", request_of(Finish(delivery_id, fence, outcome="handed_back")), cancelled)
        else:
            call(core, "Release", {"fence": fence}, cancelled)


def _trace_headers(core: Core, job: str) -> Json:
    deadline = time.monotonic() + _TRACE_LOOKUP_TIMEOUT
    try:
        reply = call(core, "GetJob", {"job": job}, lambda: time.monotonic() > deadline)
    except Error:
        return {}
    return dict(reply["job"].get("traceHeaders", {}))


def call_until_answered(core: Core, operation: str, request: Json, cancelled: Callable[[], bool]) -> Json:
    """Ignores the client's timeout. It is for a command that a second call could apply again."""
    pending = Call(core, operation, request, cancelled)
    pending.timeout = math.inf
    return pending.run()


def supports(core: Core, feature: str, cancelled: Callable[[], bool] = lambda: False) -> bool:
    """Uses the features listed when the client connected. While one is missing, it periodically asks again."""
    if feature not in core.nodes.features and time.monotonic() - core.nodes.described > _FEATURE_CACHE_TTL:
        _refresh_features(core, cancelled)
    return feature in core.nodes.features


def require(core: Core, feature: str, what: str, cancelled: Callable[[], bool] = lambda: False) -> None:
    """Refuses what the cluster cannot do yet. It asks first, since the level may have been raised a moment ago."""
    if feature not in core.nodes.features:
        _refresh_features(core, cancelled)
    if feature not in core.nodes.features:
        raise needs_level_2(what)


def _refresh_features(core: Core, cancelled: Callable[[], bool] = lambda: False) -> None:
    """Lets a running program notice an upgrade."""
    core.nodes.note_contract(Call(core, "Describe", {}, cancelled).run())


def waits(seconds: float) -> Iterator[float]:
    """Splits a wait of any length into one or more waits that a node accepts."""
    deadline = time.monotonic() + seconds
    left = seconds
    while left > LONG_POLL:
        yield LONG_POLL
        left = deadline - time.monotonic()
    yield max(left, 0)


def backoff(attempt: int) -> None:
    """Sleeps before a retry, with jitter so that callers that failed together do not retry together."""
    limit = min(_MIN_BACKOFF * 2 ** min(attempt, 10), _MAX_BACKOFF)
    time.sleep(_jitter.uniform(limit / 2, limit))


class Call:
    def __init__(self, core: Core, operation: str, request: Json, cancelled: Callable[[], bool]) -> None:
        found = core.nodes.operations.get(operation)
        if found is None or found["kind"] == "stream":
            raise refuse(
                "UNAVAILABLE_OPERATION",
                f"there is no operation {operation!r} with one reply; Describe lists those at this feature level",
            )
        self.meta = {json_name(name): value for name, value in (request.get("meta") or {}).items() if value}
        # How long it keeps trying, in addition to its wait.
        self.timeout = core.timeout
        self._core = core
        self._path = found["path"]
        self._request = request
        self._cancelled = cancelled
        # Set if the request must apply at most once.
        self._is_command = found["kind"] == "command" and operation != "RenewLease"
        self._acquires = operation in _ACQUIRING
        self._accepts_stale = operation == "Describe" or bool(request.get("stale"))
        self._pinned = int(self.meta.get("epoch", 0)) != 0
        if not self._pinned:
            self.meta.pop("epoch", None)
        self._wait = 0.0
        # The node explains what is wrong with a wait that is not a duration.
        with contextlib.suppress(ValueError):
            self._wait = max(seconds_of(str(request.get("wait") or "")), 0.0)
        self._start = time.monotonic()
        self._id: Json | None = None
        # Set once an attempt may have applied. After that, only a decision by the state machine shows the outcome.
        self._may_have_applied = False

    def run(self) -> Json:
        if self._is_command and "call" not in self.meta:
            self._id = self._core.session.begin()
        if self._wait:
            leave_pool()
        try:
            return self._run_for_caller()
        except _Cancelled:
            stopped = refuse("CALL_CANCELLED", "the caller stopped waiting")
            raise self._give_up(refuse("CLOSED", "the client was closed") if self._core.closed else stopped) from None
        finally:
            if self._id:
                self._core.session.settle(self._id)

    def _run_for_caller(self) -> Json:
        try:
            return self._retry()
        except CallerGone:
            if not self._acquires or not self._may_have_applied:
                raise
        # The same call with no wait either replays what the dropped one acquired, or keeps it from acquiring anything.
        if self._wait:
            self._request, self._wait = {**self._request, "wait": None}, 0.0
        self._start = time.monotonic()
        with shielded():
            return self._retry()

    def once(self, endpoint: Endpoint) -> Json | Error:
        """Makes one attempt, at this endpoint."""
        try:
            payload = self._encode()
            return self._attempt(endpoint, self._core.nodes.reach(endpoint, self._check), payload)
        except Error as refusal:
            return refusal
        except (OSError, _Cancelled) as error:
            return refuse("NO_COORDINATOR", f"{endpoint.url} did not answer: {error}")

    def _retry(self) -> Json:
        attempts = itertools.count()
        while True:
            attempt = next(attempts)
            with self._turn() as has_turn:
                via, answer = self._attempt_anywhere() if has_turn else (None, self._no_turn())
            if not isinstance(answer, Error):
                return answer
            if is_transient(answer):
                leave_pool()
            if not self._prepare_retry(answer, via):
                # A node that refused the connection has decided nothing about the command. Nor has a proxy.
                raise answer if via and is_from_node(answer) and is_decision(answer) else self._give_up(answer)
            if time.monotonic() - self._start - self._wait > self.timeout:
                raise self._give_up(answer)
            if answer.reason != "STALE_EPOCH" or attempt > 0:
                backoff(attempt)

    def _turn(self) -> contextlib.AbstractContextManager[bool]:
        left = self._wait_left()
        if left:
            return turn_to_wait(min(left, _LONG_POLL_TURN_TIMEOUT))
        return turn_to_connect(_LONG_POLL_TURN_TIMEOUT if self._wait else _TURN_TIMEOUT)

    def _wait_left(self) -> float:
        return max(self._wait - (time.monotonic() - self._start), 0)

    def _no_turn(self) -> Error:
        self._check()
        return refuse("NO_COORDINATOR", "the cluster has yet to answer this client's earlier calls; try again")

    def _attempt_anywhere(self) -> tuple[Endpoint | None, Json | Error]:
        try:
            via, connection = self._core.nodes.reach_any(self._check)
        except Error as refusal:
            return None, refusal
        try:
            payload = self._encode()
        except Error as refusal:
            via.put_idle(connection)
            raise self._give_up(refusal) from None
        return via, self._attempt(via, connection, payload)

    def _attempt(self, via: Endpoint, connection: Connection, payload: bytes) -> Json | Error:
        sent = time.monotonic()

        def check() -> None:
            self._check()
            via.check_alive(sent, self._check)

        reply_timeout = self._wait + max(self._core.timeout, _MIN_REPLY_TIMEOUT)
        try:
            answer = self._post(connection, payload, with_timeout(reply_timeout, check))
        except ProxyError as error:
            if error.status != 413:
                # A proxy may give any other status after it has passed the request on.
                return unknown(f"{via.url}: {error}")
            advice = "raise the proxy's limit (client_max_body_size in nginx), or send the data as an attachment"
            return refuse("TOO_LARGE", f"{via.url}: {error}; the request has {len(payload)} bytes, so {advice}")
        except OSError as error:
            return unknown(f"{via.url} took the call and did not answer ({error})")
        except (_Cancelled, CallerGone):
            self._may_have_applied = self._is_command
            raise
        via.put_idle(connection)
        header = answer.detail.get("header", {}) if isinstance(answer, Error) else answer["header"]
        decided = not isinstance(answer, Error) or is_decision(answer)
        if not self._core.observe(header) and decided and not self._accepts_stale:
            return unknown(f"{via.url} answered from epoch {header.get('epoch', 0)}, which has ended")
        return answer

    def _post(self, connection: Connection, payload: bytes, check: Check) -> Json | Error:
        try:
            with interrupted_by(connection.interrupt):
                return connection.post(self._path, payload, self._core.token, check)
        except (OSError, CallerGone):
            connection.close()
            # An interruption is no failure of the node's.
            check_caller()
            raise

    def _check(self) -> None:
        check_caller()
        if self._core.closed or self._cancelled():
            raise _Cancelled

    def _encode(self) -> bytes:
        """Adds the client's part of meta. The caller's request is never changed."""
        meta: Json = {"clusterId": self._core.session.cluster_id, "swarm": self._core.swarm, "call": self._id}
        if not self._accepts_stale:
            meta["epoch"] = self._core.session.epoch
        request = {**self._request, "meta": meta | self.meta}
        if self._wait:
            request["wait"] = duration(self._wait_left())
        try:
            payload = dump(request)
        except (TypeError, ValueError) as error:
            raise refuse(
                "INVALID", f"the request cannot be encoded ({error}); send text as UTF-8, and other bytes as base64"
            ) from None
        if len(payload) > _MAX_REQUEST_BYTES:
            raise refuse("TOO_LARGE", f"the request is over the limit of {_MAX_REQUEST_BYTES} bytes; split it")
        return payload

    def _prepare_retry(self, refusal: Error, via: Endpoint | None) -> bool:
        """Reports whether to retry, and if so prepares the next attempt. via is None if no node was reached."""
        match refusal.reason:
            case "OUTCOME_UNKNOWN" | "NO_COORDINATOR":
                self._may_have_applied |= self._is_command and refusal.reason == "OUTCOME_UNKNOWN"
                self._core.nodes.fail_over(via)
                return True
            case "OVERLOADED" | "CALL_CANCELLED":
                # This caller did not cancel, so the cancellation came from a forwarding node.
                return True
            case "STALE_EPOCH":
                return not self._pinned
            case "CALL_FORGOTTEN" if self._id and (not self._may_have_applied or "idempotencyKey" in self.meta):
                # A new id is safe if nothing can have applied under the old one, or with an idempotency key.
                self._core.session.settle(self._id)
                self._id = self._core.session.begin()
                return True
        return False

    def _give_up(self, last: Error) -> Error:
        """Returns the last failure, or OUTCOME_UNKNOWN if an earlier attempt may have applied."""
        if last.reason == "UNAUTHENTICATED" and not self._core.token:
            advice = "pass agent= with a name that `ruche agent add` has saved, or token=, or set RUCHE_TOKEN"
            last = refuse(last.reason, f"the client has no token; {advice}", detail=last.detail)
        if last.reason != "OUTCOME_UNKNOWN":
            return unknown(f'one attempt got no answer, and the last got "{last}"') if self._may_have_applied else last
        if self._is_command:
            return last
        return refuse("NO_COORDINATOR", f"no answer came from the coordinator ({cause_of_unknown(last)}); try again")
