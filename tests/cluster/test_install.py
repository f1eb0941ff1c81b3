"""`lateen install` and `uninstall`, with a canary upgrade under traffic."""

import contextlib
import json
import shutil

import pytest
import yaml

from cluster import CHART, SYSTEM, wait_until
from harness import lateen
from manifests import from_accounts, policy
from rollouts import streams_between
from test_lifecycle import network_state, node_state, start_pair, wait_for_redirection, wait_for_tunnel
from workloads import pod

LASTING_KINDS = "deployments,daemonsets,jobs,services,serviceaccounts,configmaps,secrets,leases,roles,rolebindings," \
                "clusterroles,clusterrolebindings,poddisruptionbudgets,validatingwebhookconfigurations," \
                "mutatingwebhookconfigurations,validatingadmissionpolicies,validatingadmissionpolicybindings"
CA = f"Secret/{SYSTEM}/istio-ca-secret"
ABSENT_IMAGE = "--image", "localhost/absent:1", "--set", "image.pullPolicy=Never", "--timeout", "6s"


@pytest.fixture
def bare(lab):
    lab.uninstall()
    lab.lateen("uninstall", "--purge")
    yield lab
    lab.lateen("uninstall")


def install(lab, *flags, **options):
    return lab.lateen("install", "-f", "-", *flags, input=json.dumps(lab.defaults), **options)


def inventory(lab):
    """But for what Kubernetes puts in every namespace."""
    listed = json.loads(lab.kubectl("get", LASTING_KINDS, "-A", "-ojson").stdout)["items"]
    return {f"{item['kind']}/{item['metadata'].get('namespace', '')}/{item['metadata']['name']}" for item in listed
            if item["metadata"]["name"] not in ("default", "kube-root-ca.crt")}


def controls_in_use(lab):
    def settled():
        proxies = json.loads(lab.lateen("get", "proxies", "-o", "json").stdout)
        return len(proxies) == len(lab.nodes) and all(each["sync"] == "Synced" for each in proxies) and proxies

    revisions = {each.name: each.read()["metadata"]["labels"]["istio.io/rev"] for each in lab.role_pods("control")}
    return {revisions[each["control"]] for each in wait_until(settled, "every proxy to be synced")}


def test_install_canary_roll_back_and_uninstall(bare, new_namespace):
    lab, namespace = bare, new_namespace(meshed=False)
    pods = start_pair(lab, namespace)

    def state():
        return [node_state(lab.node(name)) for name in lab.nodes], [network_state(lab.inside(each)) for each in pods]

    def mesh_pods():
        return {each.name for role in ("control", "agent", "proxy") for each in lab.role_pods(role)}

    def injector_in_use():
        asking = {**pod("asking"), "metadata": {"name": "asking", "labels": {"sidecar.istio.io/inject": "true"}}}
        text = lab.request("POST", f"/api/v1/namespaces/{namespace.name}/pods?dryRun=All", asking)
        return text and json.loads(text)["metadata"]["annotations"]["istio.io/rev"]

    objects, before = inventory(lab), state()
    with streams_between(lab, *pods):
        assert "kind: DaemonSet" in install(lab, "--dry-run").stdout and inventory(lab) == objects
        progress = install(lab).stderr
        assert "passes the checks" in progress and "lateen-proxy: 2 of 2 ready" in progress
        namespace.set_meshed(True)
        wait_for_redirection(pods, "enabled")
    wait_for_tunnel(lab, *pods)  # Only now: connections that are older than the mesh stay in plaintext.
    namespace.apply(policy("kept", from_accounts(f"{namespace.name}/client"), app="later"))

    with streams_between(lab, *pods):
        first = mesh_pods()
        lab.lateen("install")
        assert mesh_pods() == first
        lab.lateen("install", "--revision", "canary", "--set", "control.replicas=1", "--set", "proxy.env.ROUND=2")
        assert mesh_pods() > first and controls_in_use(lab) == {"default"} and injector_in_use() == "default"
        assert "first move them" in lab.lateen("uninstall", "--revision", "default", check=False).stderr

        lab.lateen("install", "--revision", "canary", "--activate")
        assert controls_in_use(lab) == {"canary"}
        lab.lateen("uninstall", "--revision", "default")
        assert len(lab.role_pods("control")) == 1 and "healthy" in lab.lateen("status").stdout
        assert injector_in_use() == "canary"
        (later,) = namespace.start(pod("later", lab.nodes[1]))
        wait_until(lambda: pods[0].fetch(later.ip) == "later", "the client to reach a new pod")
        assert pods[1].fetch(later.ip) is None
        why = lab.lateen("why", f"{namespace.name}/server", f"{later.ip}:8080", check=False)
        assert (why.returncode, why.stderr) == (1, "")

        lab.lateen("install", "--revision", "default", "--activate")
        assert controls_in_use(lab) == {"default"}
        lab.lateen("uninstall", "--revision", "canary")
        assert injector_in_use() == "default"

    assert "Would remove the Helm release lateen" in lab.lateen("uninstall", "--dry-run").stdout and mesh_pods()
    lab.lateen("uninstall")
    assert state() == before and pods[1].fetch(later.ip) == "later"
    wait_until(lambda: inventory(lab) - objects == {CA}, "only the CA to be left")
    namespace.kubectl("get", "authorizationpolicy", "kept")
    lab.lateen("uninstall", "--purge")
    assert inventory(lab) <= objects
    wait_until(lambda: not lab.kubectl("get", "crds", "-oname", "-lapp.kubernetes.io/part-of=lateen").stdout, "no CRD")


@contextlib.contextmanager
def applied(lab, *objects):
    lab.apply(*objects)
    try:
        yield
    finally:
        lab.kubectl("delete", "-f", "-", input="".join(map(json.dumps, objects)))


def test_the_checks_stop_an_install_that_would_not_work(bare, new_namespace):
    lab, namespace = bare, new_namespace(meshed=False)
    objects = inventory(lab)

    def complaints(*flags):
        result = install(lab, *flags, check=False)
        return result.returncode, {line.split()[1].strip("[]") for line in result.stderr.splitlines() if " [" in line}

    cilium = {"apiVersion": "v1", "kind": "ConfigMap",
              "metadata": {"namespace": "kube-system", "name": "cilium-config"},
              "data": {"cni-exclusive": "true", "kube-proxy-replacement": "true", "enable-bpf-masquerade": "true"}}
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    crd = {"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
           "metadata": {"name": "felixconfigurations.crd.projectcalico.org"},
           "spec": {"group": "crd.projectcalico.org", "scope": "Cluster",
                    "names": {"kind": "FelixConfiguration", "plural": "felixconfigurations"},
                    "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema}]}}
    with applied(lab, cilium, crd):
        lab.kubectl("wait", "--for=condition=Established", "crd", crd["metadata"]["name"])
        lab.apply({"apiVersion": "crd.projectcalico.org/v1", "kind": "FelixConfiguration",
                   "metadata": {"name": "default"}, "spec": {"bpfEnabled": True}})
        assert complaints() == (1, {"LAT0131", "LAT0132", "LAT0133", "LAT0134"})
        assert complaints("--force", "--dry-run")[0] == 0

    namespace.start(pod("ztunnel"), pod("envoy", labels={"security.istio.io/tlsMode": "istio"}))
    assert complaints() == (1, {"LAT0203", "LAT0205"})
    assert complaints("--dry-run", "--set", "proxy.enabled=false") == (0, {"LAT0205"})
    namespace.kubectl("delete", "pods", "--all")

    strict = new_namespace(meshed=False, labels={"pod-security.kubernetes.io/enforce": "baseline"})
    assert complaints("--system-namespace", strict.name) == (1, {"LAT0202"})

    west = new_namespace(meshed=False, labels={"topology.istio.io/network": "west"})
    assert complaints("--dry-run", "-i", west.name, "--set", "network=east") == (0, {"LAT0206"})
    assert complaints("--dry-run", "-i", west.name, "--set", "network=west") == (0, set())
    assert inventory(lab) <= objects


def test_a_user_without_the_rights_is_told_which(lab, tmp_path):
    config = json.loads(lab.kubectl("config", "view", "--flatten", "-ojson").stdout)
    config["users"][0]["user"]["as"] = "newcomer"
    (path := tmp_path / "kubeconfig").write_text(json.dumps(config))
    result = lab.lateen("install", "--kubeconfig", path, check=False)
    assert result.returncode == 1 and "[IST0141]" in result.stderr and "create clusterroles" in result.stderr


def test_an_image_that_cannot_be_had_is_named_and_nothing_is_left(bare):
    objects = inventory(bare)
    result = install(bare, *ABSENT_IMAGE, check=False)
    assert result.returncode == 1 and "ErrImageNeverPull" in result.stderr
    assert "ErrImageNeverPull" in bare.lateen("status", check=False).stdout
    assert lateen("install", "--timeout", "soon", check=False).returncode == 2
    bare.lateen("uninstall", "--timeout", "30s")
    wait_until(lambda: inventory(bare) <= objects, "every object to go")


def test_a_release_of_the_pushed_chart_keeps_its_image(bare, tmp_path):
    chart = shutil.copytree(CHART, tmp_path / "chart")
    values = yaml.safe_load((chart / "values.yaml").read_text())
    values["image"].update(repository="registry.example.com/team/lateen", digest=f"sha256:{64 * '0'}")
    (chart / "values.yaml").write_text(yaml.safe_dump(values))
    bare.helm("install", "lateen", chart, "--create-namespace", "--set",
              "control.replicas=0,agent.enabled=false,proxy.enabled=false")
    manifests = bare.lateen("install", "--dry-run", "--set", "log.level=debug").stdout
    assert "@" + values["image"]["digest"] in manifests and "localhost/lateen" not in manifests


def test_crds_that_plain_manifests_left_do_not_stop_an_install(bare):
    def crds():
        return bare.kubectl("get", "crds", "-oname", "-lapp.kubernetes.io/part-of=lateen").stdout

    wait_until(lambda: not crds(), "no CRD")
    rendered = bare.helm("template", "lateen", CHART, "--set", "crds.install=true,image.repository=unused",
                         "--show-only", "templates/crds.yaml").stdout
    bare.kubectl("apply", "--server-side", "-f", "-", input=rendered)
    values = {name: bare.defaults[name] for name in ("image", "control")}  # The value crds is left to be detected.
    bare.lateen("install", "-f", "-", "--set", "agent.enabled=false", "--set", "proxy.enabled=false",
                input=json.dumps(values))
    bare.lateen("uninstall", "--purge")
    wait_until(lambda: not crds(), "no CRD")


def test_a_failed_upgrade_is_named_and_uninstall_does_not_stick_on_it(bare):
    def fails_with(cause, *args):
        result = bare.lateen(*args, check=False)
        return result.returncode == 1 and cause in result.stdout + result.stderr

    refusal = "no PriorityClass with name absent"
    install(bare)
    for cause, flags in [("ErrImageNeverPull", ABSENT_IMAGE),
                         (refusal, ("--set", "control.priorityClassName=absent", "--timeout", "3s"))]:
        assert fails_with(cause, "install", *flags) and fails_with(cause, "status")
        assert fails_with(cause, "uninstall", "--timeout", "10s")
        install(bare, "--reset-values")
    assert fails_with(refusal, "install", "--set", "proxy.priorityClassName=absent", "--timeout", "10s")
    assert fails_with(refusal, "status")
    stuck = install(bare, "--reset-values", "--set", "proxy.image=localhost/absent:1", "--timeout", "6s", check=False)
    assert stuck.returncode == 1 and not fails_with(refusal, "status"), "a refusal that is past is still reported"
