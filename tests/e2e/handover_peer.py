"""The conversation of docs/reference/handover.md, for a test to play either part or to stand between."""

import array
import os
import shlex
import socket
import struct
from pathlib import Path

from harness import LATEEN, PATIENCE
from stand_ins import encode
from traffic import background

PIECE_SIZE, PIECE_DESCRIPTORS = 1 << 16, 253


def hello(oldest=1, newest=1):
    return encode((1, oldest), (2, newest), (3, "scripted"))


def socket_path(sandbox, node):
    return Path(sandbox.status()["directory"], "nodes", node, "run/ztunnel/lateen-handover.sock")


def proxy_with(directory, **variables):
    """A program for `--proxy`: this build, with those settings."""
    program = directory / "proxy"
    settings = " ".join(shlex.quote(f"{name}={value}") for name, value in variables.items())
    program.write_text(f'#!/bin/sh\nexec env {settings} {shlex.quote(str(LATEEN))} "$@"\n')
    program.chmod(0o755)
    return program


class Line:
    """One end. It keeps the descriptors that it has received until it is closed, as a proxy that hangs would."""

    def __init__(self, sock):
        self.sock = sock
        self._held = []
        sock.settimeout(PATIENCE)

    @classmethod
    def to(cls, path):
        line = cls(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
        line.sock.connect(str(path))
        return line

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.close()

    @property
    def peer_pid(self):
        return struct.unpack("3i", self.sock.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12))[0]

    def send(self, kind, content=b"", fds=()):
        more = True
        while more:
            piece, content = content[:PIECE_SIZE], content[PIECE_SIZE:]
            some, fds = fds[:PIECE_DESCRIPTORS], fds[PIECE_DESCRIPTORS:]
            more = bool(content or fds)
            rights = [(socket.SOL_SOCKET, socket.SCM_RIGHTS, array.array("i", some))] if some else []
            self.sock.sendmsg([kind.encode(), bytes([more]), piece], rights)

    def receive(self, kind):
        """Returns the content and the descriptors."""
        content, fds = b"", []
        while True:
            packet, some, _, _ = socket.recv_fds(self.sock, 2 + PIECE_SIZE, PIECE_DESCRIPTORS)
            self._held += some
            assert packet[:1] == kind.encode()
            content, fds = content + packet[2:], fds + some
            if not packet[1]:
                return content, fds

    def take_through(self, last):
        """Plays the taker as far as that message, and returns the last that it received."""
        received = None
        for kind in "HWORSTVC"[:"HWORSTVC".index(last) + 1]:
            if kind in "HRTV":
                self.send(kind, hello() if kind == "H" else b"")
            else:
                received = self.receive(kind)
        return received

    def assert_ended(self):
        try:
            assert self.sock.recv(1) == b""
        except ConnectionResetError:
            pass

    def close(self):
        self.sock.close()
        while self._held:
            os.close(self._held.pop())


def relay(taker, giver, kinds):
    for kind in kinds:
        sender, receiver = (taker, giver) if kind in "HRTV" else (giver, taker)
        receiver.send(kind, *sender.receive(kind))


class Newcomer:
    """A real proxy that is being rolled out to a node, and that finds the test where it looks for the old one."""

    def __init__(self, sandbox, node, directory, **variables):
        self._path, self._real_path = directory / "s", socket_path(sandbox, node)
        self._listener = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._listener.bind(str(self._path))
        self._listener.listen()
        program = proxy_with(directory, LATEEN_HANDOVER_SOCKET=self._path, **variables)
        self.rollout = background(
            lambda: sandbox.lateen("sandbox", "restart", "proxy", "--node", node, "--proxy", program, check=False))
        self.taker = Line(self._listener.accept()[0])
        self.pid = self.taker.peer_pid
        self.giver = Line.to(self._real_path)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self.taker, self.giver, self._listener:
            each.close()

    def relay(self, kinds):
        relay(self.taker, self.giver, kinds)

    def step_aside(self):
        """Its next attempt reaches the old proxy."""
        link = self._path.with_name("link")
        link.symlink_to(self._real_path)
        link.replace(self._path)
        self.__exit__()
