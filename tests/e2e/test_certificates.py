"""Certificates are renewed while traffic flows, and only for the pods that a node has."""

import json
import time

from harness import wait_until
from manifests import pod
from traffic import assert_talks, connected_pair

EXPIRY = "lateen_certificate_expiry_timestamp_seconds"


def certificates(sandbox, node):
    return {entry["identity"]: entry for entry in json.loads(sandbox.node(node).http(15000, "/config_dump")[1])[
        "certificates"] if entry["state"] == "Available"}


def test_traffic_outlives_the_first_certificates(sandbox):
    sandbox.env.update(SECRET_TTL="6s", POOL_MAX_STREAMS_PER_CONNECTION="1")  # So each connection has a handshake.
    sandbox.up(pod("client", "node1"), pod("server", "node2"))
    client, server = sandbox.pod("client"), sandbox.pod("server")
    pairs = [connected_pair(client, server)]
    assert_talks(*pairs[0])
    last_expiry = max(sandbox.metrics(node).total(EXPIRY) for node in ("node1", "node2"))
    assert 0 < last_expiry < time.time() + 7

    while time.time() < last_expiry + 1:
        time.sleep(0.25)
        pairs.append(connected_pair(client, server))
        for pair in pairs:
            assert_talks(*pair)
    for node in "node1", "node2":
        metrics = sandbox.metrics(node)
        assert metrics.total(EXPIRY) > last_expiry
        assert metrics.total("lateen_certificate_requests_total", result="success") < 20


def test_the_whole_mesh_recovers_when_its_clock_jumps_ahead_and_is_set_back(sandbox, clock):
    def are_valid(hours):
        now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime(time.time() + hours * 3600))
        leaves = [entry["certChain"][0] for entry in certificates(sandbox, "node1").values()]
        return sum(leaf["validFrom"] <= now < leaf["expirationTime"] for leaf in leaves) == 2

    sandbox.env.update(clock.variables, POOL_MAX_STREAMS_PER_CONNECTION="1")
    sandbox.up(pod("client"), pod("server"), nodes=1)
    pairs = []
    for hours in 0, 30, 0:
        clock.put_ahead(hours)
        wait_until(lambda: are_valid(hours), f"certificates that are valid {hours} hours from now")
        pairs.append(connected_pair(sandbox.pod("client"), sandbox.pod("server")))
        for pair in pairs:
            assert_talks(*pair)


def test_a_node_holds_the_certificates_of_its_own_pods_only(sandbox):
    sandbox.up(pod("first", "node1"), pod("second", "node1"), pod("elsewhere", "node2"))
    first, second = sandbox.pod("first").identity, sandbox.pod("second").identity
    wait_until(lambda: certificates(sandbox, "node1").keys() == {first, second}, "both certificates")
    kept = certificates(sandbox, "node1")[first]
    sandbox.delete(pod("second"))
    wait_until(lambda: certificates(sandbox, "node1") == {first: kept}, "the second to be forgotten")
