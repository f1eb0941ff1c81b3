"""What the chart renders. These tests need Helm, and no cluster."""

import json
import re
import shutil

import pytest
import yaml

from cluster import CHART, SYSTEM, merged, run
from harness import ROOT

IMAGE = {"image": {"repository": "registry.example/lateen"}}
EVERYTHING = {"crds": {"install": True}, "control": {"untaint": {"enabled": True}},
              "agent": {"holdLabel": "lateen/moving"}}
PLATFORMS = "", "gke", "k3d", "k3s", "microk8s", "minikube", "openshift"
CLUSTER_KINDS = ("ClusterRole", "ClusterRoleBinding", "CustomResourceDefinition", "ValidatingWebhookConfiguration",
                 "MutatingWebhookConfiguration", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding")

pytestmark = pytest.mark.skipif(not shutil.which("helm"), reason="helm is not on PATH")


def template(values, namespace=SYSTEM, check=True):
    return run("helm", "template", "lateen", CHART, "-n", namespace, "-f", "-", input=json.dumps(values), check=check)


def render(namespace=SYSTEM, **values):
    """The objects, by "Kind/name"."""
    objects = [item for item in yaml.safe_load_all(template(merged(IMAGE, values), namespace).stdout) if item]
    by_name = {f"{item['kind']}/{item['metadata']['name']}": item for item in objects}
    assert len(by_name) == len(objects)
    return by_name


def of_kind(objects, *kinds):
    return [item for item in objects.values() if item["kind"] in kinds]


def pods_of(objects):
    return {item["metadata"]["name"].removeprefix("lateen-"): item["spec"]["template"]
            for item in of_kind(objects, "Deployment", "DaemonSet", "Job")}


def container_of(objects, part):
    container, = pods_of(objects)[part]["spec"]["containers"]
    return container


def env_of(objects, part):
    entries = container_of(objects, part)["env"]
    assert len({entry["name"] for entry in entries}) == len(entries)
    return {entry["name"]: entry.get("value") for entry in entries}


def host_paths(objects, part):
    volumes = pods_of(objects)[part]["spec"].get("volumes", [])
    return {volume["name"]: volume["hostPath"]["path"] for volume in volumes if "hostPath" in volume}


@pytest.fixture(scope="module")
def objects():
    return render(**EVERYTHING)


@pytest.mark.parametrize("platform", PLATFORMS)
def test_helm_finds_no_fault(platform):
    run("helm", "lint", "--strict", CHART, "--set", f"image.repository=lateen,crds.install=true,platform={platform}")


def test_the_chart_has_the_programs_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    version = re.search(r"^  version: '(.*)'", (ROOT / "meson.build").read_text(), re.MULTILINE)[1]
    assert chart["version"] == chart["appVersion"] == version


def test_it_asks_for_a_repository():
    assert "image.repository is required" in template({}, check=False).stderr


def test_the_image_can_be_pinned_and_replaced_for_one_part():
    digest = "sha256:" + "0" * 64
    objects = render(image={"tag": "2", "digest": digest, "pullSecrets": ["login"]}, proxy={"image": "other:1"})
    pinned = f"registry.example/lateen:2@{digest}"
    assert {part: container_of(objects, part)["image"] for part in pods_of(objects)} == {
        "control": pinned, "agent": pinned, "uninstall": pinned, "proxy": "other:1"}
    assert all(pod["spec"]["imagePullSecrets"] == [{"name": "login"}] for pod in pods_of(objects).values())


@pytest.mark.parametrize("values, named", [
    ({"profile": "ambient"}, "profile"),
    ({"platform": "gce"}, "platform"),
    ({"revision": "1.2"}, "revision"),
    ({"image": {"repository": "registry.example/lateen:1"}}, "repository"),
    ({"control": {"replica": 3}}, "replica"),
    ({"control": {"trustedNodeAccounts": ["ztunnel"]}}, "trustedNodeAccounts"),
    ({"agent": {"enabled": "false"}}, "enabled"),
    ({"agent": {"cni": {"binDir": "opt/cni"}}}, "binDir"),
    ({"agent": {"excludeNamespaces": ["a,b"]}}, "excludeNamespaces"),
    ({"proxy": {"controlAddress": "istiod.istio-system.svc"}}, "controlAddress"),
    ({"proxy": {"maxSurge": 0}}, "maxSurge"),
    ({"proxy": {"revocationList": {"configMap": "a/b"}}}, "configMap"),
])
def test_a_bad_value_is_refused_by_name(values, named):
    result = template(merged(IMAGE, values), check=False)
    assert result.returncode != 0 and named in result.stderr


def test_the_reference_names_every_value():
    def names(schema, prefix):
        for name, inner in schema["properties"].items():
            yield from names(inner, f"{prefix}{name}.") if "properties" in inner else [prefix + name]

    page = (ROOT / "docs/reference/chart.md").read_text()
    every = set(names(json.loads((CHART / "values.schema.json").read_text()), "")) - {"global"}
    assert not [name for name in every if f"`{name}`" not in page and f"`PART.{name.partition('.')[2]}`" not in page]


def test_the_output_depends_on_the_values_alone():
    sources = "".join(path.read_text() for path in (CHART / "templates").rglob("*") if path.is_file())
    assert not re.search(r"{{[^}]*(\blookup\b|\.Capabilities|\.Release\.(Is|Revision))", sources)
    assert template(merged(IMAGE, EVERYTHING)).stdout == template(merged(IMAGE, EVERYTHING)).stdout


def test_the_webhook_leaves_its_bundle_to_the_control_plane(objects):
    checking, warning = objects["ValidatingWebhookConfiguration/lateen-validator"]["webhooks"]
    assert list(checking["clientConfig"]) == list(warning["clientConfig"]) == ["service"]
    assert warning["failurePolicy"] == "Ignore"
    objects = render(control={"webhook": {"enabled": False}}, sidecar={"enabled": False})
    assert "webhookconfig" not in json.dumps(objects).lower().replace("-", "")


def test_the_webhook_lacks_the_label_by_which_istiod_finds_its_own(objects):
    labels = objects["ValidatingWebhookConfiguration/lateen-validator"]["metadata"]["labels"]
    assert labels["app.kubernetes.io/name"] == "lateen-control" and "istio.io/rev" not in labels


def test_crds_are_asked_for_and_outlive_the_release(objects):
    assert not of_kind(render(), "CustomResourceDefinition")
    crds = of_kind(objects, "CustomResourceDefinition")
    assert {crd["spec"]["names"]["kind"] for crd in crds} == {
        "AuthorizationPolicy", "PeerAuthentication", "ServiceEntry", "WorkloadEntry"}
    for crd in crds:
        assert crd["metadata"]["annotations"] == {
            "helm.sh/resource-policy": "keep",
            "argocd.argoproj.io/sync-options": "Prune=false,Delete=false",
            "kustomize.toolkit.fluxcd.io/prune": "disabled",
        }


@pytest.mark.parametrize("platform", ["", "openshift"])
@pytest.mark.parametrize("part", ["control", "agent", "proxy"])
def test_each_part_has_a_switch(part, platform):
    whole, rest = render(platform=platform), render(platform=platform, **{part: {"enabled": False}})
    gone = {part, {"agent": "uninstall", "control": "injector"}.get(part)}
    assert set(rest) == {key for key, item in whole.items()
                         if item["metadata"]["labels"]["app.kubernetes.io/name"].removeprefix("lateen-") not in gone}
    assert f"ServiceAccount/lateen-{part}" not in rest


def test_nothing_clashes_with_istio(objects):
    assert all(item["metadata"]["name"].startswith("lateen-") for item in objects.values()
               if item["kind"] != "CustomResourceDefinition")
    labels = {part: pod["metadata"]["labels"] for part, pod in pods_of(objects).items()}
    assert labels["control"]["app"] == "istiod" and labels["proxy"]["app"] == "ztunnel"
    assert all("istio" not in each and each["istio.io/dataplane-mode"] == "none" for each in labels.values())
    for item in of_kind(objects, "Deployment", "DaemonSet", "Service", "PodDisruptionBudget"):
        selector = item["spec"]["selector"].get("matchLabels", item["spec"]["selector"])
        assert "app.kubernetes.io/name" in selector
        assert [part for part in labels if selector.items() <= labels[part].items()] == [
            item["metadata"]["name"].removeprefix("lateen-")]


def test_two_revisions_of_the_control_plane_share_no_object():
    first, second = render(), render(revision="canary", agent={"enabled": False}, proxy={"enabled": False})
    assert not set(first) & set(second)
    assert first["Service/lateen-control"]["spec"]["selector"] != second["Service/lateen-control-canary"]["spec"][
        "selector"]
    assert env_of(render(revision="canary"), "proxy")["XDS_ADDRESS"] == "lateen-control-canary.istio-system.svc:15012"


def injectors(objects):
    """By name, the Service that each calls and the first words of its entries' names."""
    return {item["metadata"]["name"]: (item["webhooks"][0]["clientConfig"]["service"]["name"],
                                       [entry["name"].split(".lateen-injector.")[0] for entry in item["webhooks"]])
            for item in of_kind(objects, "MutatingWebhookConfiguration")}


BY_REVISION = ["rev.namespace", "rev.object"]
BY_DEFAULT = [*BY_REVISION, "namespace", "object"]
OFF = {"enabled": False}


@pytest.mark.parametrize("values, expected", [
    ({"sidecar": {"enableNamespacesByDefault": True}}, {"lateen-injector": ("lateen-control", [*BY_DEFAULT, "auto"])}),
    ({"revision": "next", "agent": OFF, "proxy": OFF}, {"lateen-injector-next": ("lateen-control-next", BY_REVISION)}),
    ({"proxy": {"revision": "next"}}, {"lateen-injector": ("lateen-control-next", BY_DEFAULT)}),
    ({"proxy": {"revision": "next"}, "control": OFF}, {"lateen-injector": ("lateen-control-next", BY_DEFAULT)}),
    ({"proxy": {"controlAddress": "istiod.istio-system.svc:15012"}}, {}),
    ({"sidecar": None}, {}),
])
def test_the_one_default_injector_calls_the_revision_that_the_proxies_use(values, expected):
    assert injectors(render(**values)) == expected


def test_the_injector_gets_its_values_and_leaves_lateens_own_pods_alone(objects):
    assert all(pod["metadata"]["labels"]["sidecar.istio.io/inject"] == "false" for pod in pods_of(objects).values())
    objects = render(agent=OFF, sidecar={"native": False, "onDemand": True, "env": {"A": "$(B)"},
                                         "resources": {"limits": None}})
    text = objects["ConfigMap/lateen-mesh"]["data"]["injector"]
    assert env_of(objects, "control")["LATEEN_INJECTOR"] == text.replace("$", "$$")
    settings = json.loads(text)
    assert (settings["capture"], settings["native"], list(settings["resources"])) == ("init", "never", ["requests"])
    assert {"A": "$(B)", "XDS_ON_DEMAND": True, "ISTIO_META_DNS_CAPTURE": False}.items() <= settings["env"].items()
    both = merged(IMAGE, {"sidecar": {"onDemand": True, "dnsCapture": True}})
    assert "exclude each other" in template(both, check=False).stderr


def test_the_parts_can_be_pointed_at_istios():
    objects = render(proxy={"controlAddress": "istiod.istio-system.svc:15012"},
                     control={"trustedNodeAccounts": ["kube-system/ztunnel"]})
    proxy = env_of(objects, "proxy")
    assert proxy["XDS_ADDRESS"] == proxy["CA_ADDRESS"] == "istiod.istio-system.svc:15012"
    assert env_of(objects, "control")["CA_TRUSTED_NODE_ACCOUNTS"] == "kube-system/ztunnel"
    assert env_of(render(proxy={"caAddress": "ca.pki.svc:443"}), "proxy")["CA_ADDRESS"] == "ca.pki.svc:443"


def test_everything_follows_the_namespace():
    objects = render("mesh", **merged(EVERYTHING, {"agent": {"excludeNamespaces": []}}))
    del pods_of(objects)["agent"]["spec"]["affinity"]  # It keeps away from Istio's agent, wherever that may be.
    assert "istio-system" not in json.dumps(objects)
    assert env_of(objects, "agent")["EXCLUDE_NAMESPACES"] == "mesh"
    for item in objects.values():
        assert item["metadata"].get("namespace") == (None if item["kind"] in CLUSTER_KINDS else "mesh")


def test_rights_are_narrow(objects):
    def unnamed(role):
        return {(resource, verb) for rule in role["rules"] if "resourceNames" not in rule
                for resource in rule["resources"] for verb in rule["verbs"]}

    roles = of_kind(objects, "Role", "ClusterRole")
    assert "*" not in json.dumps([role["rules"] for role in roles])
    assert not [pair for role in roles for pair in unnamed(role) if pair[0] in ("secrets", "configmaps")
                and (role["kind"], pair) != ("Role", ("secrets", "create"))]
    writes = {(role["metadata"]["name"], *pair) for role in of_kind(objects, "ClusterRole") for pair in unnamed(role)
              if pair[1] not in ("get", "list", "watch")}
    assert {write for write in writes if not write[1].endswith("/status") and write[1] != "events"} == {
        ("lateen-control", "tokenreviews", "create"), ("lateen-control", "nodes", "patch")}
    assert ("nodes", "patch") not in unnamed(render()["ClusterRole/lateen-control"])
    assert "lateen-proxy" not in json.dumps(of_kind(objects, "RoleBinding", "ClusterRoleBinding"))


def test_each_privilege_has_its_reason_in_the_guide(objects):
    guide = (ROOT / "docs/reference/chart.md").read_text()
    for part in pods_of(objects):
        context = container_of(objects, part)["securityContext"]
        assert context["capabilities"]["drop"] == ["ALL"] and context["readOnlyRootFilesystem"]
        assert not context["allowPrivilegeEscalation"] and "privileged" not in context
        privileges = [*context["capabilities"].get("add", []), *host_paths(objects, part).values()]
        assert bool(privileges) == (part in ("agent", "hold", "proxy")) != context.get("runAsNonRoot", False)
        for privilege in privileges:
            assert re.search(rf"^\| {part} \| [^|]*`{privilege}`", guide, re.MULTILINE | re.IGNORECASE), privilege


@pytest.mark.parametrize("platform, changes", [
    ("gke", {"cni-bin": "/home/kubernetes/bin"}),
    ("k3d", {"cni-bin": "/bin", "cni-conf": "/var/lib/rancher/k3s/agent/etc/cni/net.d"}),
    ("k3s", {"cni-bin": "/var/lib/rancher/k3s/data/cni", "cni-conf": "/var/lib/rancher/k3s/agent/etc/cni/net.d"}),
    ("microk8s", {"cni-bin": "/var/snap/microk8s/current/opt/cni/bin",
                  "cni-conf": "/var/snap/microk8s/current/args/cni-network"}),
    ("minikube", {"netns": "/var/run/docker/netns"}),
    ("openshift", {"cni-bin": "/var/lib/cni/bin", "cni-conf": "/etc/cni/multus/net.d"}),
])
def test_a_platform_sets_the_paths_that_the_user_has_not(objects, platform, changes):
    expected = {**host_paths(objects, "agent"), **changes}
    assert host_paths(render(platform=platform), "agent") == expected
    chosen = render(platform=platform, agent={"cni": {"binDir": "/my bin"}})
    assert host_paths(chosen, "agent") == {**expected, "cni-bin": "/my bin"}


def test_platforms_get_the_objects_that_they_need():
    usual = set(render())
    assert set(render(platform="gke")) - usual == {"ResourceQuota/lateen-critical-pods"}
    openshift = render(platform="openshift")
    assert set(openshift) - usual == {"NetworkAttachmentDefinition/lateen-cni", "Role/lateen-host-access",
                                      "RoleBinding/lateen-host-access"}
    assert env_of(openshift, "agent")["CHAINED_CNI_PLUGIN"] == "false"
    assert "runAsUser" not in container_of(openshift, "control")["securityContext"]


@pytest.mark.parametrize("values, expected", [
    ({}, None), ({"platform": "openshift"}, {"type": "spc_t"}), ({"seLinuxType": "super_t"}, {"type": "super_t"})])
def test_the_node_parts_get_an_selinux_type(values, expected):
    objects = render(**values)
    for part in "agent", "proxy":
        assert container_of(objects, part)["securityContext"].get("seLinuxOptions") == expected


def test_the_users_settings_arrive_as_written():
    selectors = [{"podSelector": {"matchLabels": {"mesh": "yes"}}}]
    objects = render(
        meshConfig={"trustDomain": "shop.example", "defaultConfig": {"proxyMetadata": {"ISTIO_META_X": "y"}}},
        control={"env": {"ISTIO_GPRC_MAXRECVMSGSIZE": 8388608, "CLUSTER_ID": 'a: "b"\n#c', "POD_NAME": False}},
        agent={"enablementSelectors": selectors, "kubeletUid": 1000000, "nodeSelector": {"pool": "new"}},
        proxy={"podLabels": {"team": "net", "app.kubernetes.io/name": "mine"}, "nodeSelector": {"pool": "new"}})
    assert env_of(objects, "control").items() >= {
        "ISTIO_GPRC_MAXRECVMSGSIZE": "8388608", "CLUSTER_ID": 'a: "b"\n#c', "POD_NAME": "false"}.items()
    assert yaml.safe_load(objects["ConfigMap/lateen-mesh"]["data"]["mesh"])["trustDomain"] == "shop.example"
    assert env_of(objects, "proxy")["ISTIO_META_X"] == "y"
    assert json.loads(env_of(objects, "agent")["AMBIENT_ENABLEMENT_SELECTOR"]) == selectors
    assert "--kubelet-uid=1000000" in container_of(objects, "agent")["args"]
    pods = pods_of(objects)
    labels = pods["proxy"]["metadata"]["labels"]
    assert labels["team"] == "net" and labels["app.kubernetes.io/name"] == "lateen-proxy"
    assert [part for part, pod in pods.items() if "pool" in pod["spec"]["nodeSelector"]] == ["agent", "proxy"]


def test_the_proxies_can_take_the_name_that_istios_tools_look_for():
    objects = render(proxy={"name": "ztunnel"})
    assert "DaemonSet/lateen-proxy" not in objects and "ServiceAccount/lateen-proxy" in objects
    assert objects["DaemonSet/ztunnel"]["spec"]["template"]["spec"]["serviceAccountName"] == "lateen-proxy"


def test_make_manifests_has_no_hook_and_keeps_the_crds_apart():
    assert "image.repository is required" in run("make", "-C", ROOT, "manifests", check=False).stderr
    run("make", "-C", ROOT, "manifests", "REGISTRY=registry.example/team/", "HELM_FLAGS=--set crds.install=true")
    crds, rest = (list(filter(None, yaml.safe_load_all((ROOT / "build/manifests" / name).read_text())))
                  for name in ("crds.yaml", "lateen.yaml"))
    assert [item["kind"] for item in crds] == ["CustomResourceDefinition"] * 4
    expected = render(image={"repository": "registry.example/team/lateen"})
    assert rest == [item for key, item in expected.items() if not key.endswith("/lateen-uninstall")]


def test_the_agent_keeps_away_from_other_agents_whatever_its_affinity():
    own = {"labelSelector": {"matchLabels": {"app": "other"}}, "topologyKey": "zone"}
    affinity = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [own]}}
    pod = render(agent={"affinity": affinity})["DaemonSet/lateen-agent"]["spec"]["template"]
    kept, added = pod["spec"]["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"]
    assert kept == own
    assert added == {"labelSelector": {"matchLabels": {"k8s-app": pod["metadata"]["labels"]["k8s-app"]}},
                     "namespaces": [SYSTEM, "kube-system"], "topologyKey": "kubernetes.io/hostname"}


def test_the_hold_goes_by_its_label_alone_and_lets_either_agent_start():
    values = {"holdLabel": "moving", "nodeSelector": {"pool": "new"}, "affinity": {"nodeAffinity": {}}}
    objects = render(agent=values)
    spec = pods_of(objects)["hold"]["spec"]
    assert spec["nodeSelector"] == {"kubernetes.io/os": "linux", "moving": "true"} and "affinity" not in spec
    assert spec["tolerations"] == [{"operator": "Exists"}]
    assert env_of(objects, "hold")["EXCLUDE_NAMESPACES"] == f"kube-system,{SYSTEM}"
    assert "hold" not in pods_of(render()) | pods_of(render(agent=values, platform="openshift"))


def test_the_revocation_list_is_where_the_proxy_looks_for_it():
    assert "CRL_PATH" not in env_of(render(), "proxy")
    objects = render(proxy={"revocationList": {"configMap": "revoked", "key": "list.der"}})
    mounts = {mount["name"]: mount["mountPath"] for mount in container_of(objects, "proxy")["volumeMounts"]}
    files = {f"{mounts[volume['name']]}/{item['path']}": (volume["configMap"]["name"], item["key"])
             for volume in pods_of(objects)["proxy"]["spec"]["volumes"]
             for item in volume.get("configMap", {}).get("items", [])}
    assert files == {env_of(objects, "proxy")["CRL_PATH"]: ("revoked", "list.der")}


@pytest.mark.parametrize("env, name", [({}, "istio-validation"), ({"REPAIR_INIT_CONTAINER_NAME": "check"}, "check")])
def test_the_agent_may_delete_the_pods_that_it_takes_for_broken(env, name):
    policy = render(agent={"repair": "delete", "env": env})["ValidatingAdmissionPolicy/lateen-agent"]
    assert any(f'container.name == "{name}")' in each["expression"] for each in policy["spec"]["validations"])


def test_one_unprivileged_gateway_follows_the_proxies():
    wanted = {"network": "west", "gateway": {"enabled": True}, "monitoring": {"podMonitors": True}}
    objects = render(**wanted, proxy={"image": "r:2", "revision": "new"})
    gateway = container_of(objects, "gateway")
    assert gateway["image"] == "r:2" and gateway["securityContext"]["capabilities"] == {"drop": ["ALL"]}
    assert env_of(objects, "gateway")["XDS_ADDRESS"] == env_of(objects, "proxy")["XDS_ADDRESS"]
    assert objects["Gateway/lateen-gateway"]["metadata"]["labels"]["topology.istio.io/network"] == "west"
    assert "PodMonitor/lateen-gateway" in objects
    canary = render(**wanted, revision="new", agent={"enabled": False}, proxy={"enabled": False})
    assert not [name for name in canary if "gateway" in name]
