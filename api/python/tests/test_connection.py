"""The HTTP connection by itself, against a socket that the test answers by hand."""

import json
import socket
import unittest
from concurrent.futures import Future
from urllib.parse import urlsplit

from case import background
from nodes import WAIT_TIMEOUT

from ruche._connection import Connection, with_timeout

BODY = json.dumps({"header": {}, "padding": "x" * 100_000}).encode()
HEAD = b"HTTP/1.1 200 OK\r\nContent-Length: %d\r\n" % len(BODY)


class ConnectionTest(unittest.TestCase):
    def connect(self) -> None:
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.addCleanup(self.listener.close)
        self.connection = Connection(urlsplit(f"http://127.0.0.1:{self.listener.getsockname()[1]}/base"), None)
        self.addCleanup(self.connection.close)
        self.node, _ = self.listener.accept()
        self.addCleanup(self.node.close)
        self.node.settimeout(WAIT_TIMEOUT)

    def post(self, payload: bytes = b"{}", timeout: float = WAIT_TIMEOUT) -> Future[object]:
        return background(lambda: self.connection.post("/Get", payload, "secret", with_timeout(timeout, lambda: None)))

    def read_request(self) -> bytes:
        request = b""
        while not request.endswith(b"{}"):
            request += self.node.recv(1 << 16)
        return request

    def test_a_connection_carries_one_request_after_another(self) -> None:
        self.connect()
        for _ in range(2):
            reply = self.post()
            self.assertRegex(self.read_request(), rb"(?s)^POST /base/Get HTTP/1.1\r\n.*Authorization: Bearer secret\r")
            self.node.sendall(HEAD + b"\r\n" + BODY)
            self.assertEqual(reply.result(WAIT_TIMEOUT), json.loads(BODY))
            self.assertTrue(self.connection.is_usable())

    def test_a_request_can_be_cancelled_wherever_it_stalls(self) -> None:
        stalls = {
            "while sending": (b"x" * (64 << 20), b""),
            "before the reply": (b"{}", b""),
            "in the headers": (b"{}", HEAD),
            "in the body": (b"{}", HEAD + b"\r\n" + BODY[:10]),
        }
        for where, (payload, partial_reply) in stalls.items():
            with self.subTest(where):
                self.connect()
                self.node.sendall(partial_reply)
                with self.assertRaisesRegex(TimeoutError, "no answer in"):
                    self.post(payload, timeout=0).result(WAIT_TIMEOUT)
                self.assertFalse(self.connection.is_usable())

    def test_a_closing_reply_is_read_whole_and_nothing_reconnects(self) -> None:
        self.connect()
        reply = self.post()
        self.read_request()
        self.node.sendall(HEAD + b"Connection: close\r\n\r\n" + BODY)
        self.assertEqual(reply.result(WAIT_TIMEOUT), json.loads(BODY))
        self.assertFalse(self.connection.is_usable())

        self.assertIsInstance(self.post().exception(WAIT_TIMEOUT), OSError)
        self.listener.setblocking(False)
        with self.assertRaises(BlockingIOError):
            self.listener.accept()
