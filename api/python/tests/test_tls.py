import shutil
import ssl
import tempfile
from pathlib import Path

from case import Case
from nodes import Cluster, eventually

import ruche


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
