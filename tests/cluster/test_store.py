"""The store, `get` and `why` on a real API server. tests/e2e has the faults that one does not commit on demand."""

import errno
import json

import pytest

from cluster import wait_until
from harness import LATEEN
from store_contract import StoreContract, code_of, config_map
from store_driver import Driver

GATEWAYS = "gateways.gateway.networking.k8s.io"


@pytest.fixture
def plain(new_namespace):
    return new_namespace(meshed=False)


@pytest.fixture
def admin(cluster):
    with Driver(prefix=cluster.prefix) as store:
        yield store


def unscheduled_pod(**metadata):
    return {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "cart", **metadata},
            "spec": {"schedulerName": "none", "containers": [{"name": "app", "image": "localhost/none:1"}]}}


def token_of(namespace, *flags):
    return namespace.kubectl("create", "token", "default", *flags).stdout.strip()


class TestApiServer(StoreContract):
    @pytest.fixture
    def open_store(self, cluster):
        return lambda: Driver(prefix=cluster.prefix)

    @pytest.fixture
    def namespace(self, plain):
        return plain.name


def test_apply_removes_what_it_no_longer_wants(admin, plain):
    admin.call("apply", "ConfigMap", body=config_map(plain.name, "a", x="1", y="1"))
    assert admin.call("apply", "ConfigMap", body=config_map(plain.name, "a", y="2"))["data"] == {"y": "2"}


def test_a_foreground_deletion_leaves_the_object_for_now(admin, plain):
    admin.call("create", "ConfigMap", body=config_map(plain.name, "a"))
    assert admin.call("delete in foreground", "ConfigMap", f"{plain.name}/a")["metadata"]["finalizers"] == [
        "foregroundDeletion"]


def test_a_list_of_several_pages_and_an_object_with_nul(admin, plain):
    names = [f"m{number:03}" for number in range(520)]
    for name in names:
        admin.send("create", "ConfigMap", body=config_map(plain.name, name, {"paged": ""}))
    for _ in names:
        admin.result()
    admin.send("watch", "ConfigMap", f"{plain.name}/", labels="paged")
    admin.expect(*(f"changed {name}" for name in names), "synced")
    plain.kubectl("patch", "configmap", "m000", "-p", json.dumps({"data": {"x": "a\0b"}}))
    assert admin.event()["object"]["data"] == {"x": "a\ufffdb"}


def test_token_review(admin, plain):
    plain.apply(unscheduled_pod())
    bound = token_of(plain, "--audience=istio-ca", "--bound-object-kind=Pod", "--bound-object-name=cart")
    assert admin.call("review", token=bound) == [plain.name, "default", "cart",
                                                 plain.read_pod("cart")["metadata"]["uid"]]
    assert admin.call("review", token=token_of(plain, "--audience=istio-ca")) == [plain.name, "default", "", ""]
    for token in (token_of(plain), bound[:-20], "nonsense"):
        assert code_of(admin, "review", token=token) == errno.EACCES


def test_a_refusal_by_rbac_reads_clearly_and_a_grant_mends_it(cluster, plain, tmp_path):
    config = json.loads(cluster.kubectl("config", "view", "--minify", "--flatten", "-ojson").stdout)
    config["users"][0]["user"] = {"tokenFile": "token"}
    (tmp_path / "token").write_text(token_of(plain))
    (tmp_path / "config").write_text(json.dumps(config))
    with Driver("--kubeconfig", tmp_path / "config", prefix=cluster.prefix) as store:
        assert code_of(store, "review", token="any") == errno.EPERM
        store.send("watch", "ServiceAccount", f"{plain.name}/", fields="metadata.name=default")
        store.wait_for_log(f'list serviceaccounts in {plain.name}: 403 Forbidden: serviceaccounts "default" is '
                           f'forbidden: User "system:serviceaccount:{plain.name}:default" cannot list')
        plain.kubectl("create", "role", "own", "--verb=list,watch", "--resource=sa", "--resource-name=default")
        plain.kubectl("create", "rolebinding", "own", "--role=own", f"--serviceaccount={plain.name}:default")
        store.expect("changed default", "synced")
        store.wait_for_log("watching serviceaccounts again")


def test_kubectl_shows_events(admin, plain):
    plain.apply(unscheduled_pod())
    admin.send("post", "Pod", f"{plain.name}/cart", uid=plain.read_pod("cart")["metadata"]["uid"], message="a remark")
    wait_until(lambda: "a remark" in plain.kubectl("describe", "pod", "cart").stdout, "the event")


def test_a_crd_that_comes_late_and_goes(lab, admin, plain):
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    version = {"name": "v1", "served": True, "storage": True, "schema": schema, "subresources": {"status": {}}}
    admin.send("watch", "Gateway")
    admin.expect("synced")
    lab.apply({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
               "metadata": {"name": GATEWAYS, "annotations": {"api-approved.kubernetes.io": "unapproved"}},
               "spec": {"group": "gateway.networking.k8s.io", "scope": "Namespaced", "versions": [version],
                        "names": {"kind": "Gateway", "plural": "gateways"}}})
    try:
        lab.kubectl("wait", "--for=condition=Established", "crd", GATEWAYS)
        gateway = admin.call("create", "Gateway", body={"metadata": {"namespace": plain.name, "name": "way"}})
        admin.expect("changed way")
        patch = {"body": {"status": {"a": "b"}}, "status": True}
        assert code_of(admin, "patch", "Gateway", f"{plain.name}/way", uid="another", **patch) == errno.ESTALE
        admin.call("patch", "Gateway", f"{plain.name}/way", uid=gateway["metadata"]["uid"], **patch)
    finally:
        lab.kubectl("delete", "crd", GATEWAYS)
    admin.expect("changed way", "deleted way")
    wait_until(lambda: admin.log().count("has no CRD for gateways") == 2, "the watch to notice")


def test_a_watch_outlives_the_api_server(lab, admin, plain):
    admin.send("watch", "ConfigMap", f"{plain.name}/", labels="watched")
    admin.expect("synced")
    for name in ("kept", "lost"):
        admin.call("create", "ConfigMap", body=config_map(plain.name, name, {"watched": ""}))
    admin.expect("changed kept", "changed lost")
    lab.stop("control", "kube-apiserver")
    try:
        admin.wait_for_log("Connection refused")
    finally:
        lab.start("control", "kube-apiserver")
        wait_until(lambda: lab.get_text("/readyz"), "the API server")
    plain.kubectl("delete", "configmap", "lost")
    admin.expect("deleted lost", timeout=60)
    assert admin.is_quiet()


def test_get_and_why_read_the_cluster_and_its_mesh_configuration(cluster, new_namespace):
    seen, hidden = new_namespace(meshed=False, labels={"seen": "true"}), new_namespace(meshed=False)
    for namespace, ip in [(seen, "192.0.2.1"), (hidden, "192.0.2.2")]:
        namespace.apply(unscheduled_pod())
        status = {"podIP": ip, "podIPs": [{"ip": ip}]}
        namespace.kubectl("patch", "pod", "cart", "--subresource=status", "-p", json.dumps({"status": status}))
    settings = "{trustDomain: shop.test, discoverySelectors: [matchLabels: {seen: 'true'}]}"
    seen.apply(config_map("", "mesh", mesh=settings))

    def trust_domains(*flags):
        listed = json.loads(cluster.run(LATEEN, "get", "workloads", "-o", "json", *flags).stdout)
        return {item["namespace"]: item.get("trustDomain", "cluster.local") for item in listed}

    assert trust_domains().items() >= {seen.name: "cluster.local", hidden.name: "cluster.local"}.items()
    assert trust_domains("--mesh-config-map", f"{seen.name}/mesh") == {seen.name: "shop.test"}
    answer = cluster.run(LATEEN, "why", f"{seen.name}/cart", "192.0.2.2:80", check=False)
    assert f"{hidden.name}/cart" in answer.stdout, answer.stderr
