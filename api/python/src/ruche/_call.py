"""One request, across all its attempts."""

import contextlib
import itertools
import random
import time
from collections.abc import Callable, Iterator

from ._codec import Json, dump, duration, json_name, seconds_of
from ._connection import Connection, within
from ._endpoint import Endpoint
from ._errors import Error, is_outcome, refuse, unknown
from ._core import Link

# The wait of each call of a loop that waits for ever.
LONG_WAIT = 30.0

_FIRST_PAUSE = 0.005
_LAST_PAUSE = 0.25
# Outlasts a node's own wait for an election, whose refusal is worth more than an unknown outcome.
_LEAST_PATIENCE = 4.0
_MOST_REQUEST_BYTES = 4 << 20
# How long a client believes that the cluster lacks a feature.
_FEATURES_LAST = 10.0

# It leaves alone the sequence of a program that has seeded the global generator.
_jitter = random.SystemRandom()


class _Abandoned(Exception):
    """The client was closed, or the caller has stopped waiting."""


def call(link: Link, operation: str, request: Json, cancelled: Callable[[], bool] = lambda: False) -> Json:
    """Sends a request until it has an outcome, and tells the lease that it names of the fences that it brings."""
    if operation not in link.nodes.operations:
        _describe(link)
    this = Call(link, operation, request, cancelled)
    holdings = link.leases.get(int(this.meta.get("leaseId", 0)))
    if holdings is None or operation not in ("Take", "Claim", "Commit"):
        return this.run()
    with holdings.taking() as brought:
        reply = this.run()
        results = reply.get("results", ())
        for part in [reply, *(each.get("take") or each.get("claim") or {} for each in results)]:
            brought += [int(each["fence"]) for each in part.get("deliveries", [part]) if "fence" in each]
    return reply


def supports(link: Link, feature: str) -> bool:
    """Goes by what the client heard as it connected. While a feature is missing, it asks again now and then."""
    if feature not in link.nodes.features and time.monotonic() - link.nodes.described > _FEATURES_LAST:
        _describe(link)
    return feature in link.nodes.features


def _describe(link: Link) -> None:
    """Lets a running program notice an upgrade."""
    link.nodes.note_contract(Call(link, "Describe", {}, lambda: False).run())


def pages(link: Link, operation: str, request: Json, limit: int | None = 1000) -> Iterator[Json]:
    token = ""
    if limit:
        request = {**request, "limit": limit}
    while True:
        page = call(link, operation, {**request, "pageToken": token})
        yield page
        if not (token := page.get("nextPageToken", "")):
            return


def waits(seconds: float) -> Iterator[float]:
    """Splits a wait of any length into those that a node accepts. There is always one."""
    deadline = time.monotonic() + seconds
    while (left := deadline - time.monotonic()) > LONG_WAIT:
        yield LONG_WAIT
    yield max(left, 0)


def pause(attempt: int) -> None:
    """Backs off, with jitter so that callers who failed together do not return together."""
    longest = min(_FIRST_PAUSE * 2 ** min(attempt, 10), _LAST_PAUSE)
    time.sleep(_jitter.uniform(longest / 2, longest))


class Call:
    def __init__(self, link: Link, operation: str, request: Json, cancelled: Callable[[], bool]) -> None:
        found = link.nodes.operations.get(operation)
        if found is None or found["kind"] == "stream":
            raise refuse(
                "UNAVAILABLE_OPERATION",
                f"there is no operation {operation!r} with one reply; Describe lists those at this feature level",
            )
        self.meta = {json_name(name): value for name, value in (request.get("meta") or {}).items() if value}
        self._link = link
        self._path = found["path"]
        self._request = request
        self._cancelled = cancelled
        # Set if it matters how many times the request applies.
        self._command = found["kind"] == "command" and operation != "RenewLease"
        self._accepts_stale = operation == "Describe" or bool(request.get("stale"))
        self._pinned = int(self.meta.get("epoch", 0)) != 0
        if not self._pinned:
            self.meta.pop("epoch", None)
        self._wait = 0.0
        # The node explains what is wrong with a wait that is not a duration.
        with contextlib.suppress(ValueError):
            self._wait = max(seconds_of(str(request.get("wait") or "")), 0.0)
        self._start = time.monotonic()
        self._number: Json | None = None
        # Set once an attempt may have applied. Only a replay or a stored outcome settles that.
        self._unknown = False

    def run(self) -> Json:
        if self._command and "call" not in self.meta:
            self._number = self._link.ledger.begin()
        try:
            return self._retry()
        except _Abandoned:
            stopped = refuse("CALL_CANCELLED", "the caller stopped waiting")
            raise self._give_up(refuse("CLOSED", "the client was closed") if self._link.closed else stopped) from None
        finally:
            if self._number:
                self._link.ledger.settle(self._number)

    def once(self, endpoint: Endpoint) -> Json | Error:
        """Makes one attempt, at this endpoint."""
        try:
            payload = self._encode(again=False)
            return self._attempt(endpoint, self._link.nodes.reach(endpoint, self._check), payload)
        except Error as refusal:
            return refusal
        except (OSError, _Abandoned) as error:
            return refuse("NO_COORDINATOR", f"{endpoint.url} did not answer: {error}")

    def _retry(self) -> Json:
        attempts = itertools.count()
        while True:
            attempt, via = next(attempts), None
            try:
                via, connection = self._link.nodes.reach_any(self._check)
            except Error as refusal:
                answer: Json | Error = refusal
            else:
                try:
                    payload = self._encode(again=attempt > 0)
                except Error as refusal:
                    via.keep(connection)
                    raise self._give_up(refusal) from None
                answer = self._attempt(via, connection, payload)
            if not isinstance(answer, Error):
                return answer
            if not self._worth_retrying(answer, via):
                # A node that refused the connection has decided nothing about the command.
                raise answer if via and is_outcome(answer) else self._give_up(answer)
            if time.monotonic() - self._start - self._wait > self._link.timeout:
                raise self._give_up(answer)
            if answer.reason != "STALE_EPOCH" or attempt > 0:
                pause(attempt)

    def _attempt(self, via: Endpoint, connection: Connection, payload: bytes) -> Json | Error:
        sent = time.monotonic()

        def check() -> None:
            self._check()
            via.check_alive(sent, self._check)

        patience = self._wait + max(self._link.timeout, _LEAST_PATIENCE)
        try:
            answer = connection.post(self._path, payload, self._link.token, within(patience, check))
        except OSError as error:
            return unknown(f"{via.url} took the call and did not answer ({error})")
        except _Abandoned:
            self._unknown = self._command
            raise
        via.keep(connection)
        header = answer.detail.get("header", {}) if isinstance(answer, Error) else answer["header"]
        decided = not isinstance(answer, Error) or is_outcome(answer)
        if not self._link.observe(header) and decided and not self._accepts_stale:
            return unknown(f"{via.url} answered from epoch {header.get('epoch', 0)}, which has ended")
        return answer

    def _check(self) -> None:
        if self._link.closed or self._cancelled():
            raise _Abandoned

    def _encode(self, again: bool) -> bytes:
        """Adds the client's part of meta. The caller's request is never changed."""
        meta: Json = {"clusterId": self._link.ledger.cluster_id, "swarm": self._link.swarm, "call": self._number}
        if not self._accepts_stale:
            meta["epoch"] = self._link.ledger.epoch
        request = {**self._request, "meta": meta | self.meta}
        if again and self._wait:
            request["wait"] = duration(max(self._wait - (time.monotonic() - self._start), 0))
        try:
            payload = dump(request)
        except (TypeError, ValueError) as error:
            raise refuse(
                "INVALID", f"the request cannot be encoded ({error}); send text as UTF-8, and other bytes as base64"
            ) from None
        if len(payload) > _MOST_REQUEST_BYTES:
            raise refuse("TOO_LARGE", f"the request is over the limit of {_MOST_REQUEST_BYTES} bytes; split it")
        return payload

    def _worth_retrying(self, refusal: Error, via: Endpoint | None) -> bool:
        """Also readies the next attempt. via is None if no node was reached."""
        match refusal.reason:
            case "OUTCOME_UNKNOWN" | "NO_COORDINATOR":
                self._unknown |= self._command and refusal.reason == "OUTCOME_UNKNOWN"
                self._link.nodes.leave(via)
                return True
            case "OVERLOADED" | "CALL_CANCELLED":
                # This caller is still here, so it was a node on the way that cancelled.
                return True
            case "STALE_EPOCH":
                return not self._pinned
            case "CALL_FORGOTTEN" if self._number and (not self._unknown or "idempotencyKey" in self.meta):
                # A new number is safe if nothing can have applied under the old one, or a key stands behind it.
                self._link.ledger.settle(self._number)
                self._number = self._link.ledger.begin()
                return True
        return False

    def _give_up(self, last: Error) -> Error:
        """Returns the last failure, unless the command may have applied before it."""
        if last.reason == "UNAUTHENTICATED" and not self._link.token:
            last = refuse(last.reason, "the client has no token; set RUCHE_TOKEN, or pass token=", detail=last.detail)
        if last.reason != "OUTCOME_UNKNOWN":
            return unknown(f'one attempt got no answer, and the last got "{last}"') if self._unknown else last
        if self._command:
            return last
        return refuse("NO_COORDINATOR", "no answer came from the coordinator; try again")
