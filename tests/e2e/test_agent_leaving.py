"""What the agent leaves behind when it stops, and the break-glass command."""

import json
import shutil

import pytest

import manifests
from bare_node import REDIRECTION, await_no_trace, is_captured
from harness import lateen, wait_until
from traffic import accept, assert_talks, connected_pair

PRIMARY = {"cniVersion": "1.0.0", "name": "pods", "plugins": [{"type": "ptp"}]}
NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "node1", "labels": {"mesh": "lateen"}},
        "status": {"nodeInfo": {"containerRuntimeVersion": "containerd://2.0.0"}}}
DAEMON_SET = manifests.deployment("istio-system/lateen-agent") | {"kind": "DaemonSet"}
DAEMON_SET["spec"]["template"]["spec"]["nodeSelector"] = NODE["metadata"]["labels"]


def start_agent(node, **options):
    node.start_agent("--daemonset", "lateen-agent", *node.install_flags(), *node.host_flags(),
                     POD_NAMESPACE="istio-system", **options)


@pytest.fixture
def node(idle_node):
    idle_node.install_flags()
    (idle_node.conf_dir / "10-pods.conflist").write_text(json.dumps(PRIMARY))
    for manifest in NODE, DAEMON_SET:
        idle_node.store.put(manifest)
    return idle_node


def started_pod(node, **options):
    start_agent(node, **options)
    proxy = node.connect_proxy()
    return proxy, node.new_pod("web").show_process().start()


def files(node):
    directories = node.bin_dir, node.conf_dir, node.run_dir
    return sorted(path.name for directory in directories for path in directory.iterdir())


def deselect(node, **annotations):
    node.store.change(NODE, lambda it: it["metadata"].update(labels={}, annotations=annotations))


def assert_clean(node):
    assert files(node) == ["10-pods.conflist"] and not node.zds_socket.exists() and node.rules() == ""
    assert json.loads((node.conf_dir / "10-pods.conflist").read_text()) == PRIMARY


def test_upgrade_leaves_everything_and_new_pods_wait(node):
    proxy, pod = started_pod(node)
    before = files(node), node.rules(), pod.rules()
    node.stop_agent()
    assert (files(node), node.rules(), pod.rules()) == before and pod.uid in proxy.pods
    assert "not ready on this node" in node.new_pod("next").refusal()


def test_daemon_set_that_cannot_be_read_is_no_reason_to_leave(node):
    _, pod = started_pod(node)
    (node.store.root / "daemonsets/istio-system/lateen-agent").write_text("{")
    node.stop_agent()
    assert is_captured(pod) and "00-lateen.conflist" in files(node)


@pytest.mark.parametrize("own_file, reason", [
    ("true", lambda node: node.store.delete(DAEMON_SET)),
    ("false", lambda node: node.store.change(
        DAEMON_SET, lambda it: it["metadata"].update(deletionTimestamp="2030-01-01T00:00:00Z"))),
    ("true", deselect),
], ids=["deleted", "being deleted", "deselected"])
def test_uninstall_releases_the_pods_and_cleans_the_node(node, own_file, reason):
    stranger = node.new_pod("plain/stranger").start_without_plugin()
    proxy, pod = started_pod(node, ISTIO_OWNED_CNI_CONFIG=own_file)
    reason(node)
    node.stop_agent()
    assert_clean(node)
    assert (pod.rules(), pod.annotation(), proxy.pods) == ("", None, {})
    assert "fwmark" not in pod.exec("ip", "rule").stdout
    assert_talks(*connected_pair(pod, stranger))


def test_uninstall_finishes_when_the_rights_and_the_proxy_have_gone_first(node):
    node.new_pod("dead", annotations={REDIRECTION: "enabled"}).publish()
    proxy, pod = started_pod(node)
    node.store.delete(DAEMON_SET)
    node.new_pod("witness").show_process().start()
    proxy.close()
    (node.store.root / "daemonsets/istio-system/lateen-agent").write_text("{")
    (node.store.root / "pods/default/web").write_text("{")
    node.stop_agent()
    assert_clean(node)
    assert pod.rules() == ""


def test_hand_over_keeps_the_pods_captured(node):
    proxy, pod = started_pod(node)
    deselect(node, **{"lateen/keep-capture": "true"})
    node.stop_agent()
    assert files(node) == ["10-pods.conflist", "lateen-cni"] and pod.ip in node.rules()
    assert is_captured(pod) and pod.annotation() == "enabled" and pod.uid in proxy.pods


def test_node_that_cannot_be_read_keeps_its_mark_but_not_its_old_labels(node):
    """Neither mistake is safe: each would release the pods."""
    for labels, annotations, change in [
        ({}, {}, lambda: None),
        ({"mesh": "lateen"}, {"lateen/keep-capture": "true"}, lambda: node.store.delete(DAEMON_SET)),
    ]:
        node.store.put(NODE | {"metadata": {"name": "node1", "labels": labels, "annotations": annotations}})
        start_agent(node)
        node.connect_proxy()
        pod = node.new_pod(f"web{len(labels)}").show_process().start()
        node.store.delete(NODE)
        change()
        node.stop_agent()
        assert is_captured(pod)


@pytest.mark.parametrize("runtime, chained", [("cri-o://1.34.0", "true"), ("containerd://2.0.0", "false")])
def test_plugin_stays_for_whatever_ends_pods_with_their_first_configuration(node, runtime, chained):
    node.store.change(NODE, lambda it: it["status"]["nodeInfo"].update(containerRuntimeVersion=runtime))
    start_agent(node, CHAINED_CNI_PLUGIN=chained)
    node.store.delete(DAEMON_SET)
    node.stop_agent()
    assert files(node) == ["10-pods.conflist", "lateen-cni"]


def test_retire_agents_deletes_the_daemon_set_and_may_be_repeated(node):
    for _ in range(2):
        assert "have gone" in lateen("retire-agents", "--store", node.store.root).stderr
        assert not (node.store.root / "daemonsets/istio-system/lateen-agent").exists()


def glass(node, *options, pods=()):
    return node.run_on_node(node.bin_dir / "lateen-cni", "break-glass", *options, pods=pods)


def test_break_glass_needs_no_agent_and_holds_until_it_is_undone(node):
    _, pod = started_pod(node)
    stranger = node.new_pod("plain/stranger").show_process().start()
    with pod.proxy_listener(15001) as listener:
        through_proxy = pod.connect(stranger.ip, 80), accept(listener)
    node.kill_agent()
    node.plugin = node.bin_dir / "lateen-cni"
    assert glass(node, "--status").returncode == 0
    result = glass(node, pods=[pod, stranger, pod])
    assert result.returncode == 0 and "Stopped capturing in 1 pod." in result.stdout
    for ends in connected_pair(pod, stranger), connected_pair(stranger, pod), through_proxy:
        assert_talks(*ends)
    assert node.rules() == "" and glass(node, "--status").returncode == 1
    shutil.rmtree(node.run_dir)
    late = node.new_pod("late").show_process().start()

    start_agent(node, ready=False)
    node.connect_proxy()
    pod.await_annotation(None)
    await_no_trace(pod)
    assert "break-glass --undo" in node.readiness() and node.metrics().total("lateen_agent_glass_broken") == 1
    assert node.events("GlassBroken") and not is_captured(late)

    assert glass(node, "--undo").returncode == 0
    for each in pod, late:
        each.await_annotation("enabled")
        assert is_captured(each)
    assert node.readiness() == "ready"
    node.kill_agent()
    assert "not ready on this node" in node.new_pod("last").refusal()


def test_running_agent_follows_break_glass(node):
    proxy, pod = started_pod(node)
    assert glass(node, pods=[pod]).returncode == 0
    await_no_trace(pod)
    wait_until(lambda: not proxy.pods and not pod.annotation(), "the pod to be released")


@pytest.mark.parametrize("words", [["break-glass", "--und"], ["break-glass", "--undo", "x"], ["yield", "x"], ["x"]])
def test_a_mistyped_command_does_nothing(node, words):
    result = node.run_on_node(node.copy_plugin(), *words)
    assert result.returncode == 2 and "--undo" in result.stderr
    assert [path.name for path in node.bin_dir.iterdir()] == ["lateen-cni"]
