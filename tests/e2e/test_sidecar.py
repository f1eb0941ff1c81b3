"""`lateen proxy sidecar`, unprivileged, behind the rules that the plugin gives it."""

import json
import signal
import socket
import time

import dns.message
import pytest

from harness import PATIENCE, lateen, wait_until
from manifests import OUTSIDE, from_accounts, peer_authentication, policy, service, service_entry
from sidecar_node import MODE, TRAFFIC, metrics_of, run_as, spawn_as
from traffic import accept, assert_carries_both_ways, assert_refused, assert_reset, assert_talks, connected_pair

V4, V6 = socket.AF_INET, socket.AF_INET6


def pair(sidecars, **options):
    server = sidecars.running_pod()
    client = sidecars.running_pod(account="client", **options)
    sidecars.await_knowledge(server, client.ip)
    return client, server


def opened(pod, **labels):
    return metrics_of(pod).total("istio_tcp_connections_opened_total", **labels)


@pytest.mark.parametrize("family, source", [(V4, "127.0.0.6"), (V6, "::6")])
def test_sidecars_talk_over_mutual_tls(sidecars, family, source):
    client, server = pair(sidecars)
    listener = server.listen(80, server.ips[family])
    near, far = client.connect(server.ips[family], 80), accept(listener)
    assert far.getpeername()[0] == source
    assert_carries_both_ways(near, far, 1 << 20)
    assert opened(server, connection_security_policy="mutual_tls",
                  source_principal="spiffe://cluster.local/ns/default/sa/client") == 1
    status = open(f"/proc/{server.sidecar.pid}/status").read()
    assert "CapEff:\t0000000000000000" in status and "Seccomp:\t2" in status


def test_the_control_plane_reports_a_sidecar_under_the_name_that_status_looks_for(sidecars):
    name = f"{sidecars.running_pod().name}.default"
    wait_until(lambda: any(each["name"] == name and each["synced"]
                           for each in json.loads(sidecars.http(15114, "/debug/sync")[1])["proxies"]), "its entry")


def test_policy_holds_for_new_and_open_connections(sidecars):
    client, server = pair(sidecars)
    stranger = sidecars.new_pod("stranger", labels=OUTSIDE).start()
    plain, tunnelled = connected_pair(stranger, server), connected_pair(client, server)
    sidecars.apply(peer_authentication("strict", "STRICT"))
    assert_reset(plain[0])
    assert_refused(stranger, server.ip, 80)
    assert_talks(*tunnelled)
    sidecars.apply(policy("others", from_accounts("default/other"), app=server.name))
    assert_reset(tunnelled[0])


def test_a_pod_reaches_itself_by_address_and_by_service(sidecars):
    pod = sidecars.running_pod()
    own = service("own", 80, 8080, app=pod.name)
    own["spec"]["clusterIP"] = "10.96.0.9"
    pod.set_status(phase="Running", podIP=pod.ip, conditions=[{"type": "Ready", "status": "True"}])
    sidecars.apply(own)
    sidecars.await_knowledge(pod, "10.96.0.9", '"Healthy"')
    listener = pod.listen(8080)
    for address in "127.0.0.1", pod.ip:
        assert_talks(pod.connect(address, 8080), accept(listener))
    assert opened(pod) == 0
    assert_talks(pod.connect("10.96.0.9", 80), accept(listener))
    assert opened(pod, reporter="destination", connection_security_policy="mutual_tls") == 1


def test_in_tproxy_mode_the_application_sees_the_client(sidecars):
    server = sidecars.new_injected_pod({MODE: "TPROXY"}, {"ISTIO_META_INTERCEPTION_MODE": "TPROXY"},
                                       securityContext={"runAsUser": 0, "runAsGroup": 1337}).start()
    assert run_as(server, "capture", "--validate")[1] == 0
    sidecars.start_sidecar(server, uid=0)
    client = sidecars.running_pod()
    sidecars.await_knowledge(server, client.ip)
    for one, other, seen in (client, server, client.ip), (server, client, "127.0.0.6"):
        near, far = connected_pair(one, other)
        assert_talks(near, far)
        assert far.getpeername()[0] == seen and opened(other, connection_security_policy="mutual_tls") > 0


def test_dns_is_captured_on_request(sidecars):
    pod = sidecars.running_pod(variables={"ISTIO_META_DNS_CAPTURE": "true"})
    sidecars.apply(service_entry("db", "db.example.com", 80, addresses=["240.1.1.1"], resolution="STATIC"))
    sidecars.await_knowledge(pod, "db.example.com")
    sock = pod.open_socket(V4, socket.SOCK_DGRAM)
    sock.sendto(dns.message.make_query("db.example.com", "A").to_wire(), (pod.gateway, 53))
    assert "240.1.1.1" in dns.message.from_wire(sock.recv(512)).to_text()


def test_on_demand_learns_what_it_uses_and_refuses_what_gets_no_answer(sidecars):
    other = sidecars.running_pod()
    client, server = pair(sidecars, variables={"XDS_ON_DEMAND": "true"})
    assert_talks(*connected_pair(client, server))
    assert opened(server, connection_security_policy="mutual_tls") == 1
    sidecars.control.send_signal(signal.SIGSTOP)
    try:
        other.listen(80)
        assert_refused(client, other.ip, 80)
    finally:
        sidecars.control.send_signal(signal.SIGCONT)
    assert opened(other) == 0


def test_it_is_ready_only_with_its_certificate_and_the_hook_waits_for_that(sidecars):
    pod = sidecars.new_injected_pod()
    assert pod.cni("ADD")[0] == 0
    with spawn_as(pod, "proxy", "wait") as waiting:
        sidecars.start_sidecar(pod, ready=False)
        wait_until(lambda: "description of this pod" in pod.http(15021, "/healthz/ready")[1], "the reason")
        assert waiting.poll() is None
        pod.publish()
        assert waiting.wait(PATIENCE) == 0
    assert '"Available"' in pod.http(15000, "/config_dump")[1]


def test_a_classic_sidecar_serves_its_application_after_sigterm(sidecars):
    client, server = pair(sidecars, variables={"CONNECTION_TERMINATION_DEADLINE": "3s"})
    client.sidecar.terminate()
    wait_until(lambda: client.http(15021, "/healthz/ready")[0] == 500, "it to be unready")
    time.sleep(0.2)
    near, _ = ends = connected_pair(client, server)
    assert_talks(*ends)
    assert client.sidecar.wait(PATIENCE) == 0
    assert_reset(near)


def test_a_native_sidecar_serves_on_after_its_hook_and_ends_with_its_last_connection(sidecars):
    client, server = pair(sidecars, variables={"CONNECTION_TERMINATION_DEADLINE": "1h"})
    assert run_as(client, "proxy", "drain") == ("", 0)
    ends = connected_pair(client, server)
    client.sidecar.terminate()
    assert_talks(*ends)
    for end in ends:
        end.close()
    assert client.sidecar.wait(PATIENCE) == 0


def test_only_the_pod_itself_can_stop_its_sidecar(sidecars):
    client, server = pair(sidecars)
    for caller in client, sidecars:  # The first comes through a tunnel, and so from a loopback address.
        for path in "/drain", "/quitquitquit":
            assert caller.http(15020, path, "POST", server.ip)[0] == 403
    assert server.http(15020, "/quitquitquit", "POST")[0] == 200
    assert server.sidecar.wait(PATIENCE) == 0


def test_nobody_else_can_use_its_identity_whatever_is_excluded(sidecars):
    pod = sidecars.running_pod({TRAFFIC + "includeInboundPorts": ""})
    for port in 15001, 15006:
        with pytest.raises(ConnectionRefusedError):
            sidecars.connect(pod.ip, port)


def test_a_packet_for_a_loopback_address_is_not_delivered_there(sidecars):
    pod = sidecars.running_pod()
    private = pod.listen(80, "127.0.0.9")
    sidecars.exec("sh", "-c", "echo 1 > /proc/sys/net/ipv4/conf/all/route_localnet")
    sidecars.ip_batch(f"route add 127.0.0.9 via {pod.ip} table local")
    try:
        (caller := sidecars.open_socket(V4, socket.SOCK_STREAM)).settimeout(1)
        with pytest.raises(TimeoutError):
            caller.connect(("127.0.0.9", 80))
    finally:
        sidecars.ip_batch("route delete 127.0.0.9 table local")
        sidecars.exec("sh", "-c", "echo 0 > /proc/sys/net/ipv4/conf/all/route_localnet")
    assert_talks(pod.connect("127.0.0.9", 80), accept(private))


def test_the_status_port_is_where_the_probes_go_whatever_the_stats_port(sidecars):
    pod = sidecars.running_pod(variables={"PROXY_CONFIG": '{"statsPort": 15099}'})
    assert pod.http(15020, "/healthz/ready")[0] == 200


@pytest.mark.parametrize("arguments, variables, cause", [
    (["sidecar", "--admin-address=:15000"], {}, "admin port must be on localhost"),
    (["gateway"], {"XDS_ON_DEMAND": "true"}, "a gateway needs every service's name"),
])
def test_what_a_role_cannot_serve_is_refused(arguments, variables, cause):
    result = lateen("proxy", *arguments, check=False, env={"PROXY_WORKLOAD_INFO": "a/b/c", **variables})
    assert result.returncode == 2 and cause in result.stderr


@pytest.mark.parametrize("variables, cause", [
    ({"POD_NAME": ""}, "needs POD_NAMESPACE, POD_NAME and SERVICE_ACCOUNT"),
    ({"PROXY_WORKLOAD_INFO": "a/b"}, "PROXY_WORKLOAD_INFO=NAMESPACE/NAME/ACCOUNT"),
    ({"ISTIO_KUBE_APP_PROBERS": "["}, "ISTIO_KUBE_APP_PROBERS: "),
    ({"ISTIO_KUBE_APP_PROBERS": '{"/p": {"httpGet": {"port": "web"}}}'}, "/p: expected httpGet"),
    ({"ISTIO_PROMETHEUS_ANNOTATIONS": '{"port": "15020"}'}, "not a port of the application"),
    ({"XDS_ON_DEMAND": "true", "ISTIO_META_DNS_CAPTURE": "true"}, "DNS needs every service's name"),
])
def test_a_bad_setting_is_named(variables, cause):
    result = lateen("proxy", "sidecar", check=False,
                    env={"POD_NAMESPACE": "a", "POD_NAME": "b", "SERVICE_ACCOUNT": "c", **variables})
    assert result.returncode == 2 and cause in result.stderr
