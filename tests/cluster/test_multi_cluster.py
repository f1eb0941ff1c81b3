"""One mesh over two clusters: on one network, and on two that only gateways join. The tests share a state, and each but
the last leaves it as it was."""

import contextlib
import json
import types

import pytest

from cluster import SYSTEM, wait_until
from conftest import clusters
from hbone_peer import HBONE_PORT, Tunnel
from manifests import from_accounts, policy
from rollouts import proxies_replaced
from streaming import PORT as ECHO_PORT, start_echo, streaming
from two_clusters import GLOBAL, NAMES, Shop, in_both, linked_labs


@pytest.fixture(scope="module", params=["flat", "gateways"])
def two(request, lab):
    with linked_labs(request.param == "flat") as labs:
        clusters.extend(labs)
        try:
            west, east = in_both(Shop, labs, NAMES)
            west.await_answers("west", "east")
            yield types.SimpleNamespace(west=west, east=east, flat=request.param == "flat")
        finally:
            del clusters[-2:]


@contextlib.contextmanager
def applied(item, *shops):
    for shop in shops:
        shop.apply(item)
    yield
    for shop in shops:
        shop.kubectl("delete", item["kind"], item["metadata"]["name"])


def test_status_shows_the_gateway(two):
    def is_as_expected():
        status = json.loads(two.west.cluster.lateen("status", "-o", "json", check=False).stdout)
        gateways = {(each["ready"], each.get("sync")) for each in status["gateways"]}
        # The tests' CA lasts two days.
        return gateways == {(True, "Synced")} and {each["code"] for each in status["findings"]} == {"LAT0307"}

    if two.flat:
        pytest.skip("one network has no gateway")
    wait_until(is_as_expected, "a gateway in sync, and no fault but the CA's short life")


def test_a_load_balancer_is_missed_while_pending_and_used_once_it_has_an_address(two):
    def install(**service):
        return east.lateen("install", "-f", "-", input=json.dumps({"gateway": {"service": service}})).stderr

    def status():
        return east.lateen("status", check=False).stdout

    if two.flat:
        pytest.skip("one network has no gateway")
    east = two.east.cluster
    assert "no external address" in install(type="LoadBalancer", externalIPs=[]) and "LAT0312" in status()
    two.west.await_answers("west")
    east.kubectl("patch", "service", "-n", SYSTEM, "lateen-gateway", "--subresource=status", "--type=merge", "-p",
                 json.dumps({"status": {"loadBalancer": {"ingress": [{"ip": east.node("node1").ip}]}}}))
    two.west.await_answers("west", "east")
    assert "LAT0312" not in status()
    assert "no external address" not in install(**east.values["gateway"]["service"])
    two.west.await_answers("west", "east")


def test_a_global_service_spans_both_prefers_its_own_and_fails_over(two):
    west, east = two.west, two.east
    east.await_answers("west", "east")
    assert (west.server.ip.split(".")[1] == east.server.ip.split(".")[1]) != two.flat
    with applied(Shop.service("close", GLOBAL, trafficDistribution="PreferClose"), west, east):
        west.await_answers("west", host="close")
        west.kubectl("delete", "pod", "west")
        west.await_answers("east", host="close")
        explained = west.cluster.lateen("why", "shop/client", "close:80").stdout
        assert ("pod shop/east" if two.flat else "of network east, in cluster east") in explained
        west.start_server()
        west.await_answers("west", host="close")


def test_a_service_that_is_not_global_stays_at_home(two):
    west, east = two.west, two.east
    with applied(Shop.service("private", {}), west, east), applied(Shop.service("secret", {}), east):
        west.await_answers("west", host="private")
        dump = west.cluster.lateen("debug", "proxy", "node1").stdout
        assert "private.shop" in dump and "secret.shop" not in dump
        if two.flat:
            return
        sock = west.cluster.node("node1").connect(east.cluster.node("node1").ip, HBONE_PORT)
        with Tunnel.as_client(sock, west.cluster.root.issue("spiffe://cluster.local/ns/shop/sa/any")) as tunnel:
            assert [tunnel.connect(f"{name}.shop.svc.cluster.local:80").status()
                    for name in ("server", "private", "secret")] == [200, 400, 400]


def test_the_servers_policy_sees_the_client_and_not_the_gateway(two):
    west, east = two.west, two.east
    with applied(policy("only", from_accounts(f"{SYSTEM}/lateen-gateway"), app="server"), east):
        west.await_answers("west", "-")
        east.apply(policy("only", from_accounts("shop/west-client"), app="server"))
        west.await_answers("west", "east")
        east.await_answers("west", "-")


def test_connections_to_the_other_cluster_survive_a_hand_over_at_both_ends(two):
    west, east = two.west, two.east
    echo = Shop.service("echo", GLOBAL, ECHO_PORT, ECHO_PORT)
    east.apply(echo)
    echo["spec"]["selector"] = {"app": "none-here"}
    with applied(echo, west):
        start_echo(east.cluster.inside(east.server))
        ip = west.cluster.get("/api/v1/namespaces/shop/services/echo")["spec"]["clusterIP"]
        wait_until(lambda: west.client.exec("sh", "-c", f"(echo hi; sleep 1) | nc {ip} {ECHO_PORT}",
                                            check=False).stdout, "the echo")
        with streaming(west.cluster.inside(west.client), ip, 100, 1000):
            with proxies_replaced(west.cluster), proxies_replaced(east.cluster):
                for shop in west, east:
                    shop.cluster.kubectl("rollout", "restart", "-n", SYSTEM, "daemonset/lateen-proxy")


def test_with_the_gateway_cut_off_connections_go_to_local_endpoints(two):
    if two.flat:
        pytest.skip("one network has no gateway")
    node = two.east.cluster.node("node1")
    node.exec("nft", "-f", "-", input="table inet cut { chain c { type filter hook prerouting priority -300; "
                                      "iifname eth0 tcp dport 15008 drop; }; }")
    try:
        assert two.west.answers() == {"west"}
    finally:
        node.exec("nft", "delete", "table", "inet", "cut")
    two.west.await_answers("west", "east")


def test_with_the_remote_api_server_down_the_last_endpoints_stay(two):
    def state():
        return two.west.cluster.lateen("get", "clusters", check=False).stdout.splitlines()[-1].split()[1]

    assert state() == "synced"
    two.east.cluster.stop("control", "kube-apiserver")
    wait_until(lambda: state() == "stale", "the failure to show")
    assert two.west.answers() == {"west", "east"}
