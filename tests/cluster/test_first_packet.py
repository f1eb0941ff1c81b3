"""A new pod is protected from its first packet, and its first connection succeeds."""

import pytest

from cluster import bracketed, wait_until
from manifests import from_accounts, peer_authentication, policy, service
from wiretap import Wiretap, is_only_hbone
from workloads import account, container, pod

CALLERS = [f"caller-{number}" for number in range(4)]


@pytest.fixture
def server(mesh, namespace):
    namespace.apply(*map(account, CALLERS), service("server", 80, 8080))
    return namespace.start(pod("server", mesh.nodes[1]))[0]


def caller(name, node, url, from_init_container):
    """It tries once. No pod has had its identity before, so the proxy has yet to get the certificate."""
    call = container("call", f"exec timeout 30 wget -qO- {url}")
    containers = {"initContainers": [call], "containers": [container("app", "true")]}
    return pod(name, node, serviceAccountName=name, restartPolicy="Never",
               **(containers if from_init_container else {"containers": [call]}))


def answer_to(namespace, name):
    wait_until(lambda: namespace.read_pod(name)["status"]["phase"] in ("Succeeded", "Failed"), f"{name} to end")
    return namespace.kubectl("logs", name, "-c", "call").stdout.strip()


def test_the_first_connection_has_the_pods_identity(mesh, namespace, server):
    allowed = from_accounts(*(f"{namespace.name}/{name}" for name in CALLERS))
    namespace.apply(peer_authentication("default", "STRICT"), policy("callers", allowed, app="server"))
    stranger, = namespace.start(pod("stranger", mesh.nodes[0]))
    wait_until(lambda: stranger.fetch(server.ip) is None, "the policy to apply")
    urls = f"http://{bracketed(server.ip)}:8080", "http://server"
    namespace.apply(*(caller(name, mesh.nodes[number // 3], urls[number % 2], from_init_container=number != 2)
                      for number, name in enumerate(CALLERS)))
    assert [answer_to(namespace, name) for name in CALLERS] == ["server"] * len(CALLERS)


def test_the_first_packet_of_an_init_container_is_for_a_tunnel(lab, namespace, server):
    """The server would take plaintext, so only the capture keeps it from the wire."""
    tap = Wiretap(lab.node(lab.nodes[0]), server)
    names = dict(zip(CALLERS, server.ips))
    namespace.apply(*(caller(name, lab.nodes[0], f"http://{bracketed(ip)}:8080", from_init_container=True)
                      for name, ip in names.items()))
    assert [answer_to(namespace, name) for name in names] == ["server"] * len(names)
    assert is_only_hbone(tap.take_streams())
