"""The validating webhook, as the API server calls it."""

import base64
import contextlib
import http.client
import json
import socket

import pytest

from bare_control import Control, Store
from harness import lateen, wait_until
from manifests import from_accounts, peer_authentication, policy
from pki import Authority

CONFIGURATION = {
    "apiVersion": "admissionregistration.k8s.io/v1",
    "kind": "ValidatingWebhookConfiguration",
    "metadata": {"name": "validator"},
    "webhooks": [{"name": name, "clientConfig": {"url": "https://unused"}, "failurePolicy": "Fail"} for name in "ab"],
}
HTTP_RULE = {"to": [{"operation": {"paths": ["/admin"]}}]}


@pytest.fixture(scope="module")
def control(tmp_path_factory):
    with Control(Store(tmp_path_factory.mktemp("store")), "--webhook-config=validator") as control:
        yield control


def post(control, body):
    with contextlib.closing(http.client.HTTPConnection("control")) as connection:
        connection.sock = control.connect(control.webhook_port, "http/1.1")
        connection.request("POST", "/validate", body)
        response = connection.getresponse()
        return response.status, response.read().decode()


def review(control, item, old=None):
    group, version = item["apiVersion"].split("/")
    request = {"uid": "7", "kind": {"group": group, "version": version, "kind": item["kind"]}, "object": item,
               "oldObject": old}
    envelope = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview"}
    status, body = post(control, json.dumps({**envelope, "request": request}))
    answer = json.loads(body)
    assert status == 200 and envelope.items() <= answer.items() and answer["response"]["uid"] == "7"
    return answer["response"]


def test_good_policy_is_allowed_without_a_word(control):
    large = policy("large", *[from_accounts(*[f"account-{n:040}" for n in range(30)])] * 512)
    for item in policy("guard", from_accounts("cart")), peer_authentication("strict", "STRICT"), large:
        assert review(control, item, old=item) == {"uid": "7", "allowed": True, "warnings": []}


@pytest.mark.parametrize("item", [
    policy("typo", {"form": []}),
    policy("port", {"to": [{"operation": {"ports": ["http"]}}]}),
    policy("empty", action="DENY"),
    peer_authentication("mode", "strict"),
], ids=lambda item: item["metadata"]["name"])
def test_bad_policy_is_refused_in_the_words_that_a_manifest_gets(control, item):
    answer = review(control, item)
    assert not answer["allowed"] and answer["status"]["message"].startswith(f"{item['kind']} default/")
    assert answer["status"]["message"] in lateen("get", "policies", "-f-", input=json.dumps(item), check=False).stderr


def test_a_stored_bad_policy_can_still_have_its_metadata_changed(control):
    bad = policy("empty", action="DENY")
    answer = review(control, bad, old=bad)
    assert answer["allowed"] and "spec.rules: is required" in answer["warnings"][0]
    assert not review(control, bad, old=policy("empty"))["allowed"]


@pytest.mark.parametrize("item, warning", [
    (policy("deny", HTTP_RULE, action="DENY"), "spec.rules[0].to[0].operation.paths: "),
    (policy("allow", HTTP_RULE), "spec.rules[0].to[0].operation.paths: "),
    (policy("audit", {}, action="AUDIT"), "spec.action: "),
    ({**policy("route"), "apiVersion": "networking.istio.io/v1", "kind": "VirtualService"},
     "Lateen does not act on kind VirtualService"),
])
def test_what_will_not_be_enforced_gets_a_warning(control, item, warning):
    answer = review(control, item)
    assert answer["allowed"] and [text[:len(warning)] for text in answer["warnings"]] == [warning]


@pytest.mark.parametrize("version, kind", [
    ("discovery.k8s.io/v1", "EndpointSlice"), ("gateway.networking.k8s.io/v1", "Gateway"),
    ("gateway.networking.k8s.io/v1", "GatewayClass"), ("networking.istio.io/v1", "ServiceEntry"),
    ("networking.istio.io/v1", "WorkloadEntry"), ("security.istio.io/v1", "AuthorizationPolicy"),
    ("security.istio.io/v1", "PeerAuthentication"),
])
def test_an_object_that_no_api_server_would_send_gets_a_verdict(control, version, kind):
    odd = {"name": "odd", "namespace": "default", "labels": [1], "annotations": "a", "ownerReferences": {}}
    for fields in {}, {"spec": {}}, {"spec": [1]}, {"status": 1}:
        item = {"apiVersion": version, "kind": kind, **fields}
        assert review(control, {**item, "metadata": odd})["allowed"] in (True, False)
        for metadata in None, {"name": "\u00e9" * 300}:
            answer = review(control, {**item, "metadata": metadata})
            assert not answer["allowed"] and answer["status"]["message"].startswith(kind)


def test_warnings_are_few(control):
    warnings = review(control, policy("many", *[HTTP_RULE] * 100))["warnings"]
    assert len(warnings) == 17 and warnings[-1] == "further warnings are left out"


def test_what_is_no_review_is_refused(control):
    assert post(control, "{")[0] == post(control, "{}")[0] == post(control, "[" * 100000)[0] == 400
    assert post(control, json.dumps([{}] * 200000)) == (413, "the review has more than 250000 values\n")
    tls = control.connect(control.webhook_port, "http/1.1")
    tls.sendall(b"POST /validate HTTP/1.1\r\nHost: control\r\nContent-Length: 5000000\r\n\r\n")
    assert tls.recv(12) == b"HTTP/1.1 413"
    with socket.create_connection(("127.0.0.1", control.webhook_port)) as plain:
        plain.sendall(b"POST /validate HTTP/1.1\r\nHost: control\r\nContent-Length: 0\r\n\r\n")
        with contextlib.suppress(ConnectionResetError):
            assert not plain.recv(4).startswith(b"HTTP")


def test_unfinished_large_requests_share_a_budget_and_keep_no_small_one_out(control):
    senders = [control.connect(control.webhook_port, "http/1.1") for _ in range(12)]
    answered = 0
    for tls in senders:
        with contextlib.suppress(OSError):
            tls.sendall(b"POST /validate HTTP/1.1\r\nHost: control\r\nContent-Length: 4000001\r\n\r\n" + bytes(4000000))
    assert review(control, policy("small"))["allowed"]
    for tls in senders:
        with tls, contextlib.suppress(OSError):
            tls.sendall(b" ")
            answered += tls.recv(12) == b"HTTP/1.1 400"
    assert 0 < answered < len(senders)


def test_the_ca_bundle_is_filled_in_repaired_and_follows_the_roots(tmp_path):
    def entries():
        return store.get("ValidatingWebhookConfiguration", "validator")["webhooks"]

    def holding(roots):
        client = {"url": "https://unused", "caBundle": base64.b64encode(roots.encode()).decode()}
        return [{**entry, "clientConfig": client} for entry in CONFIGURATION["webhooks"]]

    store, own, other = Store(tmp_path), Authority(), Authority()
    store.put(own.secret())
    store.put_live(CONFIGURATION)
    with Control(store, "--webhook-config=validator"):
        assert entries() == holding(own.root)
        store.put_live({**CONFIGURATION, "webhooks": holding(other.root)})
        wait_until(lambda: entries() == holding(own.root), "a repair")
        store.put(own.cacerts(roots=own.root + other.root))
        wait_until(lambda: entries() == holding(own.root + other.root), "both roots")
