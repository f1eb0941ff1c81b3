"""The agent finds pods that the plugin never saw, mends rules, and takes pods over from Istio's agent."""

import shutil
import uuid

import pytest

from bare_node import REDIRECTION, Network, await_no_trace, is_captured, never_bypassed
from harness import wait_until
from manifests import OUTSIDE
from traffic import MIB, accept, assert_carries_both_ways, assert_talks

MIRROR = {"kubernetes.io/config.mirror": "8d2f6a90c4b1e3577a0b9c8d1e2f3a4b"}


def start_agent(node):
    node.start_agent("--audit-interval", "1", *node.host_flags())
    return node.connect_proxy()


@pytest.fixture
def node(idle_node):
    return idle_node


@pytest.fixture
def proxy(node):
    return start_agent(node)


def inodes(proxy):
    return [info[3] for info in proxy.pods.values()]


def count(node, reason):
    return node.metrics().total("lateen_agent_events_total", reason=reason)


def await_enrolled(node):
    wait_until(lambda: node.metrics().total("lateen_agent_pods", state="enrolled"), "the pod to be enrolled")


# Finding a pod's network


def test_eligible_pod_that_started_without_the_plugin_is_captured_and_reported(node, proxy):
    pod = node.new_pod("web").start_without_plugin()
    pod.await_annotation("enabled")
    assert is_captured(pod) and inodes(proxy) == [pod.inode] and count(node, "CapturedLate") == 1
    (event,) = wait_until(lambda: node.events("CapturedLate"), "an Event")
    assert (event["type"], event["involvedObject"]["uid"]) == ("Warning", pod.uid)
    assert pod.cni("DEL") == (0, None) and proxy.pods == {}


def test_older_pod_that_gains_the_label_is_no_cause_for_alarm(node):
    pod = node.new_pod("plain/web").start_without_plugin()
    start_agent(node)
    pod.set_mode("ambient")
    pod.await_annotation("enabled")
    assert is_captured(pod) and node.metrics().total("lateen_agent_events_total") == 0


def test_restart_without_its_files(node, proxy):
    kept, freed = (node.new_pod(name).show_process().start() for name in ("kept", "freed"))
    node.stop_agent()
    shutil.rmtree(node.run_dir)
    freed.set_mode("none")
    assert inodes(start_agent(node)) == [kept.inode]
    await_no_trace(freed)
    assert is_captured(kept) and node.metrics().total("lateen_agent_events_total") == 0


def test_oldest_process_that_has_the_address_wins(node, request):
    pod, neighbour = node.new_pod("web"), node.new_pod("neighbour", labels=OUTSIDE)
    nested = Network(*node.prefix, "unshare", "--net")
    request.addfinalizer(nested.destroy)
    for network in nested, node:
        network.ip_batch(f"address add {pod.ip}/32 dev lo")
    for started, network in enumerate([node, neighbour, pod, nested], 8):
        pod.show_process(network, started)
    pod.publish()
    proxy = start_agent(node)
    pod.await_annotation("enabled")
    assert inodes(proxy) == [pod.inode] and node.namespaces_held() == {pod.inode}
    assert neighbour.rules() == nested.rules() == "" and "redirect" not in node.rules()


@pytest.mark.parametrize("old_one", ["deleted", "abandoned", "gives its address"])
def test_network_that_is_replaced_without_the_plugin(node, proxy, old_one):
    pod = node.new_pod("web").show_process().start()
    again = node.new_network(pod.manifest)
    if old_one == "deleted":
        pod.cni("DEL")
    elif old_one == "gives its address":
        pod.ip_batch("link delete eth0")
        again.ip_batch(f"address add {pod.ip}/32 dev lo")
        again.ips, again.ip = pod.ips, pod.ip
    again.start_without_plugin()
    wait_until(lambda: count(node, "CapturedLate"), "the new network to be captured")
    assert inodes(proxy) == [again.inode] and node.namespaces_held() == {again.inode} and "redirect" in again.rules()


# Static pods


def test_static_pod_keeps_its_proxy_while_its_mirror_is_made_again(node, proxy):
    pod = node.new_pod("static", annotations=MIRROR.copy()).show_process().start()
    served = proxy.pods.copy()
    node.store.delete(pod.manifest)
    wait_until(lambda: node.metrics().total("nodeagent_reconcile_events_total", type="delete"), "the deletion")
    assert node.connect_proxy().pods == served and pod.ip in node.rules()
    pod.manifest["metadata"]["uid"] = str(uuid.uuid4())
    node.store.put(pod.manifest)
    pod.await_annotation("enabled")
    assert proxy.pods == served


@pytest.mark.parametrize("end", ["del", "link"])
def test_static_pod_with_no_mirror_goes_with_its_network(node, proxy, end):
    pod = node.new_pod("static", annotations=MIRROR.copy()).start_without_plugin()
    pod.await_annotation("enabled")
    node.store.delete(pod.manifest)
    pod.cni("DEL") if end == "del" else pod.ip_batch("link delete eth0")
    wait_until(lambda: not proxy.pods and not node.metrics().total("lateen_agent_pods"), "the pod to go")


# The audit


def test_what_vanishes_from_a_pod_comes_back(node, proxy):
    def state(pod):
        return pod.exec("sh", "-c", "nft list ruleset; for v in -4 -6; do ip $v rule; ip $v route show table all; done"
                        " | grep -Ew '(lookup|table) 100'").stdout

    damages = ["nft flush ruleset", "nft flush chain inet lateen outbound",
               "nft insert rule inet lateen inbound accept", "nft 'add table inet lateen { flags dormant; }'",
               "ip rule delete priority 32764", "ip -6 route flush table 100"]
    pods = [node.new_pod(f"pod{i}").show_process().start() for i in range(len(damages))]
    whole = state(pods[0])
    for pod, damage in zip(pods, damages):
        pod.exec("sh", "-c", damage)
    wait_until(lambda: count(node, "RulesRestored") == len(pods), "each pod to be mended")
    assert [state(pod) for pod in pods] == [whole] * len(pods)
    wait_until(lambda: len(node.events("RulesRestored")) == len(pods), "an Event for each")


def test_what_vanishes_from_the_node_comes_back_and_others_rules_do_not_matter(node, proxy):
    pod = node.new_pod("web").show_process().start()
    whole = node.rules()
    pod.exec("nft", "add table inet own; add chain inet own c; add rule inet own c counter")
    for number, damage in enumerate(["flush ruleset", "flush set inet lateen_node pods_v4"], 1):
        node.exec("nft", damage)
        wait_until(lambda: node.rules() == whole, "the node's table")
        assert count(node, "RulesRestored") == number
    assert {event["involvedObject"]["kind"] for event in node.events("RulesRestored")} == {"Node"}


# Istio's rules

BYSTANDERS = """*nat
:EARLY -
:LATE -
-A OUTPUT -p udp --dport 9
-A OUTPUT -j LATE
-A LATE -j EARLY
-A EARLY -p tcp --dport 9 -j RETURN
COMMIT
"""
ISTIO_IPTABLES = """*mangle
:ISTIO_PRERT -
:ISTIO_OUTPUT -
-I PREROUTING -j ISTIO_PRERT
-I OUTPUT -j ISTIO_OUTPUT
-A ISTIO_PRERT -m mark --mark 1337/4095 -j CONNMARK --set-xmark 273/4095
-A ISTIO_OUTPUT -m connmark --mark 273/4095 -j CONNMARK --restore-mark
COMMIT
*nat
:ISTIO_PRERT -
:ISTIO_OUTPUT -
-I PREROUTING -j ISTIO_PRERT
-I OUTPUT -j ISTIO_OUTPUT
-A OUTPUT -p sctp -j ISTIO_OUTPUT
-A ISTIO_OUTPUT -o lo -j ACCEPT
-A ISTIO_OUTPUT -p tcp -m mark ! --mark 1337/4095 -j REDIRECT --to-ports 15001
COMMIT
"""
ISTIO_NFTABLES = """
table inet istio-ambient-mangle {
  chain prerouting { type filter hook prerouting priority -150; meta mark 1337 ct mark set 273; }
  chain output { type route hook output priority -150; ct mark 273 meta mark set ct mark; }
}
table inet istio-ambient-nat {
  chain output { type nat hook output priority -100; oif != lo meta mark != 1337 meta l4proto tcp redirect to 15001; }
}
"""


def iptables(pod, kind, rules=None):
    """Adds `rules` for both families, and returns all that there are."""
    shown = ""
    for family in "iptables", "ip6tables":
        if rules:
            pod.exec(f"{family}-{kind}-restore", "--noflush", input=rules)
        shown += "".join(pod.exec(f"{family}-{kind}", "-S", "-t", table).stdout for table in ("nat", "mangle"))
    return shown


@pytest.mark.parametrize("kind", ["legacy", "nft", "native"])
def test_pod_is_taken_over_from_istio_with_its_connections(node, kind, monkeypatch, tmp_path):
    monkeypatch.setenv("XTABLES_LOCKFILE", str(tmp_path / "lock"))
    pod = node.new_pod("web", annotations={REDIRECTION: "enabled"}).start_without_plugin()
    if kind == "native":
        pod.exec("nft", "-f", "-", input=ISTIO_NFTABLES)
    else:
        others = iptables(pod, kind, BYSTANDERS)
        iptables(pod, kind, ISTIO_IPTABLES)
    pod.ip_batch("rule add fwmark 0x111/0xfff table 100 priority 32764", "route add local default dev lo table 100")
    with pod.proxy_listener(15001) as listener:
        older = [(pod.connect("10.77.0.1", 80), accept(listener)), pod.deliver_from("10.77.0.1")]
    with never_bypassed(pod):
        start_agent(node)
        await_enrolled(node)
    assert "istio" not in pod.rules().lower() and is_captured(pod) and count(node, "CapturedLate") == 0
    assert kind == "native" or iptables(pod, kind) == others
    node.stop_agent()
    start_agent(node)
    await_enrolled(node)
    for ends in older:
        assert_carries_both_ways(*ends, MIB)


def test_sidecar_keeps_its_own_rules(node):
    annotations = {REDIRECTION: "enabled", "sidecar.istio.io/status": "{}"}
    pod = node.new_pod("web", annotations=annotations).start_without_plugin()
    rules = iptables(pod, "nft", "*nat\n:ISTIO_OUTPUT -\n-A OUTPUT -j ISTIO_OUTPUT\nCOMMIT\n")
    start_agent(node)
    pod.await_annotation(None)
    assert iptables(pod, "nft") == rules


def test_yield_leaves_istio_the_pods_that_it_has_taken(node, proxy):
    taken, waiting = (node.new_pod(name).show_process().start() for name in ("taken", "waiting"))
    older = taken.deliver_from(waiting.ip)
    node.stop_agent()
    taken.exec("nft", "-f", "-", input=ISTIO_NFTABLES)
    result = node.run_on_node(node.copy_plugin(), "yield", pods=[taken, waiting])
    assert result.returncode == 1 and "yet to take over 1 more" in result.stderr
    assert is_captured(taken) and is_captured(waiting) and "lateen_node" in node.rules()
    waiting.exec("nft", "-f", "-", input=ISTIO_NFTABLES)
    assert node.run_on_node(node.copy_plugin(), "yield", pods=[taken, waiting]).returncode == 0 and node.rules() == ""
    taken.exec("nft", "delete table inet istio-ambient-nat")
    assert not is_captured(taken)
    assert_talks(*older)
