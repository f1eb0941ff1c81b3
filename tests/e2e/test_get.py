"""`lateen get`, from files and from a sandbox."""

import json

import pytest
import yaml

from harness import lateen
from manifests import OUTSIDE, SHOWCASE, deployment, from_accounts, peer_authentication, pod, policy, service

SHOP = [
    deployment("shop/cart", replicas=2),
    service("shop/cart", 80, 8080),
    pod("shop/legacy", node="node1", labels=OUTSIDE),
    pod("bank/vault", node="node2"),
    service("bank/nobody", 443),
    policy("shop/only-vault", from_accounts("bank/vault"), app="cart"),
    peer_authentication("bank/default", "STRICT"),
]


def get(*args, manifests=SHOP, **options):
    return lateen("get", *args, "-f", "-", input=yaml.safe_dump_all(manifests), **options)


def get_json(*args, **options):
    return json.loads(get(*args, "-o", "json", **options).stdout)


def rows(result):
    header, *lines = (line.split() for line in result.stdout.splitlines())
    return [dict(zip(header, line, strict=True)) for line in lines]


def test_workloads():
    vault, *carts, legacy = get_json("workloads")
    assert vault.items() >= {
        "uid": "Kubernetes//Pod/bank/vault", "name": "vault", "namespace": "bank", "node": "node2", "protocol": "HBONE",
        "serviceAccount": "vault", "status": "Healthy",
        "authorizationPolicies": ["istio-system/istio_converted_static_strict"],
    }.items()
    assert [cart["services"] for cart in carts] == [["shop/cart.shop.svc.cluster.local"]] * 2
    assert legacy["protocol"] == "TCP"
    assert rows(get("workloads"))[-1] == {
        "NAMESPACE": "shop", "NAME": "legacy", "ADDRESSES": legacy["workloadIps"][0], "NODE": "node1",
        "ACCOUNT": "legacy", "PROTOCOL": "TCP", "STATUS": "Healthy",
    }


def test_services():
    cart, nobody = get_json("services")
    assert cart["ports"] == {"80": 8080}
    assert len(cart["endpoints"]) == 2
    assert [list(row.values())[:5] for row in rows(get("services"))] == [
        ["bank", "nobody", nobody["vips"][0].lstrip("/"), "443", "0/0"],
        ["shop", "cart", cart["vips"][0].lstrip("/"), "80:8080", "2/2"],
    ]


def test_policies():
    assert get_json("policies", "-n", "shop") == [{
        "name": "only-vault", "namespace": "shop", "scope": "WorkloadSelector", "action": "Allow", "dryRun": False,
        "rules": [[[{"principals": [{"Exact": "cluster.local/ns/bank/sa/vault"}]}]]],
    }]
    assert [(row["ACTION"], row["FROM"]) for row in rows(get("policy"))] == [
        ("DENY", "PeerAuthentication"), ("ALLOW", "AuthorizationPolicy")]


def test_nothing_is_not_an_error():
    assert get_json("workloads", "--namespace", "empty") == []
    result = get("services", "-n", "empty")
    assert (result.stdout, result.stderr) == ("", "lateen: there are no services in namespace empty\n")


def test_what_has_no_effect_is_reported_beside_the_result():
    entry = {"apiVersion": "networking.istio.io/v1", "kind": "VirtualService", "metadata": {"name": "routes"}}
    result = get("policies", "-o", "json", manifests=[policy("watch", {}, action="AUDIT"), entry])
    assert json.loads(result.stdout) == []
    assert "AuthorizationPolicy default/watch: spec.action" in result.stderr
    assert "VirtualService routes is left out" in result.stderr


@pytest.mark.parametrize("args, message", [
    ([], "expected workloads|services|policies"),
    (["pods", "--sandbox"], 'not "pods"'),
    (["workloads"], "-f PATH for manifests, or --sandbox"),
    (["workloads", "-f", "-", "--sandbox"], "not both"),
    (["workloads", "-f", "-", "-o", "yaml"], "text or json"),
    (["workloads", "-f", "missing.yaml"], "missing.yaml"),
])
def test_bad_usage(args, message, tmp_path):
    result = lateen("get", *args, check=False, cwd=tmp_path)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_a_misspelt_field_is_an_error_with_its_place(tmp_path):
    path = tmp_path / "policy.yaml"
    path.write_text("apiVersion: security.istio.io/v1\nkind: AuthorizationPolicy\nmetadata: {name: p}\nspec:\n"
                    "  rules:\n  - form: []\n")
    result = lateen("get", "policies", "-f", path, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert f"{path}:6:" in result.stderr and "form" in result.stderr


def test_without_a_running_sandbox(sandbox):
    result = sandbox.lateen("get", "workloads", "--sandbox", check=False)
    assert result.returncode == 1
    assert "sandbox up" in result.stderr


def test_files_sandbox_and_proxy_agree(sandbox):
    sandbox.up(*SHOP)
    dump = json.loads(sandbox.node("node1").http(15000, "/config_dump")[1])
    for kind in "workloads", "services", "policies":
        live = json.loads(sandbox.lateen("get", kind, "--sandbox", "-o", "json").stdout)
        assert live == dump[kind]
        assert [item for item in live if item["namespace"] == "shop"] == get_json(kind, "-n", "shop")


def test_entries_waypoints_and_what_is_not_acted_on():
    others = [{"apiVersion": version, "kind": kind, "metadata": {"name": "x"}} for version, kind in (
        ("networking.istio.io/v1", "VirtualService"), ("networking.istio.io/v1", "Gateway"),
        ("networking.istio.io/v1beta1", "Sidecar"), ("gateway.networking.k8s.io/v1", "HTTPRoute"))]
    result = lateen("get", "services", *SHOWCASE, "-f", "-", input=yaml.safe_dump_all(others))
    by_host = {line.split()[-1]: line.split()[2:-1] for line in result.stdout.splitlines()}
    assert by_host["tiles.example.com"] == ["240.240.0.3,2001:2::3", "443", "1/1", "-"]
    assert by_host["*.storage.example.com"][0] == "203.0.113.0/24"
    assert by_host["archive.slices.svc.cluster.local"] == ["-", "873", "1/1", "-"]
    assert by_host["orders.waypoints.svc.cluster.local"][-1] == "waypoints/gate"
    for other in others:
        assert f"{other['kind']} x is left out" in result.stderr
    assert "Service waypoints/orders-lost: metadata.labels.istio.io/use-waypoint" in result.stderr
