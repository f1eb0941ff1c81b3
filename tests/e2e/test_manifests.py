"""Manifests as people save them, manifests that are wrong, and Istio's own cases of policy translation."""

import base64
import ipaddress
import json

import pytest
import yaml

from harness import lateen, receive
from manifests import from_accounts, peer_authentication, pod, policy, service

OBJECTS = [
    pod("client"),
    pod("stranger"),
    pod("server"),
    service("server", 80),
    policy("only-client", from_accounts("client"), app="server"),
    peer_authentication("strict", "STRICT"),
]
CLEAN = yaml.safe_dump_all(OBJECTS)
AS_LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}
WITH_ANCHORS = """\
apiVersion: v1
kind: List
items:
- &pod
  apiVersion: v1
  kind: Pod
  metadata: {name: client, labels: {app: client}}
  spec: &spec {serviceAccountName: client, containers: [{name: app, image: app}]}
- <<: *pod
  metadata: {name: stranger, labels: {app: stranger}}
  spec: {<<: *spec, serviceAccountName: stranger}
- <<: *pod
  metadata: {name: &name server, labels: {app: *name}}
  spec: {<<: *spec, serviceAccountName: *name}
---
""" + yaml.safe_dump_all(OBJECTS[3:])

SAVED_AS = {
    "crlf": CLEAN.replace("\n", "\r\n").encode(),
    "bom": CLEAN.encode("utf-8-sig"),
    "joined files with boms": b"---\n".join(yaml.safe_dump(item).encode("utf-8-sig") for item in OBJECTS),
    "powershell": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "comments": ("# Café\n" + CLEAN.replace("\n", "  # note\n")).encode(),
    "empty documents": ("---\n" + CLEAN.replace("---\n", "---\n\n---\n# gone\n---\n") + "---").encode(),
    "anchors": WITH_ANCHORS.encode(),
    "v1beta1": CLEAN.replace("istio.io/v1", "istio.io/v1beta1").encode(),
    "other kinds": (CLEAN + "---\n{apiVersion: networking.k8s.io/v1, kind: Ingress, metadata: {name: a}}").encode(),
    "list": yaml.safe_dump(AS_LIST).encode(),
    "json": json.dumps(AS_LIST, indent="\t").encode("utf-8-sig"),
    "json lines": "\n".join(map(json.dumps, OBJECTS)).encode(),
}

POLICY = """\
apiVersion: security.istio.io/v1
kind: AuthorizationPolicy
metadata:
  name: only-client
spec:
  selector:
    matchLabels:
      app: server
  action: ALLOW
  rules:
  - from:
    - source:
        principals: [cluster.local/ns/default/sa/client]
    to:
    - operation:
        ports: ["80"]
"""

# What is replaced in POLICY and by what, then the line and the cause that must be reported.
SLIPS = [
    ("principals", "principles", 13, "did you mean principals?"),
    ("- from", "- form", 11, "did you mean from?"),
    ("  selector", "  selectors", 6, "did you mean selector?"),
    ("    matchLabels", "  matchLabels", 7, "check its indentation"),
    ("AuthorizationPolicy", "AuthorisationPolicy", 2, "did you mean AuthorizationPolicy?"),
    ("ALLOW", "Allow", 9, "must be ALLOW, DENY, AUDIT or CUSTOM"),
    ("app: server", "app: on", 8, "put it in quotes"),
    ('"80"', '"80-90"', 16, "is not a port number"),
    ("[cluster.local/ns/default/sa/client]", "", 12, "must have a field with at least one value"),
    ("  rules:", "  action: DENY\n  rules:", 10, 'duplicate key "action"'),
    ("    to:", "\tto:", 14, "indent with spaces"),
    ('["80"]\n', '["80', 16, "not valid YAML"),
]


def mesh_of(*flags, **options):
    return {what: json.loads(lateen("get", what, "-o", "json", *flags, **options).stdout)
            for what in ("workloads", "services", "policies")}


@pytest.fixture(scope="module")
def clean_mesh():
    mesh = mesh_of("-f", "-", input=CLEAN)
    assert [len(mesh[what]) for what in ("workloads", "services", "policies")] == [3, 1, 2]
    return mesh


@pytest.mark.parametrize("form", SAVED_AS)
def test_the_form_of_a_file_changes_nothing(form, clean_mesh, tmp_path):
    (path := tmp_path / "shop.yaml").write_bytes(SAVED_AS[form])
    assert mesh_of("-f", path) == clean_mesh


def test_a_directory_a_file_and_stdin_add_up(clean_mesh, tmp_path):
    for name, item in zip(["a.yaml", "b.yml", "c.json", "other.txt"], OBJECTS):
        (tmp_path / name).write_text(json.dumps(item))
    flags = ["-f", tmp_path, "-f", tmp_path / "other.txt", "-f", "-"]
    assert mesh_of(*flags, input=yaml.safe_dump_all(OBJECTS[4:])) == clean_mesh


@pytest.mark.parametrize("old, new, line, cause", SLIPS, ids=[slip[3] for slip in SLIPS])
def test_a_slip_is_reported_with_its_file_and_line(old, new, line, cause, tmp_path):
    (path := tmp_path / "policy.yaml").write_text(POLICY.replace(old, new))
    result = lateen("get", "policies", "-f", path, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert f"{path}:{line}: " in result.stderr and cause in result.stderr


def test_a_missing_file_is_bad_input_and_an_empty_one_is_pointed_out(tmp_path):
    path = tmp_path / "shop.yaml"
    result = lateen("why", "-f", path, "default/client", "server:80", check=False)
    assert result.returncode == 2 and f"{path}: No such file" in result.stderr
    path.touch()
    assert f"{path} has no object" in lateen("get", "policies", "-f", "-", "-f", path, input=CLEAN).stderr


def test_why_names_trust_domains_as_they_were_written():
    domains = policy("only-client", {"from": [{"source": {"trustDomains": ["example.org"]}}]})
    result = lateen("why", "-f", "-", "default/client", "server:80", input=yaml.safe_dump_all([*OBJECTS, domains]),
                    check=False)
    assert result.returncode == 1 and "source.trustDomains" in result.stdout


def test_a_running_mesh_keeps_its_last_good_state(sandbox):
    sandbox.up(CLEAN)
    before = mesh_of("--sandbox", env=sandbox.env)
    for old, new, _, cause in SLIPS:
        result = sandbox.apply(pod("newcomer"), POLICY.replace(old, new), check=False)
        assert result.returncode == 2 and cause in result.stderr
    assert mesh_of("--sandbox", env=sandbox.env) == before

    listener = sandbox.pod("server").listen(80)
    with pytest.raises(ConnectionError):
        sandbox.pod("stranger").connect("server", 80).recv(1)
    client = sandbox.pod("client").connect("server", 80)
    client.sendall(b"hello")
    assert receive(listener.accept()[0], 5) == b"hello"


def as_printed(value):
    """A value of a match, from protobuf JSON to the shape that `lateen get` prints."""
    if isinstance(value, int) or "serviceAccount" in value:
        return value
    if "address" in value:
        return f"{ipaddress.ip_address(base64.b64decode(value['address']))}/{value['length']}"
    [(operator, text)] = value.items()
    return {operator.title(): text or []}


def policy_as_printed(resource):
    """An input with no namespace is read into `default`; Istio's cases leave it empty."""
    return {
        "name": resource["name"],
        "namespace": resource.get("namespace", "default"),
        "scope": resource["scope"].title().replace("_", ""),
        "action": resource.get("action", "ALLOW").title(),
        "dryRun": False,
        "rules": [[[{name: [as_printed(value) for value in values] for name, values in match.items()}
                    for match in rule["matches"]] for rule in group["rules"]] for group in resource["groups"]],
    }


def test_the_policy_cases_of_istio(samples):
    inputs = sorted((samples / "ambient-policy").glob("*-in.yaml"))
    assert len(inputs) == 14
    for path in inputs:
        expected = yaml.safe_load(path.with_name(path.name.replace("-in.yaml", ".yaml")).read_text())
        policies = json.loads(lateen("get", "policies", "-o", "json", "-f", path).stdout)
        own = [item for item in policies if item["name"] != "istio_converted_static_strict"]
        assert own == ([policy_as_printed(expected)] if expected else []), path.name
