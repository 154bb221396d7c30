"""A research pipeline: a planner fans out topics, each topic reads its sources, and an editor approves the report.

Run it with `setup` as a reviewer, with `work [QUEUE...]` in each worker, and with `ask TENANT JOB QUESTION`.
"""

import asyncio
import math
import sys

import model

import ruche.aio


async def think(task: ruche.aio.Task, name: str, prompt: str) -> str:
    async def call() -> str:
        try:
            reply = await model.complete(prompt)
        except model.RateLimited as limit:
            await task.cool_down(limit.retry_after)
        task.use(tokens=reply.tokens)
        if reply.refused:
            raise ruche.Fail(reply.text)
        return reply.text

    return str(await task.step(name, call))


async def plan(task: ruche.aio.Task) -> str:
    topics = await think(task, "topics", f"List the topics of: {task.body}")
    studies = await task.gather([ruche.Call("study", topic) for topic in topics.splitlines()])
    notes = "\n".join(study.result for study in studies if study.state == "completed")
    report = await think(task, "report", f"Write a report from:\n{notes}")
    verdict = await task.ask("editor", "Publish this report?", about=report, timeout=24 * 3600)
    if verdict != "yes":
        raise ruche.Fail(f"the editor said: {verdict}")
    return report


async def study(task: ruche.aio.Task) -> str:
    sources = await think(task, "sources", f"List the sources on: {task.body}")
    readings = await task.gather([ruche.Call("read", source) for source in sources.splitlines()])
    return " ".join(reading.result for reading in readings if reading.state == "completed")


async def read(task: ruche.aio.Task) -> str:
    return await think(task, "summary", f"Summarise: {task.body}")


async def main() -> None:
    handlers = {"plan": plan, "study": study, "read": read}
    async with ruche.aio.Client() as client:
        match sys.argv[1:]:
            case ["setup"]:
                await client.set_throttle("model", concurrency=10)
                await client.set_throttle("tenant", rate=40, per=1, per_key=True)
                for queue in handlers:
                    await client.set_queue(queue, throttles=["model", "tenant"])
            case ["work", *queues] if set(queues) <= handlers.keys():
                await client.work({queue: handlers[queue] for queue in queues or handlers}, concurrency=8)
            case ["ask", tenant, name, question]:
                await client.set_job(name, budget={"tokens": 1_000_000})
                sent = await client.send("queue:plan", question, job=name, step="plan", fairness_key=tenant)
                job = await client.job(name, wait=math.inf)
                (done,) = (await client.message(sent.message_id)).deliveries
                print(f"{done.state}: {done.result}\n{job.counts.failed} failed; {job.usage.get('tokens', 0)} tokens")
            case _:
                sys.exit(__doc__)


asyncio.run(main())
