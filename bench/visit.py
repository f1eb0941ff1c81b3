"""Usage: visit.py IP PORT COUNT close|keep

Once a line comes on stdin, opens connections to an echo server one after another, and exchanges 1 KiB on each. It then
prints "done". Those that it keeps stay open until stdin ends.
"""

import socket
import sys

REQUEST = bytes(1024)
TIMEOUT = 20


def main(ip: str, port: str, count: str, ending: str) -> None:
    print("ready", flush=True)
    sys.stdin.readline()
    kept = []
    for _ in range(int(count)):
        connection = socket.create_connection((ip, int(port)), TIMEOUT)
        connection.sendall(REQUEST)
        with connection.makefile("rb") as replies:
            if replies.read(len(REQUEST)) != REQUEST:
                sys.exit("the echo is wrong")
        if ending == "keep":
            kept.append(connection)
        else:
            connection.close()
    print("done", flush=True)
    sys.stdin.read()


if __name__ == "__main__":
    main(*sys.argv[1:])
