"""A proxy's own answers, and the choice of a forward proxy. Package e2e runs the client through real proxies."""

import os
import unittest
from unittest import mock
from urllib.parse import urlsplit

from case import FOREVER, Case
from relay import Relay

import ruche
from ruche._proxy import forward_proxy, proxy_error

PAGE = r"'Out of\x1b[2J order'"


class ReverseProxyTest(Case):
    def test_a_write_that_got_502_is_resent_and_applies_once(self) -> None:
        relay, client = self.relayed()
        relay.statuses["Put"] = [502, 504, 200]
        self.assertEqual(client.put("key", "value", parent=0).value, "value")
        self.assertEqual([each["header"]["replayed"] for each in relay.replies["Put"]], [False, True, True])

    def test_only_a_413_says_that_a_write_did_not_apply(self) -> None:
        relay, client = self.relayed()
        cases = (
            ([504], 0, "OUTCOME_UNKNOWN", "unknown"),
            ([413], FOREVER, "TOO_LARGE", "no"),
            ([502, 413], FOREVER, "OUTCOME_UNKNOWN", "unknown"),
        )
        for statuses, timeout, reason, applied in cases:
            key = str(statuses)
            with self.subTest(key), self.assertRaises(ruche.Error) as raised:
                relay.statuses["Put"], client._core.timeout = list(statuses), timeout
                client.put(key, "value", parent=0)
            self.assertEqual((raised.exception.reason, raised.exception.applied), (reason, applied))
            self.assertIn(f"a proxy or another server answered {statuses[-1]} ", raised.exception.message)
            self.assertIn(PAGE, raised.exception.message)
            self.assertEqual(self.value(key) is None, applied == "no")

    def test_a_read_keeps_the_proxys_words(self) -> None:
        relay, client = self.relayed()
        relay.statuses["Get"], client._core.timeout = [502], 0
        with self.assertRaises(ruche.NoCoordinatorError) as raised:
            client.get("key")
        self.assertIn(f"answered 502 Bad Gateway: {PAGE})", raised.exception.message)

    def test_a_page_that_repeats_the_token_is_shown_without_it(self) -> None:
        token = "9f2c4e71b0a85d36e4c19a7f53d80b62"
        response = mock.Mock(status=400, getheader=lambda *_: "")
        self.assertIn("'bad: Bearer …'", str(proxy_error(response, f"bad: Bearer {token}".encode(), token)))

    def test_connecting_waits_out_a_502_and_not_a_404(self) -> None:
        relay = Relay(self.cluster.ports["n1"])
        self.addCleanup(relay.close)
        relay.statuses["Describe"] = [502, 404, 200]
        with self.assertRaisesRegex(ruche.NoCoordinatorError, "answered 404 Not Found"):
            ruche.Client(relay.url, self.worker_token, timeout=FOREVER)

    def test_a_result_over_the_proxys_limit_leaves_its_task_dead(self) -> None:
        relay, client = self.relayed()
        relay.max_bytes = 50_000
        self.work(lambda task: "x" * 100_000, client)
        dead = self.reaches(self.send(), "dead")
        self.assertEqual(dead.attempt, 1)
        self.assertRegex(dead.result, r"(?s)answered 413 .*it began:\nxxx")

    def test_every_renewal_goes_to_an_address_that_has_answered(self) -> None:
        relay = Relay(self.cluster.ports["n1"])
        self.addCleanup(relay.close)
        with mock.patch("ruche._nodes.Nodes.follow"):
            nodes = self.connect(self.worker_token, endpoints=relay.url)._core.nodes
        rounds = [[each.url for each in nodes.renewal_targets(unanswered)] for unanswered in range(4)]
        self.assertEqual(rounds, [[relay.url], *([relay.url, each.url] for each in nodes.all()[1:])])


class ForwardProxyTest(unittest.TestCase):
    def chosen(self, url: str, **variables: str) -> tuple[str, int] | None:
        with mock.patch.dict(os.environ, variables, clear=True):
            proxy = forward_proxy(urlsplit(url))
        return (proxy.host, proxy.port) if proxy else None

    def test_only_https_goes_through_it(self) -> None:
        self.assertEqual(self.chosen("https://n1.example", https_proxy="proxy:3128"), ("proxy", 3128))
        self.assertIsNone(self.chosen("http://n1.example", HTTPS_PROXY="proxy:3128", HTTP_PROXY="proxy:3128"))

    def test_no_proxy(self) -> None:
        cases = {
            "n1.example:7420": (
                ["*", "example", ".example", "*.example", "a, N1.example", "n1.example:7420"],
                ["", ",", "ample", ".n1.example", "n1.example:443", "10.0.0.0/8"],
            ),
            "10.1.2.3:7420": (["10.1.2.3", "10.0.0.0/8", "a,10.1.2.3:7420"], ["10.1.2.4", "192.168.0.0/16", "::/0"]),
            "[fd00::1]": (["fd00::1", "fd00::/8", "[fd00::1]:443"], ["fd00::2"]),
        }
        for host, (exempt, proxied) in cases.items():
            for no_proxy in exempt + proxied:
                with self.subTest(host=host, no_proxy=no_proxy):
                    chosen = self.chosen(f"https://{host}", HTTPS_PROXY="http://proxy", NO_PROXY=no_proxy)
                    self.assertEqual(chosen, None if no_proxy in exempt else ("proxy", 80))

    def test_a_setting_that_cannot_work_is_refused_and_not_repeated(self) -> None:
        for setting in ("socks5://me:secret@proxy", "http://me:secret@proxy:port", "http://"):
            with self.subTest(setting), self.assertRaisesRegex(ValueError, "^HTTPS_PROXY must be(?!.*secret)"):
                self.chosen("https://n1.example", HTTPS_PROXY=setting)
