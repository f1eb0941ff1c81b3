"""The proxy's side of xDS, the CA's protocol and ZDS, against peers that follow a script."""

import base64
import os
import select
import threading
import time

import pytest

from harness import PATIENCE, wait_until
from hbone_peer import HBONE_PORT
from manifests import OUTSIDE, pod
from pki import Authority
from stand_ins import ADDRESS, POLICY, Rig, decode, encode, workload

READY = (200, "ready\n")
DAMAGED = b"\x0a\x7f"


@pytest.fixture(scope="module")
def hosts(module_sandbox):
    """Network namespaces that the sandbox's own proxy leaves alone."""
    module_sandbox.up(*[pod(name, labels=OUTSIDE) for name in ("home", "a", "b", "c")], nodes=1)
    return {host.name: host for host in module_sandbox.pods()}


@pytest.fixture
def rig(hosts, tmp_path_factory):
    with Rig(hosts["home"], tmp_path_factory.mktemp("rig")) as running:
        yield running


def is_served(host):
    try:
        host.connect("127.0.0.1", HBONE_PORT).close()
    except ConnectionRefusedError:
        return False
    return True


def uids(rig):
    return [entry["uid"] for entry in rig.dump()["workloads"]]


def test_no_pod_is_taken_before_both_kinds_of_resource_are_accepted(rig):
    stream = rig.control.next_stream()
    assert stream.metadata["authorization"] == "Bearer first-token"
    assert stream.metadata["clusterid"] == "Kubernetes"
    assert decode(stream.subscriptions[ADDRESS][1][0])[1][0].startswith(b"ztunnel~")
    assert stream.send(ADDRESS) is None
    assert stream.send(POLICY, {"default/deny": DAMAGED}).startswith("default/deny: ")
    assert rig.readiness() == (500, "not ready, pending: control plane, node agent\n")
    assert not select.select([rig.agent.listener], [], [], 0)[0]

    assert stream.send(POLICY) is None
    rig.agent.accept()
    assert rig.readiness() == (500, "not ready, pending: node agent\n")
    assert rig.home.http(15021, "/healthz/serving") == rig.readiness()
    assert rig.agent.end_snapshot() == ""
    assert rig.readiness() == READY


def test_a_proxy_that_has_lost_its_agent_is_unready_but_still_serving(rig):
    rig.start_up()
    assert rig.home.http(15021, "/healthz/serving") == READY
    rig.agent.hang_up()
    wait_until(lambda: rig.readiness() == (500, "not ready, pending: node agent\n"), "the loss to be noticed")
    assert rig.home.http(15021, "/healthz/serving") == READY


def test_a_new_stream_reports_the_versions_that_were_accepted(rig):
    stream = rig.start_up("kept", "damaged", "removed")
    assert stream.send("type.googleapis.com/unknown") is None
    nack = stream.send(ADDRESS, {"damaged": DAMAGED, "never-whole": DAMAGED, "new": workload("new")},
                       ["removed", "unknown"], version="v2")
    assert nack.startswith("damaged: ") and "; never-whole: " in nack
    assert rig.metrics().total("lateen_xds_rejected_resources_total", url=ADDRESS) == 2

    rig.token_file.write_text("second-token")
    stream.end()
    stream = rig.control.next_stream()
    assert stream.metadata["authorization"] == "Bearer second-token"
    assert stream.held(ADDRESS) == {"kept": b"v1", "damaged": b"v1", "new": b"v2"}
    assert rig.readiness() == READY
    assert stream.send(ADDRESS) is stream.send(POLICY) is None
    assert uids(rig) == ["damaged", "kept", "new"]


def test_a_response_that_cannot_be_decoded_costs_only_the_stream(rig):
    rig.start_up("kept").responses.put(DAMAGED)
    assert rig.control.next_stream().held(ADDRESS) == {"kept": b"v1"}
    assert rig.metrics().total("istio_xds_connection_terminations_total", reason="Error") == 1


def test_a_mesh_too_large_to_list_is_replaced_whole(rig):
    stream = rig.start_up()
    assert stream.send(ADDRESS, {f"w{i}": workload(f"w{i}") for i in range(5000)}, version="v" * 1000) is None
    stream.end()
    stream = rig.control.next_stream()
    assert stream.held(ADDRESS) == {}
    assert stream.send(ADDRESS, {"w7": workload("w7")}) is stream.send(POLICY) is None
    assert stream.send(ADDRESS, {"w8": workload("w8")}) is None
    assert uids(rig) == ["w7", "w8"]


def test_a_snapshot_stops_the_pods_that_it_leaves_out(rig, hosts):
    rig.start_up()
    for name in "abc":
        assert rig.agent.add(name, hosts[name]) == ""
        assert is_served(hosts[name])
    rig.agent.accept()
    assert rig.readiness()[0] == 500
    assert rig.agent.add("a", hosts["a"]) == rig.agent.keep("b") == rig.agent.keep("unknown") == ""
    assert is_served(hosts["c"])
    assert rig.agent.end_snapshot() == ""
    assert [is_served(hosts[name]) for name in "abc"] == [True, True, False]
    assert rig.metrics().total("workload_manager_proxies_started_total") == 3

    assert rig.agent.delete("b") == rig.agent.delete("unknown") == ""
    assert not is_served(hosts["b"])
    assert rig.dump()["workloadState"].keys() == {"a"}


def test_a_pod_follows_its_uid_to_a_new_namespace(rig, hosts):
    rig.start_up()
    assert rig.agent.add("moving", hosts["a"]) == rig.agent.add("moving", hosts["b"]) == ""
    assert (is_served(hosts["a"]), is_served(hosts["b"])) == (False, True)


def test_a_pod_that_cannot_start_is_retried_until_it_is_deleted(rig, hosts):
    rig.start_up()
    blockers = {name: hosts[name].listen(HBONE_PORT) for name in "ab"}
    for name in "ab":
        assert "Address already in use" in rig.agent.add(name, hosts[name])
    assert rig.readiness() == (500, "not ready, pending: pods that failed to start\n")
    assert rig.dump()["workloadState"]["a"]["state"] == "Pending"
    assert rig.agent.delete("b") == ""
    for blocker in blockers.values():
        blocker.close()
    wait_until(lambda: rig.readiness() == READY, "the retry")
    assert (is_served(hosts["a"]), is_served(hosts["b"])) == (True, False)


def test_bad_requests_get_errors_and_disturb_no_pod(rig, hosts):
    rig.start_up()
    assert rig.agent.add("a", hosts["a"]) == ""
    add = encode((1, encode((1, "a"), (2, encode((1, "a"), (2, "default"))))))
    with open(os.devnull) as file:
        fd = file.fileno()
        assert "network namespace" in rig.agent.request(add, [fd])
        assert "name" in rig.agent.request(encode((1, encode((1, "a")))), [fd])
        for packet, fds in [(encode((3, b"")), []), (DAMAGED, []), (encode((9, 1)), []), (add, []), (add, [fd, fd]),
                            (encode((2, encode((2, "a")))), [fd]), (encode((2, encode((2, "a" * 2000)))), [])]:
            assert rig.agent.request(packet, fds) != ""
            assert rig.agent.connection.recv(1) == b""
            rig.agent.accept()
    assert is_served(hosts["a"])


def test_pods_of_one_account_share_a_certificate_that_goes_with_the_last(rig, hosts):
    stream = rig.start_up()
    for name in "ab":
        assert rig.agent.add(name, hosts[name], account="shared") == ""
    assert rig.dump()["certificates"] == []
    assert stream.send(ADDRESS, {name: workload(name, "shared", "example.org") for name in "ab"}) is None
    rig.wait_for_certificate("shared")
    assert rig.control.signing_requests == ["spiffe://example.org/ns/default/sa/shared"]
    assert stream.send(ADDRESS, removed=["a", "b"]) is None
    assert rig.agent.delete("a") == ""
    assert len(rig.dump()["certificates"]) == 1
    assert rig.agent.delete("b") == ""
    assert rig.dump()["certificates"] == []


def test_certificates_can_come_from_an_external_ca_with_its_own_root(hosts, tmp_path_factory):
    with Rig(hosts["home"], tmp_path_factory.mktemp("rig"), external_ca=True) as rig:
        rig.start_up("a")
        assert rig.agent.add("a", hosts["a"]) == ""
        rig.wait_for_certificate("a")
        assert rig.ca.signing_requests == ["spiffe://cluster.local/ns/default/sa/a"]
        assert rig.control.signing_requests == []


def test_at_most_eight_requests_wait_for_the_ca(rig, hosts):
    names = [f"p{i}" for i in range(12)]
    may_answer = threading.Event()
    rig.control.sign = lambda *request: may_answer.wait(PATIENCE) and rig.control.sign_faithfully(*request)
    rig.start_up(*names)
    for name in names:
        assert rig.agent.add(name, hosts["a"]) == ""
    wait_until(lambda: len(rig.control.signing_requests) >= 8, "eight requests")
    assert {entry["state"] for entry in rig.dump()["certificates"]} == {"Initializing"}
    assert len(rig.control.signing_requests) == 8
    assert rig.agent.delete("p0") == ""
    may_answer.set()
    wait_until(lambda: rig.metrics().total("lateen_certificates_missing") == 0, "every certificate")


def test_a_wrong_certificate_is_refused_and_delays_no_other(rig, hosts):
    rig.control.sign = lambda identity, key: rig.control.sign_faithfully(identity.replace("/sa/a", "/sa/admin"), key)
    rig.start_up("a", "b")
    assert rig.agent.add("a", hosts["a"]) == rig.agent.add("b", hosts["b"]) == ""
    assert "/sa/admin" in rig.wait_for_certificate("a", "Unavailable")["state"]
    rig.wait_for_certificate("b")
    rig.control.sign = rig.control.sign_faithfully
    rig.wait_for_certificate("a")


def test_a_certificate_serves_through_an_outage_until_it_expires(rig, hosts):
    def sign_once(identity, key):
        is_first = len(rig.control.signing_requests) == 1
        return rig.control.sign_faithfully(identity, key, hours=(-1, 6 / 3600)) if is_first else None

    rig.control.sign = sign_once
    rig.start_up("a")
    assert rig.agent.add("a", hosts["a"]) == ""
    expiry = wait_until(lambda: rig.metrics().total("lateen_certificate_expiry_timestamp_seconds"), "a certificate")
    assert "closed for repairs" in rig.wait_for_certificate("a", "Unavailable")["state"]
    assert time.time() >= expiry and len(rig.control.signing_requests) > 2
    assert rig.metrics().total("lateen_certificates_missing") == 1
    rig.control.sign = rig.control.sign_faithfully
    rig.wait_for_certificate("a")


def test_a_new_root_reaches_the_workloads_at_once(rig, hosts):
    rig.start_up("a")
    assert rig.agent.add("a", hosts["a"]) == ""
    rig.wait_for_certificate("a")
    roots = [rig.control.authority.root, Authority().root]
    rig.control.sign = lambda *request: [rig.control.sign_faithfully(*request)[0], "".join(roots)]
    rig.roots_file.write_text("".join(roots))

    def trusted():
        return [base64.b64decode(root["pem"]).decode() for root in rig.wait_for_certificate("a")["rootCerts"]]

    wait_until(lambda: trusted() == roots, "both roots")
