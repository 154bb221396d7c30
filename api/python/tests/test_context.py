"""The context that the command line saves, and the order in which settings count."""

import json
import os
import subprocess
import tempfile
from pathlib import Path
from typing import Any
from unittest import mock

from case import Case
from nodes import Cluster
from relay import Relay

import ruche


class ContextCase(Case):
    def setUp(self) -> None:
        super().setUp()
        folder = tempfile.TemporaryDirectory()
        self.addCleanup(folder.cleanup)
        self.folder = Path(folder.name)
        self.addCleanup(os.chdir, os.getcwd())
        os.chdir(self.folder)
        self.path = self.folder / "context.json"

    def save(self, current: str, **clusters: dict[str, Any]) -> None:
        """The name "this" stands for the id of the test's cluster."""
        ids = {"this": self.planner._core.session.cluster_id}
        saved = {ids.get(name, name): cluster for name, cluster in clusters.items()}
        self.path.write_text(json.dumps({"current": ids.get(current, current), "clusters": saved}))

    def entry(self, *urls: str) -> dict[str, Any]:
        agents = {"default/worker": self.worker_token}
        return {"endpoints": urls or list(self.cluster.urls.values()), "agents": agents, "operatorToken": "secret"}

    def who(self, variables: dict[str, str] | None = None, **options: Any) -> str:
        env = {"RUCHE_CONTEXT": str(self.path), "PATH": os.environ["PATH"], **(variables or {})}
        with mock.patch.dict(os.environ, env, clear=True), ruche.Client(**options) as client:
            return str(client.call("GetCaller")["agent"]["name"])


class ContextTest(ContextCase):
    def test_a_name_is_enough_for_an_agent_that_the_command_line_added(self) -> None:
        self.cluster.run("agent", "add", "Scout", "--swarm", self.swarm)
        self.path = self.cluster.context
        self.assertEqual(self.who(agent="SCOUT", swarm=self.swarm), "scout")
        with self.assertRaisesRegex(ruche.UnauthenticatedError, "the saved agents are scout; add one"):
            self.who(agent="scuot", swarm=self.swarm)
        with self.assertRaisesRegex(ruche.UnauthenticatedError, "has no token; pass agent="):
            self.who()

    def test_the_order_of_the_settings(self) -> None:
        self.save("this", this=self.entry())
        token_file = self.folder / "token"
        token_file.write_bytes(f"\ufeff{self.planner_token}\r\n".encode())
        self.assertEqual(self.who({"RUCHE_TOKEN": self.planner_token, "RUCHE_AS": ""}), "planner")
        self.assertEqual(self.who({"RUCHE_TOKEN": self.planner_token}, agent="worker"), "worker")
        self.assertEqual(self.who({"RUCHE_AS": "worker", "RUCHE_ENROLMENT_TOKEN": "unused"}), "worker")
        self.assertEqual(self.who({"RUCHE_AS": "worker"}, token=self.planner_token), "planner")
        self.assertEqual(self.who({"RUCHE_TOKEN_FILE": str(token_file), "RUCHE_TOKEN": self.worker_token}), "planner")
        with self.assertRaisesRegex(ValueError, "both say who acts"):
            self.who({"RUCHE_AS": "worker", "RUCHE_TOKEN": self.planner_token})
        with self.assertRaisesRegex(ValueError, "both say who acts"):
            self.who(agent="worker", token=self.planner_token)

    def test_a_saved_token_goes_to_no_other_endpoint_or_cluster(self) -> None:
        relay = Relay(self.cluster.ports["n1"])
        self.addCleanup(relay.close)
        self.save("this", this=self.entry())
        with self.assertRaisesRegex(ruche.UnauthenticatedError, "no cluster is saved with the endpoint"):
            self.who(agent="worker", endpoints=relay.url)
        self.assertEqual(self.who(agent="worker", endpoints=[relay.url, self.cluster.urls["n2"]]), "worker")
        self.assertEqual(list(relay.replies), [])

        self.save("old", old=self.entry(relay.url))
        with self.assertRaisesRegex(ruche.Error, "CLUSTER_CHANGED"):
            self.who(agent="worker")
        self.assertEqual(list(relay.replies), ["Describe"])
        self.save("old", old=self.entry(relay.url) | {"agents": {"default/worker": "old"}}, this=self.entry(relay.url))
        self.assertEqual(self.who(agent="worker", endpoints=relay.url), "worker")

        self.save("this", this=self.entry("http://node.invalid:7420"))
        with self.assertRaisesRegex(ruche.UnauthenticatedError, "only over https"):
            self.who(agent="worker")

    def test_a_damaged_context_matters_only_if_it_is_needed(self) -> None:
        for text in ("{", "[]", '{"clusters": {"a": {"endpoints": "b"}}}', '{"clusters": {"a": {"endpoints": [1]}}}'):
            self.path.write_text(text)
            with self.subTest(text), self.assertRaisesRegex(ValueError, "context.json cannot be read"):
                self.who(agent="worker")
        self.assertEqual(self.who(token=self.planner_token, endpoints=self.cluster.urls["n1"]), "planner")

    def test_a_repository_chooses_the_cluster_and_the_swarm(self) -> None:
        entry = self.entry()
        entry["agents"][f"{self.swarm}/planner"] = self.planner_token
        self.save("other", this=entry, other=self.entry("http://127.0.0.1:1"))
        subprocess.run(["git", "init", "--quiet"], check=True)
        for name, value in (("cluster", self.planner._core.session.cluster_id), ("swarm", self.swarm)):
            subprocess.run(["git", "config", f"ruche.{name}", value], check=True)
        self.assertEqual(self.who(agent="planner"), "planner")
        self.save("this", this=entry)
        self.assertEqual(self.who(agent="worker"), "worker")


class SavedCATest(ContextCase):
    def make_cluster(self) -> Cluster:
        return self.own_cluster(1, tls=True)

    def test_the_saved_ca_is_trusted(self) -> None:
        self.save("this", this=self.entry() | {"ca": self.cluster.ca.read_text()})
        self.assertEqual(self.who(agent="worker", fixed_endpoints=True), "worker")
        self.assertEqual(self.who(token=self.planner_token, fixed_endpoints=True), "planner")
