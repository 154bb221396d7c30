import signal

from case import ROOT, Case
from nodes import WAIT_TIMEOUT, eventually

import ruche


class ProgramsTest(Case):
    def test_the_examples(self) -> None:
        enrolment = self.issue("CreateEnrolment", namePrefix="bee-")
        worker = self.python(str(ROOT / "examples/worker.py"), RUCHE_ENROLMENT_TOKEN=enrolment)
        for _ in range(2):
            lines = self.output(self.python(str(ROOT / "examples/planner.py"), RUCHE_TOKEN=self.planner_token))
            self.assertCountEqual(lines.splitlines(), ["first completed 4", "second completed 4", "last completed 1"])
        self.assertEqual([each.delivery.holder for each in self.planner.results("count-words")], ["bee-1"] * 3)
        worker.terminate()
        self.output(worker)
        self.assertEqual(self.operator.call("ListLeases")["leases"], [])

    def test_the_readme_shows_the_planner(self) -> None:
        code = (ROOT / "examples/planner.py").read_text(encoding="utf-8").partition("\n\n")[2]
        self.assertIn(code, (ROOT / "README.md").read_text(encoding="utf-8"))

    def test_a_killed_workers_task_resumes_from_its_checkpoint(self) -> None:
        program = """
import os, signal, ruche

def do(task):
    task.save("half")
    os.kill(os.getpid(), signal.SIGKILL)

ruche.Client().work("q", do, ttl=2)
"""
        task = self.send(backoff=0.01)
        self.assertEqual(self.python("-c", program, RUCHE_TOKEN=self.worker_token).wait(), -signal.SIGKILL)
        self.work(lambda task: f"from {task.checkpoint}")
        done = self.reaches(task, "completed")
        self.assertEqual((done.result, done.attempt), ("from half", 2))


class EnrolmentTest(Case):
    def test_a_process_enrols_once_and_only_without_a_token(self) -> None:
        enrolment = self.issue("CreateEnrolment", namePrefix="bee-")
        program = "import ruche; print(*(ruche.Client().call('GetCaller')['agent']['name'] for _ in range(2)))"
        for token, names in (("", "bee-1 bee-1\n"), (self.worker_token, "worker worker\n"), ("", "bee-2 bee-2\n")):
            process = self.python("-c", program, RUCHE_TOKEN=token, RUCHE_ENROLMENT_TOKEN=enrolment)
            self.assertEqual(self.output(process), names)

    def leaseholders(self) -> list[str]:
        return [lease["agent"] for lease in self.operator.call("ListLeases")["leases"]]

    def test_a_worker_that_was_retired_enrols_again_and_one_that_was_revoked_does_not(self) -> None:
        enrolment = self.issue("CreateEnrolment", namePrefix="bee-", count=1)
        program = """
import logging, sys, ruche
logging.disable()
try:
    ruche.Client().work("q", lambda task: task.holder, ttl=3)
except ruche.UnauthenticatedError:
    sys.exit(5)
"""
        frozen = self.python("-c", program, RUCHE_ENROLMENT_TOKEN=enrolment)
        self.assertEqual(self.reaches(self.send(), "completed").result, "bee-1")
        frozen.send_signal(signal.SIGSTOP)
        # The count is 1, so this takes the first one's place as soon as its lease has ended.
        crashing = self.python("-c", program, RUCHE_ENROLMENT_TOKEN=enrolment)
        eventually(lambda: "bee-2" in self.leaseholders())
        crashing.kill()
        frozen.send_signal(signal.SIGCONT)
        eventually(lambda: "bee-3" in self.leaseholders())
        self.assertEqual(self.reaches(self.send(), "completed").result, "bee-3")
        self.operator.call("RevokeAgent", {"name": "bee-3", "remove": True})
        self.assertEqual(frozen.wait(WAIT_TIMEOUT), 5)

    def test_a_process_with_no_lease_keeps_its_agent_and_can_still_work(self) -> None:
        program = """
import ruche, ruche._enrolment
ruche._enrolment._STANDBY_INTERVAL = 0.05
client = ruche.Client()
client.fetch(wait=30)
client.work("q", lambda task: task.holder)
"""
        self.python("-c", program, RUCHE_ENROLMENT_TOKEN=self.issue("CreateEnrolment", namePrefix="bee-"))
        eventually(lambda: "bee-1" in self.leaseholders())
        self.planner.send("bee-1", "go")
        self.assertEqual(self.reaches(self.send(), "completed").result, "bee-1")

    def test_enrol_gives_a_token_to_keep(self) -> None:
        enroller = self.connect(self.issue("CreateEnrolment", namePrefix="scout", count=1))
        name, token = enroller.enrol("scout")
        self.assertEqual(self.connect(token).call("GetCaller")["agent"]["name"], name)
        with self.assertRaises(ruche.ForbiddenError):
            enroller.enrol("scout-2")
