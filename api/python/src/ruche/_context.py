"""Reads the context in which the command line saves its clusters and their tokens. It never changes it."""

import json
import os
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class SavedCluster:
    id: str
    endpoints: tuple[str, ...]
    # In PEM.
    ca: str
    # By agent_key.
    tokens: dict[str, str] = field(repr=False)


@dataclass(frozen=True)
class Context:
    path: str
    current: str = ""
    clusters: tuple[SavedCluster, ...] = ()

    def at(self, urls: Sequence[str]) -> list[SavedCluster]:
        """Returns the clusters that were saved with any of these URLs, the current one first. With none, only that."""
        if not urls:
            return [each for each in self.clusters if each.id == self.current]
        found = [each for each in self.clusters if set(each.endpoints) & set(urls)]
        return sorted(found, key=lambda each: (each.id != self.current, each.id))


@dataclass(frozen=True)
class Repository:
    """What `ruche setup` has written to a git repository's config."""

    cluster: str
    swarm: str
    context: str


def agent_key(swarm: str, name: str) -> str:
    return f"{swarm or 'default'}/{name}".lower()


def load_context(path: str = "") -> Context:
    """RUCHE_CONTEXT comes before the path. A file that does not exist is an empty context."""
    path = os.environ.get("RUCHE_CONTEXT") or path or os.path.join(_config_folder(), "ruche", "context.json")
    try:
        with open(path, "rb") as file:
            saved = json.load(file)
        clusters = [_cluster_of(key, each) for key, each in (saved.get("clusters") or {}).items() if each]
        return Context(path, saved.get("current") or "", tuple(clusters))
    except (FileNotFoundError, NotADirectoryError):
        return Context(path)
    except (OSError, ValueError, TypeError, AttributeError) as error:
        advice = "repair it, or set RUCHE_CONTEXT to another file"
        raise ValueError(f"the saved context {path} cannot be read ({error}); {advice}") from None


def _cluster_of(cluster_id: str, saved: dict[str, object]) -> SavedCluster:
    endpoints, ca = saved.get("endpoints") or [], saved.get("ca") or ""
    pending, agents = saved.get("pending") or {}, saved.get("agents") or {}
    if not (isinstance(endpoints, list) and isinstance(pending, dict) and isinstance(agents, dict)):
        raise TypeError(f"cluster {cluster_id} needs a list of endpoints, and an object of agents")
    tokens = pending | agents
    if not isinstance(ca, str) or not all(isinstance(each, str) for each in (*endpoints, *tokens.values())):
        raise TypeError(f"cluster {cluster_id} has an endpoint, a CA or a token that is not a string")
    return SavedCluster(cluster_id, tuple(endpoints), ca, tokens)


def _config_folder() -> str:
    if sys.platform == "win32":
        return os.environ.get("APPDATA", "")
    if sys.platform == "darwin":
        return os.path.expanduser("~/Library/Application Support")
    return os.environ.get("XDG_CONFIG_HOME") or os.path.expanduser("~/.config")


def enclosing_repository() -> Repository | None:
    """Returns None unless the working folder is in a repository that has been set up."""
    command = ["git", "config", "--local", "--null", "--get-regexp", r"^ruche\."]
    try:
        listed = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, check=False).stdout
    except OSError:
        return None
    settings = dict(entry.partition("\n")[::2] for entry in os.fsdecode(listed).split("\0"))
    if not settings.get("ruche.swarm"):
        return None
    return Repository(settings.get("ruche.cluster", ""), settings["ruche.swarm"], settings.get("ruche.context", ""))
