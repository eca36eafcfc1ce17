"""An ERP on loopback that fails the first request for each posting, in three ways by turns."""

import json
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, HTTPServer
from itertools import cycle
from typing import Any


class Erp(HTTPServer):
    def __init__(self, port: int) -> None:
        super().__init__(("127.0.0.1", port), Request)
        self.troubles = cycle(["error", "busy", "dropped"])
        self.tried: set[str] = set()
        self.documents: dict[str, dict[str, Any]] = {}
        """By idempotency key, in the order that they were booked."""


class Request(BaseHTTPRequestHandler):
    server: Erp

    def do_POST(self) -> None:
        erp, key = self.server, self.headers["Idempotency-Key"]
        posting = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        trouble = None if key in erp.tried else next(erp.troubles)
        erp.tried.add(key)
        if trouble == "error":
            self.answer(500, {"error": "something broke"})
        elif trouble == "busy":
            self.answer(429, {"error": "too many requests"})
        elif posting["cents"] == 0:
            self.answer(422, {"error": "a posting needs an amount"})
        else:
            document = erp.documents.setdefault(
                key, {"id": f"D{len(erp.documents) + 1}", **posting}
            )
            if trouble == "dropped":
                self.log_message("booked %s, and hung up without an answer", document["id"])
            else:
                self.answer(201, document)

    def answer(self, status: int, body: dict[str, Any]) -> None:
        self.send_response(status)
        if status == 429:
            self.send_header("Retry-After", "2")
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())


if __name__ == "__main__":
    with Erp(8000) as server, suppress(KeyboardInterrupt):
        server.serve_forever()
