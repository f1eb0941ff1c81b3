"""A new proxy takes over from the old one, and no connection notices."""

import socket

import pytest

from harness import receive, receive_all
from manifests import OUTSIDE, pod, service
from traffic import (MIB, assert_carries_both_ways, assert_talks, background, connected_pair, noise)

PATHS = [("client", "server"), ("client", "outsider"), ("outsider", "server")]


@pytest.fixture(scope="module")
def mesh(module_sandbox):
    module_sandbox.up(pod("client", "node1"), pod("server", "node2"), pod("outsider", "node2", labels=OUTSIDE),
                      service("server", 80))
    return module_sandbox


def pairs_of(mesh):
    return [connected_pair(*map(mesh.pod, names)) for names in PATHS]


def test_idle_connections_go_on_and_are_counted_once(mesh):
    pairs = pairs_of(mesh)
    for pair in pairs:
        assert_talks(*pair)
    names = "istio_tcp_connections_opened_total", "istio_tcp_sent_bytes_total", "istio_tcp_sockets_open"
    before = [mesh.metrics("node2").total(name) for name in names], mesh.pid("proxy", "node2")
    mesh.restart("proxy")
    assert mesh.pid("proxy", "node2") != before[1]
    assert [mesh.metrics("node2").total(name) for name in names] == before[0]
    for pair in pairs + pairs_of(mesh):
        assert_talks(*pair)
    assert mesh.pod("client").resolve("server")


def test_busy_connections_lose_no_byte(mesh):
    transfers = [background(assert_carries_both_ways, *pair, 200 * MIB) for pair in pairs_of(mesh)]
    while not all(transfer.done() for transfer in transfers):
        mesh.restart("proxy")
    for transfer in transfers:
        transfer.result()


def test_unread_bytes_and_a_half_close_are_kept(mesh):
    data, pairs = noise(12 * MIB), pairs_of(mesh)

    def send_and_end(end):
        end.sendall(data)
        end.shutdown(socket.SHUT_WR)

    senders = [background(send_and_end, client) for client, _ in pairs]
    mesh.restart("proxy")
    for (client, server), sender in zip(pairs, senders):
        assert receive_all(server) == data
        sender.result()
    mesh.restart("proxy")
    for client, server in pairs:
        server.sendall(b"still open")
        assert receive(client, 10) == b"still open"
