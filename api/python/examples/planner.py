"""Submits a job for worker.py and prints its results. Running it again sends nothing twice."""

import asyncio

import ruche.aio

steps = [
    ruche.Send("queue:words", "the workers gather nectar", step="first"),
    ruche.Send("queue:words", "the hive keeps it", step="second"),
    ruche.Send("queue:words", "honey", step="last", after_steps=["first", "second"]),
]


async def main() -> None:
    async with ruche.aio.Client() as client:
        await client.submit("count-words", steps)
        async for result in client.results("count-words"):
            print(result.delivery.step, result.delivery.state, result.delivery.result)


asyncio.run(main())
