"""A proxy in front of one node, which loses the replies that a test picks."""

import contextlib
import http.client
import json
import threading
from collections import Counter, defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any


class Relay(ThreadingHTTPServer):
    def __init__(self, node_port: int) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.node_port = node_port
        self.url = f"http://127.0.0.1:{self.server_port}"
        # By operation: how many more replies to lose, and every reply that the node gave.
        self.lose: Counter[str] = Counter()
        self.replies: defaultdict[str, list[dict[str, Any]]] = defaultdict(list)
        # By operation: how many more replies to hold back until the client hangs up.
        self.stall: Counter[str] = Counter()
        # By operation: the statuses with which to answer the next requests in the node's place. The last one repeats.
        # Only 413 keeps the request from the node, and 200 passes its reply on.
        self.statuses: dict[str, list[int]] = {}
        # A longer request gets 413.
        self.max_bytes = 1 << 30
        # If set, the node seems to advertise this URL in place of its own.
        self.advertise = ""
        threading.Thread(target=self.serve_forever, args=(0.02,), daemon=True).start()

    def close(self) -> None:
        self.shutdown()
        self.server_close()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Relay

    def handle(self) -> None:
        # A client hangs up on a wait that it no longer wants.
        with contextlib.suppress(ConnectionError):
            super().handle()

    def do_POST(self) -> None:
        operation = self.path.rpartition("/")[2]
        request = self.rfile.read(int(self.headers["Content-Length"]))
        statuses = self.server.statuses.get(operation, [200])
        status = statuses.pop(0) if len(statuses) > 1 else statuses[0]
        if status == 413 or len(request) > self.server.max_bytes:
            self.answer_as_proxy(413)
            return
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.server.node_port)) as node:
            node.request("POST", self.path, request, dict(self.headers))
            reply = node.getresponse()
            body = reply.read()
        if operation == "Describe" and self.server.advertise:
            body = body.replace(f"http://127.0.0.1:{self.server.node_port}".encode(), self.server.advertise.encode())
        self.server.replies[operation].append(json.loads(body))
        if self.server.stall[operation] > 0:
            self.server.stall[operation] -= 1
            self.rfile.read()
            return
        if self.server.lose[operation] > 0:
            self.server.lose[operation] -= 1
            self.close_connection = True
            return
        if status != 200:
            self.answer_as_proxy(status)
            return
        self.send_response_only(reply.status)
        for name, value in reply.getheaders():
            if name.startswith("Ruche-"):
                self.send_header(name, value)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def answer_as_proxy(self, status: int) -> None:
        page = b"<html><head><title>Oops</title></head>\r\n<h1>Out of\x1b[2J order</h1></html>"
        self.send_response_only(status)
        self.send_header("Content-Type", "text/html")
        self.send_header("Content-Length", str(len(page)))
        self.end_headers()
        self.wfile.write(page)
