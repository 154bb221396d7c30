"""The state that one client's calls and leases share: its token, its session and its nodes."""

import os
import re
import weakref
from collections.abc import Sequence

from ._codec import Json
from ._errors import Error, refuse
from ._holding import Holdings
from ._nodes import Nodes, is_other_cluster
from ._pool import Pool
from ._session import Session
from ._settings import Settings
from ._trust import Trust
from ._uploads import Uploads

_OUTPUT_THREADS = 16


class Core:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.token = settings.token.strip()
        if not re.fullmatch(r"[!-~]*", self.token):
            raise ValueError("the token holds a space or a character that no token has; copy it again")
        self.swarm = settings.swarm
        self.timeout = settings.timeout
        self.closed = False
        self.session = Session(settings.cluster_id)
        self.nodes = Nodes(settings.urls, Trust(settings.ca_path, settings.saved_ca), settings.fixed, self.session)
        # What each lease that this client keeps alive holds, by the lease's id.
        self.leases: dict[int, Holdings] = {}
        self.uploads = Uploads()
        self.output_pool = Pool("ruche-output", _OUTPUT_THREADS)
        self.nodes.connect(self.timeout)
        _cores.add(self)
        self.nodes.follow()

    def observe(self, header: Json) -> bool:
        """Updates the client from a reply's header, and reports whether its epoch is the latest known."""
        latest = self.session.observe(header)
        self.nodes.follow()
        for loss in header.get("lost", ()):
            for holdings in self.leases.copy().values():
                holdings.lose(int(loss["fence"]), loss.get("cause", ""))
        return latest

    def close(self) -> None:
        self.closed = True
        for holdings in self.leases.copy().values():
            holdings.end(refuse("CLOSED", "the client was closed"))
        self.nodes.close()

    def after_fork(self) -> None:
        self.session.reset()
        self.nodes.after_fork()
        self.uploads = Uploads()
        while self.leases:
            self.leases.popitem()[1].after_fork()


def connect(choices: Sequence[Settings]) -> Core:
    """Uses the first of the settings whose cluster is the one that answers."""
    for settings in choices[:-1]:
        try:
            return Core(settings)
        except Error as error:
            if not is_other_cluster(error):
                raise
    return Core(choices[-1])


_cores: weakref.WeakSet[Core] = weakref.WeakSet()


def _after_fork() -> None:
    for core in _cores:
        core.after_fork()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_after_fork)
