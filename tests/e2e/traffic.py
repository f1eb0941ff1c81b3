"""What applications do with a connection. An end is a socket, or a stream of hbone_peer.py."""

import hashlib
import random
import select
import socket
import struct
import threading
from concurrent.futures import Future

import pytest

from harness import PATIENCE, receive

KIB = 1 << 10
MIB = 1 << 20
GIB = 1 << 30


def noise(size, seed=0):
    return random.Random(seed).randbytes(size)


def port_of(sock):
    return sock.getsockname()[1]


def accept(*listeners):
    """The next connection to any of them."""
    ready, _, _ = select.select(listeners, [], [], PATIENCE)
    assert ready, "no connection reached the application"
    return ready[0].accept()[0]


def connected_pair(client, server, host=None, port=0, **options):
    """Both ends of a new connection from one pod to another. `host` is what the client dials, if not the pod's IP."""
    with server.listen(port) as listener:
        return client.connect(host or server.ip, port_of(listener), **options), accept(listener)


def background(function, *args):
    """Calls `function` on a thread that cannot keep a failed run from ending."""
    future = Future()

    def run():
        try:
            future.set_result(function(*args))
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future


def assert_talks(one, other):
    for sender, receiver in (one, other), (other, one):
        message = random.randbytes(32)
        sender.sendall(message)
        assert receive(receiver, len(message)) == message


def assert_reset(end):
    """The next thing to arrive is a reset: neither data nor a clean end."""
    with pytest.raises(ConnectionResetError):
        end.recv(1)


def assert_refused(client, host, port):
    """A proxy accepts before it decides, so its reset may come before or after connect() has returned."""
    with pytest.raises(ConnectionResetError):
        client.connect(host, port).recv(1)


def assert_nobody_came(listener):
    assert not select.select([listener], [], [], 0)[0], "a connection reached the application"


def abort(sock):
    sock.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
    sock.close()


def send_and_digest(sock, size, seed=0):
    """Sends `size` bytes in which no two mebibytes are alike, then ends this direction."""
    digest = hashlib.sha256()
    source = memoryview(noise(2 * MIB, seed))
    for index, at in enumerate(range(0, size, MIB)):
        block = source[index:index + min(MIB, size - at)]
        digest.update(block)
        sock.sendall(block)
    sock.shutdown(socket.SHUT_WR)
    return size, digest.hexdigest()


def receive_and_digest(sock):
    digest, size, space = hashlib.sha256(), 0, memoryview(bytearray(MIB))
    while count := sock.recv_into(space):
        digest.update(space[:count])
        size += count
    return size, digest.hexdigest()


def assert_carries_both_ways(one, other, size):
    """At the same time. Both directions are ended afterwards."""
    sent = [background(send_and_digest, end, size, seed) for seed, end in enumerate((one, other))]
    received = [background(receive_and_digest, end) for end in (other, one)]
    assert [future.result() for future in received] == [future.result() for future in sent]
