"""Under STRICT and Pod Security's `restricted`, what Kubernetes does for a pod works as it does without the mesh."""

import ipaddress
import json
import re
import types

import pytest
import yaml

from cluster import bracketed, is_ready, wait_until
from kube_lab import Lab
from manifests import peer_authentication, service
from workloads import container, pod, template

HOST_PORT = 18080


def dual_stack_service(name, app=None, **spec):
    made = service(name, 80, 8080, app)
    made["spec"].update(ipFamilyPolicy="PreferDualStack", **spec)
    return made


def permissive_port(app, port):
    made = peer_authentication(app, "STRICT", app)
    made["spec"]["portLevelMtls"] = {str(port): {"mode": "PERMISSIVE"}}
    return made


def read_service(namespace, name):
    return namespace.cluster.get(f"/api/v1/namespaces/{namespace.name}/services/{name}")["spec"]


@pytest.fixture(scope="module")
def shop(cluster, new_module_namespace):
    """`client` is on the first node. `server` and `front`, which takes plaintext on its port, are on the second."""
    cluster.ensure_mesh()
    namespace = new_module_namespace(labels={"pod-security.kubernetes.io/enforce": "restricted"})
    elsewhere = new_module_namespace(meshed=False)
    first, second = cluster.nodes[:2]
    elsewhere.apply(pod("outsider", first))
    client, server, front = namespace.start(
        peer_authentication("default", "STRICT"), permissive_port("front", 8080),
        dual_stack_service("server", type="NodePort"), dual_stack_service("front", type="NodePort"),
        pod("client", first), pod("server", second), pod("front", second))
    outsider = elsewhere.pod("outsider")
    wait_until(lambda: client.fetch("server", 80) == "server" and not outsider.fetch(server.ip), "STRICT to apply")
    return types.SimpleNamespace(namespace=namespace, client=client, server=server, front=front, outsider=outsider)


@pytest.fixture(scope="module", params=["iptables", "nftables"])
def kube_proxy(request, cluster):
    """Runs a test with kube-proxy in each mode; on another cluster than the lab, once, in the mode that it has."""
    if isinstance(cluster, Lab):
        cluster.set_proxy_mode(request.param)
    elif request.param_index > 0:
        pytest.skip("only the lab can change kube-proxy's mode")


def test_meshed_pods_pass_pod_security_restricted(shop):
    spec = shop.server.read()["spec"]
    assert shop.server.redirection == "enabled"
    assert [entry["name"] for entry in spec["containers"]] == ["app"] and "initContainers" not in spec
    refusal = shop.namespace.apply(pod("root", containers=[container(securityContext={})]), check=False)
    assert "restricted" in refusal.stderr


def test_services_work_in_each_family_and_keep_the_clients_address(shop, kube_proxy):
    addresses = read_service(shop.namespace, "server")["clusterIPs"]
    assert len(addresses) == len(shop.client.ips)
    assert shop.client.fetch(f"server.{shop.namespace.name}.svc.cluster.local", 80) == "server"
    for host, port, own in [*zip(addresses, (80, 80), shop.client.ips),
                            *zip(shop.server.ips, (8080, 8080), shop.client.ips)]:
        seen = ipaddress.ip_address(shop.client.fetch(host, port, "/cgi-bin/peer").strip("[]"))
        assert str(getattr(seen, "ipv4_mapped", None) or seen) == own
        assert shop.outsider.fetch(host, port) is None


def test_probes_reach_the_application(cluster, shop, kube_proxy):
    def probed(name, port):
        return pod(name, cluster.nodes[0], containers=[container(
            startupProbe={"httpGet": {"port": 8080}, "periodSeconds": 1, "failureThreshold": 60},
            livenessProbe={"httpGet": {"port": 8080}, "periodSeconds": 1, "timeoutSeconds": 10},
            readinessProbe={"tcpSocket": {"port": port}, "periodSeconds": 1, "timeoutSeconds": 10})])

    def readiness_failed():
        events = cluster.get(f"/api/v1/namespaces/{shop.namespace.name}/events?fieldSelector=involvedObject.uid={uid}")
        return any("Readiness probe failed" in event["message"] for event in events["items"])

    shop.namespace.apply(probed("open", 8080), probed("closed", 8081))
    healthy = shop.namespace.pod("open")
    # A proxy would accept on any port, so this probe fails only if it goes past the proxy.
    uid = shop.namespace.read_pod("closed")["metadata"]["uid"]
    wait_until(readiness_failed, "the probe of a closed port to fail")
    assert not is_ready(shop.namespace.read_pod("closed"))
    assert healthy.redirection == "enabled" and healthy.restarts == 0 and shop.outsider.fetch(healthy.ip) is None
    shop.namespace.kubectl("delete", "pods", "open", "closed")


def test_a_job_finishes(shop):
    work = template("work", restartPolicy="Never", containers=[container(script="wget -qO- http://server")])
    shop.namespace.apply({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": "work"},
                          "spec": {"backoffLimit": 0, "template": work}})
    shop.namespace.kubectl("wait", "--for=condition=Complete", "job/work", "--timeout=120s")
    assert shop.namespace.kubectl("logs", "job/work").stdout == "server\n"


def test_members_of_a_stateful_set_find_each_other_by_name(shop):
    spec = {"serviceName": "db", "replicas": 2, "podManagementPolicy": "Parallel",
            "selector": {"matchLabels": {"app": "db"}}, "template": template("db")}
    shop.namespace.apply(dual_stack_service("db", clusterIP="None"),
                         {"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": {"name": "db"}, "spec": spec})
    members = [shop.namespace.pod(name) for name in ("db-0", "db-1")]
    for asker in members[0], shop.client:
        for member in members:
            wait_until(lambda: asker.fetch(f"{member.name}.db") == member.name, f"{member.name} to answer {asker.name}")
    assert shop.client.fetch("db") in ("db-0", "db-1")
    answer = shop.client.exec("nslookup", "-type=a", f"db.{shop.namespace.name}.svc.cluster.local").stdout
    assert all(re.search(rf"{re.escape(member.ip)}\b", answer) for member in members)
    assert shop.outsider.fetch(members[0].ip) is None


def test_a_pod_on_the_host_network_stays_outside_and_is_reached(cluster, shop, kube_proxy, namespace):
    app = container()
    app["env"].append({"name": "PORT", "value": str(HOST_PORT)})
    host, = namespace.start(service("host", 80, HOST_PORT),
                            pod("host", cluster.nodes[1], hostNetwork=True, containers=[app]))
    assert host.redirection is None
    for ip in host.ips:
        assert shop.client.fetch(ip, HOST_PORT) == "host"
    wait_until(lambda: shop.client.fetch(f"host.{namespace.name}", 80) == "host", "its Service to answer")
    # It shares the kubelet's network but not its user, so it is no more than any client outside the mesh.
    assert host.fetch(shop.front.ip) == "front" and host.fetch(shop.server.ip) is None
    namespace.kubectl("delete", "pod", "host")


def test_a_node_port_works_where_plaintext_is_allowed_and_is_no_way_around_strict(cluster, shop, kube_proxy):
    ports = {name: read_service(shop.namespace, name)["ports"][0]["nodePort"] for name in ("front", "server")}
    for node in cluster.nodes[:2]:
        addresses = cluster.get(f"/api/v1/nodes/{node}")["status"]["addresses"]
        for ip in (entry["address"] for entry in addresses if entry["type"] == "InternalIP"):
            wait_until(lambda: shop.outsider.fetch(ip, ports["front"]) == "front", f"{bracketed(ip)} to answer", 30)
            assert shop.client.fetch(ip, ports["front"]) == "front"
            assert shop.outsider.fetch(ip, ports["server"]) is None


def test_exec_and_port_forward_work(cluster, shop):
    assert shop.server.exec("cat", input="through the kubelet").stdout == "through the kubelet"
    with cluster.running("kubectl", "port-forward", "-n", shop.namespace.name, "server", ":8080") as forward:
        address = re.search(r"from (\S+)", forward.stdout.readline())[1]
        assert cluster.run("curl", "-sS", "--noproxy", "*", f"http://{address}/").stdout == "server\n"


def test_a_pod_calls_the_api_server(cluster, shop, kube_proxy):
    script = """token=$(cat /var/run/secrets/kubernetes.io/serviceaccount/token)
                timeout 30 wget -qO- --no-check-certificate --header "Authorization: Bearer $token" https://$0/api"""
    address = cluster.get("/api/v1/namespaces/default/services/kubernetes")["spec"]["clusterIP"]
    for host in "kubernetes.default.svc", address:
        assert json.loads(shop.client.exec("sh", "-c", script, bracketed(host)).stdout)["kind"] == "APIVersions"


def test_a_static_pod_starts_in_the_mesh(lab, shop):
    static = pod("static")
    static["metadata"]["namespace"] = shop.namespace.name
    manifest, name = lab.node("node2").path("/etc/kubernetes/manifests/static.yaml"), "static-node2"
    manifest.write_text(yaml.safe_dump(static))
    try:
        started = shop.namespace.pod(name)
        assert started.redirection == "enabled"
        wait_until(lambda: shop.client.fetch(started.ip) == name, "it to answer")
        assert shop.outsider.fetch(started.ip) is None
    finally:
        manifest.unlink()
