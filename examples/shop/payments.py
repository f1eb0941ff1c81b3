#!/usr/bin/python3
"""The shop's one server. It speaks plain HTTP, and knows nothing of the mesh."""

import contextlib
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer

PORT = 8080


class Payments(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        self.send_response(200)
        self.end_headers()
        self.wfile.write(f"payment accepted from {self.client_address[0]}\n".encode())

    def log_message(self, format: str, *args: object) -> None:
        pass


ThreadingTCPServer.allow_reuse_address = True
with ThreadingTCPServer(("", PORT), Payments) as server, contextlib.suppress(KeyboardInterrupt):
    print(f"listening on port {PORT}", flush=True)
    server.serve_forever()
