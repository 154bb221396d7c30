"""A research pipeline: a planner fans out topics, each topic reads its sources, and an editor approves the report.

Run it with `setup` as a reviewer, with `work` in each worker, and with `ask TENANT QUESTION` to get a report.
"""

import math
import sys

import model

import ruche


def think(task: ruche.Task, name: str, prompt: str) -> str:
    def call() -> str:
        try:
            reply = model.complete(prompt)
        except model.RateLimited as limit:
            task.cool_down(limit.retry_after)
        task.use(tokens=reply.tokens)
        if reply.refused:
            raise ruche.Fail(reply.text)
        return reply.text

    return str(task.step(name, call))


def plan(task: ruche.Task) -> str:
    topics = think(task, "topics", f"List the topics of: {task.body}").splitlines()
    studies = task.gather([ruche.Call("study", topic) for topic in topics])
    notes = "\n".join(study.result for study in studies if study.state == "completed")
    report = think(task, "report", f"Write a report from:\n{notes}")
    verdict = task.ask("editor", "Publish this report?", about=report, timeout=24 * 3600)
    if verdict != "yes":
        raise ruche.Fail(f"the editor said: {verdict}")
    return report


def study(task: ruche.Task) -> str:
    sources = think(task, "sources", f"List the sources on: {task.body}").splitlines()
    readings = task.gather([ruche.Call("read", source) for source in sources])
    return " ".join(reading.result for reading in readings if reading.state == "completed")


def read(task: ruche.Task) -> str:
    return think(task, "summary", f"Summarise: {task.body}")


with ruche.Client() as client:
    match sys.argv[1:]:
        case ["setup"]:
            client.set_throttle("model", concurrency=10)
            client.set_throttle("tenant", rate=40, per=1, per_key=True)
            for queue in ("plan", "study", "read"):
                client.set_queue(queue, throttles=["model", "tenant"])
        case ["work"]:
            client.work({"plan": plan, "study": study, "read": read}, concurrency=8)
        case ["ask", tenant, question]:
            client.set_job(question, budget={"tokens": 1_000_000})
            sent = client.send("queue:plan", question, job=question, step="plan", fairness_key=tenant)
            job = client.job(question, wait=math.inf)
            (done,) = client.message(sent.message_id).deliveries
            print(f"{done.state}: {done.result}\n{job.counts.failed} failed; {job.usage.get('tokens', 0)} tokens")
        case _:
            sys.exit(__doc__)
