import socket

from case import Case, background
from nodes import WAIT_TIMEOUT, Cluster, eventually
from relay import Relay

import ruche


class NodesTest(Case):
    def make_cluster(self) -> Cluster:
        return self.own_cluster(1)

    def tunnel_advertising(self, url: str) -> Relay:
        """Stands for a tunnel to another machine, whose node's address means something else here."""
        tunnel = Relay(self.cluster.ports["n1"])
        self.addCleanup(tunnel.close)
        tunnel.advertise = url
        return tunnel

    def test_a_foreign_node_at_an_advertised_address_is_forgotten(self) -> None:
        foreign = Relay(self.own_cluster(1).ports["n1"])
        self.addCleanup(foreign.close)
        tunnel = self.tunnel_advertising(foreign.url)
        client = self.connect(self.worker_token, endpoints=tunnel.url)
        tunnel.lose.update({"Put": 1, "Describe": 4})
        self.assertEqual(client.put("key", "value", parent=0).value, "value")
        self.assertEqual([each.url for each in client._core.nodes.all()], [tunnel.url])
        self.assertEqual(list(foreign.replies), ["Describe"])

    def test_a_client_waits_for_a_node(self) -> None:
        self.cluster.kill("n1")
        with self.assertRaisesRegex(ruche.NoCoordinatorError, "refused"):
            self.connect(self.worker_token, timeout=0.1)
        with self.assertLogs("ruche") as logs:
            connecting = background(lambda: self.connect(self.worker_token))
            eventually(lambda: logs.output)
        self.cluster.start("n1")
        self.assertIsNone(connecting.result(WAIT_TIMEOUT).get("key"))

    def test_endpoints_are_dialled_in_parallel(self) -> None:
        # Neither answers. The second is dialled while the first is still being tried.
        listeners = [socket.create_server(("127.0.0.1", 0)) for _ in range(2)]
        urls = [f"127.0.0.1:{each.getsockname()[1]}" for each in listeners]
        connecting = background(lambda: self.connect(self.worker_token, endpoints=[*urls, self.cluster.urls["n1"]]))
        first, _ = [self.accept(each) for each in listeners]
        connecting.result(WAIT_TIMEOUT)
        first.setblocking(False)
        with self.assertRaises(BlockingIOError):
            while first.recv(1 << 16):
                pass

    def accept(self, listener: socket.socket) -> socket.socket:
        self.addCleanup(listener.close)
        listener.settimeout(WAIT_TIMEOUT)
        connection, _ = listener.accept()
        self.addCleanup(connection.close)
        return connection
