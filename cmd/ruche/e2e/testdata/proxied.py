"""Uses the Python client as a planner and a worker would. Its argument names a queue and a key."""

import os
import sys
import threading

import ruche

name = sys.argv[1]
# Each of these is over nginx's limit on a request.
content = os.urandom(3 << 20)
steps = [ruche.Send(f"queue:{name}-unserved", "x" * 130_000, step=str(i)) for i in range(9)]
followed, stop = threading.Event(), threading.Event()


def handle(task: ruche.Task) -> str:
    task.output.write("started")
    assert followed.wait(60)
    task.attach(task.download(task.attachments[0]).read(), "out")
    return "done"


with ruche.Client(timeout=60) as client:
    client.submit(name, steps)
    sent = client.send(f"queue:{name}", attachments=[client.upload(content, "in")])
    worker = threading.Thread(target=lambda: client.work(name, handle, stop=stop), daemon=True)
    worker.start()
    for chunk in client.follow_output(sent.deliveries[0].id):
        assert "started" in chunk.text
        followed.set()
    (delivery,) = client.message(sent.message_id).deliveries
    assert client.download(delivery.result_attachments[0]).read() == content
    stop.set()
    worker.join()

    written = client.put(name, "value", parent=0)
    assert next(client.watch(written.revision - 1, key_prefix=name)).key == name
