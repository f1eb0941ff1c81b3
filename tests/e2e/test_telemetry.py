"""The metrics and the access log have the names, labels and meanings that Istio's dashboards expect."""

import json
import re
from collections import Counter

import pytest

from harness import receive, receive_all, wait_until
from hbone_peer import HBONE_PORT
from manifests import OUTSIDE, deployment, pod, policy, service, to_ports
from traffic import MIB, accept, assert_refused, background, connected_pair, noise, port_of

SERVICE_PORT, PORT, DENIED_PORT, CLOSED_PORT = 80, 8080, 8081, 8082
REQUEST, RESPONSE = 1234, 3 * MIB + 1
OPENED, CLOSED = "istio_tcp_connections_opened_total", "istio_tcp_connections_closed_total"
RECEIVED, SENT = "istio_tcp_received_bytes_total", "istio_tcp_sent_bytes_total"
ONE_EXCHANGE = {OPENED: 1, CLOSED: 1, RECEIVED: REQUEST, SENT: RESPONSE}
SHOP = [
    deployment("front/web", node="node1", account="web-account", labels={"version": "v1"}),
    deployment("back/cart-v2", node="node2", account="cart-account", labels={"app": "cart", "version": "v2"}),
    service("back/cart", SERVICE_PORT, PORT),
    pod("front/legacy", "node1", labels=OUTSIDE),
    policy("back/deny", to_ports(DENIED_PORT), action="DENY"),
]


@pytest.fixture(scope="module")
def mesh(module_sandbox):
    module_sandbox.up(*SHOP)
    return module_sandbox


def exchange(client, server, host=None, port=PORT):
    """One whole connection. Returns the client's address."""
    with server.listen(PORT) as listener, client.connect(host or server.ip, port, keep_port=True) as sock:
        with accept(listener) as accepted:
            sock.sendall(noise(REQUEST))
            assert len(receive(accepted, REQUEST)) == REQUEST
            response = background(receive_all, sock)
            accepted.sendall(noise(RESPONSE))
        assert len(response.result()) == RESPONSE
        return f"{client.ip}:{port_of(sock)}"


class Growth:
    """What a node's four standard metrics have gained since this was made."""

    def __init__(self, sandbox, node):
        self.sandbox, self.node = sandbox, node
        wait_until(self._is_quiet, "the connections of earlier tests to be counted as closed")
        self.before = self._scrape()

    def wait_for(self, expected):
        """Returns the labels of each series that has grown, by the name of its metric."""
        wait_until(lambda: all(self._totals()[name] >= value for name, value in expected.items()), f"{expected}")
        assert self._totals() == Counter(expected)
        return {name: dict(labels) for name, labels in self._scrape() - self.before}

    def _is_quiet(self):
        metrics = self.sandbox.metrics(self.node)
        return metrics.total(OPENED) == metrics.total(CLOSED)

    def _totals(self):
        totals = Counter()
        for (name, _), value in (self._scrape() - self.before).items():
            totals[name] += value
        return totals

    def _scrape(self):
        samples = [sample for sample in self.sandbox.metrics(self.node) if sample.name in ONE_EXCHANGE]
        series = Counter({(sample.name, frozenset(sample.labels.items())): sample.value for sample in samples})
        assert len(series) == len(samples), "Prometheus rejects a series that is listed twice"
        return series


def workload_labels(side, workload, app, version, namespace, principal):
    labels = {"workload": workload, "canonical_service": app, "canonical_revision": version, "app": app,
              "version": version, "workload_namespace": namespace, "principal": principal, "cluster": "Kubernetes"}
    return {f"{side}_{name}": value for name, value in labels.items()}


def known(labels):
    return {name: value for name, value in labels.items() if value != "unknown"}


@pytest.mark.parametrize("node, reporter", [("node1", "source"), ("node2", "destination")])
def test_both_ends_count_a_connection_alike(mesh, node, reporter):
    web, cart = mesh.pod("front/web"), mesh.pod("back/cart-v2")
    growth = Growth(mesh, node)
    exchange(web, cart, "cart.back", SERVICE_PORT)
    expected = {
        "reporter": reporter, "request_protocol": "tcp", "connection_security_policy": "mutual_tls",
        "response_flags": "-", "destination_service": "cart.back.svc.cluster.local",
        "destination_service_name": "cart", "destination_service_namespace": "back",
        **workload_labels("source", "web", "web", "v1", "front", web.identity),
        **workload_labels("destination", "cart-v2", "cart", "v2", "back", cart.identity),
    }
    for labels in growth.wait_for(ONE_EXCHANGE).values():
        assert known(labels) == expected


def test_connections_on_all_workers_add_up(mesh):
    growths = [Growth(mesh, node) for node in ("node1", "node2")]
    for _ in range(10):
        exchange(mesh.pod("front/web"), mesh.pod("back/cart-v2"))
    for growth in growths:
        growth.wait_for({name: 10 * value for name, value in ONE_EXCHANGE.items()})


def test_bytes_are_counted_while_the_connection_is_open(mesh):
    growths = [Growth(mesh, node) for node in ("node1", "node2")]
    client, server = connected_pair(mesh.pod("front/web"), mesh.pod("back/cart-v2"))
    with client, server:
        client.sendall(bytes(100))
        server.sendall(bytes(7))
        assert (len(receive(server, 100)), len(receive(client, 7))) == (100, 7)
        for growth in growths:
            growth.wait_for({OPENED: 1, RECEIVED: 100, SENT: 7})


def test_plaintext_into_the_mesh_has_no_source_principal(mesh):
    growth = Growth(mesh, "node2")
    exchange(mesh.pod("front/legacy"), mesh.pod("back/cart-v2"))
    expected = {"reporter": "destination", "connection_security_policy": "unknown", "source_workload": "legacy",
                "source_principal": "unknown", "destination_workload": "cart-v2", "destination_service_name": "cart"}
    for labels in growth.wait_for(ONE_EXCHANGE).values():
        assert labels.items() >= expected.items()


def test_plaintext_out_of_the_mesh_is_not_called_secure(mesh):
    growth = Growth(mesh, "node1")
    exchange(mesh.pod("front/web"), mesh.pod("front/legacy"))
    expected = {"reporter": "source", "connection_security_policy": "unknown", "source_workload": "web",
                "destination_workload": "legacy", "destination_service": "unknown"}
    for labels in growth.wait_for(ONE_EXCHANGE).values():
        assert labels.items() >= expected.items()


@pytest.mark.parametrize("node, port, flag", [
    ("node2", DENIED_PORT, "DENY"), ("node2", CLOSED_PORT, "CONNECT"), ("node1", CLOSED_PORT, "CONNECT")])
def test_failure_is_flagged_on_the_close(mesh, node, port, flag):
    growth = Growth(mesh, node)
    assert_refused(mesh.pod("front/web"), mesh.pod("back/cart-v2").ip, port)
    labels = growth.wait_for({OPENED: 1, CLOSED: 1})
    assert (labels[OPENED]["response_flags"], labels[CLOSED]["response_flags"]) == ("-", flag)


def parse_plain(line):
    _, level, scope, message, fields = (line.split("\t") + [""] * 4)[:5]
    pairs = re.findall(r'(\S+?)=("(?:[^"\\]|\\.)*"|\S+)', fields)
    values = {key: json.loads(text) if text[0] == '"' or text.isdigit() else text for key, text in pairs}
    return {"level": level, "scope": scope, "message": message, **values}


def access_entry(sandbox, node, wanted, parse=parse_plain):
    """The one line of the access log that has those values."""
    def find():
        entries = map(parse, sandbox.logs("proxy", node).splitlines())
        return [entry for entry in entries if entry["scope"] == "access" and entry.items() >= wanted.items()]

    (entry,) = wait_until(find, f"a line with {wanted}")
    return entry


@pytest.mark.parametrize("log_format, parse", [("plain", parse_plain), ("json", json.loads)], ids=["plain", "json"])
def test_both_ends_log_a_connection(sandbox, log_format, parse):
    sandbox.env["LOG_FORMAT"] = log_format
    sandbox.up(*SHOP)
    web, cart = sandbox.pod("front/web"), sandbox.pod("back/cart-v2")
    client_address = exchange(web, cart, "cart.back", SERVICE_PORT)
    common = {
        "level": "info", "message": "connection complete",
        "src.workload": web.name, "src.namespace": "front", "src.identity": web.identity,
        "dst.workload": cart.name, "dst.namespace": "back", "dst.identity": cart.identity,
        "dst.addr": f"{cart.ip}:{HBONE_PORT}", "dst.hbone_addr": f"{cart.ip}:{PORT}",
        "dst.service": "cart.back.svc.cluster.local",
    }
    outbound = access_entry(sandbox, "node1", {"direction": "outbound"}, parse)
    inbound = access_entry(sandbox, "node2", {"direction": "inbound"}, parse)
    for entry in outbound, inbound:
        assert {key: entry.get(key) for key in common} == common
        assert re.fullmatch(r"\d+ms", entry["duration"])
        assert "error" not in entry
    assert outbound["src.addr"] == client_address
    assert inbound["src.addr"].startswith(f"{web.ip}:")
    # Unlike the metrics, the log counts from the side of the local pod.
    assert (outbound["bytes_sent"], outbound["bytes_recv"]) == (REQUEST, RESPONSE)
    assert (inbound["bytes_sent"], inbound["bytes_recv"]) == (RESPONSE, REQUEST)


def test_plaintext_is_logged_without_identities(mesh):
    cart = mesh.pod("back/cart-v2")
    entry = access_entry(mesh, "node2", {"src.addr": exchange(mesh.pod("front/legacy"), cart)})
    assert (entry["src.workload"], entry["dst.addr"]) == ("legacy", f"{cart.ip}:{PORT}")
    assert not entry.keys() & {"src.identity", "dst.identity", "dst.hbone_addr"}


def test_denial_is_logged_with_its_policy(mesh):
    cart = mesh.pod("back/cart-v2")
    assert_refused(mesh.pod("front/legacy"), cart.ip, DENIED_PORT)
    entry = access_entry(mesh, "node2", {"dst.addr": f"{cart.ip}:{DENIED_PORT}"})
    assert entry["level"] == "error"
    assert "back/deny" in entry["error"]
