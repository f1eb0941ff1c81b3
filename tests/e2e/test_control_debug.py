"""The debug pages over xDS, which is how istioctl and `lateen debug control --address` reach them."""

import json

import grpc
import pytest

from bare_control import Control, Store, running_pod
from harness import PATIENCE, lateen
from pki import Authority
from stand_ins import ADDRESS, POLICY, decode, encode

METHOD = "/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources"
AUTHORITY = Authority()
ADMIN = "spiffe://cluster.local/ns/istio-system/sa/admin"
SYNCED, STALE, ERROR = 1, 3, 4


@pytest.fixture(scope="module")
def control(tmp_path_factory):
    store = Store(tmp_path_factory.mktemp("store"))
    store.put(AUTHORITY.secret(), *running_pod("istio-system/proxy", node="node1"), *running_pod("cart", "10.1.0.1"))
    with Control(store) as running:
        yield running


def fetch(control, tmp_path, *flags, page="ambientz"):
    (tmp_path / "root-cert.pem").write_text(AUTHORITY.root)
    return lateen("debug", "control", page, "--address", f"127.0.0.1:{control.grpc_port}", *flags, check=False)


@pytest.mark.parametrize("caller, refusal", [("istio-system/proxy", ""), ("default/cart", "PERMISSION_DENIED"),
                                             (None, "UNAUTHENTICATED")])
def test_by_token(control, tmp_path, caller, refusal):
    (token := tmp_path / "token").write_text((control.store.token(caller) if caller else "nonsense") + "\n")
    result = fetch(control, tmp_path, "--token-file", token, "--root-ca", tmp_path / "root-cert.pem")
    assert (result.returncode, "10.1.0.1" in result.stdout) == ((1, False) if refusal else (0, True))
    assert refusal in result.stderr


@pytest.mark.parametrize("credentials, refusal", [
    (AUTHORITY.issue(ADMIN), ""),
    (Authority(parent=AUTHORITY).issue(ADMIN), ""),
    (AUTHORITY.issue("spiffe://cluster.local/ns/default/sa/cart"), "PERMISSION_DENIED"),
    (AUTHORITY.issue(ADMIN.replace("cluster.local", "elsewhere")), "UNAUTHENTICATED"),
    (AUTHORITY.issue(ADMIN, hours=(-2, -1)), "UNAUTHENTICATED"),
    (AUTHORITY.issue_for_host("admin.example"), "UNAUTHENTICATED"),
    (Authority().issue(ADMIN), "UNAUTHENTICATED"),
], ids=["good", "intermediate", "tenant", "trust-domain", "expired", "no-identity", "stranger"])
def test_by_certificate(control, tmp_path, credentials, refusal):
    chain, mark, key = credentials.certificate_and_key.partition("-----BEGIN PRIVATE")
    (tmp_path / "cert-chain.pem").write_text(chain)
    (tmp_path / "key.pem").write_text(mark + key)
    result = fetch(control, tmp_path, "--cert-dir", tmp_path)
    assert (result.returncode, "10.1.0.1" in result.stdout) == ((1, False) if refusal else (0, True))
    assert refusal in result.stderr
    if not refusal:
        assert "404 page not found" in fetch(control, tmp_path, "--cert-dir", tmp_path, page="nothing").stderr


def ask(control, *fields):
    metadata = [("authorization", f"Bearer {control.store.token('istio-system/proxy')}")]
    return decode(next(control.channel().stream_stream(METHOD)(iter([encode(*fields)]), PATIENCE, metadata)))


def test_the_status_of_each_type_as_istioctl_reads_it(control):
    def states():
        response = ask(control, (4, "istio.io/debug/syncz"))
        assert json.loads(decode(response[6][0])[1][0])["Component"] == "istiod"
        (proxy,) = [decode(decode(each)[2][0]) for each in response[2]]
        return {each[1][0].decode(): each[6][0] for each in map(decode, proxy[3])}

    stream = control.stream(control.store.token("istio-system/proxy"))
    stream.send(ADDRESS)
    stream.send(POLICY)
    policies, addresses = stream.receive(ack=False), stream.receive(ack=False)
    assert states() == {ADDRESS: STALE, POLICY: STALE}
    stream.send(POLICY, (6, policies.nonce))
    stream.send(ADDRESS, (6, addresses.nonce), (7, encode((2, "no\nthanks"))))
    stream.send("other")
    stream.receive()
    assert states() == {ADDRESS: ERROR, POLICY: SYNCED}


@pytest.mark.parametrize("fields, code", [
    ([(4, "type.googleapis.com/envoy.config.listener.v3.Listener")], grpc.StatusCode.UNIMPLEMENTED),
    ([(4, "istio.io/debug")], grpc.StatusCode.INVALID_ARGUMENT),
    ([(4, "istio.io/debug"), (3, "list"), (3, "mesh")], grpc.StatusCode.INVALID_ARGUMENT),
])
def test_other_requests_are_refused(control, fields, code):
    with pytest.raises(grpc.RpcError) as refusal:
        ask(control, *fields)
    assert refusal.value.code() == code
