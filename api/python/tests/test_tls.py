from case import Case
from nodes import Cluster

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
