"""Client: its settings, and the methods that belong to none of its parts."""

import inspect
import os
import threading
from collections.abc import Mapping, Sequence
from typing import Any

from . import _tracing
from ._call import call, supports
from ._claims import Claims
from ._core import connect
from ._enrolment import ProcessAgent, enrol, process_agent
from ._errors import needs_level_2
from ._flow import Flow
from ._history import History
from ._jobs import Jobs
from ._lease import Lease, open_lease, request_lease
from ._messages import Messages
from ._routes import Routes
from ._schedules import Schedules
from ._settings import choose_settings
from ._state import State
from ._task import Handler
from ._work import Work
from ._worker import ThreadRunner, Worker, check_work_options


class Client(Messages, Work, State, Claims, Jobs, Flow, Schedules, History):
    """Talks to one cluster as one caller. Threads and forked children may share it.

    It reaches a node at once, and checks that it serves this package's API version. It tries the endpoints in parallel,
    and keeps trying until the timeout while none is up.

    Args:
        endpoints: URLs of nodes; one that is up is enough. Else RUCHE_ENDPOINTS, else those of the saved context's
            current cluster, else http://127.0.0.1:7420.
        token: An agent's or the operator's. Else RUCHE_TOKEN_FILE or RUCHE_TOKEN, else that of an agent that this
            process enrols with RUCHE_ENROLMENT_TOKEN, and that is retired once the process has gone.
        agent: In place of a token, the name of an agent that `ruche agent add` has saved. Else RUCHE_AS.
        ca: A file of PEM certificates to trust for https. Else RUCHE_CA, else the saved CA, else the system's.
        swarm: The swarm that an operator addresses, or that holds the saved agent. Else RUCHE_SWARM.
        timeout: How many seconds a call keeps trying while the cluster cannot answer, in addition to its wait.
        fixed_endpoints: Keeps it from using the addresses that nodes advertise, even where it could reach them.
    """

    def __init__(
        self,
        endpoints: str | Sequence[str] | None = None,
        token: str | None = None,
        *,
        agent: str | None = None,
        ca: str | os.PathLike[str] | None = None,
        swarm: str | None = None,
        timeout: float = 30,
        fixed_endpoints: bool = False,
    ) -> None:
        self._core = connect(choose_settings(endpoints, token, agent, ca, swarm, timeout, fixed_endpoints))
        _tracing.set_up()
        self._agent: ProcessAgent | None = None
        if self._core.settings.enrols:
            try:
                self._agent = process_agent(self._core)
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        """Ends calls in flight and stops renewing leases. Close a Lease first to hand back its work at once."""
        self._core.close()
        _tracing.flush()

    def __enter__(self) -> "Client":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def call(self, operation: str, request: Mapping[str, Any] | None = None) -> dict[str, Any]:
        """Runs any operation of either service, such as "ListAgents", in the contract's JSON, with safe retries."""
        fields = dict(request or {})
        if operation == "OpenLease":
            return request_lease(self._core, fields)
        if operation == "SetLimits" and (self._core.swarm or (fields.get("meta") or {}).get("swarm")):
            self._check_swarm_limits()
        return call(self._core, operation, fields)

    def _check_swarm_limits(self) -> None:
        """Refuses to send one swarm's limits to a first-release node, which would apply them to every swarm."""
        # The level may have been raised a moment ago.
        if not supports(self._core, "swarm-limits") and call(self._core, "GetStatus", {})["level"] < 2:
            raise needs_level_2("setting the limits of one swarm")

    def enrol(self, name: str = "") -> tuple[str, str]:
        """Creates an agent, and returns its name and token. This client's token must be an enrolment token."""
        return enrol(self._core, name)

    def lease(self, *, ttl: float = 15, instance: str = "", takeover: int = 0, inherit: bool = False) -> Lease:
        """Opens the agent's one lease and keeps it alive.

        If the agent has one, LeaseHeldError gives its id for takeover. With inherit, its work and claims move here.
        """
        return open_lease(self._core, instance, ttl, {"takeover": takeover, "inherit": inherit}, lambda: False)

    def work(
        self,
        queue: str | Sequence[str] | Mapping[str, Handler],
        handler: Handler | None = None,
        *,
        concurrency: int = 1,
        ttl: float = 15,
        grace: float = 25,
        instance: str = "",
        stop: threading.Event | None = None,
    ) -> None:
        """Runs handler on each task of a queue, or of the agent's inbox if queue is "".

        It serves several queues in turn if it is given a list of them, or a dict of each queue's handler.

        It runs until stop is set or, on the main thread, SIGTERM or Ctrl-C comes. Then it drains: it takes no
        more, and gives the running handlers grace seconds before it sets task.stopped. When all have returned, it
        hands back what they left unfinished and returns. A second signal has its usual effect at once.

        It survives elections and outages, waits for the lease of a dead or draining process of this agent to end,
        and opens a new lease if it loses one. If the agent that this process enrolled was retired meanwhile, it enrols
        again. Such failures, and the handler's, go to the "ruche" logger.
        It raises only for a permanent failure, such as a revoked token or a live process with the same agent.
        """
        routes = Routes(queue, handler)
        if any(map(inspect.iscoroutinefunction, routes.handlers())):
            raise TypeError("an async def handler needs the asyncio client; use ruche.aio.Client, and await its work")
        check_work_options(concurrency, grace)
        worker = Worker(self._core, routes, ThreadRunner(routes, concurrency), ttl, grace, instance, self._agent)
        worker.run(stop or threading.Event())
