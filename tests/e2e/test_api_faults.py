"""Watches and calls, against an API server that misbehaves on cue."""

import errno
import os
import time

import pytest

from harness import Metrics, wait_until
from scripted_api import status
from store_driver import Driver

PODS = "/api/v1/pods"
CART = "/api/v1/namespaces/shop/pods/cart"
POLICIES = "/apis/security.istio.io/%s/peerauthentications"


def item(name, version, **metadata):
    return {"metadata": {"namespace": "shop", "name": name, "uid": name, "resourceVersion": str(version), **metadata}}


@pytest.fixture
def store(api):
    with Driver("--kubeconfig", api.kubeconfig()) as driver:
        yield driver


def watch_two_pods(api, store):
    store.send("watch")
    api.take(PODS, watch=None).page([item("a", 1), item("b", 2)], 10)
    store.expect("changed a", "changed b", "synced")
    return api.take(PODS, watch="true", resourceVersion="10")


def failing_watches(store):
    return Metrics(store.call("metrics")).total("lateen_store_failing_watches")


def test_lists_in_pages_and_resumes_from_the_last_version(api, store):
    selectors = {"fieldSelector": "spec.nodeName=node1,status.phase!=Failed", "labelSelector": "example.com/app=cart"}
    path = "/api/v1/namespaces/shop/pods"
    store.send("watch", "Pod", "shop/", fields=selectors["fieldSelector"], labels=selectors["labelSelector"])
    api.take(path, limit="500", resourceVersion=None, **selectors).page([item("a", 1, managedFields=[{}])], 9, "x+/=&")
    assert store.event()["object"] == {"apiVersion": "v1", "kind": "Pod", **item("a", 1)}
    api.take(path, limit="500", **{"continue": "x+/=&"}, **selectors).page([], 9, "y")
    last = api.take(path, **{"continue": "y"})
    assert store.is_quiet() and store.settled_count == 0
    last.page([item("b", 2)], 9)
    store.expect("changed b", "synced")
    wait_until(lambda: store.settled_count)

    stream = api.take(path, watch="true", resourceVersion="9", allowWatchBookmarks="true", **selectors).begin()
    assert 300 <= int(stream.query["timeoutSeconds"]) < 600
    stream.event("MODIFIED", item("a", 11))
    stream.event("DELETED", item("b", 12))
    stream.event("BOOKMARK", {"metadata": {"resourceVersion": "40"}})
    stream.end()
    store.expect("changed a", "deleted b")
    stream = api.take(path, watch="true", resourceVersion="40").begin()
    stream.event("ADDED", item("c", 41))
    stream.write(b'{"type": "ADDED", "object": {"metadata": {"resourceVersion": "42"')
    store.expect("changed c")
    stream.connection.cut()
    api.take(path, watch="true", resourceVersion="41")


@pytest.mark.parametrize("expire", [
    lambda stream: stream.refuse(410, "too old"),
    lambda stream: stream.begin().event("ERROR", status(410, "too old")),
    lambda stream: stream.refuse(504, details={"causes": [{"reason": "ResourceVersionTooLarge"}]}),
    lambda stream: stream.begin().write(b"<html>"),
    lambda stream: stream.begin().event("RENAMED", item("a", 11)),
], ids=["status", "event", "restored etcd", "not json", "not an event"])
def test_lists_again_and_reports_only_the_difference(api, store, expire):
    expire(watch_two_pods(api, store))
    api.take(PODS, watch=None, resourceVersion=None).page([item("b", 2), item("c", 15)], 20)
    store.expect("changed c", "deleted a")
    api.take(PODS, watch="true", resourceVersion="20")
    assert store.is_quiet()


def test_an_expired_continue_token_leads_to_one_whole_list(api, store):
    store.send("watch")
    api.take(PODS).page([item("a", 1)], 10, "next")
    api.take(PODS, **{"continue": "next"}).refuse(410, reason="Expired", metadata={"continue": "inconsistent"})
    api.take(PODS, limit=None, **{"continue": None}).page([item("b", 2)], 20)
    store.expect("changed a", "changed b", "deleted a", "synced")


@pytest.mark.parametrize("body", [b"", b"{}", b"<html>", b'{"metadata": {"resourceVersion": "20"}}',
                                  b'{"metadata": {"resourceVersion": "20"}, "items": ['])
def test_a_broken_list_deletes_nothing(api, store, body):
    watch_two_pods(api, store).refuse(410)
    api.take(PODS, watch=None).reply(body)
    retry = api.take(PODS, watch=None)
    assert store.is_quiet() and failing_watches(store) == 1
    retry.page([], 20)
    assert {store.event()["name"], store.event()["name"]} == {"a", "b"}


def test_a_list_that_is_larger_than_any_object_may_be(api, store):
    store.send("watch")
    api.take(PODS).page([item(f"p{n}", n, annotations={"a": "x" * (1 << 20)}) for n in range(17)], 20)
    store.expect(*(f"changed p{n}" for n in range(17)), "synced")


@pytest.mark.parametrize("code", [429, 503])
def test_waits_as_long_as_retry_after_says(api, store, code):
    store.send("create", body=item("cart", ""))
    first = api.take()
    first.refuse(code, headers=[("retry-after", "1")])
    second = api.take(first.path)
    assert second.arrival - first.arrival >= 1 and second.content == first.content
    second.reply(item("cart", 1), 201)
    assert store.result()["metadata"]["resourceVersion"] == "1"


def test_a_call_that_would_have_to_wait_too_long_fails(api, store):
    store.send("get", "Pod", "shop/cart")
    api.take(CART).refuse(429, "slow down", headers=[("retry-after", "3600")])
    assert store.failure() == (errno.EAGAIN, "get Pod shop/cart: 429 Too Many Requests: slow down")


def test_a_refused_watch_backs_off_is_logged_once_and_recovers(api, store):
    request, refusals = watch_two_pods(api, store), []
    for _ in range(3):
        refusals.append(time.monotonic())
        request.refuse(403, 'User "ann" cannot watch resource "pods"')
        request = api.take(PODS, watch="true", resourceVersion="10")
    assert request.arrival - refusals[-1] >= 0.75
    assert store.log().count('watch pods: 403 Forbidden: User "ann" cannot watch resource "pods"') == 1
    assert failing_watches(store) == 1
    request.begin()
    store.wait_for_log("watching pods again")
    assert failing_watches(store) == 0


def test_settles_without_a_background_watch_but_not_without_another(api, store):
    store.send("watch", "Node", background=True)
    api.take("/api/v1/nodes")
    store.send("watch", "Service")
    services = api.take("/api/v1/services")
    watch_two_pods(api, store)
    assert store.is_quiet() and store.settled_count == 0
    services.page([], 10)
    wait_until(lambda: store.settled_count)


def test_a_silent_connection_is_replaced(api):
    with Driver("--kubeconfig", api.kubeconfig(), env=os.environ | {"HTTP2_READ_IDLE_TIMEOUT_SECONDS": "2"}) as store:
        stream = watch_two_pods(api, store)
        stream.connection.is_deaf = True
        stream.begin()
        assert api.take(PODS, watch="true", resourceVersion="10").connection is not stream.connection
        assert "does not answer pings" in store.log()


def deny_policies(api):
    for version in ("v1", "v1beta1"):
        api.take(POLICIES % version, watch=None).reply(b"404 page not found", 404)
    return api.take("/api")


def test_a_crd_that_comes_late_and_goes(api, store):
    store.send("watch", "PeerAuthentication")
    deny_policies(api).reply({"kind": "APIVersions"})
    store.expect("synced")
    api.take(POLICIES % "v1").reply(b"404 page not found", 404)
    api.take(POLICIES % "v1").page([item("strict", 5)], 5)
    store.expect("changed strict")
    api.take(POLICIES % "v1", watch="true").reply(b"404 page not found", 404)
    deny_policies(api).reply({"kind": "APIVersions"})
    store.expect("deleted strict")
    assert "warn" not in store.log()


def test_a_load_balancers_404_does_not_remove_policies(api, store):
    store.send("watch", "PeerAuthentication")
    api.take(POLICIES % "v1").page([item("strict", 5)], 5)
    store.expect("changed strict", "synced")
    api.take(POLICIES % "v1", watch="true").reply(b"no backend", 404)
    deny_policies(api).reply(b"no backend", 404)
    api.take(POLICIES % "v1", watch=None)
    assert store.is_quiet() and failing_watches(store) == 1


def test_an_old_crd_is_used_in_its_own_version(api, store):
    store.send("watch", "PeerAuthentication")
    api.take(POLICIES % "v1").reply(b"404 page not found", 404)
    api.take(POLICIES % "v1beta1").page([{"apiVersion": "security.istio.io/v1beta1", **item("strict", 5)}], 5)
    policy = store.event()["object"]
    assert policy["apiVersion"] == "security.istio.io/v1"
    api.take(POLICIES % "v1beta1", watch="true")
    store.send("update", "PeerAuthentication", body=policy)
    request = api.take("/apis/security.istio.io/v1beta1/namespaces/shop/peerauthentications/strict")
    assert request.body["apiVersion"] == "security.istio.io/v1beta1"


def test_only_the_api_server_can_say_that_an_object_is_missing(api, store):
    store.send("get", "Pod", "shop/cart")
    api.take(CART).reply(b"no backend", 404)
    assert store.failure() == (errno.EIO, "get Pod shop/cart: 404 Not Found: no backend")
    store.send("get", "Pod", "shop/cart")
    api.take(CART).refuse(404, 'pods "cart" not found')
    assert store.failure()[0] == errno.ENOENT


@pytest.mark.parametrize("name", ["shop/", "shop/..", "/cart", "shop/cart?watch=1"])
def test_a_name_cannot_reach_another_path(api, store, name):
    store.send("delete", "Pod", name)
    assert store.failure()[0] == errno.ENOENT and api.is_idle()


def test_a_read_that_was_cut_off_is_sent_again_and_a_write_is_not(api, store):
    store.send("get", "Pod", "shop/cart")
    api.take(CART).connection.cut()
    api.take(CART).reply(item("cart", 1))
    assert store.result()["kind"] == "Pod"
    store.send("patch", "Pod", "shop/cart", body={})
    api.take(CART).connection.cut()
    assert store.failure()[0] == errno.EIO and api.is_idle()


def test_writes_to_one_object_keep_their_order(api, store):
    for name, step in [("cart", 1), ("cart", 2), ("till", 3)]:
        store.send("patch", "Pod", f"shop/{name}", body={"step": step})
    first = api.take(CART)
    assert (first.body, api.take().body) == ({"step": 1}, {"step": 3})
    first.reply(item("cart", 1))
    assert api.take(CART).body == {"step": 2}


def test_a_burst_of_writes_delays_neither_reads_nor_leases(api, store):
    for number in range(100):
        store.send("delete", "Pod", f"shop/p{number}")
    assert {api.take().method for _ in range(8)} == {"DELETE"}
    store.send("get", "Pod", "shop/cart")
    api.take(CART)
    store.send("update", "Lease", body=item("leader", 1))
    api.take("/apis/coordination.k8s.io/v1/namespaces/shop/leases/leader")


def test_a_refusal_to_review_is_not_a_refusal_of_the_token(api, store):
    store.send("review", token="secret-token")
    request = api.take("/apis/authentication.k8s.io/v1/tokenreviews")
    assert request.body["spec"] == {"token": "secret-token", "audiences": ["istio-ca"]}
    request.refuse(403, "tokenreviews is forbidden")
    assert store.failure() == (errno.EPERM, "create TokenReview: 403 Forbidden: tokenreviews is forbidden")


def test_a_leader_steps_down_while_the_server_does_not_answer(api, store):
    def grant(request):
        if request.method == "GET":
            request.refuse(404)
        else:
            request.reply(request.body)

    api.handle = grant
    store.send("stand", "Lease", "shop/leader", identity="a", seconds=4)
    store.expect("leading")
    api.handle = lambda request: None
    store.expect("following")
    store.send("release")
    store.expect("released")


def test_an_event_that_has_expired_is_created_again(api, store):
    store.send("post", "Pod", "shop/cart", message="again")
    first = api.take("/api/v1/namespaces/shop/events")
    store.send("post", "Pod", "shop/cart", message="again")
    first.reply(first.body, 201)
    api.take(f"{first.path}/{first.body['metadata']['name']}").refuse(404)
    assert api.take(first.path).body["count"] == 2
