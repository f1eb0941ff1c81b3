"""`lateen status`, `debug`, and the lists of `lateen get` that come from the running parts."""

import base64
import json
import tarfile

import pytest

from harness import stopped, wait_until
from manifests import OUTSIDE, deployment, pod, policy, service, to_ports
from pki import Authority
from traffic import assert_refused, assert_talks, connected_pair, port_of

DENIED_PORT = 8081
AUTHORITY = Authority(hours=(-1, 24 * 365))
HEADER_SECRET = "hunter2-in-a-policy"
SHOP = [
    deployment("web", 2, node="node1"), pod("bank/till", "node2"), pod("legacy", "node1", labels=OUTSIDE),
    service("bank/till", 80, 8080), service("empty", 80), AUTHORITY.secret(),
    policy("bank/shut", to_ports(DENIED_PORT), action="DENY"),
    policy("unused/keyed", {"when": [{"key": "request.headers[key]", "values": [HEADER_SECRET]}]}),
]


@pytest.fixture(scope="module")
def mesh(module_sandbox):
    module_sandbox.up(*SHOP)
    return module_sandbox


def ask(sandbox, *args, **options):
    return sandbox.lateen(*args, "--sandbox", **options)


def listed(sandbox, *args):
    return json.loads(ask(sandbox, *args, "-o", "json", check=False).stdout)


def test_status_of_a_healthy_mesh(mesh):
    health = listed(mesh, "status")
    assert health["healthy"] and health["pods"] == {"captured": 3, "uncaptured": 0}
    assert [(node["name"], node["captured"], node["proxy"]["sync"]) for node in health["nodes"]] == [
        ("node1", 2, "Synced"), ("node2", 1, "Synced")]
    assert ask(mesh, "status").stdout.endswith("The mesh is healthy.\n")


def test_status_names_a_pod_that_cannot_be_captured_and_a_ca_that_will_expire(sandbox):
    on_host = pod("agent-like")
    on_host["spec"]["hostNetwork"] = True
    sandbox.up(on_host, Authority(hours=(-1, 200)).cacerts(), nodes=1)
    result = ask(sandbox, "status", check=False)
    assert result.returncode == 1 and "the CA expires at" in result.stdout
    assert "(Pod default/agent-like) it is labelled for the mesh, but not captured: it is on the host" in result.stdout


def test_a_proxy_that_does_not_answer_makes_a_list_incomplete(sandbox):
    sandbox.up(pod("one", "node1"), pod("two", "node2"))
    with stopped(sandbox.pid("proxy", "node2")):
        result = ask(sandbox, "get", "certificates", check=False)
    assert result.returncode == 1 and "sa/one" in result.stdout and "on node2" in result.stderr


def test_proxies_and_certificates(mesh):
    assert [(each["node"], each["sync"]) for each in listed(mesh, "get", "proxies")] == [
        ("node1", "Synced"), ("node2", "Synced")]
    (certificate,) = listed(mesh, "get", "certificates", "-n", "bank")
    assert (certificate["identity"], certificate["node"]) == (mesh.pod("bank/till").identity, "node2")
    assert base64.b64decode(certificate["rootCerts"][0]["pem"]).decode() == AUTHORITY.root
    assert [each["node"] for each in listed(mesh, "get", "certificates", "--node", "node1")] == ["node1"]
    assert ask(mesh, "get", "certificates", "--node", "node9", check=False).returncode == 1


def test_connections_as_a_list_and_a_graph(mesh):
    till = mesh.pod("bank/till")
    pairs = [connected_pair(client, till, keep_port=True) for client in (*mesh.pods("web"), mesh.pod("legacy"))]
    for pair in pairs:
        assert_talks(*pair)
    (own,) = [each for each in listed(mesh, "get", "connections", "-n", "default")
              if each["src"].endswith(f":{port_of(pairs[0][0])}")]
    assert (own["direction"], own["peer"]["name"], own["protocol"]) == ("outbound", "till", "HBONE")
    for flags in [], ["--node", "node2"]:
        graph = ask(mesh, "get", "connections", "-o", "dot", *flags).stdout
        assert [line.strip() for line in graph.splitlines() if "->" in line] == [
            '"default/legacy" -> "bank/till" [style=dashed, color=red, label=1];',
            '"default/web" -> "bank/till" [label=2];']


def test_denials_have_their_reasons_and_repeats_are_counted(mesh):
    web, till = mesh.pod("web"), mesh.pod("bank/till")
    for host, port in (till.ip, DENIED_PORT), (till.ip, DENIED_PORT), ("empty", 80), (till.ip, 9):
        assert_refused(web, host, port)
    wait_until(lambda: sum(each["count"] for each in listed(mesh, "get", "denials")) == 3, "three denials")
    by_side = {each["direction"]: each for each in listed(mesh, "get", "denials")}
    assert "bank/shut" in by_side["inbound"]["reason"] and "endpoint" in by_side["outbound"]["reason"]
    inbound = by_side["inbound"]
    assert [inbound[key] for key in ("count", "srcIdentity", "dstWorkload")] == [2, web.identity, "bank/till"]
    assert [each["node"] for each in listed(mesh, "get", "denials", "-n", "bank")] == ["node2"]


def test_only_the_latest_denials_are_kept(sandbox):
    sandbox.up(pod("client"), pod("server"), policy("nobody"), nodes=1)
    for port in range(1000, 1300):
        assert_refused(sandbox.pod("client"), sandbox.pod("server").ip, port)
    ports = [int(each["dst"].rpartition(":")[2]) for each in listed(sandbox, "get", "denials")]
    assert len(ports) == 256 and 1290 in ports and 1010 not in ports


def test_the_pages_of_the_control_plane_and_of_a_proxy(mesh):
    def page(*args):
        return json.loads(ask(mesh, "debug", *args).stdout)

    held = page("proxy", "node1", "config_dump?only=workloads,policies")
    assert held.keys() == {"workloads", "policies", "version"}
    assert page("control", "config_dump?proxyID=node1")["workloads"] == held["workloads"]
    assert page("control", "ambientz")["policies"] == held["policies"]
    for name in set(page("control")) - {"config_dump"}:
        assert len(page("control", name, "--all")) == 1
    for name, status in ("nothing", 1), ("config_dump?proxyID=nobody", 1), ("config_dump", 2), ("a b", 2):
        assert ask(mesh, "debug", "control", name, check=False).returncode == status


@pytest.mark.parametrize("role", ["control", "agent", "proxy"])
def test_log_levels_change_live(mesh, role):
    def level(*flags):
        return {line.rpartition(" ")[2] for line in ask(mesh, "debug", "log", role, *flags).stdout.splitlines()}

    assert level("--level", "xds=debug,warn") == level() == {"xds=debug,warn"}
    assert ask(mesh, "debug", "log", role, "--reset", "--level", "loud", check=False).returncode == 2
    assert level() == {"xds=debug,warn"} and level("--reset") == {"info"}


def test_the_level_takes_effect_and_cannot_be_changed_from_afar(mesh):
    ask(mesh, "debug", "log", "proxy", "node2", "--level", "access=debug")
    assert_talks(*connected_pair(mesh.pod("web"), mesh.pod("bank/till")))
    wait_until(lambda: "connection opened" in mesh.logs("proxy", "node2"), "a line at debug")
    assert "connection opened" not in mesh.logs("proxy", "node1")
    ask(mesh, "debug", "log", "proxy", "--reset")
    assert mesh.node("node1").http(15014, "/logging?level=off", "POST", "istiod.istio-system.svc")[0] == 403


def test_the_report_has_every_part_and_no_secret(mesh, tmp_path):
    ask(mesh, "debug", "report", path := tmp_path / "report.tar", "--node", "node1")
    with tarfile.open(path) as archive:
        files = {member.name.removeprefix("lateen-report/"): archive.extractfile(member).read() for member in archive}
    assert json.loads(files["status.json"])["healthy"] and "gaps.txt" not in files
    assert {name.partition("/")[0][:-6] for name in files if "/" in name} == {
        "lateen-control-node1", "lateen-agent-node1", "lateen-proxy-node1"}
    secrets = [HEADER_SECRET, "PRIVATE KEY", AUTHORITY.secret()["data"]["ca-key.pem"],
               open(f"/proc/{mesh.pid('proxy')}/root/run/secrets/tokens/istio-token").read()]
    assert not [secret for secret in secrets if secret.encode() in path.read_bytes()]
    before = path.read_bytes()
    assert ask(mesh, "debug", "report", path, check=False).returncode == 1 and path.read_bytes() == before


def test_dropped_labels_merge_series_and_survive_a_hand_over(sandbox):
    sandbox.env["LATEEN_DROP_LABELS"] = "source_workload,source_principal,source_app,source_canonical_service"
    sandbox.up(pod("one"), pod("two"), pod("server"), nodes=1)
    for name in "one", "two":
        assert_talks(*connected_pair(sandbox.pod(name), sandbox.pod("server")))
    for _ in range(2):
        (sample,) = sandbox.metrics("node1").select("istio_tcp_connections_opened_total", reporter="destination")
        assert sample.value == 2 and "source_workload" not in sample.labels and "source_zone" in sample.labels
        sandbox.restart("proxy")
