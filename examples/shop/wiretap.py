#!/usr/bin/python3
"""Usage: wiretap.py TEXT COMMAND...

Runs COMMAND, and says whether TEXT could be read in the TCP packets that left this pod meanwhile.
"""

import contextlib
import socket
import subprocess
import sys
from typing import Iterator

ETH_P_ALL, ETH_P_IP = 0x0003, 0x0800
SHOWN = 48


def sent_payloads(tap: socket.socket) -> Iterator[bytes]:
    with contextlib.suppress(BlockingIOError):
        while True:
            packet, (_, protocol, direction, *_) = tap.recvfrom(1 << 16, socket.MSG_DONTWAIT)
            if direction == socket.PACKET_OUTGOING and protocol == ETH_P_IP and packet[9] == socket.IPPROTO_TCP:
                segment = packet[(packet[0] & 0xF) * 4:]
                if payload := segment[(segment[12] >> 4) * 4:]:
                    yield payload


def main(text: str, command: list[str]) -> None:
    with socket.socket(socket.AF_PACKET, socket.SOCK_DGRAM) as tap:
        tap.bind(("eth0", ETH_P_ALL))
        subprocess.run(command, stdout=subprocess.DEVNULL, check=True)
        payloads = list(sent_payloads(tap))
    if not payloads:
        sys.exit("nothing was sent")
    readable = [payload for payload in payloads if text.encode() in payload]
    sample = max(readable or payloads, key=len)[:SHOWN]
    print("".join(chr(byte) if 32 <= byte < 127 else "." for byte in sample),
          "<- READABLE" if readable else "<- unreadable")


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:]) if len(sys.argv) > 2 else sys.exit(__doc__)
