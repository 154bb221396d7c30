import pickle
from collections.abc import Callable
from typing import Any

from case import Case, background
from nodes import WAIT_TIMEOUT, free_port

import ruche


class ErrorsTest(Case):
    def test_refusals_are_typed(self) -> None:
        client = self.planner
        powerless = self.connect(self.issue("AddAgent", name="powerless", noDefaultGrants=True))
        client.send("worker", "one", idempotency_key="k")
        binary: Any = b"bytes"
        cases: list[tuple[type[ruche.Error], str, Callable[[], object]]] = [
            (ruche.UnauthenticatedError, "UNAUTHENTICATED", lambda: self.connect("wrong").get("key")),
            (ruche.ForbiddenError, "FORBIDDEN", lambda: powerless.put("key", "", parent=0)),
            (ruche.NotFoundError, "NOT_FOUND", lambda: client.message(1)),
            (ruche.InvalidError, "INVALID", lambda: client.call("Get", {"misspelt": 1})),
            (ruche.InvalidError, "INVALID", lambda: client.send("worker", binary)),
            (ruche.InvalidError, "INVALID", lambda: client.send("worker", "\ud800")),
            (ruche.InvalidError, "TOO_LARGE", lambda: client.send("worker", "x" * (2 << 20))),
            (ruche.InvalidError, "TOO_LARGE", lambda: client.send("worker", "x" * (5 << 20))),
            (ruche.InvalidError, "KEY_REUSED", lambda: client.send("worker", "two", idempotency_key="k")),
            (ruche.StaleFenceError, "STALE_FENCE", lambda: client.send("worker", fences=[1])),
            (ruche.Error, "UNAVAILABLE_OPERATION", lambda: client.call("Teleport")),
        ]
        for number, (kind, reason, call) in enumerate(cases):
            with self.subTest(number=number, reason=reason):
                with self.assertRaises(kind) as caught:
                    call()
                self.assertEqual((caught.exception.reason, caught.exception.applied), (reason, "no"))

    def test_an_error_keeps_its_detail_across_processes(self) -> None:
        with self.assertRaises(ruche.NotFoundError) as caught:
            self.planner.send("wroker")
        copy = pickle.loads(pickle.dumps(caught.exception))
        self.assertEqual(copy.suggestions, ("worker",))
        self.assertRegex(str(copy), "^UNKNOWN_RECIPIENT: [^A-Z]")

    def test_a_missing_token_is_explained(self) -> None:
        with self.assertRaisesRegex(ruche.UnauthenticatedError, "set RUCHE_TOKEN"):
            self.connect("").get("key")

    def test_a_misspelt_guard_is_refused(self) -> None:
        with self.assertRaisesRegex(TypeError, "fence"):
            self.planner.put("key", "", parent=0, fence=1)  # type: ignore[call-arg]
        self.assertIsNone(self.value("key"))

    def test_bad_settings_are_explained(self) -> None:
        cases: dict[str, dict[str, Any]] = {
            "not a URL": {"endpoints": "ftp://127.0.0.1"},
            "no endpoints": {"endpoints": []},
            "copy it again": {"token": "two\nlines"},
            "PEM": {"ca": __file__},
            "timeout": {"timeout": 0},
        }
        for words, options in cases.items():
            with self.subTest(words), self.assertRaisesRegex(ValueError, words):
                self.cluster.connect(**{"token": "", **options})

    def test_connecting_needs_one_node_that_answers(self) -> None:
        dead = f"127.0.0.1:{free_port()}"
        with self.assertRaisesRegex(ruche.NoCoordinatorError, dead):
            self.connect(self.worker_token, endpoints=dead, timeout=0.1)
        client = self.connect(self.worker_token, endpoints=f"{dead}, {self.cluster.urls['n2']}")
        self.assertEqual(client.call("GetCaller")["agent"]["name"], "worker")

    def test_close_ends_a_wait(self) -> None:
        waiting = background(lambda: self.worker.fetch(wait=60))
        self.planner.get("a round trip, for the wait to begin in")
        self.worker.close()
        self.assertRegex(str(waiting.exception(WAIT_TIMEOUT)), "client was closed")
