"""Submits a job for worker.py and prints its results. Running it again sends nothing twice."""

import ruche

steps = [
    ruche.Send("queue:words", "the workers gather nectar", step="first"),
    ruche.Send("queue:words", "the hive keeps it", step="second"),
    ruche.Send("queue:words", "honey", step="last", after_steps=["first", "second"]),
]

with ruche.Client() as client:
    client.submit("count-words", steps)
    for result in client.results("count-words"):
        print(result.delivery.step, result.delivery.state, result.delivery.result)
