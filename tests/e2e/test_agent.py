"""The agent on a real kernel: first alone, on a bare node, and then in a whole mesh."""

import contextlib
import json
import os
import shutil
import socket
import subprocess
import sys

import pytest

from bare_node import REDIRECTION, Node, await_no_trace, environment, is_captured, never_bypassed
from harness import LATEEN, wait_until
from manifests import OUTSIDE, peer_authentication, pod as pod_manifest
from traffic import abort, accept, assert_refused, assert_reset, assert_talks, background, connected_pair, port_of

AMBIENT = {"istio.io/dataplane-mode": "ambient"}


# Starting a pod


def test_add_returns_with_rules_proxy_and_annotation_in_place(node, proxy):
    pod = node.new_pod("web", account="shop")
    assert pod.cni("ADD")[0] == 0
    assert proxy.pods == {pod.uid: ("default", "web", "shop", pod.inode)}
    assert pod.annotation() == "enabled"
    assert is_captured(pod)
    metrics = node.metrics()
    assert metrics.total("ztunnel_connected") == 1
    assert metrics.total("lateen_agent_pods", state="enrolled") == 1
    assert metrics.total("istio_cni_plugin_requests_total", response_code="200") == 1


def test_pod_outside_the_mesh_starts_untouched_with_no_proxy(stranger):
    assert stranger.annotation() is None
    await_no_trace(stranger)


def test_many_pods_and_repeated_adds_at_once(node, proxy):
    pods = [node.new_pod(f"pod{i}") for i in range(6)]
    calls = [background(pod.cni, "ADD") for pod in pods * 2]
    assert [call.result()[0] for call in calls] == [0] * len(calls)
    assert {uid: info[3] for uid, info in proxy.pods.items()} == {pod.uid: pod.inode for pod in pods}
    assert {pod.rules().count("redirect to :15001") for pod in pods} == {1}


def test_add_fails_closed_without_a_proxy(idle_node):
    idle_node.start_agent("--add-timeout", "2")
    pod = idle_node.new_pod("web")
    assert "gave up after 2 s of waiting" in pod.refusal()
    assert pod.annotation() is None
    wait_until(pod.rules, "the rules")
    assert is_captured(pod)


def test_add_waits_for_a_proxy_that_is_about_to_connect(node):
    pod = node.new_pod("web")
    call = background(pod.cni, "ADD")
    wait_until(pod.rules, "the rules")
    assert not call.done()
    assert node.connect_proxy().snapshot == [("add", pod.uid)]
    assert call.result()[0] == 0


def test_add_reports_what_the_proxy_refused(node, proxy):
    proxy.refusals.append("port 15008 is taken")
    pod = node.new_pod("web")
    assert "the proxy refused it: port 15008 is taken" in pod.refusal()
    pod.start()


def test_add_checks_the_pod_and_its_namespace(node, proxy, pod):
    other = node.new_pod("other")
    assert f"has the UID {other.uid}, not earlier" in other.refusal(uid="earlier")
    assert "is the node's own network namespace" in other.refusal(CNI_NETNS=node.path)
    assert "has none of the pod's addresses" in other.refusal(CNI_NETNS=pod.path)
    other.ips = pod.ips
    assert "is the network namespace of Pod default/web" in other.refusal(CNI_NETNS=pod.path)
    assert "is not a network namespace" in other.refusal(CNI_NETNS=str(node.store.root / "revision"))
    assert 'belongs to node "node2"' in node.new_pod("far", node="node2").refusal()
    node.store.delete(other.manifest)
    wait_until(lambda: node.metrics().total("nodeagent_reconcile_events_total", type="delete"), "the deletion")
    assert "Pod default/other does not exist" in other.refusal()
    assert list(proxy.pods) == [pod.uid] and "redirect" not in node.rules()


def test_static_pod_has_another_uid_than_its_mirror(node, proxy):
    pod = node.new_pod("static", annotations={"kubernetes.io/config.mirror": "hash"})
    assert pod.cni("ADD", uid="hash")[0] == 0 and [info[3] for info in proxy.pods.values()] == [pod.inode]


@pytest.mark.parametrize("labelled", ["pod", "namespace"])
def test_stale_cache_never_starts_a_pod_in_plaintext(idle_node, labelled):
    node, pod = idle_node, idle_node.new_pod("plain/web")
    node.start_agent("--add-timeout", "1")
    subject = pod.manifest if labelled == "pod" else node.namespaces["plain"]
    node.store.change(subject, lambda it: it["metadata"].update(labels=AMBIENT), unseen=True)
    node.connect_proxy()
    assert "waiting for the pod to be looked up" in pod.refusal()
    node.store.change(subject, lambda it: None)
    wait_until(lambda: pod.cni("ADD")[0] == 0, "the pod to start")
    assert is_captured(pod)


def test_pod_that_the_watch_shows_late_can_still_be_enrolled(node, proxy):
    pod = node.new_pod("plain/web", unseen=True)
    assert pod.cni("ADD")[0] == 0
    pod.set_mode("ambient")
    pod.await_annotation("enabled")


def test_copied_annotation_is_not_believed(node, proxy):
    meshed, plain = (node.new_pod(name, annotations={REDIRECTION: "enabled"}).start() for name in ("web", "plain/web"))
    plain.await_annotation(None)
    assert is_captured(meshed) and not is_captured(plain)


def test_while_nft_fails_the_agent_is_unready_and_pods_wait(idle_node, tmp_path):
    node, broken = idle_node, tmp_path / "nft"
    node.start_agent(PATH=f"{tmp_path}:{os.environ['PATH']}")
    broken.write_text("#!/bin/sh\necho 'Error: not supported'; exit 1\n")
    broken.chmod(0o755)
    pod = node.new_pod("web")
    node.connect_proxy()
    assert "write its rules: nft: Error: not supported" in pod.refusal()
    assert pod.cni("DEL")[0] == 0
    wait_until(lambda: node.readiness() == "not ready: the node's rules have not been written", "it to be unready")
    broken.unlink()
    pod.start()
    assert node.http(8000, "/readyz")[0] == 200


# Running pods


def test_label_enrols_and_releases_while_old_connections_go_on(node, proxy, stranger):
    pod = node.new_pod("plain/web").start()
    old = [connected_pair(pod, stranger), connected_pair(stranger, pod)]
    for labels, annotation in (AMBIENT, "enabled"), ({}, None):
        node.store.change(node.namespaces["plain"], lambda it: it["metadata"].update(labels=labels))
        pod.await_annotation(annotation)
        assert is_captured(pod) == bool(labels)
        for ends in old:
            assert_talks(*ends)
    await_no_trace(pod)
    assert proxy.pods == {}
    for ends in old:
        assert_talks(*ends)


def test_release_carries_captured_connections_until_the_proxy_has_ended_them(node, proxy, pod, stranger):
    listener = pod.proxy_listener(15001)
    client, captured = pod.connect(stranger.ip, 80), accept(listener)
    node.stop_agent()
    pod.set_mode("none")
    node.start_agent()  # With no proxy connected, the release stops short of the withdrawal.
    pod.await_annotation(None)
    assert_talks(*connected_pair(pod, stranger))
    assert_talks(client, captured)
    abort(captured)
    assert_reset(client)
    node.connect_proxy()
    await_no_trace(pod)


def test_running_pod_is_pending_and_closed_until_a_proxy_comes(node, stranger):
    stranger.set_mode("ambient")
    stranger.await_annotation("pending")
    assert is_captured(stranger)
    proxy = node.connect_proxy()
    stranger.await_annotation("enabled")
    proxy.close()
    wait_until(lambda: node.metrics().total("ztunnel_connected") == 0, "the proxy to go")
    assert stranger.annotation() == "enabled" and is_captured(stranger)


def test_pending_pod_that_loses_its_label_is_released(node, stranger):
    stranger.set_mode("ambient")
    stranger.await_annotation("pending")
    stranger.set_mode("none")
    stranger.await_annotation(None)
    assert not is_captured(stranger)
    proxy = node.connect_proxy()
    await_no_trace(stranger)
    assert proxy.pods == {}


def test_pod_that_is_deleted_before_its_annotation_leaves_the_snapshot(node):
    pod = node.new_pod("web")
    call = background(pod.cni, "ADD")
    wait_until(pod.rules, "the rules")
    node.store.delete(pod.manifest)
    assert call.result()[0] == 1
    assert node.connect_proxy().snapshot == [] and not node.namespaces_held()


def test_pod_that_shows_no_address_stays_open_to_probes(node, pod):
    pod.set_status(phase="Running")
    node.stop_agent()
    node.start_agent()
    assert pod.ip in node.rules()
    node.stop_agent()
    shutil.rmtree(node.run_dir)
    node.start_agent()
    assert node.connect_proxy().snapshot == [("keep", pod.uid)]
    pod.set_status(phase="Running", podIP=pod.ip)
    wait_until(lambda: pod.ip in node.rules(), "its address to come back")


def test_deletions_while_proxies_come_and_go(node, proxy):
    pods = [node.new_pod(f"pod{i}").start() for i in range(4)]
    deletions = background(lambda: [pod.cni("DEL") for pod in pods])
    while not deletions.done():
        node.connect_proxy().close()
    assert deletions.result() == [(0, None)] * len(pods)
    wait_until(lambda: not proxy.pods, "the proxy that stayed to lose them")


def test_refused_running_pod_is_retried(node, proxy, stranger):
    proxy.refusals += ["busy"] * 3
    stranger.set_mode("ambient")
    stranger.await_annotation("enabled")
    assert node.metrics().total("lateen_agent_pod_failures_total") == 3


def test_label_that_returns_in_the_middle_of_a_release(pod, proxy):
    pod.set_mode("none")
    pod.await_annotation(None)
    pod.set_mode("ambient")
    pod.await_annotation("enabled")
    assert pod.uid in proxy.pods and is_captured(pod)


def test_namespace_that_vanishes_first_releases_nothing(node, proxy, pod):
    node.store.delete(node.namespaces["default"])
    node.new_pod("plain/witness", labels=AMBIENT).start()
    assert node.metrics().total("lateen_agent_pods", state="enrolled") == 2
    assert pod.annotation() == "enabled" and is_captured(pod)


@pytest.mark.parametrize("end", ["del", "deleted", "finished"])
def test_pod_that_ends_is_let_go_but_stays_closed(node, proxy, pod, end):
    if end == "del":
        assert pod.cni("DEL") == (0, None)
    elif end == "deleted":
        node.store.delete(pod.manifest)
    else:
        pod.set_status(phase="Succeeded")
        pod.await_annotation(None)
    wait_until(lambda: not proxy.pods and not node.namespaces_held() and pod.ip not in node.rules(), "the pod to go")
    assert node.connect_proxy().snapshot == []
    assert is_captured(pod)
    assert end == "finished" or not any((node.run_dir / "pods").iterdir())


def test_new_network_replaces_the_old_and_outlives_its_del(node, proxy, pod):
    again = node.new_network(pod.manifest).start()
    assert pod.cni("DEL") == (0, None)
    assert proxy.pods[pod.uid][3] == again.inode
    assert node.namespaces_held() == {again.inode} and is_captured(again)


def test_older_proxy_catches_up_when_the_newer_goes(node, proxy, pod):
    newer = node.connect_proxy()
    late = node.new_pod("late").start()
    assert (set(proxy.pods), set(newer.pods)) == ({pod.uid}, {pod.uid, late.uid})
    node.store.delete(pod.manifest)
    newer.close()
    wait_until(lambda: set(proxy.pods) == {late.uid}, "the older proxy to catch up")


# Restarts


@pytest.mark.parametrize("stop", [Node.stop_agent, Node.kill_agent])
def test_restart_finds_each_pod_again_and_costs_no_connection(node, pod, stranger, stop):
    listener = pod.proxy_listener(15001)
    ends = pod.connect(stranger.ip, 80), accept(listener)
    rules = pod.rules(), node.rules()
    gone = node.new_pod("plain/gone").start()
    stop(node)
    assert "not ready on this node" in node.new_pod("early").refusal()
    node.store.delete(gone.manifest)
    node.start_agent()
    proxy = node.connect_proxy()
    assert proxy.snapshot == [("add", pod.uid)] and proxy.pods[pod.uid][3] == pod.inode
    wait_until(lambda: node.metrics().total("lateen_agent_pods", state="enrolled"), "the rules to be written again")
    assert (pod.rules(), node.rules()) == rules
    assert_talks(*ends)
    assert {file.stem for file in (node.run_dir / "pods").iterdir()} == {pod.uid, stranger.uid}
    stranger.set_mode("ambient")
    stranger.await_annotation("enabled")


def test_new_rules_replace_the_old_with_no_moment_of_bypass(node, pod):
    with never_bypassed(pod):
        node.stop_agent()
        node.start_agent(AMBIENT_DNS_CAPTURE="false")
        wait_until(lambda: ":15053" not in pod.rules(), "the new rules")


def test_pod_whose_namespace_is_lost_is_kept(node, pod):
    node.stop_agent()
    shutil.rmtree(node.run_dir)
    node.start_agent()
    assert node.connect_proxy().snapshot == [("keep", pod.uid)]
    assert pod.annotation() == "enabled" and pod.ip in node.rules()


@pytest.mark.parametrize("variables", [
    {"EXCLUDE_NAMESPACES": "kube-system, default"},
    {"AMBIENT_ENABLEMENT_SELECTOR": "- podSelector:\n    matchLabels: {app: other}"},
])
def test_restart_with_a_narrower_policy_releases(node, pod, variables):
    node.stop_agent()
    node.start_agent(**variables)
    node.connect_proxy()
    pod.await_annotation(None)
    await_no_trace(pod)


def test_second_agent_refuses_to_start(node, pod):
    second = node.exec(LATEEN, *node.agent_arguments(), check=False)
    assert second.returncode == 1 and "this node has an agent already" in second.stderr
    node.new_pod("next").start()


@pytest.mark.parametrize("taken", [True, False])
def test_agent_ends_when_its_socket_is_taken_or_removed(idle_node, capfd, taken):
    idle_node.start_agent("--audit-interval", "1")
    idle_node.connect_proxy()
    pod = idle_node.new_pod("web").start()
    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as other:
        if taken:
            other.bind(str(moved := idle_node.zds_socket.with_name("other")))
            moved.rename(idle_node.zds_socket)
        else:
            shutil.rmtree(idle_node.run_dir)
        assert idle_node.await_exit() == 1
    assert ("taken by another agent" if taken else "has been removed") in capfd.readouterr().err
    assert is_captured(pod)


@pytest.mark.skipif(not os.environ.get("LATEEN_ZTUNNEL"), reason="LATEEN_ZTUNNEL is not set")
def test_with_ztunnel(node, stranger, request):
    """It has no CA, so this also shows that a pod starts without a certificate."""
    pod = node.new_pod("web")
    workload = {"uid": "web", "namespace": "default", "name": "web", "serviceAccount": "web", "workloadIps": [pod.ip],
                "services": {}}
    ztunnel = subprocess.Popen([*node.prefix, os.environ["LATEEN_ZTUNNEL"]], env=environment(
        PROXY_MODE="shared", INPOD_UDS=str(node.zds_socket), XDS_ADDRESS="", CA_ROOT_CA="SYSTEM",
        LOCAL_XDS=json.dumps({"workloads": [workload]})))
    request.addfinalizer(lambda: (ztunnel.kill(), ztunnel.wait()))
    pod.start()
    both_ways = [connected_pair(pod, stranger), connected_pair(stranger, pod)]
    assert both_ways[1][1].getpeername()[0] == stranger.ip
    for lose_files in False, True:
        node.stop_agent()
        if lose_files:
            saved = node.run_dir.rename(node.run_dir.with_name("saved"))
        node.start_agent()
        wait_until(lambda: node.metrics().total("ztunnel_connected") and node.http(15021, "/healthz/ready")[0] == 200,
                   "ztunnel to have its snapshot")
        for ends in *both_ways, connected_pair(pod, stranger):
            assert_talks(*ends)
    node.stop_agent()
    shutil.copytree(saved / "pods", node.run_dir / "pods")
    node.start_agent()
    pod.set_mode("none")
    await_no_trace(pod)
    assert json.loads(node.http(15000, "/config_dump")[1])["workloadState"] == {}
    for client, _ in both_ways:
        with contextlib.suppress(ConnectionResetError):
            assert client.recv(1) == b""


# Bad input


@pytest.mark.parametrize("flags, variables, message", [
    ([], {}, "--node or NODE_NAME"),
    (["--node", "n"], {"AMBIENT_IPV6": "maybe"}, "AMBIENT_IPV6"),
    (["--node", "n"], {"HOST_PROBE_SNAT_IP": "::1"}, "HOST_PROBE_SNAT_IP: \"::1\" is not an IPv4 address"),
    (["--node", "n"], {"AMBIENT_ENABLEMENT_SELECTOR": "- podSelecter: {}"}, "AMBIENT_ENABLEMENT_SELECTOR: entry 1"),
])
def test_bad_settings(idle_node, flags, variables, message):
    arguments = [*idle_node.agent_arguments(), "--node", "", *flags]
    result = idle_node.exec("env", *(f"{k}={v}" for k, v in variables.items()), LATEEN, *arguments, check=False)
    assert result.returncode == 2 and message in result.stderr


@pytest.mark.parametrize("missing, message", [
    ("chain", "lacks nftables; run `modprobe -a nf_tables`"),
    ("reject", "lacks rejection; run `modprobe -a nft_reject_inet` on the node, or use a kernel with CONFIG_NFT_REJ"),
    ("zone", "lacks conntrack zones; use a kernel with CONFIG_NF_CONNTRACK_ZONES (nft: Error: not supported)"),
    ("skuid", "nft: Error: not supported"),
])
def test_kernel_check_names_cause_and_remedy_and_installs_nothing(idle_node, tmp_path, missing, message):
    nft = tmp_path / "nft"
    nft.write_text(f"#!/bin/sh\n! grep -q {missing} || {{ echo 'Error: not supported'; exit 1; }}\n")
    nft.chmod(0o755)
    arguments = *idle_node.agent_arguments(), *idle_node.install_flags()
    result = idle_node.exec("env", f"PATH={tmp_path}", LATEEN, *arguments, check=False)
    assert result.returncode == 1 and message in result.stderr
    assert not any(idle_node.bin_dir.iterdir())


def test_an_nft_that_crashes_is_said_to(idle_node, tmp_path):
    nft = tmp_path / "nft"
    nft.write_text("#!/bin/sh\nkill -KILL $$\n")
    nft.chmod(0o755)
    result = idle_node.exec("env", f"PATH={tmp_path}", LATEEN, *idle_node.agent_arguments(), check=False)
    assert result.returncode == 1 and "nft was killed by SIGKILL" in result.stderr


def test_start_needs_capabilities_and_the_host_network(idle_node):
    for wrapper, message in (["setpriv", "--bounding-set=-sys_admin"], "SYS_ADMIN"), (["unshare", "-n"], "hostNetwork"):
        result = idle_node.exec(*wrapper, LATEEN, *idle_node.agent_arguments(), *idle_node.host_flags(), check=False)
        assert result.returncode == 1 and message in result.stderr


def test_bad_requests_are_answered(node):
    for request, message in [
        (b"{", "line 1"),
        (b'{"version": 2}', "only version 1"),
        (b'{"version": 1, "command": "%s"}' % (b"\\u0001" * 5000), "the command"),
        (b'{"version": 1, "command": "add"}', "names no pod"),
        (b'{"version": 1, "command": "add", "namespace": "..", "name": "revision"}', "does not exist"),
        (b" " * 40000, "longer than the limit"),
    ]:
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client:
            client.connect(str(node.run_dir / "lateen-agent.sock"))
            client.send(request)
            reply = json.loads(client.recv(32768))
        assert reply["ok"] is False and message in reply["error"]


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_other_users_are_turned_away_even_if_the_mode_lets_them_in(node):
    for path in node.zds_socket, node.run_dir / "lateen-agent.sock":
        assert path.stat().st_mode & 0o777 == 0o600
        path.chmod(0o666)
        handle = os.open(path, os.O_PATH)  # Its directories are closed to that user.
        script = (f"import os, socket; os.setuid(65534); s = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET); "
                  f"s.connect('/proc/self/fd/{handle}'); s.settimeout(4); print(s.recv(99))")
        done = subprocess.run([sys.executable, "-c", script], pass_fds=[handle], capture_output=True, text=True)
        os.close(handle)
        assert done.stdout == "b''\n", done.stderr


# In a whole mesh


def test_pod_joins_and_leaves_the_mesh_under_traffic(sandbox):
    sandbox.up(pod_manifest("client", node="node1"), pod_manifest("server", node="node2", labels=OUTSIDE))
    client, server = sandbox.pod("client"), sandbox.pod("server")
    older = connected_pair(client, server)
    sandbox.apply(pod_manifest("server", node="node2"))
    assert_talks(*older)
    tunnelled = connected_pair(client, server)
    assert_talks(*tunnelled)
    wait_until(lambda: sandbox.metrics("node2").total("istio_tcp_connections_opened_total",
                                                      connection_security_policy="mutual_tls"), "a tunnel")
    sandbox.apply(pod_manifest("server", node="node2", labels=OUTSIDE))

    def talks_until_released():
        ends = connected_pair(client, server)
        assert_talks(*ends)
        return server.exec("nft", "list", "ruleset").stdout == ""

    wait_until(talks_until_released, "the rules to go")
    assert_talks(*older)
    for end in tunnelled:
        assert_reset(end)


def test_agent_restart_costs_no_connection(sandbox):
    sandbox.up(pod_manifest("client", node="node1"), pod_manifest("server", node="node2"),
               pod_manifest("outsider", node="node2", labels=OUTSIDE), peer_authentication("strict", "STRICT"))
    client, server = sandbox.pod("client"), sandbox.pod("server")
    ends = connected_pair(client, server)
    restart = background(sandbox.restart, "agent")
    while not restart.done():
        for pair in ends, (new := connected_pair(client, server)):
            assert_talks(*pair)
        for end in new:
            end.close()
    restart.result()
    sandbox.apply(pod_manifest("late", node="node2"))
    assert_talks(*connected_pair(sandbox.pod("late"), server))
    assert_talks(*ends)
    listener = server.listen()
    assert_refused(sandbox.pod("outsider"), server.ip, port_of(listener))
    assert_talks(sandbox.node("node2").connect(server.ip, port_of(listener)), accept(listener))  # A probe.
