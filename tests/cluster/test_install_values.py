"""What `lateen install --dry-run` makes of its input. These tests need Helm, and no cluster."""

import os
import shutil

import pytest
import yaml

from harness import lateen
from test_chart import container_of, env_of, pods_of, render

pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="helm is not on PATH")

OPERATOR = """\
apiVersion: install.istio.io/v1alpha1
kind: IstioOperator
spec:
  values:
    global:
      multiCluster: {clusterName: east}
      tracer: {zipkin: {address: z}}
    cni: {excludeNamespaces: [a, b]}
    pilot: {replicaCount: 4}
  profile: ambient
  hub: registry.example/istio
  namespace: mesh
  meshConfig:
    trustDomain: example.org
    accessLogFile: /dev/stdout
    defaultConfig:
      proxyMetadata: {GREETING: hello}
      tracing: {}
  components:
    pilot:
      k8s:
        replicaCount: 3
        env: [{name: TOKEN_AUDIENCES, value: other}]
        hpaSpec: {maxReplicas: 9}
    ztunnel:
      k8s: {nodeSelector: {pool: blue}}
    ingressGateways: [{name: front, enabled: true}]
    egressGateways: [{name: back, enabled: false}]
"""


def dry_run(*flags, text="", **variables):
    env = {**os.environ, "KUBECONFIG": "/nonexistent", **variables}
    return lateen("install", "--dry-run", *flags, input=text, env=env, check=False)


def objects_of(result):
    assert result.returncode == 0, result.stderr
    return {f"{item['kind']}/{item['metadata']['name']}": item for item in yaml.safe_load_all(result.stdout) if item}


def test_the_program_carries_the_chart_and_leaves_no_file(tmp_path):
    result = dry_run("--image", "registry.example/lateen", TMPDIR=str(tmp_path))
    expected = {name: item for name, item in render(crds={"install": True}).items() if "uninstall" not in name}
    assert objects_of(result) == expected and not list(tmp_path.iterdir())


def test_an_istio_operator_is_translated_and_the_rest_is_named():
    objects = objects_of(result := dry_run("-f", "-", text=OPERATOR))
    control = objects["Deployment/lateen-control"]
    assert (control["metadata"]["namespace"], control["spec"]["replicas"]) == ("mesh", 4)
    assert env_of(objects, "control").items() >= {"CLUSTER_ID": "east", "TOKEN_AUDIENCES": "other"}.items()
    assert env_of(objects, "agent")["EXCLUDE_NAMESPACES"] == "a,b,mesh"
    assert env_of(objects, "proxy")["GREETING"] == "hello"
    assert pods_of(objects)["proxy"]["spec"]["nodeSelector"]["pool"] == "blue"
    assert "example.org" in objects["ConfigMap/lateen-mesh"]["data"]["mesh"]
    assert sorted(line.partition(" is not")[0] for line in result.stderr.splitlines() if "not honoured" in line) == [
        f"lateen: <stdin>:{line}: spec.{field}" for line, field in [
            (11, "hub"), (15, "meshConfig.accessLogFile"), (18, "meshConfig.defaultConfig.tracing"),
            (24, "components.pilot.k8s.hpaSpec"), (27, "components.ingressGateways"), (7, "values.global.tracer")]]


def test_a_variable_that_has_no_plain_value_does_not_take_the_others_along():
    objects = objects_of(result := dry_run("-f", "-", text="""\
components:
  pilot:
    k8s:
      env:
      - {name: FIRST, value: one}
      - {name: SECRET, valueFrom: {secretKeyRef: {name: a, key: b}}}
      - {name: EMPTY}
"""))
    variables = env_of(objects, "control")
    assert (variables["FIRST"], variables["EMPTY"], "SECRET" in variables) == ("one", "", False)
    assert [line.partition(" is not")[0] for line in result.stderr.splitlines() if "not honoured" in line] == [
        "lateen: <stdin>:6: components.pilot.k8s.env[1]"]


def test_the_values_of_istios_injector_mean_what_the_charts_own_do():
    selectors = {f"{when}InjectSelector": [{"matchLabels": {when: "yes"}}] for when in ("never", "always")}
    shared = {"enableNamespacesByDefault": True, "reinvocationPolicy": "IfNeeded", **selectors}
    theirs = {"sidecarInjectorWebhook": {**shared, "rewriteAppHTTPProbe": False, "injectedAnnotations": {"a": "b"}},
              "global": {"proxy": {"autoInject": "disabled"}}}
    ours = {"sidecar": {**shared, "rewriteProbes": False, "annotations": {"a": "b"}, "policy": "disabled"}}
    translated, direct, usual = (dry_run("-f", "-", text=yaml.safe_dump(values)) for values in (theirs, ours, {}))
    assert objects_of(translated) == objects_of(direct) != objects_of(usual)
    assert "not honoured" not in translated.stderr


def test_files_and_settings_are_laid_over_one_another(tmp_path):
    (first := tmp_path / "first.yaml").write_text("control: {replicas: 5, env: {A: a}}\nglobal: {logAsJson: true}\n")
    objects = objects_of(dry_run("-f", first, "-f", "-", "--set", "control.env.C=1.10", "--set", "profile=ambient",
                                 "--set", r"proxy.podLabels.example\.org/team=net", "--set", "proxy.resources=null",
                                 "--image", "registry.example:5000/lateen:next", text="control: {env: {B: b}}"))
    assert env_of(objects, "control").items() >= {"A": "a", "B": "b", "C": "1.10"}.items()
    assert objects["Deployment/lateen-control"]["spec"]["replicas"] == 5
    assert "--log-json" in container_of(objects, "agent")["args"] and not container_of(objects, "proxy")["resources"]
    assert container_of(objects, "proxy")["image"] == "registry.example:5000/lateen:next"
    assert pods_of(objects)["proxy"]["metadata"]["labels"]["example.org/team"] == "net"


def test_a_setting_means_what_it_does_to_helm():
    texts = {"A": "010", "B": "yes", "C": "a #b", "D": "a: b", "E": ""}
    settings = [f"control.env.{name}={text}" for name, text in texts.items()]
    settings += "agent.excludeNamespaces={a,b}", "control.replicas=3", "control.nodeSelector={pool: blue}"
    objects = objects_of(dry_run(*(f"--set={each}" for each in settings)))
    assert env_of(objects, "control").items() >= texts.items()
    assert env_of(objects, "agent")["EXCLUDE_NAMESPACES"] == "a,b,istio-system"
    assert objects["Deployment/lateen-control"]["spec"]["replicas"] == 3
    assert pods_of(objects)["control"]["spec"]["nodeSelector"]["pool"] == "blue"


@pytest.mark.parametrize("text, cause", [
    ("\ncontrl: {replicas: 1}", '<stdin>:2: neither Lateen\'s chart nor Istio\'s has a value "contrl"'),
    ("control: {replica: 1}", "replica"),
    ("kind: Pod", "not a Pod"),
    ("apiVersion: install.istio.io/v1alpha1\nspec: {}", 'lacks "kind: IstioOperator"'),
    ("- a", "<stdin>:1: expected a map"),
    ("revision: Big One", "the revision must be"),
    ("meshConfig: {trustDomain: [1]}", "trustDomain"),
    ("log: {json: true}\nlog: {json: false}", "<stdin>:2"),
])
def test_bad_input_is_refused_with_its_cause(text, cause):
    result = dry_run("-f", "-", text=text)
    assert (result.returncode, result.stdout) == (2, "") and cause in result.stderr


def test_an_empty_file_is_named():
    assert "<stdin> has no values" in dry_run("-f", "-", text="").stderr


def test_a_missing_helm_is_named():
    assert "Helm is not on PATH" in dry_run(PATH="/nonexistent").stderr
