"""Installing, labelling, upgrading and uninstalling, under pods that keep running.

The order saves time: each of the last three starts from what the one before it leaves.
"""

import contextlib
import json
import threading

import pytest

from cluster import CHART, SYSTEM, merged, wait_until
from harness import receive
from manifests import from_accounts, peer_authentication, policy
from traffic import assert_talks, background, connected_pair
from wiretap import Wiretap, is_only_hbone, reveals
from workloads import account, pod

SECRET = b"card=4111-1111-1111-1111"


def start_pair(cluster, namespace):
    return namespace.start(account("client"), pod("client", cluster.nodes[0], serviceAccountName="client"),
                           pod("server", cluster.nodes[1]))


def wait_for_redirection(pods, value):
    wait_until(lambda: all(each.redirection == value for each in pods), f"the pods' annotation to be {value}")


def overhear(lab, client, server):
    """What crosses the wire while a new connection carries SECRET both ways."""
    tap = Wiretap(lab.node(client.node), server)
    ends = connected_pair(lab.inside(client), lab.inside(server))
    for sender, receiver in ends, reversed(ends):
        sender.sendall(SECRET)
        assert receive(receiver, len(SECRET)) == SECRET
    return tap.take_streams()


def wait_for_tunnel(lab, client, server):
    """The client's proxy hears of the server's annotation a moment after the test can."""
    wait_for_redirection([client, server], "enabled")
    wait_until(lambda: is_only_hbone(overhear(lab, client, server)), "a connection to be tunnelled", timeout=20)
    streams = overhear(lab, client, server)
    assert is_only_hbone(streams) and not reveals(streams, SECRET)


def network_state(place):
    """kube-proxy's tables, which come and go, are all of the families ip and ip6."""
    tables = [line for line in place.exec("nft", "list", "tables").stdout.splitlines() if line.split()[1] == "inet"]
    rules = [place.exec("ip", family, "rule").stdout for family in ("-4", "-6")]
    routes = [place.exec("ip", family, "route", "show", "table", "100", check=False).stdout for family in ("-4", "-6")]
    return tables, rules, routes


def node_state(node):
    folders = "/etc/cni/net.d", "/opt/cni/bin", "/run/istio-cni", "/run/ztunnel"
    files = node.exec("find", *folders, "-mindepth", "1", "-printf", "%p %s\n", check=False).stdout
    return sorted(files.splitlines()), network_state(node)


def try_applying(cluster, *flags, **values):
    """What the objects would become if kubectl applied the chart's YAML."""
    rendered = cluster.helm("template", "lateen", CHART, "--no-hooks", "-f", "-",
                            input=json.dumps(merged(cluster.defaults, values)))
    result = cluster.kubectl("apply", "--dry-run=server", *flags, "-ojson", "-f", "-", input=rendered.stdout)
    return json.loads(result.stdout)["items"]


@contextlib.contextmanager
def connecting_throughout(lab, client, server):
    """Fails if any new connection does."""
    ends, stop = (lab.inside(client), lab.inside(server)), threading.Event()

    def connect():
        count = 0
        with ends[1].listen(7000) as listener:
            while not stop.wait(0.1):
                with ends[0].connect(server.ip, 7000) as near, listener.accept()[0] as far:
                    assert_talks(near, far)
                count += 1
        return count

    result = background(connect)
    try:
        yield
    finally:
        stop.set()
    assert result.result() > 0


def test_a_label_brings_pods_under_policy_and_its_removal_frees_them(mesh, new_namespace):
    namespace = new_namespace(meshed=False)
    client, server, stranger = pods = start_pair(mesh, namespace) + namespace.start(pod("stranger", mesh.nodes[0]))
    namespace.apply(policy("clients", from_accounts(f"{namespace.name}/client"), app="server"))
    assert stranger.fetch(server.ip) == "server"

    namespace.set_meshed(True)
    wait_for_redirection(pods, "enabled")
    wait_until(lambda: client.fetch(server.ip) == "server", "the client to be known by its identity")
    assert stranger.fetch(server.ip) is None

    namespace.set_meshed(False)
    wait_for_redirection(pods, None)
    wait_until(lambda: stranger.fetch(server.ip) == "server", "the policy to stop applying")
    assert [each.restarts for each in pods] == [0, 0, 0]


def test_labelling_and_unlabelling_fail_no_connection_and_leave_no_rule(lab, mesh, new_namespace):
    namespace = new_namespace(meshed=False)
    client, server = pods = start_pair(lab, namespace)
    before = [network_state(lab.inside(each)) for each in pods]
    older = connected_pair(lab.inside(client), lab.inside(server))
    with connecting_throughout(lab, client, server):
        namespace.set_meshed(True)
        wait_for_tunnel(lab, client, server)
        namespace.set_meshed(False)
        wait_for_redirection(pods, None)
        wait_until(lambda: [network_state(lab.inside(each)) for each in pods] == before, "the pods' rules to go")
    assert reveals(overhear(lab, client, server), SECRET)
    assert_talks(*older)


def test_applying_the_chart_again_changes_neither_the_webhook_nor_a_pod(mesh):
    kinds = "daemonsets,deployments,validatingwebhookconfigurations,mutatingwebhookconfigurations"

    def live():
        return json.loads(mesh.kubectl("get", kinds, "-n", SYSTEM,
                                       "-lapp.kubernetes.io/part-of=lateen", "-ojson").stdout)["items"]

    def essence(objects):
        return {item["metadata"]["name"]: item.get("webhooks") or item["spec"] for item in objects
                if item["kind"] in ("DaemonSet", "Deployment") or "webhooks" in item}

    before = essence(live())
    assert len(before) == 5 and before["lateen-validator"][0]["clientConfig"]["caBundle"]
    mesh.install()
    assert essence(live()) == before
    for flags in [], ["--server-side", "--force-conflicts"]:
        assert essence(try_applying(mesh, *flags)) == before


@pytest.mark.parametrize("platform", ["gke", "openshift"])
def test_the_api_server_accepts_what_a_platform_adds(mesh, platform):
    """Multus's own kind is left out, since its CRD is not here."""
    applied = try_applying(mesh, platform=platform, agent={"cni": {"mode": "own"}})
    assert "lateen-platform" in [item["metadata"]["labels"]["app.kubernetes.io/name"] for item in applied]


def test_an_upgrade_of_every_part_costs_no_connection_and_sends_no_plaintext(lab, mesh, namespace):
    client, server = start_pair(lab, namespace)
    wait_for_tunnel(lab, client, server)
    roles = "control", "agent", "proxy"
    old = {each.name for role in roles for each in lab.role_pods(role)}
    tap = Wiretap(lab.node(client.node), server)
    kept = connected_pair(lab.inside(client), lab.inside(server))
    with connecting_throughout(lab, client, server):
        lab.install(log={"json": True})
    assert_talks(*kept)
    assert is_only_hbone(tap.take_streams())
    for role in roles:
        new = lab.role_pods(role)
        assert len(new) == 2 and not old & {each.name for each in new}
        lines = lab.kubectl("logs", "-n", SYSTEM, new[0].name).stdout.splitlines()
        assert lines and all(isinstance(json.loads(line), dict) for line in lines)


def test_helm_install_and_a_label_protect_running_pods_and_uninstall_leaves_nothing(lab, new_namespace):
    lab.uninstall()
    namespace = new_namespace(meshed=False)
    client, server = pods = start_pair(lab, namespace)
    nodes = [lab.node(name) for name in lab.nodes]
    before = [node_state(node) for node in nodes], [network_state(lab.inside(each)) for each in pods]
    older = connected_pair(lab.inside(client), lab.inside(server))
    assert reveals(overhear(lab, client, server), SECRET)

    lab.install()
    assert client.redirection is None and reveals(overhear(lab, client, server), SECRET)
    namespace.set_meshed(True)
    wait_for_tunnel(lab, client, server)
    assert_talks(*older)
    assert node_state(nodes[0]) != before[0][0] and network_state(lab.inside(client)) != before[1][0]
    namespace.apply(policy("kept", from_accounts(f"{namespace.name}/client"), app="nothing"))

    lab.uninstall()
    assert [each.redirection for each in pods] == [None, None]
    assert ([node_state(node) for node in nodes], [network_state(lab.inside(each)) for each in pods]) == before
    assert reveals(overhear(lab, client, server), SECRET)
    assert_talks(*older)
    assert [each.restarts for each in pods] == [0, 0]
    assert namespace.start(pod("later", client.node))[0].fetch(server.ip) == "server"

    kinds = "all,serviceaccounts,configmaps,roles,rolebindings,clusterroles,clusterrolebindings," \
            "poddisruptionbudgets,validatingwebhookconfigurations,validatingadmissionpolicies"
    wait_until(lambda: not lab.kubectl("get", kinds, "-A", "-lapp.kubernetes.io/part-of=lateen", "-oname").stdout,
               "the chart's objects to go")
    namespace.kubectl("get", "authorizationpolicy", "kept")
    lab.kubectl("get", "secret", "-n", SYSTEM, "istio-ca-secret")


def test_a_policy_can_be_applied_as_soon_as_helm_has_waited(cluster, namespace):
    cluster.uninstall()
    cluster.install("--wait", wait=False)
    namespace.apply(peer_authentication("default", "STRICT"))
    refusal = namespace.apply(peer_authentication("default", "STRIKT"), check=False)
    assert refusal.returncode != 0 and "STRIKT" in refusal.stderr
