"""The injector behind a real API server. No pod runs here; test_sidecars.py runs them."""

import json
import os
from pathlib import Path

import pytest
import yaml

from cluster import CHART, SYSTEM, wait_until
from injection import PROXY, container, names, pod

CONFIGURATIONS = "/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations"
ENABLED = {"istio-injection": "enabled"}
NO_NODE = {"never": "scheduled"}
REFUSED = {
    "gateway.yaml": 'inject.istio.io/templates: the template "gateway" needs Envoy',
    "traffic-annotations-bad-excludeinboundports.yaml":
        'traffic.sidecar.istio.io/excludeInboundPorts: "*" is not a port',
    "traffic-annotations-bad-includeipranges.yaml":
        'traffic.sidecar.istio.io/includeOutboundIPRanges: "bad" is not a CIDR range',
}
SKIPPED = {"hello-host-network.yaml": "on the host's network", "hello-ignore.yaml": "sidecar.istio.io/inject is false"}


def dry_run(namespace, item):
    status, text = namespace.cluster.exchange("POST", f"/api/v1/namespaces/{namespace.name}/pods?dryRun=All", item)
    return status, json.loads(text)


def admitted(namespace, item):
    status, answer = dry_run(namespace, item)
    assert status == 201, answer["message"]
    return answer


def has_sidecar(item):
    return PROXY in sum(names(item), [])


def revision_for(namespace, **labels):
    return admitted(namespace, pod(labels=labels))["metadata"].get("annotations", {}).get("istio.io/rev")


def pods_in(text):
    """As their controllers would create them."""
    for document in filter(None, yaml.safe_load_all(text)):
        for item in document.get("items", [document]):
            spec = item.get("spec", {})
            template = item if item["kind"] == "Pod" else spec.get("jobTemplate", item)["spec"].get("template")
            if template:
                claims = [{"name": claim["metadata"]["name"], "emptyDir": {}}
                          for claim in spec.get("volumeClaimTemplates", [])]
                metadata = {**(template.get("metadata") or {}), "name": item["metadata"]["name"], "namespace": None}
                yield {"apiVersion": "v1", "kind": "Pod", "metadata": metadata,
                       "spec": {**template["spec"], "volumes": template["spec"].get("volumes", []) + claims}}


def test_each_of_istios_samples_is_accepted_skipped_or_refused(mesh, new_namespace):
    if "LATEEN_SAMPLES" not in os.environ:
        pytest.skip("LATEEN_SAMPLES is not set")
    labelled, plain = new_namespace(meshed=False, labels=ENABLED), new_namespace(meshed=False)
    paths = sorted(Path(os.environ["LATEEN_SAMPLES"], "istio/injection").glob("*.yaml"))
    assert {*REFUSED, *SKIPPED} < {path.name for path in paths}
    for path in paths:
        pods = list(pods_in(path.read_text()))
        assert pods, path.name
        for item in pods:
            status, answer = dry_run(labelled, item)
            if path.name in REFUSED:
                assert status == 400 and REFUSED[path.name] in answer["message"], path.name
            else:
                assert status == 201, (path.name, answer["message"])
                assert has_sidecar(answer) == (path.name not in SKIPPED), path.name

    # The command's output is accepted too, in the other form, and the webhook then doubles nothing.
    text = "\n---\n".join(path.read_text() for path in paths if path.name not in REFUSED)
    result = mesh.lateen("inject", "-f-", "--from-cluster", "--capture=init", "--native=never", input=text)
    assert result.stderr.count("gets no sidecar") == len(SKIPPED)
    assert all(reason in result.stderr for reason in SKIPPED.values())
    for item in pods_in(result.stdout):
        assert names(admitted(plain, item)) == names(item)
        assert len(sum(names(admitted(labelled, item)), [])) == len(sum(names(item), []))


def test_a_pod_that_is_admitted_again_is_unchanged_and_fits_the_restricted_profile(mesh, new_namespace):
    namespace = new_namespace(meshed=False, labels={**ENABLED, "pod-security.kubernetes.io/enforce": "restricted"})
    confined = {"runAsNonRoot": True, "allowPrivilegeEscalation": False, "capabilities": {"drop": ["ALL"]},
                "seccompProfile": {"type": "RuntimeDefault"}}
    own = [{"name": name, "image": "auto", "securityContext": confined} for name in ("app", PROXY)]
    own[0]["livenessProbe"] = {"httpGet": {"port": 80}}
    first = admitted(namespace, pod(*own))
    assert container(first)["imagePullPolicy"] == container(first, "istio-validation")["imagePullPolicy"]
    again = admitted(namespace, {**pod(annotations=first["metadata"]["annotations"]), "spec": first["spec"]})
    assert again["spec"] == first["spec"] and again["metadata"]["annotations"] == first["metadata"]["annotations"]


def test_labels_choose_the_injector_and_a_tag_moves_them(mesh, new_namespace):
    tagged, both, plain, shut = (new_namespace(meshed=False, labels=labels) for labels in (
        {"istio.io/rev": "stable"}, {**ENABLED, "istio.io/rev": "blue"}, {}, {"istio-injection": "disabled"}))
    asks = {"sidecar.istio.io/inject": "true"}
    assert [revision_for(each) for each in (tagged, both, plain, shut)] == [None, "default", None, None]
    assert [revision_for(each, **asks) for each in (tagged, plain, shut)] == [None, "default", None]

    def tag(*args):
        return mesh.lateen("tag", *args, check=False)

    def bundles(name):
        return {entry["clientConfig"].get("caBundle") for entry in mesh.get(f"{CONFIGURATIONS}/{name}")["webhooks"]}

    assert "no revision blue" in tag("set", "stable", "-r", "blue").stderr
    mesh.lateen("tag", "set", "stable", "-r", "default")
    wait_until(lambda: revision_for(tagged) == "default", "the tag to take effect")
    blue = {**mesh.defaults, "revision": "blue", "crds": {"install": False}, "agent": {"enabled": False},
            "proxy": {"enabled": False}, "control": {**mesh.defaults.get("control", {}), "replicas": 1}}
    try:
        mesh.helm("install", "lateen-blue", CHART, "--wait", "-f", "-", input=json.dumps(blue))
        assert "--overwrite" in tag("set", "stable", "-r", "blue").stderr
        assert "name of a revision" in tag("set", "blue", "-r", "default").stderr
        assert "belongs to the chart" in tag("set", "default", "-r", "blue").stderr
        mesh.lateen("tag", "set", "stable", "-r", "blue", "--overwrite")
        wait_until(lambda: dry_run(tagged, pod())[0] == 201 and revision_for(tagged) == "blue", "the tag to move")
        assert revision_for(both) == "default" and revision_for(plain, **{"istio.io/rev": "blue"}) == "blue"
        listed = json.loads(tag("list", "-ojson").stdout)
        assert {"tag": "stable", "revision": "blue", "namespaces": [tagged.name]} in listed
        assert "IST0139" not in mesh.lateen("analyze", check=False).stdout
        assert "the tag stable names" in mesh.lateen("uninstall", "-r", "blue", check=False).stderr

        roots = bundles("lateen-injector")
        for name in "lateen-injector", "lateen-injector-blue", "lateen-revision-tag-stable":
            mesh.kubectl("patch", "mutatingwebhookconfiguration", name, "--type=json", "-p",
                         '[{"op": "replace", "path": "/webhooks/0/clientConfig/caBundle", "value": "b2xk"}]')
            wait_until(lambda: bundles(name) == roots, f"the caBundle of {name} to be repaired")

        elsewhere = {"sidecar.istio.io/discoveryAddress": "other.example:15012"}  # Its CA is still the revision.
        tagged.apply(pod(nodeSelector=NO_NODE), pod(name="other", annotations=elsewhere, nodeSelector=NO_NODE))
        both.apply(pod(nodeSelector=NO_NODE))
        assert tagged.name in tag("remove", "stable").stderr
        mesh.lateen("tag", "remove", "stable", "--yes")
        for name in "cart", "other":
            assert f"{tagged.name}/{name} uses that" in mesh.lateen("uninstall", "-r", "blue", check=False).stderr
            tagged.kubectl("delete", "pod", name)
        assert "Would remove revision blue" in mesh.lateen("uninstall", "-r", "blue", "--dry-run").stdout
        mesh.lateen("tag", "set", "orphan", "-r", "blue")
    finally:
        tag("remove", "stable", "--yes")
        mesh.helm("uninstall", "lateen-blue", "--wait", check=False)
        mesh.kubectl("-n", SYSTEM, "delete", "pods", "-listio.io/rev=blue", "--now", "--ignore-not-found")
        mesh.kubectl("-n", SYSTEM, "delete", "lease", "lateen-control-blue", "--ignore-not-found")
    wait_until(lambda: "lateen-revision-tag" not in mesh.kubectl(
        "get", "mutatingwebhookconfigurations,clusterroles,clusterrolebindings", "-oname").stdout, "the tags to go")
