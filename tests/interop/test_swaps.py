"""Each part of Lateen works in the place of Istio's, and each of Istio's in the place of Lateen's."""

import socket
import types

import dns.message
import dns.query
import pytest

from cluster import SYSTEM, Namespace, wait_until
from harness import Metrics
from manifests import from_accounts, peer_authentication, policy, service
from traffic import MIB, assert_carries_both_ways, connected_pair
from wiretap import Wiretap, is_only_hbone, reveals
from workloads import account, pod

NODES = "node1", "node2"
# The control plane, the agent, and the proxy of each node.
MIXES = [
    ("istiod", "istio-cni", "lateen-proxy", "lateen-proxy"),
    ("istiod", "lateen-agent", "ztunnel", "ztunnel"),
    ("istiod", "lateen-agent", "lateen-proxy", "lateen-proxy"),
    ("lateen-control", "istio-cni", "ztunnel", "ztunnel"),
    ("lateen-control", "lateen-agent", "ztunnel", "lateen-proxy"),
]


def served_pods(mix, node):
    proxy = mix.istio.pod(mix.proxies[node], node)
    text = mix.lab.get_text(f"/api/v1/namespaces/{SYSTEM}/pods/{proxy.name}:15020/proxy/metrics")
    return Metrics(text).total("workload_manager_active_proxy_count")


@pytest.fixture(scope="module", params=MIXES, ids="+".join)
def mix(request, istio):
    """`one` and `two` are on the nodes of those numbers. Each has a Service and an account of its name."""
    lab = istio.lab
    istio.install_mix(*request.param)
    namespace, elsewhere = Namespace(lab), Namespace(lab, meshed=False)
    elsewhere.apply(pod("outsider", NODES[0]))
    names = "one", "two"
    one, two = namespace.start(*map(account, names), *(service(name, 80, 8080) for name in names),
                               *(pod(name, node, serviceAccountName=name) for name, node in zip(names, NODES)))
    wait_until(lambda: one.fetch("two", 80) == "two" and two.fetch("one", 80) == "one", "the Services to answer")
    yield types.SimpleNamespace(istio=istio, lab=lab, namespace=namespace, one=one, two=two,
                                outsider=elsewhere.pod("outsider"), proxies=dict(zip(NODES, request.param[2:])))
    istio.uninstall_mix(namespace, elsewhere)


@pytest.fixture(params=["one to two", "two to one"])
def ends(request, mix):
    return [getattr(mix, name) for name in request.param.split(" to ")]


def test_traffic_between_nodes_is_in_a_tunnel(istio, mix, ends):
    client, server = ends
    tap = Wiretap(mix.lab.node(client.node), server)
    assert client.fetch(server.name, 80) == server.name
    assert [client.fetch(ip) for ip in server.ips] == [server.name] * len(server.ips)
    assert client.ip in client.fetch(server.ip, path="/cgi-bin/peer")
    assert_carries_both_ways(*connected_pair(mix.lab.inside(client), mix.lab.inside(server)), 2 * MIB)
    assert is_only_hbone(tap.take_streams())


def test_the_proxy_answers_for_mesh_names_and_relays_the_rest(istio, mix, ends):
    client, server = ends

    def look_up(name, at):
        sock = mix.lab.inside(client).open_socket(kind=socket.SOCK_DGRAM)
        sock.setblocking(False)
        response = dns.query.udp(dns.message.make_query(name, "A"), at, timeout=30, sock=sock)
        return [record.address for records in response.answer for record in records]

    def cluster_ip(namespace, name):
        return mix.lab.get(f"/api/v1/namespaces/{namespace}/services/{name}")["spec"]["clusterIP"]

    # The other pod serves no DNS, so only the proxy can answer a query that is sent there.
    assert look_up(f"{server.name}.{server.namespace}.svc.cluster.local", server.ip) == [
        cluster_ip(server.namespace, server.name)]
    # Only the cluster's DNS knows the names of pods.
    cluster_dns = client.exec("sed", "-n", "s/^nameserver //p", "/etc/resolv.conf").stdout.split()[0]
    assert look_up(f"{server.ip.replace('.', '-')}.{server.namespace}.pod.cluster.local", cluster_dns) == [server.ip]


def test_policy_allows_and_denies_by_identity(istio, mix, ends):
    client, server = ends
    namespace = mix.namespace

    def apply(action, name):
        namespace.apply(policy("gate", from_accounts(f"{namespace.name}/{name}"), action=action, app=server.name))

    try:
        for action, name, answer in [("ALLOW", "nobody", None), ("ALLOW", client.name, server.name),
                                     ("DENY", client.name, None), ("DENY", "nobody", server.name)]:
            apply(action, name)
            wait_until(lambda: client.fetch(server.name, 80) == answer, f"{action} {name} to apply")
        assert mix.outsider.fetch(server.ip) == server.name
        namespace.apply(peer_authentication("default", "STRICT"))
        wait_until(lambda: mix.outsider.fetch(server.ip) is None, "STRICT to apply")
        assert client.fetch(server.name, 80) == server.name
    finally:
        namespace.kubectl("delete", "authorizationpolicies,peerauthentications", "--all")
    wait_until(lambda: mix.outsider.fetch(server.ip) == server.name, "STRICT to be lifted")


def test_a_pod_is_added_released_enrolled_again_and_removed(istio, mix, ends):
    client, node = ends[0], ends[1].node
    before = served_pods(mix, node)

    def on_the_wire():
        tap = Wiretap(mix.lab.node(client.node), extra)
        return tap.take_streams() if client.fetch("extra", 80) == "extra" else {}

    def label(change):
        mix.namespace.kubectl("label", "pod", "extra", f"istio.io/dataplane-mode{change}")

    extra, = mix.namespace.start(pod("extra", node), service("extra", 80, 8080))
    assert extra.redirection == "enabled"
    wait_until(lambda: is_only_hbone(on_the_wire()), "the new pod to be reached through a tunnel")
    assert served_pods(mix, node) == before + 1
    label("=none")
    wait_until(lambda: reveals(on_the_wire(), b"extra"), "the released pod to be reached in plaintext")
    wait_until(lambda: served_pods(mix, node) == before, "the proxy to let the released pod go")
    label("-")
    wait_until(lambda: is_only_hbone(on_the_wire()), "the pod to be reached through a tunnel again")
    mix.namespace.kubectl("delete", "pod", "extra")
    wait_until(lambda: served_pods(mix, node) == before, "the proxy to let the deleted pod go")
    assert client.fetch("extra", 80) is None
    assert client.fetch(ends[1].name, 80) == ends[1].name
