import secrets
import shutil
import ssl
import tempfile
from pathlib import Path

from case import Case
from nodes import Cluster, eventually, free_port

import ruche
from ruche._nodes import _is_misconfigured


class TLSTest(Case):
    def make_cluster(self) -> Cluster:
        return self.own_cluster(1, tls=True)

    def test_a_node_is_trusted_only_with_its_ca(self) -> None:
        with self.assertRaisesRegex(ruche.NoCoordinatorError, "CERTIFICATE_VERIFY_FAILED"):
            self.connect(self.worker_token, ca="")

        body = "é" * 400_000
        self.work(lambda task: task.body)
        self.assertEqual(self.reaches(self.send(body), "completed").result, body)

        program = "import ruche; ruche.Client(fixed_endpoints=True).put('key', 'secret', parent=0)"
        self.output(self.python("-c", program, RUCHE_TOKEN=self.worker_token, RUCHE_CA=str(self.cluster.ca)))
        self.assertEqual(self.value("key"), "secret")

    def test_connecting_waits_for_a_node_that_is_in_no_cluster_yet(self) -> None:
        with tempfile.NamedTemporaryFile("w") as secret:
            print(secrets.token_hex(32), file=secret, flush=True)
            port, peer = free_port(), f"127.0.0.1:{free_port()}"
            self.cluster.ports["empty"] = port
            flags = ["--name=empty", f"--client-addr=node.invalid:{port}", f"--client-listen=127.0.0.1:{port}"]
            flags += [f"--peer-addr={peer}", f"--peers={peer}", f"--cluster-secret-file={secret.name}"]
            self.cluster.start("empty", *flags)
        with self.assertRaisesRegex(ruche.NoCoordinatorError, "has yet to form or join") as raised:
            self.connect(self.worker_token, endpoints=f"https://127.0.0.1:{port}", timeout=0.001)
        self.assertFalse(_is_misconfigured(raised.exception.__cause__))

    def test_clients_follow_a_rotation_of_the_ca(self) -> None:
        folder = Path(tempfile.mkdtemp())
        self.addCleanup(shutil.rmtree, folder)
        stale, replaced = folder / "stale.pem", folder / "replaced.pem"
        for copy in (stale, replaced):
            shutil.copy(self.cluster.ca, copy)
        busy, idle = self.connect(self.cluster.token, ca=stale), self.connect(self.worker_token, ca=replaced)

        def trusted_by_busy() -> list[bytes]:
            busy.call("GetStatus")
            return busy._core.nodes._tls().get_ca_certs(binary_form=True)

        # Twice, so that the chain has more than one cross-certificate.
        for _ in range(2):
            busy.call("RotateCA")
            eventually(lambda: not busy.call("GetStatus").get("caRotating"))
        newest = ssl.PEM_cert_to_DER_cert(self.cluster.ca.read_text())
        self.assertNotEqual(stale.read_text(), self.cluster.ca.read_text())
        eventually(lambda: trusted_by_busy() == [newest])
        self.connect(self.worker_token, ca=stale).put("key", "before", parent=0)

        busy.call("RotateCA", {"finish": True})
        with self.assertRaisesRegex(ruche.NoCoordinatorError, "CERTIFICATE_VERIFY_FAILED"):
            self.connect(self.worker_token, ca=stale)
        shutil.copy(self.cluster.ca, replaced)
        self.cluster.kill("n1")
        self.cluster.start("n1")
        self.assertEqual(trusted_by_busy(), [newest])
        self.assertIsNotNone(idle.get("key"))
