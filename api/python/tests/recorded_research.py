"""Runs examples/research.py as it is, with a model that records its calls and misbehaves on request.

The folder that RECORD names gets the file "log", with a line for each call that the model answers and each step that
is saved. A file there named "429" makes one call hit a rate limit. One named "crash-before-saving" or
"crash-after-saving" kills one process at that point of a step of the job.
"""

import json
import os
import runpy
import signal
import sys
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from ruche._task import TaskStep

EXAMPLES = Path(__file__).resolve().parent.parent / "examples"
FOLDER = Path(os.environ["RECORD"])

sys.path.insert(0, str(EXAMPLES))

import model  # noqa: E402

answer, run_step = model.complete, TaskStep.__call__
this_thread = threading.local()


def claim(fault: str) -> bool:
    try:
        (FOLDER / fault).unlink()
    except FileNotFoundError:
        return False
    return True


def record(kind: str, prompt: str, **fields: object) -> None:
    line = {"kind": kind, "prompt": prompt, "process": os.getpid(), "thread": threading.get_ident(), **fields}
    with (FOLDER / "log").open("ab", buffering=0) as log:
        log.write(json.dumps(line).encode() + b"\n")


def crash_if_asked(fault: str, prompt: str) -> None:
    if "topic" in prompt and claim(fault):
        record(fault, prompt)
        os.kill(os.getpid(), signal.SIGKILL)


def complete(prompt: str) -> model.Reply:
    if claim("429"):
        raise model.RateLimited(2)
    start = time.time()
    reply = answer(prompt)
    record("call", prompt, tokens=reply.tokens, start=start, end=time.time())
    crash_if_asked("crash-before-saving", prompt)
    this_thread.prompt = prompt
    return reply


def step(self: TaskStep, name: str, run: Callable[[], object]) -> Any:
    this_thread.prompt = None
    value = run_step(self, name, run)
    if this_thread.prompt:
        record("saved", this_thread.prompt)
        crash_if_asked("crash-after-saving", this_thread.prompt)
    return value


model.TOPICS = int(os.environ["TOPICS"])
model.complete = complete
TaskStep.__call__ = step  # type: ignore[method-assign]
runpy.run_path(str(EXAMPLES / "research.py"), run_name="__main__")
