"""A fake language model for research.py, which refuses 3% of its topics. Put your provider's call in its place."""

import asyncio
import re
from dataclasses import dataclass

TOPICS = 200


class RateLimited(Exception):
    """The provider answered with status 429."""

    def __init__(self, retry_after: float) -> None:
        super().__init__(retry_after)
        self.retry_after = retry_after


@dataclass(frozen=True)
class Reply:
    text: str
    tokens: int
    refused: bool = False


async def complete(prompt: str) -> Reply:
    await asyncio.sleep(0.05)
    request, _, subject = prompt.partition(":")
    subject, tokens = subject.strip(), 100 + len(prompt) // 4
    match request:
        case "List the topics of":
            return Reply("\n".join(f"{subject}, topic {number}" for number in range(TOPICS)), tokens)
        case "List the sources on" if re.search(r"(17|50|83)$", subject):
            return Reply("the model refused this topic", tokens, refused=True)
        case "List the sources on":
            return Reply(f"{subject}, source 1\n{subject}, source 2", tokens)
        case "Summarise":
            return Reply(f"[{subject}]", tokens)
    return Reply(f"A report on {len(subject.splitlines())} topics and {subject.count('[')} sources.", tokens)
