"""The calls to the cluster behind a handler's steps, children, sleeps and usage. Replay decides which are needed."""

import contextlib
import contextvars
import json
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NoReturn

from ._batch import send_in_batches, step_error
from ._call import call, call_until_answered, require
from ._caller import shielded
from ._children import Child
from ._codec import Json, decode, duration, json_text
from ._core import Core
from ._errors import Error, InvalidError, StaleFenceError, is_transient
from ._outcomes import dead_end
from ._records import Delivery, Input
from ._replay import Replay, running_among
from ._report import MAX_REPORT_BACKOFF, WORKER_RETRY_DELAY, log
from ._steps import Send
from ._stop import Stop, delayed_cancel
from ._tracing import AttemptTrace
from ._unwind import Run
from ._usage import StepUsage, Usage

# The limits on each commit of children: a swarm's default for steps, and most of the largest request.
_MAX_COMMIT_STEPS = 1000
_MAX_COMMIT_BYTES = 3 << 20
# The cluster would refuse the same child again for these reasons.
_LASTING_REFUSALS = ("INVALID", "TOO_LARGE", "KEY_REUSED", "UNKNOWN_RECIPIENT", "FORBIDDEN")
# The longest that the cluster closes a throttle for, in seconds.
_MAX_COOL_DOWN = 24 * 3600

# The usage of the step that is running, or None outside a step.
_step_usage: contextvars.ContextVar[StepUsage | None] = contextvars.ContextVar("step_usage", default=None)


class Durable:
    def __init__(self, core: Core, delivery: Delivery, stop: Stop, worker_stop: Stop, trace: AttemptTrace) -> None:
        self.trace = trace
        self.run = Run(delivery)
        self.usage = Usage()
        self.replay = Replay(delivery)
        self._core = core
        self._delivery = delivery
        self._stop = stop
        self._worker_stop = worker_stop
        self._listing = threading.Lock()

    def use(self, amounts: Mapping[str, int]) -> None:
        require(self._core, "budgets", "task.use")
        self.usage.add(amounts, _step_usage.get())

    def progress(self, fields: Json) -> None:
        usage = self.usage.take()
        if usage:
            self._record(fields, usage, self._stop)
        else:
            # A stopping handler may still save, but an unavailable cluster must not block it for long.
            request = {"deliveryId": self._delivery.id, "fence": self._delivery.fence, **fields}
            call(self._core, "Progress", request, delayed_cancel(self._stop))

    def _record(self, fields: Json, usage: Mapping[str, int], until: Stop) -> None:
        """Sends a Progress with a memo or usage. Those have been paid for, so it waits out an outage."""
        request = {"deliveryId": self._delivery.id, "fence": self._delivery.fence, "usage": usage, **fields}
        try:
            with shielded():
                if "memo" in fields:
                    # The memo makes a new call safe too, as when the swarm's quota was full.
                    self._persist("Progress", request, until, call_until_answered)
                else:
                    call_until_answered(self._core, "Progress", request, delayed_cancel(until))
        except Error as error:
            # The cluster counts the usage of a report that it refuses for being late.
            if not usage or error.reason == "STALE_FENCE":
                raise
            if error.applied == "no":
                self.usage.put_back(usage)
            else:
                log.warning(
                    "delivery %d: its usage of %s may not have been counted: %s", self._delivery.id, usage, error
                )
            raise

    def read(self, operation: str, request: Json) -> Json:
        """Waits out an outage, so that it costs the task no attempt."""
        return self._persist(operation, request, self._stop)

    def step(self, name: str, run: Callable[[], object]) -> Any:
        with self.run, self.replay.noting_failure(name):
            self.check_call("memos", "task.step")
            memo = self.name_step(name, run)
            self.stop_if_failed(name)
            saved = self.replay.memos.get(memo)
            if saved is None:
                with self.replay.running_step(name), self.inside_step(name) as used:
                    saved = self.save_step(memo, self.encode_step(name, run()), name, used)
            return json.loads(saved)

    def name_step(self, name: str, run: object) -> str:
        if not callable(run):
            problem = f"step {name!r} needs a function to call, such as a lambda, not {type(run).__name__}"
            raise dead_end(TypeError(problem))
        return self.replay.memo_name("step", name)

    def stop_if_failed(self, name: str) -> None:
        """A step that failed may succeed in the next run, which would shift the counters of the others of its name."""
        failure = self.replay.failure_of(name)
        if failure:
            problem = f"step {name!r} failed ({failure}), and its name was used again"
            advice = "retry inside the step, or give each call its own name"
            self.run.unwind(self.run.outcome("retry", f"{problem}, so a rerun could swap their values; {advice}"))

    @contextlib.contextmanager
    def inside_step(self, name: str) -> Iterator[StepUsage]:
        used = StepUsage()
        outside = _step_usage.set(used)
        try:
            with self.trace.step(name, used.amounts):
                yield used
        finally:
            self.usage.end_step(used)
            _step_usage.reset(outside)

    def save_step(self, memo: str, text: str, name: str, used: StepUsage) -> str:
        try:
            self._record({"memo": {"name": memo, "value": text}}, self.usage.take(used), self._worker_stop)
        except InvalidError as error:
            self._die(f"step {name!r} could not be saved ({error}); its value was:\n{text}")
        except Error as error:
            self._check_stop(error)
            raise
        return text

    def encode_step(self, name: str, value: object) -> str:
        try:
            return json_text(value, compact=True)
        except (TypeError, ValueError, RecursionError) as error:
            self._die(f"step {name!r} returned a {type(value).__name__}, which is not JSON ({error})")

    def _die(self, problem: str) -> NoReturn:
        """For a step that another attempt would pay for again, only to fail in the same way."""
        log.error("delivery %d: %s", self._delivery.id, problem.partition("\n")[0])
        self.run.unwind(self.run.outcome("dead", problem))

    def sleep(self, name: str, seconds: float) -> None:
        with self.run:
            self.check_call("memos", "task.sleep")
            memo = self.name_sleep(name, seconds)
            if memo:
                self.run.sleep([memo], seconds)

    def name_sleep(self, name: str, seconds: float) -> str | None:
        """Returns None if there is no need to wait."""
        _check_duration(seconds)
        memo = self.replay.memo_name("sleep", name)
        return memo if memo not in self.replay.memos and seconds > 0 else None

    def gather(self, children: Sequence[Child]) -> list[Input]:
        with self.run:
            spawned = self._spawn(children)
            running = running_among(spawned)
            if running:
                self.run.wait_for(running)
            return spawned

    def spawn(self, child: Child) -> int:
        with self.run:
            return self._spawn([child])[0].message_id

    def _spawn(self, children: Sequence[Child]) -> list[Input]:
        self.check_call("task-trees", "a child task")
        return self.start_children([self.replay.step_of(child) for child in children], children)

    def start_children(self, steps: Sequence[str], children: Sequence[Child]) -> list[Input]:
        """Sends the children that no earlier attempt has sent, and returns what is known of each."""
        try:
            with self._listing:
                if not self.replay.listed:
                    self.replay.note_listed(self._list_children())
            unsent = {
                step: child for step, child in zip(steps, children, strict=True) if self.replay.needs_sending(step)
            }
            if unsent:
                with self.trace.within():
                    self._send(unsent)
        except Error as error:
            self._check_stop(error)
            if error.reason in _LASTING_REFUSALS:
                dead_end(error)
            raise
        return [self.replay.children[step] for step in steps]

    def _send(self, children: Mapping[str, Child]) -> None:
        known = self.replay.children
        diverged = None if children.keys() <= known.keys() else self.replay.check_divergence()
        if diverged:
            self._record({"memo": {"name": diverged.name, "value": diverged.value}}, {}, self._stop)
        sends = [
            Send(child.to, child.body, step=step, parent_fence=self._delivery.fence, work=True, **child.options)
            for step, child in children.items()
        ]

        def refused(index: int, error: Error) -> None:
            # A cancelled child whose content has changed cannot be restored, so it stays cancelled.
            if error.reason != "KEY_REUSED" or sends[index].step not in known:
                raise step_error(sends, index, error) from None

        replies = send_in_batches(
            sends,
            lambda batch, _last: self._persist("Commit", {"steps": batch}, self._stop),
            max_steps=_MAX_COMMIT_STEPS,
            max_bytes=_MAX_COMMIT_BYTES,
            refused=refused,
        )
        if self.replay.note_sent(list(children), replies):
            self.replay.note_listed(self._list_children())

    def _list_children(self) -> Iterator[Input]:
        request: Json = {"deliveryId": self._delivery.id, "limit": 1000}
        while True:
            page = self._persist("ListChildren", request, self._stop)
            yield from (decode(Input, each) for each in page.get("children", ()))
            if not page.get("nextPageToken"):
                return
            request["pageToken"] = page["nextPageToken"]

    def cool_down(self, seconds: float) -> NoReturn:
        _check_duration(seconds)
        held = seconds <= 0 or (self._close_throttles(min(seconds, _MAX_COOL_DOWN)) and seconds <= _MAX_COOL_DOWN)
        # If the throttle holds the task, it can start as soon as someone reopens that.
        self.run.unwind(self.run.outcome("handed_back", "a cool-down", None if held else seconds))

    def _close_throttles(self, seconds: float) -> bool:
        recipient = self._delivery.recipient
        if not recipient.startswith("queue:"):
            return False
        try:
            require(self._core, "flow-control", "a cool-down")
            request = {"queue": recipient, "duration": duration(seconds)}
            call(self._core, "CoolDown", request, delayed_cancel(self._stop))
        except Error as error:
            log.warning("delivery %d: only this task cools down: %s", self._delivery.id, error)
            return False
        return True

    def check_call(self, feature: str, what: str) -> None:
        # A later run skips the outer step, so the counters of repeated names would no longer match.
        check_outside_step(what)
        self._check_stop()
        require(self._core, feature, what)

    def _check_stop(self, refusal: Error | None = None) -> None:
        """Unwinds a handler whose task must stop. A refusal can show that before the lease hears of it."""
        if self._stop.is_set() or isinstance(refusal, StaleFenceError):
            self.run.unwind(None)

    def _persist(self, operation: str, request: Json, until: Stop, send: Callable[..., Json] = call) -> Json:
        """Makes a call that is safe to repeat. It retries transient failures until shortly after until has fired."""
        cancelled, delay = delayed_cancel(until), WORKER_RETRY_DELAY
        unknown: Error | None = None
        while True:
            try:
                return send(self._core, operation, request, cancelled)
            except Error as error:
                if not is_transient(error):
                    raise
                unknown = error if error.applied == "unknown" else unknown
                if cancelled():
                    raise unknown or error from None
                log.warning("delivery %d: %s", self._delivery.id, error)
            if until.wait(delay):
                time.sleep(WORKER_RETRY_DELAY)
            delay = min(2 * delay, MAX_REPORT_BACKOFF)


def is_inside_step() -> bool:
    return _step_usage.get() is not None


def check_outside_step(what: str) -> None:
    if is_inside_step():
        raise dead_end(RuntimeError(f"{what} cannot be inside a step; move it before or after the step"))


def _check_duration(seconds: float) -> None:
    """Refuses a bad duration in the handler, rather than when the outcome is reported."""
    try:
        duration(seconds)
    except (TypeError, ValueError) as error:
        dead_end(error)
        raise
