"""Given the same mesh and traffic, Lateen's proxy says what a real ztunnel says: in metrics, logs, routes and DNS."""

import contextlib
import json
import os
import socket
import types
from pathlib import Path

import dns.flags
import dns.message
import pytest

from harness import Sandbox, receive_all, wait_until
from manifests import OUTSIDE, deployment, from_accounts, pod, policy, service, service_entry, to_ports
from test_dns import headless
from test_telemetry import parse_plain
from traffic import accept, assert_talks

PORT, DENIED_PORT = 8080, 8081
NODES = "node1", "node2"
CLUSTER_DNS = "10.96.0.10", 53
SHOP = [
    {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node1", "labels": {
        "topology.kubernetes.io/region": "north", "topology.kubernetes.io/zone": "north-a"}}},
    deployment("front/web", node="node1", labels={"version": "v1"}),
    deployment("back/cart-v2", node="node2", labels={"app": "cart", "version": "v2"}),
    pod("front/legacy", "node1", labels=OUTSIDE), service("back/cart", 80, PORT), headless("front/legacy"),
    service_entry("front/alias", "alias.example.com", PORT, resolution="DNS", addresses=["192.0.2.1"],
                  endpoints=[{"address": "legacy.front.svc.cluster.local"}]),
    service_entry("back/wild", "*.wild.example.com", PORT, resolution="NONE", addresses=["192.0.2.2", "2001:db8::2"]),
    service_entry("back/range", "range.example.com", PORT, resolution="NONE", addresses=["198.51.100.0/24"]),
    policy("back/deny", {**from_accounts("front/web"), **to_ports(DENIED_PORT)}, action="DENY", app="cart"),
]
NAMES = [stem + domain
         for stem in ["cart", "Cart.Back", "cart.back.svc", "cart.back.svc.cluster.local", "legacy", "legacy.front",
                      "alias.example.com", "a.b.wild.example.com", "wild.example.com", "missing.example.com"]
         for domain in ["", ".front.svc.cluster.local", ".svc.cluster.local", ".cluster.local"]]
ROUTES = [(15000, "/", "GET"), (15000, "/missing", "GET"), (15000, "/config_dump", "POST"), (15000, "/logging", "GET"),
          (15000, "/logging", "POST"), (15000, "/logging?level=loud", "POST"), (15000, "/logging?reset", "POST"),
          (15000, "/logging?level=ztunnel::xds=info", "POST"), (15000, "/quitquitquit", "GET"),
          (15020, "/stats/prometheus", "GET"), (15020, "/", "GET"), (15021, "/healthz/ready", "GET")]


def make_traffic(sandbox):
    """Leaves one connection open, and returns its ends."""
    web, cart, legacy = map(sandbox.pod, ("front/web", "back/cart-v2", "front/legacy"))
    listeners = [cart.listen(PORT), cart.listen(DENIED_PORT), legacy.listen(PORT)]
    for client, host, port in [(web, "cart.back", 80), (legacy, cart.ip, PORT), (web, legacy.ip, PORT),
                               (web, "alias.example.com", PORT)]:
        with client.connect(host, port) as sock, accept(*listeners) as accepted:
            assert_talks(sock, accepted)
            sock.shutdown(socket.SHUT_WR)
            assert receive_all(accepted) == b""
    # Only Lateen's refusal is a reset.
    with contextlib.suppress(ConnectionResetError), web.connect(cart.ip, DENIED_PORT) as sock:
        assert receive_all(sock) == b""
    pair = web.connect("cart.back", 80), accept(*listeners)
    assert_talks(*pair)
    return pair


def ask(sock, name, kind):
    sock.sendto(dns.message.make_query(name, kind).to_wire(), CLUSTER_DNS)
    response = dns.message.from_wire(sock.recv(512))
    return response.rcode(), [rrset.to_text().lower() for rrset in response.answer], (
        dns.flags.to_text(response.flags) if response.answer else None)


def drain(sandbox, pair):
    """Returns what the route answers. The connection outlives the listeners, and the process ends with it."""
    def is_refused(host, port):
        with contextlib.suppress(ConnectionRefusedError), host.connect("127.0.0.1", port):
            return False
        return True

    node = sandbox.node("node1")
    answer = node.http(15000, "/quitquitquit", "POST")
    wait_until(lambda: is_refused(sandbox.pod("front/web"), 15008), "the listeners to close")
    assert_talks(*pair)
    return answer


def observe(proxy, log_format):
    def completed():
        entries = [(json.loads if log_format == "json" else parse_plain)(line) for node in NODES
                   for line in sandbox.logs("proxy", node).splitlines() if "connection complete" in line]
        return len(entries) == 7 and entries

    sandbox = Sandbox()
    sandbox.env["LOG_FORMAT"] = log_format
    try:
        sandbox.up(*SHOP, proxy=proxy)
        pair, udp = make_traffic(sandbox), sandbox.pod("front/web").open_socket(kind=socket.SOCK_DGRAM)
        return types.SimpleNamespace(
            access=wait_until(completed, "the access log"),
            answers={(name, kind): ask(udp, name, kind) for name in NAMES for kind in ("A", "AAAA", "TXT")},
            samples=[sample for node in NODES for sample in sandbox.metrics(node)],
            dumps=[json.loads(sandbox.node(node).http(15000, "/config_dump")[1]) for node in NODES],
            statuses={route: sandbox.node("node1").http(*route)[0] for route in ROUTES},
            farewell=drain(sandbox, pair))
    finally:
        sandbox.down()


@pytest.fixture(scope="module", params=["plain", "json"])
def seen(request):
    """Of ztunnel, and of Lateen."""
    if not os.environ.get("LATEEN_ZTUNNEL"):
        pytest.skip("LATEEN_ZTUNNEL is not set")
    return observe(Path(os.environ["LATEEN_ZTUNNEL"]), request.param), observe(None, request.param)


def test_every_metric_is_there_with_its_labels(seen):
    theirs, ours = ({(sample.name, frozenset(sample.labels)) for sample in side.samples} for side in seen)
    assert theirs - ours == set()


def test_traffic_is_counted_under_the_same_label_values(seen):
    def value(sample):  # Each of Lateen's workers has tunnels of its own.
        return 1 if sample.labels == {"reporter": "destination"} else sample.value

    theirs, ours = ({(sample.name, tuple(sorted(sample.labels.items())), value(sample)) for sample in side.samples
                     if sample.name.startswith(("istio_tcp_", "istio_dns_requests", "istio_on_demand"))
                     and sample.value} for side in seen)
    assert theirs and ours == theirs


def test_the_access_log_has_the_same_entries(seen):
    def steady(entry):
        return {key: type(value) if key in ("time", "duration", "error", "src.addr") else value
                for key, value in entry.items() if key not in ("src.cluster", "dst.cluster")}  # Only Lateen has them.

    theirs, ours = ([steady(entry) for entry in side.access] for side in seen)
    assert [entry for entry in theirs if entry not in ours] == []


def test_names_get_the_same_answers(seen):
    theirs, ours = seen
    assert ours.answers == theirs.answers


def test_routes_and_a_drain_answer_alike(seen):
    theirs, ours = seen
    assert (ours.statuses, ours.farewell) == (theirs.statuses, theirs.farewell)


def shapes(value, path=""):
    """The path and type of each leaf. Keys that are data, and places in arrays, are left out."""
    if isinstance(value, list):
        return {shape for item in value for shape in shapes(item, f"{path}[]")}
    if isinstance(value, dict):
        is_map = path.endswith(("workloadState", "endpoints"))
        return {shape for key, item in value.items() for shape in shapes(item, f"{path}.{'*' if is_map else key}")}
    return {(path, type(value))}


def test_config_dump_has_every_field(seen):
    parts = "workloads", "services", "policies", "certificates", "workloadState"
    theirs, ours = (shapes([{part: dump[part] for part in parts} for dump in side.dumps]) for side in seen)
    assert theirs - ours == set()
