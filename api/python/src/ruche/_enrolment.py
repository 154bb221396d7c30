"""Creates agents with an enrolment token, and keeps the one that a process enrols for itself."""

import base64
import contextlib
import hashlib
import os
import secrets
import threading
import time
import weakref
from collections.abc import Callable

from ._call import call, supports
from ._clock import now
from ._codec import Json
from ._errors import Error, LeaseExpiredError, LeaseHeldError, UnauthenticatedError, is_passing
from ._lease import STANDBY, this_instance
from ._core import Link
from ._report import log

# The cluster's default TTL, which is also how long it keeps a new agent's place.
_STANDBY_TTL = 15.0
_STANDBY_EVERY = 5.0

# Makes a link to the same cluster with another token.
Connect = Callable[[str], Link]


def enrol(link: Link, name: str, token: str = "", *, ephemeral: bool = False) -> tuple[str, str]:
    """Sends only the token's hash. The same token gives the same agent again."""
    token = token or _new_token()
    request: Json = {"name": name, "tokenHash": hashlib.sha256(token.encode()).hexdigest()}
    if ephemeral:
        request["ephemeral"] = True
    return call(link, "Enrol", request)["agent"]["name"], token


def _new_token() -> str:
    return "ruche_" + base64.b32encode(secrets.token_bytes(20)).decode().lower()[:26]


class ProcessAgent:
    """The one agent of a process. One for each Client would use up the enrolment, and could not share fences.

    Its token is not saved, so it is ephemeral: the cluster retires it once it has no lease. While the program
    holds none, as a planner does not, a thread holds a standby lease for it.
    """

    def __init__(self, enrolment: str, connect: Connect) -> None:
        self.token = ""
        self.lock = threading.Lock()
        self._enrolment = enrolment
        self._connect = connect
        self._ephemeral = False
        # Kept until the cluster accepts it, so that a lost reply leaves no second agent.
        self._offered = _new_token()
        self._links: list[weakref.ref[Link]] = []

    def adopt(self, link: Link) -> None:
        """Makes a link that has the enrolment token act as this agent."""
        with self.lock:
            if not self.token:
                self._enrol(link)
                if self._ephemeral:
                    threading.Thread(target=self._stand_by, name="ruche-standby", daemon=True).start()
            link.token = self.token
            self._links = [weakref.ref(each) for each in (*self._open_links(), link)]

    def replace(self, retired: str) -> bool:
        """Enrols again in place of the agent that had this token. Returns False for one that cannot be retired."""
        with self.lock:
            if self._ephemeral and self.token == retired:
                with contextlib.closing(self._connect(self._enrolment)) as link:
                    name = self._enrol(link)
                log.warning("the agent was retired while this process was cut off; enrolled again as %s", name)
                for each in self._open_links():
                    each.token = self.token
            return self._ephemeral

    def _enrol(self, link: Link) -> str:
        self._ephemeral = supports(link, "ephemeral-agents")
        name, self.token = enrol(link, "", self._offered, ephemeral=self._ephemeral)
        self._offered = _new_token()
        return name

    def _open_links(self) -> list[Link]:
        links = [each() for each in self._links]
        return [link for link in links if link and not link.closed]

    def _stand_by(self) -> None:
        while True:
            token = self.token
            if self._keep_present(token):
                self._replace_when_possible(token)
            # A revoked agent stays so, unless a worker enrols another.
            while self.token == token:
                time.sleep(_STANDBY_EVERY)

    def _replace_when_possible(self, token: str) -> None:
        while self.token == token:
            try:
                self.replace(token)
            except Error as error:
                log.warning("could not enrol again: %s", error)
                if not is_passing(error):
                    return
                time.sleep(_STANDBY_EVERY)

    def _keep_present(self, token: str) -> bool:
        """Returns once the token has ended: True if the agent had been without a lease, and so may be retired."""
        link: Link | None = None
        lease_id, present = 0, now()
        while True:
            time.sleep(_STANDBY_EVERY)
            if any(each.leases for each in self._open_links()):
                present = now()
                continue
            try:
                link = link or self._connect(token)
                lease_id = _hold_standby(link, lease_id)
            except UnauthenticatedError:
                if link:
                    link.close()
                return now() - present > _STANDBY_TTL
            except LeaseHeldError:
                # The program opened one by hand, or a forked child has.
                pass
            except Error:
                continue
            present = now()


def _hold_standby(link: Link, lease_id: int) -> int:
    """Renews the standby lease or else opens one, and returns its id."""
    if lease_id:
        with contextlib.suppress(LeaseExpiredError):
            call(link, "RenewLease", {"meta": {"leaseId": lease_id}})
            return lease_id
    return int(call(link, "OpenLease", {"instance": this_instance() + STANDBY})["lease"]["id"])


_agents: dict[tuple[int, str, str], ProcessAgent] = {}


def process_agent(link: Link, connect: Connect) -> ProcessAgent:
    """Returns this process's agent for the enrolment token that the link has, and makes the link act as it."""
    key = (os.getpid(), link.ledger.cluster_id, link.token)
    agent = _agents.setdefault(key, ProcessAgent(link.token, connect))
    agent.adopt(link)
    return agent


def _after_fork() -> None:
    for agent in _agents.values():
        agent.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
