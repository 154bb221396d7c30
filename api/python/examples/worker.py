"""Counts the words of each task in the queue "words". Needs RUCHE_TOKEN or RUCHE_ENROLMENT_TOKEN."""

import ruche


def count(task: ruche.Task) -> str:
    if not task.body:
        raise ruche.Fail("there is no text")
    return str(len(task.body.split()))


with ruche.Client() as client:
    client.work("words", count, concurrency=4)
