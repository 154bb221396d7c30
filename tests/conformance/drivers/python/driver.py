"""The conformance driver of both Python clients. Its argument is "blocking" or "aio".

The requests are written once, as coroutines. With the blocking client they never wait for an event loop, so a thread
can run one to its end.
"""

import abc
import asyncio
import base64
import contextlib
import inspect
import itertools
import json
import os
import queue
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

import ruche
import ruche.aio

Json = dict[str, Any]

_writing = threading.Lock()


def write(line: Json) -> None:
    with _writing:
        print(json.dumps(line), flush=True)


def refuse(request: Json, error: BaseException) -> None:
    reason = error.reason if isinstance(error, ruche.Error) else ""
    write({"id": request["id"], "error": {"reason": reason, "message": repr(error)}})


async def done(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


class Driver(abc.ABC):
    client_type: Callable[..., Any]

    def __init__(self) -> None:
        self.clients: dict[str, Any] = {}
        self.stops: dict[str, threading.Event] = {}
        # Gives a request to the handler's run of that name.
        self.runs: dict[str, Callable[[Json], object]] = {}
        self.names = (f"r{number}" for number in itertools.count())
        self.naming = threading.Lock()

    @abc.abstractmethod
    def start(self, request: Coroutine[Any, Any, None]) -> None: ...

    @abc.abstractmethod
    def handler(self, client: str) -> Callable[[Any], Any]: ...

    @abc.abstractmethod
    async def follow(self, chunks: Any) -> str: ...

    def read_requests(self) -> None:
        for line in sys.stdin.buffer:
            request = json.loads(line)
            if "run" in request:
                self.runs[request["run"]](request)
            else:
                self.start(self.answer(request))
        os._exit(0)

    async def answer(self, request: Json) -> None:
        try:
            write({"id": request["id"], **await self.on_client(request)})
        except Exception as error:  # noqa: BLE001 - the suite judges it
            refuse(request, error)

    async def on_client(self, request: Json) -> Json:
        name = request["client"]
        if request["op"] == "connect":
            self.clients[name] = self.client_type(request["endpoints"], request["token"], timeout=request["timeout"])
            self.stops[name] = threading.Event()
            return {}
        client = self.clients[name]
        match request["op"]:
            case "close":
                await done(client.close())
            case "send":
                file = request.get("file")
                files = [await done(client.upload(base64.b64decode(file["data"]), file["name"]))] if file else []
                key = request.get("idempotencyKey", "")
                sent = await done(client.send(request["to"], request["body"], attachments=files, idempotency_key=key))
                return {"message": str(sent.message_id)}
            case "put":
                entry = await done(client.put(request["key"], request["value"], parent=int(request["parent"])))
                return {"revision": str(entry.revision)}
            case "get":
                entry = await done(client.get(request["key"]))
                if entry is None:
                    raise ruche.NotFoundError("NOT_FOUND", "there is no such key")
                return {"value": entry.value}
            case "follow":
                return {"text": await self.follow(client.follow_output(int(request["delivery"])))}
            case "download":
                message = await done(client.message(int(request["message"])))
                return await read(client.download(message.deliveries[0].result_attachments[0]))
            case "work":
                options = {option: request[option] for option in ("concurrency", "ttl", "grace")}
                await done(client.work(request["queue"], self.handler(name), stop=self.stops[name], **options))
            case "drain":
                self.stops[name].set()
            case unknown:
                raise ValueError(f"there is no request {unknown}")
        return {}

    def begin_run(self, client: str, task: Any, deliver: Callable[[Json], object]) -> str:
        with self.naming:
            run = next(self.names)
        self.runs[run] = deliver
        write({"event": "started", "client": client, "run": run, "delivery": str(task.id), "body": task.body})
        return run

    async def play(self, task: Any, next_request: Callable[[], Awaitable[Json] | Json]) -> str | None:
        while True:
            request = await done(next_request())
            if request["op"] == "end":
                write({"id": request["id"]})
                return end(task, request)
            try:
                write({"id": request["id"], **await on_task(task, request)})
            except BaseException as error:
                refuse(request, error)
                if not request.get("catch"):
                    raise


async def read(file: Any) -> Json:
    return {"data": base64.b64encode(await done(file.read())).decode()}


async def on_task(task: Any, request: Json) -> Json:
    match request["op"]:
        case "step":
            ran = False

            def run() -> object:
                nonlocal ran
                ran = True
                task.use(tokens=request["tokens"])
                if "error" in request:
                    raise RuntimeError(request["error"])
                return request["value"]

            value = await done(task.step(request["name"], run))
            return {"ran": ran, "value": value}
        case "sleep":
            await done(task.sleep(request["seconds"], name=request["name"]))
        case "call":
            return {"result": await done(task.call(request["queue"], request["body"]))}
        case "gather":
            children = await done(task.gather([ruche.Call(request["queue"], body) for body in request["bodies"]]))
            return {"results": [child.result for child in children]}
        case "ask":
            return {"result": await done(task.ask(request["to"], request["question"], about=request["about"]))}
        case "write":
            task.output.write(request["text"])
        case "attach":
            await done(task.attach(base64.b64decode(request["data"]), request["name"]))
        case "read":
            return await read(task.download(task.attachments[0]))
        case unknown:
            raise ValueError(f"there is no request {unknown}")
    return {}


def end(task: Any, request: Json) -> str | None:
    result: str = request.get("result", "")
    if request.get("followUp"):
        task.on_complete(ruche.Send(request["followUp"]["to"], request["followUp"]["body"]))
    match request["how"]:
        case "fail":
            raise ruche.Fail(result)
        case "error":
            raise RuntimeError(result)
        case "handBack":
            raise ruche.HandBack
        case "stopped" if isinstance(task, ruche.aio.Task):
            raise asyncio.CancelledError
        case "stopped":
            return None
    return result


def run_to_end(coroutine: Coroutine[Any, Any, Any]) -> Any:
    try:
        coroutine.send(None)
    except StopIteration as ended:
        return ended.value
    raise RuntimeError("a call of the blocking client waited for an event loop")


class BlockingDriver(Driver):
    client_type = ruche.Client

    def start(self, request: Coroutine[Any, Any, None]) -> None:
        threading.Thread(target=run_to_end, args=(request,), daemon=True).start()

    async def follow(self, chunks: Any) -> str:
        return "".join(chunk.text for chunk in chunks)

    def handler(self, client: str) -> Callable[[ruche.Task], Any]:
        def handle(task: ruche.Task) -> Any:
            requests: queue.SimpleQueue[Json] = queue.SimpleQueue()
            run = self.begin_run(client, task, requests.put)

            def watch() -> None:
                task.stopped.wait()
                write({"event": "stopped", "run": run})

            threading.Thread(target=watch, daemon=True).start()
            return run_to_end(self.play(task, requests.get))

        return handle


class AsyncDriver(Driver):
    client_type = ruche.aio.Client

    def __init__(self) -> None:
        super().__init__()
        self.loop = asyncio.new_event_loop()
        threading.Thread(target=self.loop.run_forever, daemon=True).start()
        # The loop holds its tasks only weakly.
        self.started: list[object] = []

    def start(self, request: Coroutine[Any, Any, None]) -> None:
        self.started.append(asyncio.run_coroutine_threadsafe(request, self.loop))

    async def follow(self, chunks: Any) -> str:
        return "".join([chunk.text async for chunk in chunks])

    def handler(self, client: str) -> Callable[[ruche.aio.Task], Any]:
        async def handle(task: ruche.aio.Task) -> str | None:
            requests: asyncio.Queue[Json] = asyncio.Queue()
            run = self.begin_run(client, task, lambda each: self.loop.call_soon_threadsafe(requests.put_nowait, each))

            async def next_request() -> Json:
                while True:
                    with contextlib.suppress(asyncio.CancelledError):
                        return await requests.get()
                    write({"event": "stopped", "run": run})

            try:
                return await self.play(task, next_request)
            except asyncio.CancelledError:
                if task.cause:
                    write({"event": "stopped", "run": run})
                raise

        return handle


if __name__ == "__main__":
    (AsyncDriver() if sys.argv[1] == "aio" else BlockingDriver()).read_requests()
