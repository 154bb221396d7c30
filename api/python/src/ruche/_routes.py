"""The queues that a worker serves, and the handler of each."""

import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Generic, TypeVar

from ._records import Delivery
from ._steps import names_of

Handler = TypeVar("Handler", bound=Callable[[Any], object])


class Routes(Generic[Handler]):
    def __init__(self, queues: str | Sequence[str] | Mapping[str, Handler], handler: Handler | None) -> None:
        if isinstance(queues, Mapping) and handler is not None:
            raise TypeError("give either a dict of queue to handler, or queues and one handler")
        given: Mapping[str, Any] = queues if isinstance(queues, Mapping) else dict.fromkeys(names_of(queues), handler)
        if not given:
            raise ValueError('there are no queues; name one, or give "" for the inbox')
        if "" in given and len(given) > 1:
            raise ValueError('a worker serves either the inbox, "", or queues, and not both')
        self._queues = list(given)
        self._turns = itertools.count()
        self._handlers: dict[str, Handler] = {}
        for queue, each in given.items():
            if not callable(each):
                raise TypeError(f"the handler must be a function, not {type(each).__name__}")
            if self._handlers.setdefault(_bare(queue), each) is not each:
                raise ValueError(f"queue {_bare(queue)} has two handlers; names are the same in any case")

    def handlers(self) -> list[Handler]:
        return list(self._handlers.values())

    def next_order(self) -> list[str]:
        """Starts at another queue each time, since a take prefers the first that has work."""
        first = next(self._turns) % len(self._queues)
        return self._queues[first:] + self._queues[:first]

    def handler_for(self, delivery: Delivery) -> Handler:
        queue = self._queues[0] if len(self._queues) == 1 else delivery.recipient
        return self._handlers[_bare(queue)]


def _bare(queue: str) -> str:
    """Returns a queue's name as the cluster keeps it."""
    return queue.lower().removeprefix("queue:")
