"""Usage: visit.py IP PORT COUNT close|keep

Once a line comes on stdin, opens connections to an echo server one after another, and exchanges 1 KiB on each. At each
further line, every connection that it has kept carries 1 MiB, half each way. It prints "done" after each step. The
connections stay open until stdin ends.
"""

import resource
import socket
import sys

REQUEST, PIECE = bytes(1024), bytes(64 * 1024)
PIECES = 8
TIMEOUT = 20


def exchange(connection: socket.socket, data: bytes) -> None:
    connection.sendall(data)
    with connection.makefile("rb") as replies:
        if replies.read(len(data)) != data:
            sys.exit("the echo is wrong")


def main(ip: str, port: str, count: str, ending: str) -> None:
    most_descriptors = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (most_descriptors, most_descriptors))
    print("ready", flush=True)
    sys.stdin.readline()
    kept = []
    for _ in range(int(count)):
        exchange(connection := socket.create_connection((ip, int(port)), TIMEOUT), REQUEST)
        if ending == "keep":
            kept.append(connection)
        else:
            connection.close()
    print("done", flush=True)
    for _line in sys.stdin:
        for connection in kept:
            connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            for _ in range(PIECES):
                exchange(connection, PIECE)
        print("done", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
