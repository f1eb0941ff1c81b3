"""`lateen why`: what it says, and that real connections fare as it says."""

import contextlib
import json
import select

import pytest
import yaml

from harness import PATIENCE, lateen
from manifests import (OUTSIDE, SHOWCASE, deployment, from_accounts, mesh_settings, peer_authentication, pod, policy,
                       service, service_entry, to_ports)

BASE = [
    pod("client", node="node1"),
    pod("bank/teller", node="node2"),
    pod("outsider", node="node1", labels=OUTSIDE),
    pod("server", node="node2"),
    service("server", 80, 8080),
    pod("legacy", node="node2", labels=OUTSIDE),
    service("legacy", 80, 8080),
    service("empty", 80),
]
STRICT = peer_authentication("default", "STRICT")


def source(**fields):
    return {"from": [{"source": fields}]}


def with_port_modes(authentication, **modes):
    authentication["spec"]["portLevelMtls"] = {port.lstrip("_"): {"mode": mode} for port, mode in modes.items()}
    return authentication


def run(client, destination, *extra, flags=()):
    return lateen("why", client, destination, "-f", "-", *flags, input=yaml.safe_dump_all([*BASE, *extra]), check=False)


def why(client, destination, *extra):
    result = run(client, destination, *extra, flags=["-o", "json"])
    assert result.stdout, result.stderr
    answer = json.loads(result.stdout)
    assert result.returncode == (0 if answer["allowed"] else 1)
    return answer


def outcome_of(*args):
    (outcome,) = why(*args)["outcomes"]
    return outcome


def fields_of(outcome):
    return [f"{field['field']} {field['text']}" for entry in outcome["policies"] for field in entry["fields"]]


def test_the_whole_answer(tmp_path):
    (tmp_path / "base.yaml").write_text(yaml.safe_dump_all(BASE))
    (tmp_path / "policy.yaml").write_text("""\
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata: {name: bank-only}
spec:
  rules:
  - from:
    - source:
        namespaces: [bank]
""")
    files = ["-f", "base.yaml", "-f", "policy.yaml"]
    pods = json.loads(lateen("get", "workloads", *files, "-o", "json", cwd=tmp_path).stdout)
    (ip,) = next(entry["workloadIps"] for entry in pods if entry["name"] == "server")
    result = lateen("why", *files, "default/client", "server:80", cwd=tmp_path, check=False)
    assert (result.returncode, result.stderr) == (1, "")
    assert result.stdout == f"""\
default/client -> server:80
  route    service default/server -> pod default/server at {ip}:8080 on node2
  mTLS     from spiffe://cluster.local/ns/default/sa/client
           to   spiffe://cluster.local/ns/default/sa/server
  policy   AuthorizationPolicy default/bank-only (ALLOW) does not match
             spec.rules[0].from[0].source.namespaces (policy.yaml:8) has bank, but not default
  remedy   apply this policy:
             apiVersion: security.istio.io/v1
             kind: AuthorizationPolicy
             metadata:
               name: allow-client-to-server
               namespace: default
             spec:
               selector:
                 matchLabels:
                   app: server
               rules:
               - from:
                 - source:
                     principals:
                     - cluster.local/ns/default/sa/client
                 to:
                 - operation:
                     ports:
                     - "8080"
Refused: an ALLOW policy covers the server, and none matches.
"""


@pytest.mark.parametrize("action, rules, allowed, fields", [
    ("ALLOW", [], False, ["spec has no rule that could match"]),
    ("DENY", [{}], False, ["spec.rules[0] matches every connection"]),
    ("ALLOW", [to_ports(80)], False, ["spec.rules[0].to[0].operation.ports has 80, but not 8080"]),
    ("ALLOW", [to_ports(1, 2, 3, 4, 5), to_ports(8080)], True, ["spec.rules[1].to[0].operation.ports includes 8080"]),
    ("DENY", [to_ports(1, 2, 3, 4, 5)], True,
     ["spec.rules[0].to[0].operation.ports has 1, 2, 3 and 2 more, but not 8080"]),
    ("ALLOW", [to_ports(8080) | source(notNamespaces=["def*"]), source(serviceAccounts=["admin"])], False,
     ["spec.rules[0].from[0].source.notNamespaces includes default",
      "spec.rules[1].from[0].source.serviceAccounts has default/admin, but not default/client"]),
    ("DENY", [source(notPrincipals=["*/admin"])], False,
     ["spec.rules[0].from[0].source.notPrincipals has */admin, but not cluster.local/ns/default/sa/client"]),
    ("DENY", [{"when": [{"key": "destination.port", "notValues": ["8080"]}]}], True,
     ["spec.rules[0].when[0].notValues includes 8080"]),
    ("ALLOW", [source(trustDomains=["partner"])], False,
     ["spec.rules[0].from[0].source.trustDomains has partner, but not cluster.local"]),
    # The first rule is never sent to the proxy, and must not shift the number of the second.
    ("ALLOW", [{"to": [{"operation": {"methods": ["GET"]}}]}, source(namespaces=["default"])], True,
     ["spec.rules[1].from[0].source.namespaces includes default"]),
])
def test_the_field_that_decides(action, rules, allowed, fields):
    outcome = outcome_of("default/client", "server:80", policy("p", *rules, action=action))
    assert (outcome["allowed"], fields_of(outcome)) == (allowed, fields)


def test_a_deny_outranks_an_allow_and_both_are_shown():
    outcome = outcome_of("default/client", "server:80", policy("everyone", {}),
                         policy("istio-system/not-client", to_ports(22), from_accounts("client"), action="DENY"),
                         policy("elsewhere", {}, action="DENY", app="legacy"))
    assert outcome["reason"] == "spec.rules[1] of AuthorizationPolicy istio-system/not-client denies it"
    assert [(entry["name"], entry["matched"]) for entry in outcome["policies"]] == [
        ("not-client", True), ("everyone", True)]


def test_a_client_outside_the_mesh():
    answer = why("default/outsider", "server:80", STRICT)
    (outcome,) = answer["outcomes"]
    assert (answer["client"]["identity"], outcome["serverIdentity"], outcome["protocol"]) == (None, None, "TCP")
    assert outcome["reason"] == "PeerAuthentication default/default requires mutual TLS"
    assert fields_of(outcome) == ["spec.mtls.mode is STRICT, but the connection is plaintext"]
    assert fields_of(outcome_of("default/outsider", "server:80", policy("p", source(principals=["*"])))) == [
        "spec.rules[0].from[0].source.principals has *, but plaintext has no identity"]


def test_a_client_on_the_servers_node_may_pass_for_the_kubelet():
    for node, notes in ("node1", 0), ("node2", 1):
        daemon = pod("daemon", node=node)
        daemon["spec"]["hostNetwork"] = True
        outcome = outcome_of("default/daemon", "server:80", STRICT, daemon)
        assert not outcome["allowed"]
        assert sum("health probe" in note["text"] for note in outcome["notes"]) == notes


def test_port_modes():
    one_strict = with_port_modes(peer_authentication("ports", "PERMISSIVE", app="server"), _8080="STRICT")
    assert fields_of(outcome_of("default/outsider", "server:80", one_strict)) == [
        "spec.portLevelMtls.8080.mode is STRICT, but the connection is plaintext"]
    one_open = with_port_modes(peer_authentication("ports", "UNSET", app="server"), _8080="PERMISSIVE")
    assert "default/ports accepts plaintext" in run("default/outsider", "server:80", STRICT, one_open).stdout
    assert outcome_of("default/outsider", "default/server:9", STRICT, one_open)["reason"] == (
        "PeerAuthentication default/default requires mutual TLS")


def test_a_server_outside_the_mesh_enforces_nothing():
    outcome = outcome_of("default/client", "legacy:80", policy("nobody"))
    assert (outcome["allowed"], outcome["protocol"], outcome["policies"]) == (True, "TCP", [])
    assert "if the server joined the mesh, it would be refused" in outcome["notes"][0]["text"]


def test_endpoints_that_differ():
    extra = [deployment("canary", replicas=5, labels={"app": "server", "track": "canary"}), policy("closed")]
    extra[1]["spec"]["selector"] = {"matchLabels": {"track": "canary"}}
    refused, allowed = why("default/client", "server:80", *extra)["outcomes"]
    assert (refused["allowed"], len(refused["endpoints"])) == (False, 5)
    assert (allowed["allowed"], [endpoint["name"] for endpoint in allowed["endpoints"]]) == (True, ["server"])
    result = run("default/client", "server:80", *extra)
    assert result.returncode == 1
    assert "and 2 more endpoints" in result.stdout
    assert result.stdout.endswith("Some connections fail: 5 of the 6 endpoints refuse them.\n")


def test_policies_that_do_less_than_they_say():
    trial = policy("trial", {}, action="DENY")
    trial["metadata"]["annotations"] = {"istio.io/dry-run": "true"}
    paths = policy("paths", {"to": [{"operation": {"paths": ["/admin"]}}]}, action="DENY")
    outcome = outcome_of("default/client", "server:80", trial, paths)
    assert outcome["allowed"]
    dry_run, http_only = outcome["notes"]
    assert "it would be refused: spec.rules[0] of AuthorizationPolicy default/trial" in dry_run["text"]
    assert (http_only["name"], http_only["field"]) == ("paths", "spec.rules[0].to[0].operation.paths")


def test_ways_to_name_things():
    database = deployment("bank/db", replicas=2) | {"kind": "StatefulSet"}
    database["spec"]["serviceName"] = "members"
    headless = service("bank/members", 80, 8080, app="db")
    headless["spec"]["clusterIP"] = "None"

    def reached(destination):
        endpoints = outcome_of("bank/db", destination, database, headless)["endpoints"]
        return sorted(f"{endpoint.get('name')}:{endpoint['address'].rpartition(':')[2]}" for endpoint in endpoints)

    address = outcome_of("default/client", "server:80", database, headless)["endpoints"][0]["address"]
    for destination in "server.default:80", "Server.default.svc.cluster.local.:80", "default/server:8080", address:
        assert reached(destination) == ["server:8080"]
    assert reached("db-1.members:80") == reached("bank/db-1:80") == ["db-1:80"]
    assert reached("example.com:443") == reached("192.0.2.1:443") == ["None:443"]
    # A headless service has no address of its own, so nothing maps the port.
    endpoints = outcome_of("default/client", "bank/members:80", database, headless)["endpoints"]
    assert sorted((endpoint["name"], endpoint["address"][-3:]) for endpoint in endpoints) == [
        ("db-0", ":80"), ("db-1", ":80")]


@pytest.mark.parametrize("destination, reason", [
    ("server:81", "no such port"),
    ("empty:80", "no usable endpoint"),
    ("default/server:15001", "proxy's own"),
    ("localhost:15006", "proxy's own"),
    ("[fd00::1]:80", "no address of that IP family"),
])
def test_refusals_that_no_policy_causes(destination, reason):
    outcome = outcome_of("default/client", destination)
    assert not outcome["allowed"] and reason in outcome["reason"]


def test_a_policy_cannot_write_to_the_terminal():
    text = run("default/client", "server:80", policy("p", source(namespaces=["\x1b[2J\nAllowed: yes"]))).stdout
    assert "\\u001b[2J\\nAllowed: yes" in text and "\x1b" not in text


@pytest.mark.parametrize("client, destination, message", [
    ("client", "server:80", "must be NAMESPACE/NAME"),
    ("default/nobody", "server:80", "no running pod or workload default/nobody"),
    ("default/client", "server", "HOST:PORT"),
    ("default/client", "server:65536", "HOST:PORT"),
    ("default/client", "http://server:80", "HOST:PORT"),
    ("default/client", "10.0.0.256:80", "HOST:PORT"),
    ("default/client", "default/nobody:80", "no running pod, workload or service"),
    ("default/client", "sever:80", '"sever" names no service'),
    ("default/client", "sever.default:80", "names no service"),
    ("default/client", "server.defualt.svc.cluster.local:80", "names no service"),
    ("bank/teller", "server:80", "seen from namespace bank"),
])
def test_bad_input(client, destination, message):
    result = run(client, destination)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr


def test_no_answer_is_not_a_refusal(sandbox):
    for flags in [], ["--sandbox"]:
        assert sandbox.lateen("why", *flags, "default/client", "server:80", check=False).returncode == 2


def connects(client, host, port, listeners):
    """Whether the connection reaches any of the listeners."""
    with contextlib.suppress(ConnectionError), client.connect(host, port) as connection:
        ready, _, _ = select.select([*listeners, connection], [], [], PATIENCE)
        assert ready, "the connection was neither delivered nor refused"
        for listener in set(ready) & set(listeners):
            listener.accept()[0].close()
            return True
    return False


def test_real_traffic_agrees(sandbox):
    sandbox.up(*BASE)
    server, legacy = sandbox.pod("server"), sandbox.pod("legacy")
    listeners = [server.listen(8080), server.listen(9090), legacy.listen(8080)]
    attempts = [(client, host, port) for client in ("default/client", "bank/teller", "default/outsider")
                for host, port in [("server.default", 80), (server.ip, 9090), ("legacy.default", 80)]]
    attempts += [("default/server", server.ip, 8080), ("default/server", "server.default", 80),
                 ("default/server", "server", 8080),
                 ("default/client", "server", 81), ("default/client", "empty", 80)]
    verdicts = set()
    for policies in [
        [STRICT, with_port_modes(peer_authentication("ports", "UNSET", app="server"), _9090="PERMISSIVE")],
        [policy("p", from_accounts("bank/teller"), source(ipBlocks=[sandbox.pod("outsider").ip]) | to_ports(8080))],
        [policy("p", source(notNamespaces=["default"]) | to_ports(9090), action="DENY", app="server")],
    ]:
        sandbox.apply(*policies)
        for client, host, port in attempts:
            answer = sandbox.lateen("why", "--sandbox", client, f"{host}:{port}", check=False)
            arrived = connects(sandbox.pod(client), host, port, listeners)
            assert answer.returncode == (0 if arrived else 1), answer.stdout + answer.stderr
            verdicts.add((client, arrived))
        sandbox.delete(*policies)
    assert len(verdicts) == 8, "each client should have been both let in and refused"


def excluding(name, **exclusions):
    made = pod(name, node="node1")
    made["metadata"]["annotations"] = {f"traffic.sidecar.istio.io/exclude{key}": exclusions[key] for key in exclusions}
    return made


def test_real_traffic_agrees_about_exclusions(sandbox):
    sandbox.up(*BASE, STRICT, excluding("leaky", OutboundPorts="80,9090"), excluding("open", InboundPorts="9090"),
               excluding("apart", OutboundIPRanges="10.96.0.0/12"))
    server, opened = sandbox.pod("server"), sandbox.pod("open")
    listeners = [each.listen(port) for each in (server, opened) for port in (8080, 9090)]
    for client, host, port, allowed in [
        ("leaky", server.ip, 8080, True), ("leaky", server.ip, 9090, False), ("leaky", "server.default", 80, False),
        ("apart", server.ip, 8080, True), ("apart", "server.default", 80, False),
        ("leaky", opened.ip, 9090, True), ("outsider", opened.ip, 9090, True), ("outsider", opened.ip, 8080, False),
    ]:
        answer = sandbox.lateen("why", "--sandbox", f"default/{client}", f"{host}:{port}", check=False)
        arrived = connects(sandbox.pod(client), host, port, listeners)
        assert (answer.returncode == 0) == arrived == allowed, answer.stdout


def test_exclusions_have_no_effect_under_istio_cni():
    manifests = [STRICT, excluding("leaky", OutboundPorts="80"), excluding("open", InboundPorts="9090")]
    agent = pod("istio-system/cni", node="node1", labels={"k8s-app": "istio-cni-node"})
    assert "excludeOutboundPorts keeps this out" in run("default/leaky", "server:80", *manifests).stdout
    assert why("default/leaky", "server:80", *manifests, agent)["allowed"]
    assert not why("default/outsider", "default/open:9090", *manifests, agent)["allowed"]
    assert "runs istio-cni" in run("default/client", "default/open:9090", *manifests, agent).stdout


def test_annotations_that_do_not_do_what_they_seem_to():
    slips = [excluding("typo", OutboundPorts="80-90"), excluding("ajar", InboundPorts="http")]
    assert 'excludeOutboundPorts: "80-90" is not a port' in run("default/typo", "server:80", *slips).stdout
    assert 'excludeInboundPorts: "http" is not a port' in run("default/outsider", "default/ajar:80", *slips).stdout
    listed = lateen("get", "workloads", "-f", "-", input=yaml.safe_dump_all(slips))
    assert [line.split()[2] for line in listed.stderr.splitlines()] == ["default/ajar:", "default/typo:"]

    manifests = [excluding("deaf", OutboundPorts="53"), service_entry("api", "api.example.com", 443, resolution="DNS")]
    assert "from the mesh's DNS" in run("default/deaf", "api.example.com:443", *manifests).stdout
    assert outcome_of("default/deaf", "server:80", *manifests)["notes"] == []
    assert outcome_of("default/client", "api.example.com:443", *manifests)["notes"] == []


def why_with_interop(destination, *extra, client="slices/cache"):
    result = run(client, destination, *extra, flags=[*SHOWCASE, "-o", "json"])
    return json.loads(result.stdout)["outcomes"]


def test_behind_a_waypoint_the_server_sees_the_waypoints_identity():
    (outcome,) = why_with_interop("orders.waypoints:80")
    assert outcome["allowed"] and outcome["waypoint"]["identity"].endswith("/ns/waypoints/sa/gate")
    assert [endpoint["name"] for endpoint in outcome["endpoints"]] == ["orders"]
    assert [note.get("name") for note in outcome["notes"]] == ["read-only", None]

    for account, allowed in ("slices/default", False), ("waypoints/gate", True):
        only = policy("waypoints/p", from_accounts(account), app="orders")
        (outcome,) = why_with_interop("orders.waypoints:80", only)
        assert outcome["allowed"] == allowed
    (outcome,) = why_with_interop("orders.waypoints:80", policy("waypoints/nobody", app="gate"))
    assert not outcome["allowed"] and outcome["endpoints"][0]["name"] == "gate"
    (outcome,) = why_with_interop("orders.waypoints:80", client="default/outsider")
    assert outcome["waypoint"] is None


@pytest.mark.parametrize("host", ["peers.waypoints", "peer.peers.waypoints"])
def test_a_headless_service_is_said_to_bypass_its_waypoint(host):
    peers = service("waypoints/peers", 7070, app="peer")
    peers["metadata"]["labels"] = {"istio.io/use-waypoint": "gate"}
    peers["spec"]["clusterIP"] = "None"
    peer = pod("waypoints/peer", labels={"istio.io/use-waypoint": "none"})
    (outcome,) = why_with_interop(f"{host}:7070", peers, peer)
    assert outcome["waypoint"] is None
    assert [note["field"] for note in outcome["notes"] if note["name"] == "peers"] == ["spec.clusterIP"]


def test_a_missing_waypoint_is_pointed_out():
    for strict, effect in (False, "traffic bypasses it"), (True, "strictPolicy refuses"):
        (outcome,) = why_with_interop("orders-lost.waypoints:7070", mesh_settings(strictPolicy=strict))
        assert outcome["allowed"] != strict
        assert effect in outcome["notes"][0]["text"] and outcome["notes"][0]["file"].endswith("sandwich.yaml")


@pytest.mark.parametrize("destination, allowed", [
    ("maps.example.com:443", True),
    ("maps.example.com:80", False),
    ("eu.storage.example.com:443", True),
    ("eu.storage.example.com:22", False),
    ("archive.slices:873", True),
    ("unknown.example.com:443", False),
])
def test_names_under_registry_only(destination, allowed):
    (outcome,) = why_with_interop(destination, mesh_settings(outboundTrafficPolicy={"mode": "REGISTRY_ONLY"}))
    assert outcome["allowed"] == allowed


def test_the_mesh_configuration_is_followed():
    (outcome,) = why("default/client", "server:80", mesh_settings(trustDomain="example.org"))["outcomes"]
    assert outcome["serverIdentity"] == "spiffe://example.org/ns/default/sa/server"
    assert not why("default/client", "server:80", mesh_settings(rootNamespace="bank"), policy("bank/none"))["allowed"]

    hiding = mesh_settings(discoverySelectors=[{"matchLabels": {"kubernetes.io/metadata.name": "default"}}])
    assert "no running pod" in run("bank/teller", "server.default:80", hiding).stderr
    elsewhere = {**mesh_settings(), "metadata": {"namespace": "bank", "name": "own"}}
    assert run("default/client", "server:80", elsewhere, policy("bank/none"),
               flags=["--mesh-config-map", "bank/own"]).returncode == 1

    result = run("default/client", "server:80", mesh_settings(outboundTrafficPolicy={"mode": "REGISTRY"}))
    assert result.returncode == 2 and "outboundTrafficPolicy.mode: must be" in result.stderr
    assert "accessLogFile has no effect" in run("default/client", "server:80", mesh_settings(accessLogFile="x")).stderr


def test_names_end_in_the_clusters_own_domain():
    settings = mesh_settings()
    settings["data"]["clusterDomain"] = "corp.test"
    closed = policy("nobody", app="server")
    for name in "server", "default/server", "server.default.svc.corp.test":
        assert not why("default/client", f"{name}:{8080 if '/' in name else 80}", settings, closed)["allowed"]
    assert outcome_of("default/client", "default/empty:80", settings)["service"]["hostname"].endswith(".corp.test")
    assert "names no service" in run("default/client", "sever.default.svc.corp.test:80", settings).stderr
    assert why("default/client", "notcorp.test:80", settings)["allowed"]
