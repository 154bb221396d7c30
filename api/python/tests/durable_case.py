"""The base of the tests of durable handlers."""

from collections.abc import Callable
from typing import Any

from case import Case

import ruche


class DurableCase(Case):
    def serve(self, parent: Callable[[ruche.Task], Any], client: ruche.Client | None = None) -> None:
        """Runs parent on queue:q, with one thread. A child in queue:child does as its body says."""

        def child(task: ruche.Task) -> str:
            if task.body == "fail":
                raise ruche.Fail("hopeless")
            if task.body == "die":
                raise OSError("broken")
            return task.body.upper()

        self.work_on({"q": parent, "Child": child}, client=client)

    def completes(self, **options: Any) -> str:
        return self.reaches(self.send(max_attempts=1, **options), "completed").result
