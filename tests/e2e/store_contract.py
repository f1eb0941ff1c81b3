"""What kube/store.h promises of every back end. A subclass supplies the fixtures `open_store` and `namespace`."""

import errno

import pytest

from harness import wait_until


def config_map(namespace, name, labels=None, **data):
    return {"apiVersion": "v1", "kind": "ConfigMap", "data": data,
            "metadata": {"namespace": namespace, "name": name, "labels": labels or {}}}


def code_of(store, *args, **fields):
    store.send(*args, **fields)
    return store.failure()[0]


class StoreContract:
    @pytest.fixture
    def store(self, open_store):
        with open_store() as driver:
            yield driver

    @pytest.fixture
    def pod(self, store, namespace):
        spec = {"containers": [{"name": "app", "image": "localhost/none:1"}], "schedulerName": "none"}
        return store.call("create", body={"apiVersion": "v1", "kind": "Pod", "spec": spec,
                                          "metadata": {"namespace": namespace, "name": "cart"}})

    def test_writes_and_their_conflicts(self, store, namespace):
        name, wanted = f"{namespace}/a", config_map(namespace, "a", x="1")
        assert code_of(store, "get", "ConfigMap", name) == errno.ENOENT
        assert code_of(store, "patch", "ConfigMap", name, body={}) == errno.ENOENT
        first = store.call("create", "ConfigMap", body=wanted)
        assert code_of(store, "create", "ConfigMap", body=wanted) == errno.EEXIST
        assert code_of(store, "create", "ConfigMap", body=config_map(namespace, "b", {"no spaces": ""})) == errno.EINVAL
        store.call("update", "ConfigMap", body=first | {"data": {"x": "2", "y": "2"}})
        assert code_of(store, "update", "ConfigMap", body=first) == errno.ESTALE

        old = {"metadata": {"resourceVersion": first["metadata"]["resourceVersion"]}}
        change, uid = {"data": {"x": None}}, first["metadata"]["uid"]
        assert code_of(store, "patch", "ConfigMap", name, body=change | old) == errno.ESTALE
        assert code_of(store, "patch", "ConfigMap", name, body=change, uid="another") == errno.ESTALE
        last = store.call("patch", "ConfigMap", name, body=change, uid=uid)
        assert last["data"] == {"y": "2"}
        assert code_of(store, "delete", "ConfigMap", name, body={"metadata": {"uid": "another"}}) == errno.ESTALE
        assert code_of(store, "delete", "ConfigMap", name, body=first) == errno.ESTALE
        assert store.call("delete", "ConfigMap", name, body=last)["metadata"]["name"] == "a"
        assert code_of(store, "get", "ConfigMap", name) == errno.ENOENT

    def test_apply_creates_and_takes_over_only_its_own_fields(self, store, namespace):
        store.call("apply", "ConfigMap", body=config_map(namespace, "a", mine="1"))
        store.call("patch", "ConfigMap", f"{namespace}/a", body={"data": {"mine": "edited", "theirs": "1"}})
        applied = store.call("apply", "ConfigMap", body=config_map(namespace, "a", mine="2"))
        assert applied["data"] == {"mine": "2", "theirs": "1"} and "managedFields" not in applied["metadata"]

    def test_the_status_subresource(self, store, namespace, pod):
        change = {"metadata": {"annotations": {"a": "b"}}, "spec": {"activeDeadlineSeconds": 5},
                  "status": {"message": "hello"}}
        assert code_of(store, "patch", "Pod", f"{namespace}/cart", body=change, status=True,
                       uid="another") == errno.ESTALE
        pod = store.call("patch", "Pod", f"{namespace}/cart", body=change, status=True, uid=pod["metadata"]["uid"])
        assert pod["metadata"]["annotations"] == {"a": "b"} and pod["status"]["message"] == "hello"
        assert "activeDeadlineSeconds" not in pod["spec"]

    def test_a_watch_follows_its_selectors(self, store, namespace):
        for name, labels in [("a", {"app": "x"}), ("b", {"app": "y"}), ("c", {"app": "x"})]:
            store.call("create", "ConfigMap", body=config_map(namespace, name, labels))
        store.send("watch", "ConfigMap", f"{namespace}/", labels="app=x,!off", fields="metadata.name!=c")
        store.expect("changed a", "synced")
        for name, labels in [("b", {"app": "x"}), ("a", {"off": ""})]:
            store.call("patch", "ConfigMap", f"{namespace}/{name}", body={"metadata": {"labels": labels}})
        store.call("delete", "ConfigMap", f"{namespace}/b")
        store.expect("changed b", "deleted a", "deleted b")

    def test_an_event_that_repeats_is_counted(self, store, namespace, pod):
        store.send("watch", "Event", f"{namespace}/", fields="reason=Tested")
        store.expect("synced")
        for _ in range(5):
            store.send("post", "Pod", f"{namespace}/cart", uid=pod["metadata"]["uid"], message="one\ntwo")
        event = wait_until(lambda: (seen := store.event()["object"])["count"] == 5 and seen)
        assert (event["type"], event["message"]) == ("Warning", "one\\ntwo")
        assert event["involvedObject"] == {"apiVersion": "v1", "kind": "Pod", "namespace": namespace, "name": "cart",
                                           "uid": pod["metadata"]["uid"]}

    def test_a_released_lease_passes_on_at_once(self, store, open_store, namespace):
        name = f"{namespace}/leader"
        store.send("stand", "Lease", name, identity="first", seconds=3600)
        store.expect("leading")
        with open_store() as rival:
            rival.send("stand", "Lease", name, identity="second", seconds=3)
            rival.call("get", "Lease", name)
            assert rival.is_quiet()
            store.send("release")
            store.expect("released")
            rival.expect("leading")
        spec = store.call("get", "Lease", name)["spec"]
        assert (spec["holderIdentity"], spec["leaseTransitions"]) == ("second", 1)

    def test_an_abandoned_lease_runs_out(self, store, open_store, namespace):
        with open_store() as rival:
            rival.send("stand", "Lease", f"{namespace}/leader", identity="first", seconds=2)
            rival.expect("leading")
        store.send("stand", "Lease", f"{namespace}/leader", identity="second", seconds=3)
        store.expect("leading")
