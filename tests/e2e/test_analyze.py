"""`lateen analyze` on files. Each mistake is laid over a mesh that has none."""

import json
import re

import pytest
import yaml

from harness import ROOT, lateen
from manifests import (OUTSIDE, deployment, from_accounts, mesh_settings, namespace, network_policy,
                       peer_authentication, pod, policy, service, service_entry, to_ports, with_metadata)

SOUND = [pod("client"), deployment("server"), service("server", 80, 8080),
         policy("clients", {**from_accounts("client"), **to_ports(8080)}, app="server"),
         network_policy("guard", "server", ingress=[{"ports": [{"port": 8080}, {"port": 15008}]}])]
GETS = {"to": [{"operation": {"methods": ["GET"]}}]}
INJECTED = with_metadata(namespace("side", meshed=False), labels={"istio-injection": "enabled"})


def source(**fields):
    return {"from": [{"source": fields}]}


def with_spec(item, **fields):
    return {**item, "spec": {**item["spec"], **fields}}


def injector(name, labels, target="server"):
    entry = {"name": "namespace.sidecar-injector.istio.io", "namespaceSelector": {"matchLabels": labels},
             "clientConfig": {"service": {"namespace": "default", "name": target}}}
    return {"apiVersion": "admissionregistration.k8s.io/v1", "kind": "MutatingWebhookConfiguration",
            "metadata": {"name": name, "labels": {"istio.io/rev": name}}, "webhooks": [entry]}


def annotated(item, key, value="x"):
    return with_metadata(item, annotations={key: value})


MISTAKES = [
    ("IST0101", "namespaces[0]", [policy("p", source(namespaces=["nowhere*"]))]),
    ("IST0102", "", [namespace("plain", meshed=False)]),
    ("IST0106", "spec.mtls.mode", [peer_authentication("p", "STRIKT")]),
    ("IST0107", "ambient.istio.io/dns-capture", [annotated(deployment("d"), "ambient.istio.io/dns-capture")]),
    ("IST0108", "excludeOutbondPorts", [annotated(pod("p"), "traffic.sidecar.istio.io/excludeOutbondPorts")]),
    ("IST0123", "metadata.labels", [with_metadata(namespace("both"), labels={"istio-injection": "enabled"})]),
    ("IST0125", "metadata", [annotated(pod("p"), "traffic.sidecar.istio.io/excludeOutboundPorts", "http")]),
    ("IST0127", "spec.selector", [policy("p", app="sever")]),
    ("IST0127", "spec.selector", [pod("out", labels=OUTSIDE), peer_authentication("p", "STRICT", app="out")]),
    ("IST0134", "spec.ports[0]", [service_entry("db", "db.example.com", 5432, resolution="NONE")]),
    ("IST0135", "inject", [annotated(pod("p"), "sidecar.istio.io/inject", "false")]),
    ("IST0139", "webhooks[0]", [injector(name, {"istio-injection": "enabled"}) for name in ("one", "two")]),
    ("IST0139", "webhooks[0]", [injector("one", {"istio-injection": "enabled"}, target="gone")]),
    ("IST0144", "containers[0]", [INJECTED, with_spec(pod("side/p"), securityContext={"runAsUser": 1337})]),
    ("IST0147", "containers[0]", [with_spec(pod("p"), containers=[{"name": "istio-proxy", "image": "auto"}])]),
    ("IST0166", "spec.selector",
     [pod("w", labels={"gateway.networking.k8s.io/gateway-name": "w"}), policy("p", app="w")]),
    ("IST0171", "use-waypoint", [with_metadata(service("server", 80, 8080), labels={"istio.io/use-waypoint": "gone"})]),
    ("IST0177", "spec.ports[0]", [
        with_spec(service_entry(f"{name}/e", "e.example.com", 443, resolution="DNS"),
                  ports=[{"name": "p", "number": 443, "protocol": protocol}])
        for name, protocol in (("one", "TLS"), ("two", "HTTP"))]),
    ("LAT0101", "methods", [policy("p", GETS, app="server")]),
    ("LAT0103", "methods", [policy("p", GETS, action="DENY", app="server")]),
    ("LAT0104", "spec.action", [policy("p", to_ports(8080), action="AUDIT", app="server")]),
    ("LAT0106", "source", [policy("p", source(principals=["spiffe://cluster.local/ns/default/sa/client"]))]),
    ("LAT0110", "", [{"apiVersion": "networking.istio.io/v1", "kind": "VirtualService", "metadata": {"name": "v"}}]),
    ("LAT0111", "data.mesh", [mesh_settings(accessLogFile="/dev/stdout")]),
    ("LAT0120", "ports[0]", [policy("p", to_ports(80), app="server")]),
    ("LAT0121", "principals[0]", [policy("p", from_accounts("clinet"), app="server")]),
    ("IST0106", "spec.ingress[0].port", [network_policy("guard", "server", ingress=[{"port": 8080}])]),
    ("LAT0130", "spec.ingress[0].ports", [network_policy("guard", "server", ingress=[{"ports": [{"port": 8080}]}])]),
    ("LAT0140", "spec.selector", [service("orphan", 80)]),
    ("LAT0141", "targetPort", [with_spec(service("server", 80), ports=[{"port": 80, "targetPort": "web"}])]),
    ("LAT0141", "ports[0].targetPort", [
        with_spec(pod("p", labels={"app": "early"}), initContainers=[
            {"name": "setup", "image": "a", "ports": [{"name": "web", "containerPort": 80}]}]),
        with_spec(service("early", 80), ports=[{"port": 80, "targetPort": "web"}])]),
    ("LAT0150", "dataplane-mode", [with_metadata(namespace("typo"), labels={"istio.io/dataplane-mode": "enabled"})]),
    ("LAT0150", "dataplane_mode", [pod("p", labels={"istio.io/dataplane_mode": "none"})]),
    ("LAT0150", "dataplane-mode", [with_metadata(deployment("d"), labels=OUTSIDE)]),
    ("LAT0151", "", [with_spec(pod("p"), hostNetwork=True)]),
]


def analyze(*objects, flags=()):
    result = lateen("analyze", "-f", "-", "-o", "json", *flags, input=yaml.safe_dump_all(objects), check=False)
    assert result.stdout, result.stderr
    return result.returncode, json.loads(result.stdout)


def test_a_sound_mesh_has_no_finding():
    revisions = [injector(name, {"istio.io/rev": name}) for name in ("one", "two")]
    assert analyze(*SOUND, *revisions) == (0, [])
    assert lateen("analyze", ROOT / "examples/shop").stdout == "No problems found.\n"


@pytest.mark.parametrize("code, field, objects", MISTAKES, ids=[f"{code}-{field}" for code, field, _ in MISTAKES])
def test_a_mistake_gets_its_code_its_line_and_a_remedy(code, field, objects):
    status, findings = analyze(*SOUND, *objects)
    findings = [each for each in findings if (code, each["code"]) != ("IST0134", "LAT0108")]  # It says that too.
    assert {finding["code"] for finding in findings} == {code}
    lines = yaml.safe_dump_all([*SOUND, *objects]).splitlines()
    for finding in findings:
        assert finding.get("field", "").endswith(field) and finding["remedy"] and finding["file"] == "<stdin>"
        assert len(yaml.safe_dump_all(SOUND).splitlines()) < finding["line"] <= len(lines)
        assert status == (finding["level"] != "Info")


def test_the_port_of_a_native_sidecar_counts():
    helper = {"name": "helper", "image": "a", "restartPolicy": "Always",
              "ports": [{"name": "web", "containerPort": 80}]}
    assert analyze(with_spec(pod("p"), initContainers=[helper]),
                   with_spec(service("p", 80), ports=[{"port": 80, "targetPort": "web"}])) == (0, [])


def test_the_text_names_the_file_and_the_line(tmp_path):
    (path := tmp_path / "p.yaml").write_text(yaml.safe_dump_all([policy("p", app="sever"), pod("server")]))
    result = lateen("analyze", path, check=False)
    line = path.read_text().splitlines().index("  selector:") + 1
    assert result.stdout.startswith(f"Warning [IST0127] (AuthorizationPolicy default/p {path}:{line}) spec.selector: ")
    assert "Remedy: " in result.stdout and result.returncode == 1


def test_findings_can_be_suppressed_narrowed_and_tolerated():
    objects = *SOUND, policy("p", app="sever"), policy("other/q", app="sever")

    def names(*flags):
        return [finding["name"] for finding in analyze(*objects, flags=flags)[1]]

    assert (names(), names("-S", "IST0127"), names("-S", "IST0127=default/p"), names("-n", "default")) == (
        ["p", "q"], [], ["q"], ["p"])
    assert analyze(*objects, flags=["--failure-threshold", "error"])[0] == 0
    assert analyze(policy("alone", app="server"))[0] == 0, "files with no workloads cannot show that one is missing"


def test_what_cannot_be_read_is_not_a_finding():
    result = lateen("analyze", "-f", "-", input="kind: [Pod\n", check=False)
    assert (result.returncode, result.stdout) == (2, "") and "<stdin>:" in result.stderr


def test_an_object_with_no_name_is_shown_by_its_place():
    result = lateen("analyze", "-f", "-", input="apiVersion: v1\nkind: Service\nmetadata: {name: n}\n", check=False)
    assert "(Service default/ <stdin>:3) metadata.name" in result.stdout


def test_an_empty_or_unknown_namespace_does_not_pass_for_a_sound_one():
    text = yaml.safe_dump_all([*SOUND, policy("p", app="sever")])
    assert "IST0127" in lateen("analyze", "-", "-n", "", input=text, check=False).stdout
    assert "there is no namespace defualt" in lateen("analyze", "-", "-n", "defualt", input=text).stderr
    assert lateen("analyze", "-", "-n", "default", input=text, check=False).stderr == ""


def test_every_code_is_in_the_manual():
    def codes(*paths):
        return {code for path in paths for code in re.findall(r"\b(?:IST|LAT)\d{4}\b", path.read_text())}

    assert codes(*(ROOT / "src/cli").rglob("*.c")) == codes(ROOT / "docs/reference/findings.md")


def test_istios_samples_have_no_error(samples):
    for path in sorted((samples / "apps").glob("*/*.yaml")):
        lateen("analyze", path, "--failure-threshold", "Error")
