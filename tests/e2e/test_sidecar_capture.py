"""A sidecar's rules, from the plugin and from the init container, and the repair of a pod that has none."""

import json
import subprocess
import time

import pytest

from harness import LATEEN, wait_until
from sidecar_node import MODE, STATUS, TRAFFIC, injected_spec, run_as, spawn_as
from traffic import abort, accept, port_of

IN_A_POD = "env", "KUBERNETES_SERVICE_HOST=unused"
REPAIRS = "istio_cni_repair_pods_repaired_total"


def arrives_at(client, server, ip, port, proxy_host, proxy_port):
    with proxy_host.listen(proxy_port, "::") as proxy, server.listen(port, "::") as application:
        with client.connect(ip, port) as near, accept(proxy, application) as far:
            abort(near)
            return port_of(far)


def captured_ports(pod):
    """Of ports 80 and 90, inbound and outbound."""
    return ([port for port in (80, 90) if arrives_at(pod.node, pod, pod.ip, port, pod, 15006) != port],
            [port for port in (80, 90) if arrives_at(pod, pod.node, pod.gateway, port, pod, 15001) != port])


def capture(pod, *settings, **options):
    return pod.exec(*IN_A_POD, LATEEN, "capture", *settings, **options)


BOTH = [80, 90]
CHOICES = [
    ({}, BOTH, BOTH),
    ({TRAFFIC + "includeInboundPorts": ""}, [], BOTH),
    ({TRAFFIC + "includeInboundPorts": "", MODE: "TPROXY"}, [], BOTH),
    ({TRAFFIC + "includeInboundPorts": "80", TRAFFIC + "excludeInboundPorts": "80"}, [80], BOTH),
    ({TRAFFIC + "excludeInboundPorts": " 80, 81,", TRAFFIC + "excludeOutboundPorts": "90"}, [90], [80]),
    ({TRAFFIC + "includeOutboundIPRanges": "", TRAFFIC + "includeOutboundPorts": "90"}, BOTH, [90]),
    ({TRAFFIC + "includeOutboundIPRanges": "10.77.9.9/16,fd00::/8"}, BOTH, BOTH),
    ({TRAFFIC + "includeOutboundIPRanges": "10.78.0.0/16"}, BOTH, []),
    ({TRAFFIC + "excludeOutboundIPRanges": "10.77.0.0/16", TRAFFIC + "includeOutboundPorts": "90"}, BOTH, []),
    ({TRAFFIC + "excludeInterfaces": "eth0"}, [], []),
    ({MODE: "NONE"}, [], []),
]


@pytest.mark.parametrize("by_plugin", [True, False], ids=["plugin", "init"])
@pytest.mark.parametrize("annotations, inbound, outbound", CHOICES)
def test_annotations_choose_what_is_captured(sidecars, by_plugin, annotations, inbound, outbound):
    pod = sidecars.new_injected_pod(annotations)
    if by_plugin:
        pod.start()
    else:
        capture(pod, *(f"{name}={value}" for name, value in annotations.items()))
    assert captured_ports(pod) == (inbound, outbound)


def test_a_virtual_interface_leads_to_the_outbound_port(sidecars):
    pod = sidecars.new_injected_pod({"istio.io/reroute-virtual-interfaces": "eth0",
                                     TRAFFIC + "kubevirtInterfaces": "other"}).start()
    assert arrives_at(sidecars, pod, pod.ip, 80, pod, 15001) == 15001


def test_before_the_proxy_runs_only_what_is_excluded_connects(sidecars):
    pod = sidecars.new_injected_pod({TRAFFIC + "excludeOutboundPorts": "90"}).start()
    with sidecars.listen(80), sidecars.listen(90) as excluded:
        with pytest.raises(ConnectionRefusedError):
            pod.connect(pod.gateway, 80)
        with pod.connect(pod.gateway, 90) as near, accept(excluded):
            abort(near)


def test_what_escapes_the_redirection_is_refused(sidecars):
    pod = sidecars.new_injected_pod().start()
    pod.exec("nft", "flush chain inet lateen_sidecar inbound; flush chain inet lateen_sidecar outbound")
    for client, server, ip in (sidecars, pod, pod.ip), (pod, sidecars, pod.gateway):
        with server.listen(80), pytest.raises(ConnectionRefusedError):
            client.connect(ip, 80)


def test_invalid_packets_are_dropped_on_request(sidecars):
    for value, drops in ("true", True), ("", False):
        pod = sidecars.new_injected_pod(variables={"INVALID_DROP": value}).start()
        assert ("ct state invalid drop" in pod.rules()) == drops and captured_ports(pod) == (BOTH, BOTH)


def test_the_init_container_can_run_again_and_only_in_a_pod(sidecars):
    pod = sidecars.new_injected_pod()
    assert "does not look like a pod" in pod.exec(LATEEN, "capture", check=False).stderr and pod.rules() == ""
    capture(pod)
    first = pod.rules()
    capture(pod)
    assert pod.rules() == first != ""


@pytest.mark.parametrize("name, value", [
    (TRAFFIC + "excludeInboundPorts", "*"), (TRAFFIC + "includeInboundPorts", "80,*"),
    (TRAFFIC + "excludeOutboundPorts", "65536"), (TRAFFIC + "includeOutboundIPRanges", "10.0.0.1"),
    (TRAFFIC + "excludeInterfaces", 'a" accept\n'), (TRAFFIC + "excludeOutboundPorts", "1," * 129),
    (MODE, "redirect"), ("status.sidecar.istio.io/port", "15001"),
], ids=lambda text: text[-20:])
def test_a_bad_annotation_keeps_the_pod_from_starting(sidecars, name, value):
    pod = sidecars.new_injected_pod({name: value})
    refusal = capture(pod, f"{name}={value}", check=False)
    assert name in pod.refusal() and name in refusal.stderr and refusal.returncode == 2 and pod.rules() == ""


@pytest.mark.parametrize("annotations, spec", [
    ({STATUS: "{}"}, injected_spec(args=["proxy", "router"])),
    ({STATUS: "{}"}, injected_spec({"DISABLE_ENVOY": "true"})),
    ({STATUS: "{}"}, {"initContainers": [{"name": "istio-init"}, {"name": "istio-proxy"}]}),
    ({STATUS: "{}", "sidecar.istio.io/inject": "false"}, injected_spec()),
    ({STATUS: "{}"}, {}),
], ids=["gateway", "disabled", "own-init", "opted-out", "no-proxy"])
def test_the_plugin_leaves_other_pods_alone(sidecars, request, annotations, spec):
    assert sidecars.new_pod(request.node.callspec.id, annotations, spec=spec).start().rules() == ""


def test_a_wish_that_the_injector_ignores_does_not_keep_the_rules_away(sidecars):
    assert sidecars.new_injected_pod({"sidecar.istio.io/inject": "False"}).start().rules() != ""


def test_a_pod_in_an_ambient_namespace_is_captured_once(sidecars):
    pod = sidecars.new_injected_pod().start()
    assert pod.exec("nft", "list", "tables").stdout == "table inet lateen_sidecar\n" and pod.annotation() is None


def bypasses(pod, uid, gid):
    with pod.listen(15001, "::") as proxy, pod.node.listen(80) as server:
        subprocess.run([*pod.prefix, "setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups", "/bin/bash",
                        "-c", f"exec 3<>/dev/tcp/{pod.gateway}/80"], check=True, cwd="/")
        with accept(proxy, server) as far:
            return port_of(far) == 80


def test_the_proxys_user_and_group_are_exempt_whichever_they_are(sidecars):
    pod = sidecars.new_injected_pod(variables={"ISTIO_OUTBOUND_OWNER_GROUPS_EXCLUDE": "7"},
                                    securityContext={"runAsUser": 2000, "runAsGroup": 3000}).start()
    assert [bypasses(pod, *ids) for ids in ((2000, 1), (1, 3000), (1, 7), (1337, 1337))] == [True, True, True, False]
    assert run_as(pod, "capture", "--validate", uid=2000, gid=3000) == ("", 0)
    only = sidecars.new_injected_pod(variables={"ISTIO_OUTBOUND_OWNER_GROUPS": "5,6"}).start()
    assert [bypasses(only, 1, gid) for gid in (5, 7)] == [False, True]


def test_validation_fails_without_rules_and_passes_once_they_come(sidecars):
    bare, late = sidecars.new_injected_pod(), sidecars.new_injected_pod()
    with spawn_as(late, "capture", "--validate", variables={"INSTANCE_IP": "fd77::2"}) as waiting:
        late.start()
        said, code = run_as(bare, "capture", "--validate")
        assert code == 126 and "would bypass its sidecar" in said and waiting.wait() == 0


def report(pod, state, last=None):
    status = {"name": "istio-validation", "state": state, "lastState": last or {}}
    pod.set_status(phase="Pending", podIP=pod.ip, podIPs=[{"ip": pod.ip}], initContainerStatuses=[status])


def ended(code, run=1):
    return {"terminated": {"exitCode": code, "containerID": f"run{run}"}}


WAITING = {"waiting": {"reason": "CrashLoopBackOff"}}


def broken_pod(node, name="broken"):
    pod = node.new_pod(name, {STATUS: "{}"}, spec=injected_spec()).show_process()
    report(pod, WAITING, ended(126))
    return pod


def repairs(node, result="success"):
    return node.metrics().total(REPAIRS, result=result)


def test_repair_writes_the_rules_for_each_failure_and_leaves_other_pods_alone(idle_node):
    others = [idle_node.new_pod(f"other{index}", {STATUS: "{}"}, spec=injected_spec()).show_process()
              for index in range(3)]
    report(others[0], ended(0, run=2), ended(126))
    report(others[1], WAITING, ended(1))
    report(others[2], {"running": {}})
    pod = broken_pod(idle_node)
    idle_node.start_agent(*idle_node.host_flags(), REPAIR_REPAIR_PODS="true", REPAIR_DELETE_PODS="true")
    (event,) = wait_until(lambda: idle_node.events("RepairBrokenPod"), "the event")
    assert event["involvedObject"]["uid"] == pod.uid and captured_ports(pod) == (BOTH, BOTH)
    pod.exec("nft", "flush", "ruleset")
    report(pod, {"running": {}}, ended(126))
    report(pod, ended(126, run=2), ended(126))
    wait_until(lambda: repairs(idle_node) == 2, "the second repair")
    assert pod.rules() != "" and [other.rules() for other in others] == [""] * 3


def test_repair_tries_again_until_the_pod_has_a_process(idle_node):
    idle_node.start_agent(*idle_node.host_flags(), REPAIR_REPAIR_PODS="true")
    pod = idle_node.new_pod("broken", {STATUS: "{}"}, spec=injected_spec())
    report(pod, ended(126))
    wait_until(lambda: repairs(idle_node, "fail"), "a failure")
    pod.show_process()
    wait_until(lambda: repairs(idle_node), "the repair")


def test_deleting_spares_a_new_pod_of_that_name_and_judges_it_afresh(idle_node):
    first = broken_pod(idle_node)
    second = json.loads(json.dumps(first.manifest))
    second["metadata"]["uid"] = "second"
    idle_node.start_agent(REPAIR_DELETE_PODS="true", REPAIR_LABEL_SELECTORS="go=yes")
    with idle_node.store.locked():  # The agent sees the first, and its deletion meets the second.
        shown = idle_node.store.get(first.manifest)
        shown["metadata"]["labels"]["go"] = second["metadata"]["labels"]["go"] = "yes"
        idle_node.store._commit(shown)
        idle_node.store._commit(second, unseen=True)
    wait_until(lambda: repairs(idle_node, "skip"), "the deletion to be refused")
    assert idle_node.store.get(second)["metadata"]["uid"] == "second"
    report(first, WAITING, ended(126))
    (event,) = wait_until(lambda: idle_node.events("DeleteBrokenPod"), "the event")
    assert event["involvedObject"]["uid"] == "second" and repairs(idle_node) == 1
    with pytest.raises(FileNotFoundError):
        idle_node.store.get(second)


def test_deleting_spares_a_pod_that_has_changed_since_the_agent_saw_it(idle_node):
    store, pod = idle_node.store, broken_pod(idle_node)
    idle_node.start_agent(REPAIR_DELETE_PODS="true", REPAIR_LABEL_SELECTORS="go=yes")
    with store.locked():  # The agent sees it broken, and its deletion meets it recovered.
        shown = store.get(pod.manifest)
        shown["metadata"]["labels"]["go"] = "yes"
        store._commit(shown)
        shown["status"]["initContainerStatuses"][0]["state"] = ended(0, run=2)
        store._commit(shown, unseen=True)
    wait_until(lambda: repairs(idle_node, "skip") or repairs(idle_node), "the deletion")
    assert repairs(idle_node) == 0 and store.get(pod.manifest)
    report(pod, WAITING, ended(126))  # As if the change had been another: the same failure, in a newer version.
    wait_until(lambda: idle_node.events("DeleteBrokenPod"), "the event")


def test_a_failed_deletion_is_not_tried_again_on_a_pod_that_has_recovered(idle_node):
    store, pod = idle_node.store, broken_pod(idle_node)
    idle_node.start_agent(REPAIR_DELETE_PODS="true", REPAIR_LABEL_SELECTORS="go=yes")

    def show():
        store._commit(shown)
        for _ in range(5):  # Each answer is a turn of the agent's loop.
            time.sleep(0.1)
            idle_node.metrics()

    with store.locked():  # The deletion waits here while the pod recovers.
        shown = store.get(pod.manifest)
        shown["metadata"]["labels"]["go"] = "yes"
        show()
        shown["status"]["initContainerStatuses"][0]["state"] = ended(0, run=2)
        show()
        (store.root / "lock").unlink()
        (store.root / "lock").mkdir()
        wait_until(lambda: repairs(idle_node, "fail"), "the deletion to fail")
        (store.root / "lock").rmdir()
    wait_until(lambda: repairs(idle_node, "skip") or repairs(idle_node), "the next try")
    assert repairs(idle_node) == 0 and store.get(pod.manifest)


def test_the_variables_say_how_a_broken_pod_shows(idle_node):
    def failed(name, message="no rules\n", annotation="own/mark", container="check"):
        pod = idle_node.new_pod(name, {annotation: ""})
        ending = {"terminated": {"exitCode": 3, "message": message}}
        pod.set_status(phase="Pending", initContainerStatuses=[{"name": container, "state": ending}])
        return pod

    pods = [failed("a", message="other"), failed("b", annotation=STATUS), failed("c", container="istio-validation"),
            failed("spared"), failed("z")]
    idle_node.start_agent(REPAIR_LABEL_PODS="true", REPAIR_SIDECAR_ANNOTATION="own/mark",
                          REPAIR_INIT_CONTAINER_NAME="check", REPAIR_INIT_CONTAINER_EXIT_CODE="0",
                          REPAIR_INIT_CONTAINER_TERMINATION_MESSAGE="no rules",
                          REPAIR_FIELD_SELECTORS="metadata.name!=spared", REPAIR_BROKEN_POD_LABEL_KEY="broken",
                          REPAIR_BROKEN_POD_LABEL_VALUE="yes")
    wait_until(lambda: idle_node.events("LabelBrokenPod"), "the event")
    assert [idle_node.store.get(pod.manifest)["metadata"]["labels"].get("broken") for pod in pods] == [
        None, None, None, None, "yes"]


def test_labelling_happens_once(idle_node):
    pod = broken_pod(idle_node)
    idle_node.start_agent(REPAIR_LABEL_PODS="true")
    wait_until(lambda: idle_node.events("LabelBrokenPod"), "the event")
    assert idle_node.store.get(pod.manifest)["metadata"]["labels"]["cni.istio.io/uninitialized"] == "true"
    report(pod, WAITING, ended(126, run=2))
    wait_until(lambda: repairs(idle_node, "skip"), "the second failure to be skipped")
    assert repairs(idle_node) == 1 and pod.rules() == ""
