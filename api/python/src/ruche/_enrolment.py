"""Creates agents with an enrolment token."""

import base64
import hashlib
import os
import secrets

from ._call import call
from ._link import Link

_chosen: dict[tuple[int, str], str] = {}


def enrol(link: Link, name: str, token: str = "") -> tuple[str, str]:
    """Sends only the token's hash. The same token gives the same agent again."""
    token = token or _new_token()
    reply = call(link, "Enrol", {"name": name, "tokenHash": hashlib.sha256(token.encode()).hexdigest()})
    return reply["agent"]["name"], token


def process_token(link: Link) -> str:
    """Gives each process one agent. One for each Client would use up the enrolment, and could not share fences."""
    return enrol(link, "", _chosen.setdefault((os.getpid(), link.token), _new_token()))[1]


def _new_token() -> str:
    return "ruche_" + base64.b32encode(secrets.token_bytes(20)).decode().lower()[:26]
