"""The proxy as an operator meets it: its command line, its ports, and what restarts cost."""

import base64
import json
import os
import signal

import pytest
from cryptography import x509

from harness import LATEEN, stopped, wait_until
from manifests import pod, policy, service, to_ports
from traffic import accept, assert_refused, assert_reset, assert_talks, connected_pair, port_of

SHOP = [pod("client", "node1"), pod("server", "node2"), service("server", 80),
        policy("deny", to_ports(1), action="DENY")]
QUEUED = 800


@pytest.fixture(scope="module")
def mesh(module_sandbox):
    module_sandbox.up(*SHOP)
    return module_sandbox


def test_the_admin_port_serves_only_loopback_wherever_it_listens(sandbox, tmp_path):
    (program := tmp_path / "proxy").write_text(
        f'#!/bin/sh\nprintf %s "$INSTANCE_IP" >"$0.ip"\nexec "{LATEEN}" "$@" --admin-address :15000\n')
    program.chmod(0o755)
    sandbox.up(pod("client", "node1"), nodes=1, proxy=program)
    node, pod_ip = sandbox.node("node1"), (tmp_path / "proxy.ip").read_text()
    assert node.http(15000, "/config_dump")[0] == 200  # Forwarded to the pod's loopback.
    assert node.http(15000, "/config_dump", host=pod_ip)[0] == 403


def has_exited(pid):
    try:
        with open(f"/proc/{pid}/stat") as stat:
            return stat.read().rpartition(") ")[2].startswith("Z")
    except (FileNotFoundError, ProcessLookupError):
        return True


@pytest.mark.parametrize("arguments, variables, message", [
    (["router"], {}, 'unexpected argument "router"'),
    (["--xds-address", "istiod"], {}, "--xds-address=istiod: expected HOST:PORT"),
    (["--admin-address", "nowhere"], {}, "the admin address"),
    (["ztunnel"], {"SECRET_TTL": "1 day"}, "SECRET_TTL=1 day: expected a duration"),
    (["ztunnel"], {"CRL_PATH": "/etc/passwd"}, "CRL_PATH: /etc/passwd: expected certificate revocation lists"),
    (["ztunnel"], {"CRL_PATH": "/etc"}, "CRL_PATH: read /etc"),
    (["ztunnel"], {"FAKE_CA": "true"}, "FAKE_CA is not supported"),
])
def test_bad_settings_end_the_process(mesh, arguments, variables, message):
    result = mesh.exec("client", "env", *[f"{name}={value}" for name, value in variables.items()], LATEEN, "proxy",
                       *arguments, check=False)
    assert result.returncode == 2 and message in result.stderr


def test_config_dump_shows_the_mesh_and_no_secret(mesh):
    server = mesh.pod("server")
    assert_talks(*connected_pair(mesh.pod("client"), server))
    status, text = mesh.node("node2").http(15000, "/config_dump")
    dump = json.loads(text)
    assert status == 200 and "PRIVATE" not in text and "Bearer" not in text
    assert {"client", "server"} <= {workload["name"] for workload in dump["workloads"]}
    assert "server.default.svc.cluster.local" in [entry["hostname"] for entry in dump["services"]]
    assert "deny" in [entry["name"] for entry in dump["policies"]]
    assert [(entry["state"], entry["info"]) for entry in dump["workloadState"].values()] == [
        ("Up", {"name": "server", "namespace": "default", "serviceAccount": "server"})]
    assert dump["config"]["localNode"] == "node2"

    (entry,) = dump["certificates"]
    shown = entry["certChain"][0]
    leaf = x509.load_pem_x509_certificate(base64.b64decode(shown["pem"]))
    assert (entry["identity"], shown["serialNumber"]) == (server.identity, str(leaf.serial_number))
    assert shown["expirationTime"] == f"{leaf.not_valid_after.isoformat()}Z"


def test_the_log_filter_can_be_changed_and_restored(mesh):
    def logging(query, method="POST"):
        return mesh.node("node1").http(15000, f"/logging{query}", method)

    original = logging("")
    assert logging("?level=xds=debug") == (200, "current log level is xds=debug,info\n")
    assert logging("?level=loud&reset")[0] == 400
    assert logging("?level=dns:trace") == (200, "current log level is xds=debug,dns=trace,info\n")
    assert logging("?reset") == original
    assert logging("", "GET")[0] == 405

    level, note = logging("?level=ztunnel::inpod::statemanager=trace,h2=off")[1].splitlines()
    assert level == "current log level is pods=trace,zds=trace,h2=off,info"
    assert note.startswith('the log scope "h2" matches nothing; the proxy has: access ')
    level, = logging("?reset&level=ztunnel::xds=debug,ztunnel=warn")[1].splitlines()
    assert "xds=debug," in level and "dns=warn," in level and "access" not in level
    assert logging("?reset&level=ztunnel::dns::server") == (200, "current log level is dns=trace,info\n")
    assert logging("?reset") == original


def test_each_port_serves_only_its_own_routes(mesh):
    node = mesh.node("node1")
    assert node.http(15021, "/healthz/ready") == (200, "ready\n")
    assert node.http(15020, "/stats/prometheus")[1].endswith("\n# EOF\n")
    assert node.http(15000, "/quitquitquit")[0] == 405
    for port in 15020, 15021:
        assert node.http(port, "/config_dump")[0] == node.http(port, "/quitquitquit", "POST")[0] == 404


@pytest.mark.parametrize("route", ["profile", "heap"])
def test_a_request_for_a_profile_gets_an_explanation(mesh, route):
    status, text = mesh.node("node1").http(15000, f"/debug/pprof/{route}")
    assert status == 501 and "perf" in text


def test_metrics_describe_the_process_and_its_feeds(mesh):
    metrics = mesh.metrics("node1")
    assert metrics.total("istio_build", component="ztunnel") == metrics.total("lateen_xds_connected") == 1
    assert metrics.total("workload_manager_active_proxy_count") == 1
    assert 0 < metrics.total("process_open_fds") < metrics.total("process_max_fds")
    for name in "process_resident_memory_bytes", "process_cpu_seconds_total", "istio_xds_message_bytes_total":
        assert metrics.total(name) > 0


@pytest.mark.parametrize("role", ["control", "agent"])
def test_restarting_another_role_costs_no_connection(mesh, role):
    client, server = mesh.pod("client"), mesh.pod("server")
    pair = connected_pair(client, server)
    mesh.restart(role)
    assert_talks(*pair)
    assert_talks(*connected_pair(client, server))
    wait_until(lambda: mesh.node("node2").http(15021, "/healthz/ready")[0] == 200, "readiness")
    assert mesh.metrics("node2").total("workload_manager_proxies_stopped_total") == 0

    server.listen(81)
    mesh.apply(later := policy("later", to_ports(81), action="DENY"))
    assert_refused(client, server.ip, 81)
    assert_talks(*pair)
    mesh.delete(later)


def test_a_drain_lasts_as_long_as_its_connections(sandbox):
    sandbox.env["CONNECTION_TERMINATION_DEADLINE"] = "1h"
    sandbox.up(*SHOP)
    client, server = sandbox.pod("client"), sandbox.pod("server")
    pair, other_pair = connected_pair(client, server), connected_pair(client, server, port=81)
    pid, node = sandbox.pid("proxy", "node2"), sandbox.node("node2")
    assert node.http(15000, "/quitquitquit", "POST") == (200, "shutdown now\n")
    os.kill(pid, signal.SIGTERM)  # As the kubelet does after a preStop hook.
    for route in "/healthz/ready", "/healthz/serving":
        assert node.http(15021, route) == (500, "not ready, pending: shutdown\n")
    sandbox.apply(policy("later", to_ports(81), action="DENY"))
    assert_reset(other_pair[0])
    assert_talks(*pair)
    for end in pair:
        end.close()
    wait_until(lambda: has_exited(pid), "the proxy to exit")


def test_a_drain_serves_the_connections_that_were_queued_when_it_began(sandbox):
    sandbox.env["CONNECTION_TERMINATION_DEADLINE"] = "1h"
    sandbox.up(*SHOP)
    client, server = sandbox.pod("client"), sandbox.pod("server")
    assert_talks(*connected_pair(client, server))
    with server.listen(0) as listener:
        listener.listen(QUEUED)
        with stopped(pid := sandbox.pid("proxy", "node1")):
            queued = [client.connect(server.ip, port_of(listener)) for _ in range(QUEUED)]
            os.kill(pid, signal.SIGTERM)
        for end in queued:
            end.sendall(b"?")
        for _ in queued:
            with accept(listener) as end:
                assert end.recv(1) == b"?"


def test_a_drain_ends_at_its_deadline(sandbox):
    sandbox.env["CONNECTION_TERMINATION_DEADLINE"] = "200ms"
    sandbox.up(*SHOP)
    pair = connected_pair(sandbox.pod("client"), sandbox.pod("server"))
    os.kill(sandbox.pid("proxy", "node1"), signal.SIGTERM)
    assert_reset(pair[0])
