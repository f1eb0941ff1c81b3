"""No eligible pod runs uncaptured, whatever befalls its node; and the node can always be freed."""

import contextlib
import json
import re

import pytest
import yaml

from cluster import REDIRECTION, SYSTEM, Pod, is_ready, wait_until
from harness import ROOT
from manifests import peer_authentication
from traffic import assert_talks, connected_pair
from wiretap import Wiretap, is_only_hbone
from workloads import container, pod

PLUGIN = "/opt/cni/bin/lateen-cni"
PRIMARY, OWN = "/etc/cni/net.d/10-lab.conflist", "/etc/cni/net.d/00-lateen.conflist"


def wait_for_refusal(namespace, name):
    namespace.wait_for_refusal(name, "Lateen agent is not ready on this node")


def restarted(namespace, name):
    def read():
        found = namespace.read_pod(name)
        return is_ready(found) and found["status"]["containerStatuses"][0]["restartCount"] > 0 and found

    return Pod(namespace.cluster, wait_until(read, f"{name} to run again"))


def is_captured(lab, each):
    return "redirect to :15001" in lab.inside(each).exec("nft", "list", "ruleset").stdout


def delete_role_pods(lab, node, *roles, options=()):
    lab.kubectl("delete", "pods", "-n", SYSTEM, f"--field-selector=spec.nodeName={node}", *options,
                f"-lapp.kubernetes.io/name in ({','.join(f'lateen-{role}' for role in roles)})")


@contextlib.contextmanager
def image_missing(lab, node):
    """Whatever of the mesh has to start on the node meanwhile cannot."""
    def rename(old, new):
        for command in ["tag", "--force", old, new], ["rm", old]:
            lab.node(node).exec("ctr", "-n", "k8s.io", "images", *command)

    names = "{repository}:{tag}".format(**lab.defaults["image"]), "localhost/hidden:1"
    rename(*names)
    try:
        yield
    finally:
        rename(*reversed(names))


@contextlib.contextmanager
def powered_off(lab, node):
    lab.stop(node)
    try:
        yield
    finally:
        lab.start(node)


def test_after_a_reboot_pods_wait_for_the_agent_and_come_up_protected(lab, mesh, namespace):
    """The server would take plaintext, so only the capture keeps it from the wire."""
    server, = namespace.start(pod("server", "node1"))
    call = container("call", f"until timeout 5 wget -qO- http://{server.ip}:8080; do sleep 0.2; done")
    tap = Wiretap(lab.node("node1"), server)
    namespace.start(pod("old", "node2", initContainers=[call]))
    with image_missing(lab, "node2"):
        with powered_off(lab, "node2"):
            primary = lab.state / f"node2{PRIMARY}"
            config = json.loads(primary.read_text())
            primary.write_text(json.dumps(config | {"disableCheck": not config.get("disableCheck")}))
            assert is_only_hbone(tap.take_streams())
        assert not lab.node("node2").path("/run/istio-cni/pods").exists()
        namespace.apply(pod("new", "node2", initContainers=[call]))
        for name in "old", "new":
            wait_for_refusal(namespace, name)
        system = pod(namespace.name, "node2")
        system["metadata"]["namespace"] = "kube-system"
        lab.apply(system)
        try:
            lab.kubectl("wait", "-n", "kube-system", "--for=condition=Ready", f"pod/{namespace.name}", "--timeout=2m")
        finally:
            lab.kubectl("delete", "-n", "kube-system", f"pod/{namespace.name}", "--wait=false")
        assert not any(tap.take_streams().values())

    for each in restarted(namespace, "old"), namespace.pod("new"):
        assert each.redirection == "enabled" and each.fetch(server.ip) == "server"
        assert not namespace.events(each.name, "CapturedLate")
    assert is_only_hbone(tap.take_streams())
    assert json.loads(lab.node("node2").path(OWN).read_text())["disableCheck"] != bool(config.get("disableCheck"))


def test_with_the_image_missing_break_glass_frees_the_node_until_it_is_undone(lab, mesh, namespace):
    outside = {"istio.io/dataplane-mode": "none"}
    server, peer, old = namespace.start(pod("server", "node1", outside), pod("peer", "node1"), pod("old", "node2"))
    with contextlib.ExitStack() as undo:
        undo.enter_context(image_missing(lab, "node2"))
        delete_role_pods(lab, "node2", "agent", "proxy", options=["--grace-period=5"])
        namespace.apply(pod("new", "node2"))
        wait_for_refusal(namespace, "new")
        assert old.fetch(server.ip) is None

        undo.callback(lambda: lab.node("node2").exec(PLUGIN, "break-glass", "--undo"))
        assert "Stopped capturing in" in lab.node("node2").exec(PLUGIN, "break-glass").stdout
        assert old.fetch(server.ip) == "server" and server.fetch(old.ip) == "old"
        assert namespace.pod("new").fetch(server.ip) == "server"
        lab.kubectl("annotate", "pods", "--all-namespaces", "--field-selector=spec.nodeName=node2", f"{REDIRECTION}-")
        wait_until(lambda: peer.fetch(old.ip) == "old", "pods of the mesh to stop tunnelling to the node")

        with powered_off(lab, "node2"):
            pass
        pods = [restarted(namespace, name) for name in ("old", "new")]
        assert [each.fetch(server.ip) for each in pods] == ["server"] * 2

    lab.wait_for_mesh()
    for each in pods:
        wait_until(lambda: namespace.events(each.name, "CapturedLate"), f"{each.name} to be captured")
        assert is_captured(lab, each) and each.fetch(server.ip) == "server"
    assert lab.metrics("agent", "node2").total("lateen_agent_events_total", reason="CapturedLate") >= 2


def test_rules_that_vanish_come_back_and_a_lost_agent_releases_nothing(lab, mesh, namespace):
    client, server = namespace.start(pod("client", "node1"), pod("server", "node2"))
    node, inside = lab.node("node2"), lab.inside(server)
    inside.exec("nft", "flush", "ruleset")
    node.exec("nft", "delete", "table", "inet", "lateen_node")
    node.exec("rm", OWN, PLUGIN)
    wait_until(lambda: namespace.events("server", "RulesRestored"), "the pod's rules")
    wait_until(lambda: server.ip in node.exec("nft", "list", "ruleset").stdout, "the node's rules")
    assert is_captured(lab, server) and node.path(OWN).exists() and node.path(PLUGIN).exists()

    # Its token ends with its pod, and its files with the run directory.
    ends = connected_pair(lab.inside(client), inside)
    node.exec("rm", "-r", "/run/istio-cni/pods")
    delete_role_pods(lab, "node2", "agent", options=["--force"])
    lab.wait_for_mesh()
    wait_until(lambda: lab.metrics("agent", "node2").total("lateen_agent_pods", state="enrolled"), "it to be found")
    assert_talks(*ends)


def test_a_static_pod_keeps_its_connections_when_its_mirror_is_made_again(lab, mesh, namespace, request):
    static = pod("static")
    static["metadata"]["namespace"] = namespace.name
    manifest = lab.node("node2").path("/etc/kubernetes/manifests/mirrored.yaml")
    manifest.write_text(yaml.safe_dump(static))
    request.addfinalizer(manifest.unlink)
    client, = namespace.start(peer_authentication("default", "STRICT"), pod("client", "node1"))
    server = namespace.pod("static-node2")
    wait_until(lambda: client.fetch(server.ip), "it to answer")
    ends = connected_pair(lab.inside(client), lab.inside(server))
    namespace.kubectl("delete", "pod", server.name, "--force")
    lab.stop("node2", "kubelet")  # Or it would take a minute to notice.
    lab.start("node2", "kubelet")
    wait_until(lambda: namespace.pod(server.name).redirection == "enabled" and client.fetch(server.ip), "a new mirror")
    assert_talks(*ends)
    assert server.restarts == 0


def traces(node):
    files = node.exec("sh", "-c", "grep -rl lateen /etc/cni/net.d; find /opt/cni/bin /run/istio-cni -name '*lateen*'")
    tables = node.exec("nft", "list", "tables")
    return [word for word in (files.stdout + tables.stdout).split() if "lateen" in word]


def test_a_chained_plugin_is_removed_by_hand_as_the_guide_says(lab, mesh, namespace):
    section = (ROOT / "docs/break-glass.md").read_text().partition("## Removing Lateen from a node")[2]
    usual, chained = re.findall(r"```sh\n(.*?)```", section, re.DOTALL)
    node = lab.node("node2")
    primary = json.loads(node.path(PRIMARY).read_text())
    lab.install(agent={"cni": {"mode": "chained"}})
    (old,) = namespace.start(pod("old", "node2"))
    with image_missing(lab, "node2"):
        delete_role_pods(lab, "node2", "agent", "proxy", options=["--grace-period=5"])
        assert is_captured(lab, old) and "lateen-cni" in node.path(PRIMARY).read_text()
        node.exec("sh", "-ec", usual.replace(f"rm {OWN}\n", chained))
        assert traces(node) == [] and json.loads(node.path(PRIMARY).read_text()) == primary
        (new,) = namespace.start(pod("new", "node2"))
        assert new.fetch(old.ip) == "old" and old.fetch(new.ip) == "new"
        namespace.kubectl("delete", "pod", "old")


@pytest.mark.parametrize("how", ["deselected", "no hook"])
def test_an_agent_that_is_no_longer_wanted_releases_its_pods_and_cleans_its_node(lab, mesh, namespace, how):
    client, server = namespace.start(pod("client", "node2"), pod("server", "node2"))
    if how == "deselected":
        first_node = {"nodeSelector": {"kubernetes.io/hostname": "node1"}}
        lab.install(agent=first_node | {"cni": {"mode": "chained"}}, proxy=first_node)
        assert "lateen-cni" in lab.node("node1").path(PRIMARY).read_text() and not lab.node("node1").path(OWN).exists()
        assert namespace.start(pod("chained", "node1"))[0].redirection == "enabled"
        assert not namespace.events("chained", "CapturedLate") and client.redirection is None
    else:
        lab.helm("uninstall", "lateen", "--no-hooks")
        lab.uninstall()
    assert traces(lab.node("node2")) == [] and lab.inside(client).exec("nft", "list", "ruleset").stdout == ""
    assert client.fetch(server.ip) == "server"


def test_an_agent_may_change_only_its_annotation_and_only_on_its_node(mesh, namespace):
    def refusal(node, each, change):
        """Empty if it is allowed. The headers say what the token of an agent on that node would."""
        headers = {"Impersonate-User": f"system:serviceaccount:{SYSTEM}:lateen-agent",
                   **({"Impersonate-Extra-authentication.kubernetes.io%2Fnode-name": node} if node else {})}
        path = f"/api/v1/namespaces/{each.namespace}/pods/{each.name}/status?dryRun=All"
        status, text = mesh.exchange("PATCH", path, change, headers)
        return "" if status == 200 else text

    near, far = namespace.start(pod("near", mesh.nodes[0], annotations={"kept": "yes"}), pod("far", mesh.nodes[1]))
    assert near.redirection == far.redirection == "enabled"
    for value in "pending", None:
        annotate = {"metadata": {"annotations": {REDIRECTION: value}}}
        assert refusal(near.node, near, annotate) == ""
        for node in near.node, None:
            assert "only the pods of its own node" in refusal(node, far, annotate)
    for change in [{"metadata": {"labels": {"app": "bank"}}}, {"metadata": {"labels": None}},
                   {"metadata": {"annotations": {"new": "yes"}}}, {"metadata": {"annotations": {"kept": None}}},
                   {"metadata": {"finalizers": ["example.com/stay"]}},
                   {"status": {"podIP": far.ip, "podIPs": [{"ip": far.ip}]}}]:
        assert "only the annotation" in refusal(near.node, near, change), change
