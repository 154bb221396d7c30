"""Runs examples/research.py as it is, with a model that records its calls and misbehaves on request.

The folder that RECORD names gets the file "log", with a line for each call that the model answers and each step that
is saved. A file there named "429" makes one call hit a rate limit. One named "crash-before-saving" or
"crash-after-saving" kills one process at that point of a step of the job.
"""

import asyncio
import contextvars
import json
import os
import runpy
import signal
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruche._aio_task import TaskStep

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
FOLDER = Path(os.environ["RECORD"])

sys.path.insert(0, str(EXAMPLES))

import model  # noqa: E402

answer, run_step = model.complete, TaskStep.__call__
answered: contextvars.ContextVar[str] = contextvars.ContextVar("answered")


def claim(fault: str) -> bool:
    try:
        (FOLDER / fault).unlink()
    except FileNotFoundError:
        return False
    return True


def record(kind: str, prompt: str, **fields: object) -> None:
    handler = asyncio.current_task()
    assert handler
    line = {"kind": kind, "prompt": prompt, "process": os.getpid(), "handler": handler.get_name(), **fields}
    with (FOLDER / "log").open("ab", buffering=0) as log:
        log.write(json.dumps(line).encode() + b"\n")


def crash_if_asked(fault: str, prompt: str) -> None:
    if "topic" in prompt and claim(fault):
        record(fault, prompt)
        os.kill(os.getpid(), signal.SIGKILL)


async def complete(prompt: str) -> model.Reply:
    if claim("429"):
        raise model.RateLimited(2)
    start = time.time()
    reply = await answer(prompt)
    record("call", prompt, tokens=reply.tokens, start=start, end=time.time())
    crash_if_asked("crash-before-saving", prompt)
    answered.set(prompt)
    return reply


async def step(self: TaskStep, name: str, run: Callable[[], object]) -> Any:
    answered.set("")
    value = await run_step(self, name, run)
    if answered.get():
        record("saved", answered.get())
        crash_if_asked("crash-after-saving", answered.get())
    return value


model.TOPICS = int(os.environ["TOPICS"])
model.complete = complete
TaskStep.__call__ = step  # type: ignore[method-assign]
runpy.run_path(str(EXAMPLES / "research.py"), run_name="__main__")
