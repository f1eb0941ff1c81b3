"""What the agent's rules do to traffic, on a bare node with a real kernel."""

import contextlib
import socket
from socket import AF_INET, AF_INET6, SOCK_DGRAM

import pytest

from bare_node import PROBE_SOURCES, await_no_trace, is_captured
from harness import wait_until
from manifests import OUTSIDE
from traffic import accept, assert_talks, port_of

both_families = pytest.mark.parametrize("family", [AF_INET, AF_INET6], ids=["IPv4", "IPv6"])


@both_families
def test_what_is_redirected(node, pod, stranger, family):
    ports = {port: pod.proxy_listener(port) for port in (15001, 15006, 15008, 15053)}
    ports[80] = pod.listen(80, "::")
    localhost = "127.0.0.1" if family == AF_INET else "::1"
    here, there = pod.ips[family], stranger.ips[family]
    for client, ip, port, expected in [
        (stranger, here, 80, 15006), (stranger, here, 15008, 15008), (pod, there, 80, 15001), (pod, there, 53, 15053),
        (pod, here, 80, 80), (pod, localhost, 80, 80),
    ]:
        client.connect(ip, port)
        assert port_of(accept(*ports.values())) == expected, (ip, port)
    listener = stranger.listen(80, there)
    pod.proxy_socket(family).connect((there, 80))
    accept(listener)


@both_families
def test_only_dns_is_captured_of_udp(pod, stranger, family):
    here, there = "127.0.0.1" if family == AF_INET else "::1", stranger.ips[family]
    resolver = pod.proxy_socket(family, SOCK_DGRAM)
    server, other = stranger.open_socket(family, SOCK_DGRAM), stranger.open_socket(family, SOCK_DGRAM)
    for sock, address in (resolver, (here, 15053)), (server, (there, 53)), (other, (there, 54)):
        sock.bind(address)
    client = pod.open_socket(family, SOCK_DGRAM)
    for port, receiver in (54, other), (53, resolver):
        client.sendto(b"query", (there, port))
        receiver.sendto(b"answer", receiver.recvfrom(64)[1])
        assert client.recvfrom(64)[1][:2] == (there, port)
    # The proxy's query may come from the port that the application has just used.
    upstream, port = pod.proxy_socket(family, SOCK_DGRAM), port_of(client)
    client.close()
    upstream.bind(("", port))
    upstream.sendto(b"query", (there, 53))
    server.sendto(b"answer", server.recvfrom(64)[1])
    assert upstream.recv(64) == b"answer"


@both_families
def test_proxy_can_deliver_from_the_very_address_and_port_of_its_client(pod, stranger, family):
    inbound, application = pod.proxy_listener(15006), pod.listen(80, pod.ips[family])
    client = stranger.connect(pod.ips[family], 80)
    captured, delivery = accept(inbound), pod.proxy_socket(family)
    delivery.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
    delivery.bind(client.getsockname())
    delivery.connect((pod.ips[family], 80))
    delivered = accept(application)
    assert delivered.getpeername() == client.getsockname()
    assert_talks(delivery, delivered)
    assert_talks(client, captured)


@pytest.mark.parametrize("direction", ["inbound", "outbound"])
def test_stale_conntrack_entry_is_no_way_around_capture(node, proxy, stranger, direction):
    pod = node.new_pod("plain/web").start()
    pod.exec("nft", "add table inet other; add chain inet other c { type filter hook input priority 0; };"
                    "add rule inet other c ct state new counter")
    client, server = (stranger, pod) if direction == "inbound" else (pod, stranger)
    listener = server.listen(80)
    ends = client.connect(server.ip, 80), accept(listener)
    source = ends[0].getsockname()
    for end in ends:
        end.setsockopt(socket.SOL_TCP, 19, 1)  # TCP_REPAIR: it closes with no packet, which leaves the entry.
        end.close()
    pod.set_mode("ambient")
    pod.await_annotation("enabled")
    waiting = pod.proxy_listener(15006 if direction == "inbound" else 15001)
    again = client.open_socket()
    again.bind(source)
    with contextlib.suppress(ConnectionRefusedError):
        again.connect((server.ip, 80))
        assert port_of(accept(listener, waiting)) != 80


@both_families
def test_probes_from_the_node_skip_the_proxy(node, pod, family):
    listeners = pod.listen(80, "::"), pod.proxy_listener(15006)
    probe, probed = node.connect(pod.ips[family], 80), accept(*listeners)
    assert (port_of(probed), probed.getpeername()[0].removeprefix("::ffff:")) == (80, PROBE_SOURCES[family])
    assert_talks(probe, probed)


def test_other_users_of_the_node_are_not_probes(idle_node):
    idle_node.start_agent("--kubelet-uid", "1")
    idle_node.connect_proxy()
    pod = idle_node.new_pod("web").start()
    listeners = pod.listen(80), pod.proxy_listener(15006)
    idle_node.connect(pod.ip, 80)
    assert port_of(accept(*listeners)) == 15006


def test_a_starting_pod_leaves_the_rules_of_the_node_in_place_unless_they_are_damaged(node, proxy, pod):
    def chain():
        return node.exec("nft", "--handle", "list", "chain", "inet", "lateen_node", "probes").stdout

    before = chain()
    second = node.new_pod("second").start()
    assert chain() == before
    node.exec("nft", "flush set inet lateen_node pods_v4")
    third = node.new_pod("third").start()
    rules = node.rules()
    assert all(ip in rules for each in (pod, second, third) for ip in each.ips.values())


def test_address_that_passes_to_another_pod_stays_open_to_probes(node, proxy, pod):
    heir = node.new_pod("heir")
    heir.ip_batch(f"address add {pod.ip}/32 dev lo")
    heir.ips[AF_INET] = pod.ip
    heir.start()
    node.store.delete(pod.manifest)
    wait_until(lambda: pod.ips[AF_INET6] not in node.rules(), "the first pod to leave the node's rules")
    assert pod.ip in node.rules()


@pytest.mark.parametrize("annotation, value, inbound, dns", [
    ("ambient.istio.io/bypass-inbound-capture", "true", 80, 15053),
    ("ambient.istio.io/dns-capture", "false", 15006, 15001),
    ("istio.io/reroute-virtual-interfaces", 'bad"name, eth0', 15001, 15053),
])
def test_annotations_change_the_rules_of_a_running_pod(node, pod, stranger, annotation, value, inbound, dns):
    listeners = [pod.listen(80), *(pod.proxy_listener(port) for port in (15001, 15006, 15053))]
    before = pod.rules()
    node.store.change(pod.manifest, lambda it: it["metadata"]["annotations"].update({annotation: value}))
    wait_until(lambda: pod.rules() != before, "new rules")
    stranger.connect(pod.ip, 80)
    assert port_of(accept(*listeners)) == inbound
    pod.connect(stranger.ip, 53)
    assert port_of(accept(*listeners)) == dns


EXCLUDE = "traffic.sidecar.istio.io/exclude"


@both_families
def test_excluded_ports_and_ranges_skip_the_proxy(node, proxy, stranger, family):
    near = node.new_pod("near", labels=OUTSIDE).start()
    pod = node.new_pod("web", annotations={
        EXCLUDE + "InboundPorts": "81, 82", EXCLUDE + "OutboundPorts": "83",
        EXCLUDE + "OutboundIPRanges": f"{near.ip}/24,{near.ip},{near.ips[AF_INET6]}/64"}).start()
    listeners = [*(pod.proxy_listener(port) for port in (15001, 15006, 15053)),
                 *(host.listen(port, "::") for host in (pod, stranger, near) for port in (82, 83))]
    for client, server, port, expected in [
        (stranger, pod, 82, 82), (stranger, pod, 83, 15006), (near, pod, 83, 15006),
        (pod, stranger, 83, 83), (pod, stranger, 82, 15001), (pod, near, 82, 82), (pod, near, 53, 15053),
    ]:
        ends = client.connect(server.ips[family], port), accept(*listeners)
        assert port_of(ends[1]) == expected, (client.ip, server.ip, port)
        assert_talks(*ends)


def test_excluding_port_53_covers_udp(node, proxy, stranger):
    pod = node.new_pod("web", annotations={EXCLUDE + "OutboundPorts": "53"}).start()
    server = stranger.open_socket(AF_INET, SOCK_DGRAM)
    server.bind(("", 53))
    pod.open_socket(AF_INET, SOCK_DGRAM).sendto(b"query", (stranger.ip, 53))
    assert server.recv(64) == b"query"


def test_mistaken_annotation_is_reported_and_frees_nothing(node, proxy):
    annotations = {EXCLUDE + "OutboundIPRanges": "*"}
    node.new_pod("plain/other", annotations=annotations.copy()).start()
    assert is_captured(node.new_pod("web", annotations=annotations).start())
    (event,) = wait_until(lambda: node.events("BadAnnotation"), "an Event")
    assert event["involvedObject"]["name"] == "web" and '"*" is not an address' in event["message"]
    assert node.metrics().total("lateen_agent_events_total") == 1


def test_inbound_bypass_keeps_the_way_back_to_the_proxy(node, proxy, stranger):
    pod = node.new_pod("web", annotations={"ambient.istio.io/bypass-inbound-capture": "true"}).start()
    assert_talks(*pod.deliver_from(stranger.ip))


@pytest.mark.parametrize("change", [
    lambda pod: pod["spec"].update(hostNetwork=True),
    lambda pod: pod["metadata"]["annotations"].update({"sidecar.istio.io/status": "{}"}),
], ids=["host network", "sidecar"])
def test_pod_that_cannot_be_ambient_is_never_enrolled(node, proxy, change):
    pod = node.new_pod("web")
    node.store.change(pod.manifest, change)
    node.new_pod("witness").start()
    await_no_trace(pod.start())
    assert pod.annotation() is None and pod.uid not in proxy.pods


def test_pod_with_ipv6_disabled(node, proxy):
    pod = node.new_pod("web")
    pod.exec("sh", "-c", "echo 1 > /proc/sys/net/ipv6/conf/all/disable_ipv6")
    assert is_captured(pod.start())
    pod.set_mode("none")
    await_no_trace(pod)


def test_with_ambient_ipv6_off_it_is_left_alone(idle_node):
    idle_node.start_agent(AMBIENT_IPV6="false")
    idle_node.connect_proxy()
    pod, stranger = (idle_node.new_pod(name).start() for name in ("web", "plain/stranger"))
    for client, server in (pod, stranger), (stranger, pod):
        listener = server.listen(80, "::")
        assert_talks(client.connect(server.ips[AF_INET6], 80), accept(listener))
    assert is_captured(pod)


def test_a_packet_for_a_loopback_address_does_not_reach_the_proxy(node, pod):
    node.exec("sh", "-c", "echo 1 > /proc/sys/net/ipv4/conf/all/route_localnet")
    node.ip_batch(f"route add 127.0.0.9 via {pod.ip} table local")
    with pod.proxy_listener(15006), node.open_socket() as caller, pytest.raises(TimeoutError):
        caller.settimeout(1)
        caller.connect(("127.0.0.9", 80))
