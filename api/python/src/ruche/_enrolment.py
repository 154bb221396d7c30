"""Creates agents with an enrolment token, and keeps the one that a process enrols for itself."""

import base64
import contextlib
import hashlib
import os
import secrets
import threading
import time
import weakref
from dataclasses import replace

from ._call import call, supports
from ._clock import now
from ._codec import Json
from ._core import Core
from ._errors import Error, LeaseExpiredError, LeaseHeldError, UnauthenticatedError, is_transient
from ._lease import STANDBY, this_instance
from ._report import log
from ._settings import Settings

# The cluster's default TTL, which is also how long it keeps a new agent's place.
_STANDBY_TTL = 15.0
_STANDBY_INTERVAL = 5.0


def enrol(core: Core, name: str, token: str = "", *, ephemeral: bool = False) -> tuple[str, str]:
    """Sends only the token's hash. The same token gives the same agent again."""
    token = token or _new_token()
    request: Json = {"name": name, "tokenHash": hashlib.sha256(token.encode()).hexdigest()}
    if ephemeral:
        request["ephemeral"] = True
    return call(core, "Enrol", request)["agent"]["name"], token


def _new_token() -> str:
    return "ruche_" + base64.b32encode(secrets.token_bytes(20)).decode().lower()[:26]


class ProcessAgent:
    """The one agent of a process. An agent per Client would use up the enrolment, and could not share fences.

    Its token is not saved, so it is ephemeral: the cluster retires it once it has no lease. While the program
    holds none, as a planner does not, a thread holds a standby lease for it.
    """

    def __init__(self, settings: Settings) -> None:
        self.token = ""
        self.lock = threading.Lock()
        self._settings = settings
        self._ephemeral = False
        # Kept until the cluster accepts it, so that a lost reply leaves no second agent.
        self._next_token = _new_token()
        self._cores: list[weakref.ref[Core]] = []

    def adopt(self, core: Core) -> None:
        """Makes a client that has the enrolment token act as this agent."""
        with self.lock:
            if not self.token:
                self._enrol(core)
                if self._ephemeral:
                    threading.Thread(target=self._stand_by, name="ruche-standby", daemon=True).start()
            core.token = self.token
            self._cores = [weakref.ref(each) for each in (*self._open_cores(), core)]

    def replace(self, retired: str) -> bool:
        """Enrols again in place of the agent that had this token. Returns False for one that cannot be retired."""
        with self.lock:
            if self._ephemeral and self.token == retired:
                with contextlib.closing(Core(self._settings)) as core:
                    name = self._enrol(core)
                log.warning("the agent was retired while this process was cut off; enrolled again as %s", name)
                for each in self._open_cores():
                    each.token = self.token
            return self._ephemeral

    def _enrol(self, core: Core) -> str:
        self._ephemeral = supports(core, "ephemeral-agents")
        name, self.token = enrol(core, "", self._next_token, ephemeral=self._ephemeral)
        self._next_token = _new_token()
        return name

    def _open_cores(self) -> list[Core]:
        cores = [each() for each in self._cores]
        return [core for core in cores if core and not core.closed]

    def _stand_by(self) -> None:
        while True:
            token = self.token
            if self._keep_leased(token):
                self._replace_when_possible(token)
            # The token has stopped working. Wait until a worker enrols a new agent.
            while self.token == token:
                time.sleep(_STANDBY_INTERVAL)

    def _replace_when_possible(self, token: str) -> None:
        while self.token == token:
            try:
                self.replace(token)
            except Error as error:
                log.warning("could not enrol again: %s", error)
                if not is_transient(error):
                    return
                time.sleep(_STANDBY_INTERVAL)

    def _keep_leased(self, token: str) -> bool:
        """Keeps the agent leased until its token stops working.

        Returns True if the agent had been without a lease by then, and so may have been retired rather than revoked.
        """
        core: Core | None = None
        lease_id, leased_at = 0, now()
        while True:
            time.sleep(_STANDBY_INTERVAL)
            if any(each.leases for each in self._open_cores()):
                leased_at = now()
                continue
            try:
                core = core or Core(replace(self._settings, token=token))
                lease_id = _hold_standby(core, lease_id)
            except UnauthenticatedError:
                if core:
                    core.close()
                return now() - leased_at > _STANDBY_TTL
            except LeaseHeldError:
                # The program opened one itself, or a forked child has.
                pass
            except Error:
                continue
            leased_at = now()


def _hold_standby(core: Core, lease_id: int) -> int:
    """Renews the standby lease or else opens one, and returns its id."""
    if lease_id:
        with contextlib.suppress(LeaseExpiredError):
            call(core, "RenewLease", {"meta": {"leaseId": lease_id}})
            return lease_id
    return int(call(core, "OpenLease", {"instance": this_instance() + STANDBY})["lease"]["id"])


_agents: dict[tuple[int, str, str], ProcessAgent] = {}


def process_agent(core: Core) -> ProcessAgent:
    """Returns this process's agent for the enrolment token that the client has, and makes the client act as it."""
    key = (os.getpid(), core.session.cluster_id, core.token)
    agent = _agents.setdefault(key, ProcessAgent(core.settings))
    agent.adopt(core)
    return agent


def _after_fork() -> None:
    for agent in _agents.values():
        agent.lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
