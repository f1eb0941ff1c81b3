"""The control plane as an independent gRPC client sees it: xDS, the CA, and their refusals."""

import base64
import os
import socket
import ssl
import subprocess
from datetime import datetime, timedelta

import pytest
from cryptography import x509
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from grpc import StatusCode

from bare_control import NODE_ID, SERVER_NAME, Control, Store, running_pod, signing_request
from harness import lateen, wait_until
from manifests import from_accounts, policy, service, service_entry
from pki import Authority
from stand_ins import ADDRESS, END, MORE, POLICY, decode, encode

PROXY = running_pod("istio-system/proxy", node="node1", account="lateen-proxy")
CART = running_pod("cart", "10.1.0.1", node="node1")
BANK = running_pod("bank", "10.2.0.1", node="node2")
BANK_SERVICE = service("bank", 80)
BANK_SERVICE["spec"]["clusterIP"] = "10.96.0.7"
BANK_HOST = "default/bank.default.svc.cluster.local"


def uid(name):
    return f"Kubernetes//Pod/default/{name}"


def identity(account):
    return f"spiffe://cluster.local/ns/default/sa/{account}"


def names_in(certificate):
    names = certificate.extensions.get_extension_for_class(x509.SubjectAlternativeName).value
    return [name.value for name in names]


def assert_chains(leaf, roots, tmp_path):
    (tmp_path / "roots.pem").write_bytes(roots)
    for purpose in "sslclient", "sslserver":
        subprocess.run(["openssl", "verify", "-purpose", purpose, "-CAfile", tmp_path / "roots.pem"], input=leaf,
                       check=True)


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "store")
    store.put(*PROXY, *CART, *BANK, BANK_SERVICE)
    return store


@pytest.fixture
def token(store):
    return store.token("istio-system/proxy")


@pytest.fixture
def control(store):
    with Control(store) as control:
        yield control


def test_a_proxy_gets_the_mesh_and_then_only_what_changes(control, store, token):
    stream = control.stream(token)
    policies, addresses = stream.sync()
    assert policies.summary == (POLICY, [], [])
    assert addresses.summary == (ADDRESS, [uid("bank"), uid("cart"), BANK_HOST], [])
    workload = decode(addresses.contents[uid("bank")][1][0])
    assert (workload[3], workload[7], workload[9]) == ([bytes([10, 2, 0, 1])], [b"bank"], [b"node2"])

    store.put(*running_pod("cart", "10.1.0.2", node="node1"))
    change = stream.receive()
    assert change.summary == (ADDRESS, [uid("cart")], [])
    assert change.versions[uid("cart")] != addresses.versions[uid("cart")]

    control.wait_for_revision(store.put(*running_pod("pending")))
    store.delete(CART[0])
    assert stream.receive().summary == (ADDRESS, [], [uid("cart")])


def test_policies_come_before_the_workloads_that_name_them_and_go_after(control, store, token):
    stream = control.stream(token)
    stream.sync()
    guard = policy("guard", from_accounts("cart"), app="bank")
    store.put(guard)
    assert [stream.receive().summary for _ in range(2)] == [(POLICY, ["default/guard"], []),
                                                            (ADDRESS, [uid("bank")], [])]
    store.delete(guard)
    assert [stream.receive().summary for _ in range(2)] == [(ADDRESS, [uid("bank")], []),
                                                            (POLICY, [], ["default/guard"])]


def test_only_the_last_response_of_a_push_is_marked_as_its_end(control, store, token):
    def push(length):
        return [(response.type_url, response.mark) for response in (stream.receive() for _ in range(length))]

    stream = control.stream(token)
    assert [response.mark for response in stream.sync()] == [MORE, END]
    store.put(policy("wide"))
    assert push(1) == [(POLICY, END)]
    store.put(policy("wide", app="bank"))
    assert push(2) == [(POLICY, MORE), (ADDRESS, END)]
    store.put(policy("wide", action="AUDIT"), policy("new", app="cart"))
    assert push(3) == [(POLICY, MORE), (ADDRESS, MORE), (POLICY, END)]


def test_a_reconnect_to_another_replica_brings_only_the_difference(store, token):
    store.put(policy("kept"), policy("dropped"))
    with Control(store) as first:
        stream = first.stream(token)
        policies, addresses = stream.sync()
        first.stop()
        assert stream.end() == (StatusCode.UNAVAILABLE, "the control plane is shutting down")
    store.delete(CART[0], policy("dropped"))
    store.put(*running_pod("new", "10.1.0.9"))
    with Control(store) as second:
        stream = second.stream(token)
        stream.send(POLICY, held=policies.versions)
        stream.send(ADDRESS, held={**addresses.versions, BANK_HOST: ""})
        assert stream.receive().summary == (POLICY, [], ["default/dropped"])
        assert stream.receive().summary == (ADDRESS, [uid("new"), BANK_HOST], [uid("cart")])


def test_a_proxy_that_stops_reading_delays_no_other_and_skips_what_it_missed(control, store, token):
    stalled, busy = control.stream(token), control.stream(token)
    stalled.sync()
    busy.sync()
    changes = 8
    for change in range(changes):
        store.put(policy("big", from_accounts(*[f"account-{change}-{number:0200}" for number in range(1000)])))
        latest = busy.receive().versions
    received = 1
    while stalled.receive().versions != latest:
        received += 1
    assert received <= changes / 2


def test_on_demand(control, store, token):
    stream = control.stream(token)
    stream.send(ADDRESS, subscribe=["*"], unsubscribe=["*"])
    assert stream.receive().aliases == {uid("cart"): ["/10.1.0.1"]}
    stream.send(ADDRESS, subscribe=["/10.96.0.7", "/10.9.9.9"])
    answer = stream.receive()
    assert answer.aliases == {BANK_HOST: ["/10.96.0.7"], uid("bank"): ["/10.2.0.1"]}
    assert answer.removed == ["/10.9.9.9", "/10.96.0.7"]

    store.put(*running_pod("unrelated", "10.2.0.2", node="node2"), *running_pod("local", "10.1.0.3", node="node1"),
              *running_pod("member", "10.2.0.3", labels={"app": "bank"}), *running_pod("awaited", "10.9.9.9"))
    assert stream.receive().summary == (ADDRESS, [uid("awaited"), uid("local"), uid("member")], [])
    store.delete(running_pod("unrelated")[0], running_pod("member")[0])
    assert stream.receive().summary == (ADDRESS, [], [uid("member")])


def test_on_demand_by_an_address_that_is_shared_or_is_none(control, store, token):
    on_host = [running_pod(name, "172.18.0.2", node="node2")[0] for name in ("first", "second")]
    for each in on_host:
        each["spec"]["hostNetwork"] = True
    headless = service("headless", 80)
    headless["spec"]["clusterIP"] = "None"
    ranges = service_entry("ranges", "r.example.com", 80, addresses=["10.0.0.5/24", "10.7.0.5/32"])
    control.wait_for_revision(store.put(*on_host, headless, ranges))
    stream = control.stream(token)
    stream.send(ADDRESS, subscribe=["*"], unsubscribe=["*"])
    unasked = stream.receive()
    assert unasked.aliases["default/r.example.com"] == ["/10.0.0.0/24", "/10.7.0.5"]
    addresses = map(decode, decode(unasked.contents["default/r.example.com"][2][0])[4])
    assert [(each[2], each[3]) for each in addresses] == [([bytes([10, 0, 0, 0])], [24]), ([bytes([10, 7, 0, 5])], [])]
    stream.send(ADDRESS, subscribe=["/172.18.0.2", "/None", "/"])
    assert stream.receive().summary == (ADDRESS, [uid("first"), uid("second")], ["/", "/172.18.0.2", "/None"])


def test_the_sync_report_follows_acks_and_nacks(control, store, token):
    def state():
        return [(proxy["node"], proxy["name"], proxy["synced"], proxy["rejected"])
                for proxy in control.sync_report()["proxies"]]

    stream = control.stream(token)
    stream.sync()
    wait_until(lambda: state() == [("node1", "proxy.istio-system", True, False)])
    revision = store.put(policy("first"))
    response = stream.receive(ack=False)
    assert control.sync_report()["storeRevision"] >= revision  # It writes its Lease too.
    assert state()[0][2:] == (False, False)
    stream.send(POLICY, (6, response.nonce), (7, encode((2, "default/first: no"))))
    wait_until(lambda: state()[0][2:] == (False, True))
    assert control.metric("xds_rejections_total") == 1

    store.put(policy("second"))
    assert stream.receive().summary == (POLICY, ["default/second"], [])
    wait_until(lambda: state()[0][2:] == (True, False))
    stream.close()
    wait_until(lambda: state() == [])


def test_an_unknown_type_is_empty_and_an_old_stream_ends_cleanly(store, token):
    with Control(store, "discovery", "--keepaliveMaxServerConnectionAge", "200ms") as control:
        stream = control.stream(token)
        stream.send("type.googleapis.com/future.Type")
        assert stream.receive().summary == ("type.googleapis.com/future.Type", [], [])
        assert stream.end()[0] == StatusCode.OK


def test_calls_without_a_good_token_are_refused(control, store, token):
    forged = token[:-1] + ("1" if token.endswith("0") else "0")
    of_deleted_pod = store.token("default/cart")
    store.delete(CART[0])
    for bad in None, "nonsense", forged, of_deleted_pod, store.token("istio-system/proxy", "api"), "x" * 20000:
        stream = control.stream(bad)
        stream.send(ADDRESS)
        assert stream.end()[0] == control.start_signing(bad).code() == StatusCode.UNAUTHENTICATED
    assert control.stream(token, headers=[("clusterid", "other")]).end()[0] == StatusCode.UNAUTHENTICATED
    assert control.metric("authentication_failures_total") == 13
    assert control.metric("xds_responses_total") == control.metric("certificates_issued_total") == 0


def test_bad_xds_requests_end_their_own_stream_only(control, store, token):
    bystander = control.stream(token)
    bystander.sync()
    for options, request, code, cause in [
        ({"node_id": None}, {}, StatusCode.INVALID_ARGUMENT, "no node"),
        ({"node_id": "ztunnel~10.0.0.1"}, {}, StatusCode.INVALID_ARGUMENT, "node.id must read"),
        ({"node_id": NODE_ID.replace("10.0.0.1", "x")}, {}, StatusCode.INVALID_ARGUMENT, "IP address"),
        ({"node_id": NODE_ID.replace("ztunnel", "sidecar")}, {}, StatusCode.INVALID_ARGUMENT, "needs istiod"),
        ({"NAMESPACE": "default"}, {}, StatusCode.PERMISSION_DENIED, "claims namespace default"),
        ({"SERVICE_ACCOUNT": "cart"}, {}, StatusCode.PERMISSION_DENIED, "claims service account cart"),
        ({}, {"subscribe": ["x" * 2000]}, StatusCode.RESOURCE_EXHAUSTED, "longer than 1024"),
        ({}, {"held": {"x" * (4 << 20): ""}}, StatusCode.RESOURCE_EXHAUSTED, "over the limit of 4194304"),
    ]:
        stream = control.stream(token, **options)
        stream.send(POLICY, **request)
        assert stream.end()[0] == code and cause in stream.end()[1]
    stream = control.stream(token)
    stream.send_bytes(b"\xff\xff\xff")
    assert stream.end() == (StatusCode.INVALID_ARGUMENT, "not a DeltaDiscoveryRequest")
    store.put(policy("news"))
    assert bystander.receive().summary == (POLICY, ["default/news"], [])


def test_a_node_gets_a_certificate_for_its_own_pod(control, store, token, tmp_path):
    key = ec.generate_private_key(ec.SECP256R1())
    before = datetime.utcnow().replace(microsecond=0)
    leaf_pem, roots = control.sign(token, identity("cart"), csr=signing_request(key), seconds=3600)
    after = datetime.utcnow()
    leaf = x509.load_pem_x509_certificate(leaf_pem)
    assert names_in(leaf) == [identity("cart")]
    assert leaf.public_key().public_numbers() == key.public_key().public_numbers()
    assert not leaf.extensions.get_extension_for_class(x509.BasicConstraints).value.ca
    assert before <= leaf.not_valid_after - timedelta(hours=1) <= after
    assert roots == store.published_roots().encode() == store.secret_entry("ca-cert.pem")
    assert_chains(leaf_pem, roots, tmp_path)


def test_a_pod_gets_its_own_identity_whatever_its_request_names(control, store):
    leaf = x509.load_pem_x509_certificate(control.sign(store.token("default/bank"))[0])
    assert names_in(leaf) == [identity("bank")]
    assert leaf.not_valid_after - leaf.not_valid_before == timedelta(hours=24, minutes=2)


def test_identities_that_are_not_the_callers_to_have_are_refused(control, store, token):
    calls = {
        "no pod on node node1 runs as": control.start_signing(token, identity("bank")),
        "not in the trust domain": control.start_signing(token, "spiffe://other/ns/default/sa/cart"),
        "not a SPIFFE identity": control.start_signing(token, f"{identity('cart')}/more"),
        "not a trusted node account": control.start_signing(store.token("default/bank"), identity("bank")),
    }
    for cause, call in calls.items():
        assert call.code() == StatusCode.UNAUTHENTICATED and cause in call.details()
    assert control.metric("certificates_refused_total") == len(calls)

    control.wait_for_revision(store.put(*running_pod("bank-2", node="node1", account="bank")))
    assert control.sign(token, identity("bank"))


def test_bad_signing_requests_are_refused(control, token):
    lines = signing_request().splitlines()
    der = bytearray(base64.b64decode(b"".join(lines[1:-1])))
    der[-1] ^= 1
    wrongly_signed = b"\n".join([lines[0], base64.encodebytes(der).strip(), lines[-1]])
    for options, code, cause in [
        ({"csr": ""}, StatusCode.INVALID_ARGUMENT, "not a signing request"),
        ({"csr": wrongly_signed}, StatusCode.INVALID_ARGUMENT, "signature"),
        ({"csr": signing_request(rsa.generate_private_key(65537, 1024))}, StatusCode.INVALID_ARGUMENT, "the key must"),
        ({"seconds": 2**63 - 1}, StatusCode.INVALID_ARGUMENT, "over the limit of 7776000 s"),
        ({"message": b"\xff"}, StatusCode.INVALID_ARGUMENT, "not an IstioCertificateRequest"),
        ({"message": encode((4, b"\xff"))}, StatusCode.INVALID_ARGUMENT, "metadata"),
        ({"csr": "x" * 70000}, StatusCode.RESOURCE_EXHAUSTED, "over the limit of 65536"),
    ]:
        call = control.start_signing(token, identity("cart"), **options)
        assert call.code() == code and cause in call.details()


def test_replicas_that_start_together_share_one_root(store, token):
    first, second = Control(store), Control(store)
    with first, second:
        assert first.sign(token)[1] == second.sign(token)[1] == store.secret_entry("root-cert.pem")
    assert store.get("Secret", "istio-ca-secret")["type"] == "istio.io/ca-root"


def test_an_existing_root_is_kept_through_deletion_and_damage(store, token, tmp_path):
    authority = Authority()
    store.put(authority.secret())
    with Control(store) as control:
        assert store.published_roots() == authority.root
        store.delete(authority.secret(), store.get("ConfigMap", "istio-ca-root-cert"))
        wait_until(lambda: store.published_roots() == authority.root and store.get("Secret", "istio-ca-secret"))
        assert store.secret_entry("ca-cert.pem").decode() == authority.root

        damaged = authority.secret()
        damaged["data"]["ca-key.pem"] = Authority().secret()["data"]["ca-key.pem"]
        control.wait_for_revision(store.put(damaged))
        assert_chains(control.sign(token)[0], authority.root.encode(), tmp_path)

    result = lateen("control", "--store", store.path, "--grpc-address", f"127.0.0.1:{control.grpc_port}",
                    "--readiness-address=", "--monitoring-address=", check=False)
    assert result.returncode == 2
    assert "Secret istio-system/istio-ca-secret: ca-key.pem is not the key of ca-cert.pem" in result.stderr
    assert store.get("Secret", "istio-ca-secret")["data"] == damaged["data"]


def test_an_expired_root_is_renewed_with_its_key(store, token, tmp_path):
    authority = Authority(hours=(-48, -1))
    store.put(authority.secret())
    with Control(store) as control:
        leaf, roots = control.sign(token)
    assert_chains(leaf, roots, tmp_path)
    assert roots == store.secret_entry("ca-cert.pem")
    old, new = (x509.load_pem_x509_certificate(pem) for pem in (authority.root.encode(), roots))
    assert (new.subject, new.public_key().public_numbers()) == (old.subject, old.public_key().public_numbers())


def test_the_serving_certificate_renews(store):
    with Control(store, "--serving-cert-ttl", "2s", ISTIOD_CUSTOM_HOST="mesh.example") as control:
        def serving_certificate():
            with socket.create_connection(("127.0.0.1", control.grpc_port)) as sock:
                with ssl._create_unverified_context().wrap_socket(sock) as tls:
                    return x509.load_der_x509_certificate(tls.getpeercert(binary_form=True))

        first = serving_certificate()
        assert names_in(first) == [SERVER_NAME, f"{SERVER_NAME}.cluster.local", "mesh.example"]
        wait_until(lambda: serving_certificate().not_valid_after > first.not_valid_after, "a new certificate")


@pytest.mark.parametrize("flags, variables, cause", [
    (["--grpc-address", "nowhere"], {}, '"nowhere" is not an address'),
    (["--max-stream-age", "soon"], {}, "--max-stream-age takes a duration"),
    (["--trust-domain", "a/b"], {}, "--trust-domain"),
    (["--mesh-config-map", "a,b=c"], {}, '--mesh-config-map: "a,b=c" is not a valid name'),
    (["--lease-duration", "1s"], {}, "--lease-duration takes a duration of at least 2s"),
    ([], {"CA_TRUSTED_NODE_ACCOUNTS": "ztunnel"}, 'NAMESPACE/NAME, not "ztunnel"'),
    ([], {"MAX_WORKLOAD_CERT_TTL": "1h"}, "DEFAULT_WORKLOAD_CERT_TTL must be"),
])
def test_bad_settings_are_named(tmp_path, flags, variables, cause):
    result = lateen("control", "--store", tmp_path, "--readiness-address=", "--monitoring-address=",
                    "--grpc-address=unused", *flags, env={**os.environ, **variables}, check=False)
    assert result.returncode == 2 and cause in result.stderr
