"""Decides where a client connects and as whom: by its arguments, then the environment, then the saved context."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from ._context import Context, SavedCluster, agent_key, enclosing_repository, load_context
from ._endpoint import DEFAULT_URL, complete_url, is_plaintext
from ._errors import refuse

_MAX_LISTED_AGENTS = 20


@dataclass(frozen=True, kw_only=True)
class Settings:
    urls: Sequence[str]
    token: str = field(repr=False)
    swarm: str
    timeout: float
    fixed: bool
    ca_path: str
    # The certificates to trust if there is no ca_path, in PEM.
    saved_ca: str = ""
    # Set if the token is an enrolment token, with which the process is to enrol.
    enrols: bool = False
    # If set, no other cluster may see the token.
    cluster_id: str = ""


def choose_settings(
    endpoints: str | Sequence[str] | None,
    token: str | None,
    agent: str | None,
    ca: str | os.PathLike[str] | None,
    swarm: str | None,
    timeout: float,
    fixed: bool,
) -> list[Settings]:
    """Returns the settings to try in turn. There are several if the agent is saved for several clusters at one URL."""
    if not timeout > 0:
        raise ValueError(f"timeout must be more than 0 seconds, not {timeout}")
    token, agent = _identity(token, agent)
    enrolment = _variable("RUCHE_ENROLMENT_TOKEN") if token is None else ""
    given = Settings(
        urls=_given_urls(endpoints),
        token=token or enrolment,
        enrols=bool(enrolment),
        swarm=os.environ.get("RUCHE_SWARM", "") if swarm is None else swarm,
        timeout=timeout,
        fixed=fixed,
        ca_path=os.fspath(os.environ.get("RUCHE_CA", "") if ca is None else ca),
    )
    return _as_saved_agent(given, agent) if agent else [_with_saved_cluster(given)]


def _variable(name: str) -> str:
    return os.environ.get(name, "").strip()


def _given_urls(endpoints: str | Sequence[str] | None) -> list[str]:
    listed = _variable("RUCHE_ENDPOINTS") if endpoints is None else endpoints
    urls = listed.replace(",", " ").split() if isinstance(listed, str) else list(listed)
    if not urls and endpoints is not None:
        raise ValueError(f"there are no endpoints; give a URL such as {DEFAULT_URL}")
    return [complete_url(url) for url in urls]


def _identity(token: str | None, agent: str | None) -> tuple[str | None, str]:
    """Returns the token or the saved agent's name. The token is None if nothing says who acts."""
    if token is not None and agent is not None:
        raise ValueError("token and agent both say who acts; give one")
    if token is not None:
        return token, ""
    if agent is not None:
        if not agent.strip():
            raise ValueError("agent is empty; give the name of an agent that `ruche agent add` has saved")
        return "", agent.strip()
    agent, path, token = _variable("RUCHE_AS"), _variable("RUCHE_TOKEN_FILE"), _variable("RUCHE_TOKEN")
    if agent and (path or token):
        raise ValueError("RUCHE_AS and a token in the environment both say who acts; unset one, or pass agent=")
    if agent:
        return "", agent
    return _read_token(path) if path else token or None, ""


def _read_token(path: str) -> str:
    try:
        with open(path, encoding="utf-8-sig") as file:
            token = file.read().strip()
    except (OSError, UnicodeError) as error:
        raise ValueError(f"RUCHE_TOKEN_FILE names {path}, which cannot be read as UTF-8 text: {error}") from None
    if not token:
        raise ValueError(f"RUCHE_TOKEN_FILE names {path}, which is empty")
    return token


def _with_saved_cluster(given: Settings) -> Settings:
    """Takes only endpoints and a CA from the context. A program never falls back to the saved operator's token."""
    try:
        clusters = load_context().at(given.urls)
    except ValueError:
        if not given.urls:
            raise
        clusters = []
    urls = given.urls or [url for each in clusters for url in each.endpoints] or [DEFAULT_URL]
    return replace(given, urls=urls, saved_ca="".join(each.ca for each in clusters))


def _as_saved_agent(given: Settings, agent: str) -> list[Settings]:
    context, swarm = _agents_context(given, agent)
    clusters, key = context.at(given.urls), agent_key(swarm, agent)
    if not clusters:
        which = f"with the endpoint {' or '.join(given.urls)}" if given.urls else "as current"
        advice = "start one with `ruche up`, or set RUCHE_ENDPOINTS and RUCHE_TOKEN"
        raise refuse("UNAUTHENTICATED", f"no cluster is saved {which} in {context.path}; {advice}")
    choices = [_at_saved_endpoints(replace(given, swarm=swarm), each, key) for each in clusters if key in each.tokens]
    if not choices:
        advice = _list_agents(clusters[0], swarm)
        raise refuse("UNAUTHENTICATED", f"no token is saved for {key!r} in {context.path}; {advice}")
    return choices


def _agents_context(given: Settings, agent: str) -> tuple[Context, str]:
    """Returns the context and the swarm. Those of the enclosing repository count, unless a setting names others."""
    repository = enclosing_repository()
    if not repository or given.swarm.lower() not in ("", repository.swarm):
        return load_context(), given.swarm
    inside = replace(load_context(repository.context), current=repository.cluster)
    own = [each for each in inside.at(given.urls) if each.id == repository.cluster]
    if not own and (given.urls or os.environ.get("RUCHE_CONTEXT")):
        return load_context(), given.swarm
    if own and not given.swarm and agent_key(repository.swarm, agent) not in own[0].tokens:
        outside = load_context()
        if any(agent_key("", agent) in each.tokens for each in outside.at(given.urls)):
            return outside, ""
    return inside, repository.swarm


def _at_saved_endpoints(given: Settings, cluster: SavedCluster, key: str) -> Settings:
    saved = [url for url in given.urls or cluster.endpoints if url in cluster.endpoints]
    urls = [url for url in saved if not is_plaintext(url)]
    if not urls:
        problem = f"a saved token goes only over https or to this machine, and cluster {cluster.id} has {saved}"
        raise refuse("UNAUTHENTICATED", f"{problem}; set RUCHE_ENDPOINTS and RUCHE_TOKEN")
    return replace(given, urls=urls, token=cluster.tokens[key], saved_ca=cluster.ca, cluster_id=cluster.id)


def _list_agents(cluster: SavedCluster, swarm: str) -> str:
    prefix = agent_key(swarm, "")
    names = sorted(key.removeprefix(prefix) for key in cluster.tokens if key.startswith(prefix))
    listed = f"the saved agents are {', '.join(names[:_MAX_LISTED_AGENTS])}; " if names else ""
    return f"{listed}add one with: ruche agent add NAME"
