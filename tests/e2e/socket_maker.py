"""Runs inside a pod or on a node, and makes sockets there for the harness, which is at the other end of stdin."""

import json
import socket
import sys

channel = socket.socket(fileno=sys.stdin.fileno())
channel.setblocking(True)  # The harness has a default timeout, which makes its new sockets non-blocking.
while message := channel.recv(4096):
    request = json.loads(message)
    try:
        if "resolve" in request:
            found = socket.getaddrinfo(request["resolve"], None, request["family"], socket.SOCK_STREAM)
            channel.send(json.dumps({"ips": [entry[4][0] for entry in found]}).encode())
        else:
            with socket.socket(*request["socket"]) as made:
                socket.send_fds(channel, [b"{}"], [made.fileno()])
    except OSError as error:
        channel.send(json.dumps({"error": [error.errno, f"{error.strerror}: {request}"]}).encode())
