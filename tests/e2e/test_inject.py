"""`lateen inject`, and through it what the webhook makes of a pod."""

import json
import os
from pathlib import Path

import pytest
import yaml

from harness import lateen
from injection import PROXY, app, container, ids, names, pod, probers, variables

IMAGE = "example.test/lateen:1"
CONFIG = "proxy.istio.io/config"
MODE = "sidecar.istio.io/interceptionMode"
NETWORKS = "k8s.v1.cni.cncf.io/networks"
INIT, VALIDATION = "istio-init", "istio-validation"


@pytest.fixture
def attempt(tmp_path):
    def run(item, **settings):
        (tmp_path / "settings").write_text(json.dumps({"image": IMAGE, **settings}))
        return lateen("inject", "-f-", "-ojson", "--settings", tmp_path / "settings", input=json.dumps(item),
                      check=False)
    return run


@pytest.fixture
def inject(attempt):
    """Each use also checks that a second injection changes nothing."""
    def run(item, **settings):
        first = attempt(item, **settings)
        assert first.returncode == 0, first.stderr
        result = json.loads(first.stdout)
        assert attempt(result, **settings).stdout == first.stdout
        return result
    return run


def annotations(item):
    return item["metadata"]["annotations"]


@pytest.mark.parametrize("capture, native, notes, expected", [
    ("cni", "always", {}, [[VALIDATION, PROXY, "setup"], ["app"]]),
    ("init", "always", {}, [[INIT, PROXY, "setup"], ["app"]]),
    ("cni", "never", {}, [[VALIDATION, "setup"], ["app", PROXY]]),
    ("init", "always", {"sidecar.istio.io/nativeSidecar": "false"}, [["setup", INIT], ["app", PROXY]]),
    ("init", "never", {CONFIG: "holdApplicationUntilProxyStarts: true"}, [["setup", INIT], [PROXY, "app"]]),
    ("cni", "never", {MODE: "NONE"}, [["setup"], ["app", PROXY]]),
])
def test_each_form_has_its_order_and_its_hook(inject, capture, native, notes, expected):
    result = inject(pod(annotations=notes, initContainers=[app("setup")]), capture=capture, native=native)
    assert names(result) == expected
    hooks = {moment: hook["exec"]["command"][1:] for moment, hook in container(result).get("lifecycle", {}).items()}
    assert hooks == ({"preStop": ["proxy", "drain"]} if PROXY in expected[0] else
                     {"postStart": ["proxy", "wait"]} if CONFIG in notes else {})
    status = json.loads(annotations(result)["sidecar.istio.io/status"])
    assert [status["initContainers"] or [], status["containers"] or []] == [
        [name for name in each if name.startswith("istio-")] for each in expected]
    assert annotations(result)["kubectl.kubernetes.io/default-container"] == "app"


def test_only_the_rule_writer_has_privileges_and_it_gets_the_traffic_annotations(inject):
    result = inject(pod(annotations={"traffic.sidecar.istio.io/includeInboundPorts": ""}),
                    annotations={"traffic.sidecar.istio.io/excludeOutboundPorts": "5432"}, imagePullSecrets=["pull"])
    writer = container(result, INIT)
    assert "traffic.sidecar.istio.io/includeInboundPorts=" in writer["args"]
    assert "traffic.sidecar.istio.io/excludeOutboundPorts=5432" in writer["args"]
    assert writer["securityContext"]["capabilities"] == {"drop": ["ALL"], "add": ["NET_ADMIN", "NET_RAW"]}
    assert container(result)["securityContext"]["capabilities"] == {"drop": ["ALL"]} and ids(result) == (1337, 1337)
    assert result["spec"]["imagePullSecrets"] == [{"name": "pull"}]


def test_it_is_labelled_for_hbone_alone(inject):
    result = inject(pod(labels={"security.istio.io/tlsMode": "istio", "app": "shop", "version": "v2"}))
    labels = result["metadata"]["labels"]
    assert labels == {"app": "shop", "version": "v2", "networking.istio.io/tunnel": "http",
                      "service.istio.io/canonical-name": "shop", "service.istio.io/canonical-revision": "v2"}


def test_a_name_that_is_cut_is_still_a_label(inject):
    assert inject(pod(name="a" * 61 + "-.b"))["metadata"]["labels"]["service.istio.io/canonical-name"] == "a" * 61


ASKS, DECLINES = {"sidecar.istio.io/inject": "true"}, {"sidecar.istio.io/inject": "false"}
BATCH = [{}, {"matchLabels": {"kind": "batch"}}]


@pytest.mark.parametrize("item, settings, reason", [
    (pod(labels=ASKS, hostNetwork=True), {}, "it is on the host's network"),
    (pod(labels=DECLINES, annotations=ASKS), {}, "sidecar.istio.io/inject is false"),
    (pod(annotations=DECLINES), {}, "sidecar.istio.io/inject is false"),
    (pod(labels=ASKS, annotations=DECLINES), {"policy": "disabled"}, None),
    (pod(labels={"sidecar.istio.io/inject": "yes"}, annotations=ASKS), {"policy": "disabled"}, "policy is disabled"),
    (pod(labels={"kind": "batch"}), {"neverInjectSelector": BATCH, "alwaysInjectSelector": BATCH}, "neverInject"),
    (pod(labels={"kind": "batch"}), {"alwaysInjectSelector": BATCH, "policy": "disabled"}, None),
    (pod(), {"neverInjectSelector": BATCH}, None),
    (pod(app(), app(PROXY), annotations={"sidecar.istio.io/status": '{"volumes": ["istio-envoy"]}'}), {}, "an Envoy"),
])
def test_who_gets_a_sidecar(attempt, item, settings, reason):
    result = attempt(item, **settings)
    assert (json.loads(result.stdout) == item) == bool(reason) == bool(result.stderr)
    assert (reason or "") in result.stderr


def test_overrides_are_merged_and_survive_a_change_of_form(inject):
    own = {"name": PROXY, "image": "auto", "imagePullPolicy": "Always", "resources": {"requests": {"cpu": "1"}},
           "env": [{"name": "POD_NAME", "value": "fixed"}, {"name": "MORE", "value": "1"}],
           "lifecycle": {"preStop": {"sleep": {"seconds": 3}}}}
    result = inject(pod(app(), own), native="always", imagePullPolicy="Never")
    for item in result, inject(result, native="never", capture="cni", imagePullPolicy="Never"):
        proxy = container(item)
        assert (proxy["image"], proxy["imagePullPolicy"], proxy["lifecycle"]) == (IMAGE, "Never", own["lifecycle"])
        assert proxy["resources"]["requests"] == {"cpu": "1", "memory": "16Mi"}
        assert all(each in proxy["env"] for each in own["env"])
        assert json.loads(annotations(item)["proxy.istio.io/overrides"]) == {"containers": [own]}
    assert names(item) == [[VALIDATION], ["app", PROXY]] and "restartPolicy" not in proxy


def test_the_rules_and_their_check_follow_the_proxys_user(inject):
    own = app(PROXY, securityContext={"runAsUser": 7, "runAsGroup": 8})
    assert {"runAsUser=7", "runAsGroup=8"} < set(container(inject(pod(app(), own)), INIT)["args"])
    assert ids(inject(pod(app(), own), capture="cni"), VALIDATION) == (7, 8)
    transparent = inject(pod(app(), own, annotations={MODE: "TPROXY"}), capture="cni")
    assert ids(transparent) == (0, 8) and not container(transparent)["securityContext"]["runAsNonRoot"]
    assert container(transparent)["securityContext"]["capabilities"]["add"] == ["NET_ADMIN"]


def test_a_pod_with_its_own_rule_writer_does_not_wait_for_the_node(inject):
    assert names(inject(pod(initContainers=[app(INIT)]), capture="cni"))[0] == [INIT]


def test_resources(inject):
    assert container(inject(pod(), resources={"requests": {"cpu": None, "memory": "9Mi"}, "limits": None}))[
        "resources"] == {"requests": {"memory": "9Mi"}}
    assert container(inject(pod(annotations={"sidecar.istio.io/proxyCPU": "4"})))["resources"] == {
        "requests": {"cpu": "4"}}


def test_probes_and_hooks_go_through_the_proxy_and_can_be_put_back(inject):
    web = {"path": "/$(HOME)", "port": "web", "scheme": "HTTPS", "httpHeaders": [{"name": "Host", "value": "a"}]}
    kept = {"startupProbe": {"exec": {"command": ["true"]}}, "livenessProbe": {"httpGet": {"port": "missing"}},
            "readinessProbe": {"tcpSocket": {"host": "db", "port": 1}}}
    first = app(ports=[{"name": "web", "containerPort": 8443}], readinessProbe={"httpGet": web, "timeoutSeconds": 4},
                livenessProbe={"grpc": {"port": 9, "service": "s"}}, lifecycle={"preStop": {"httpGet": {"port": 81}}})
    helper = app("helper", restartPolicy="Always", startupProbe={"tcpSocket": {"port": 82}})
    result = inject(pod(first, app("other", **kept), initContainers=[helper],
                        annotations={"status.sidecar.istio.io/port": "15099"}))
    assert probers(result) == {
        "/app-health/app/readyz": {"httpGet": {**web, "port": 8443}, "timeoutSeconds": 4},
        "/app-health/app/livez": first["livenessProbe"], "/app-health/helper/startupz": helper["startupProbe"],
        "/app-lifecycle/app/prestopz": first["lifecycle"]["preStop"]}
    assert "$$(HOME)" in json.dumps(container(result)["env"]) and container(result, "other") == app("other", **kept)
    assert container(result, "app")["readinessProbe"] == {"timeoutSeconds": 4, "httpGet": {
        "path": "/app-health/app/readyz", "port": 15099, "scheme": "HTTP", "httpHeaders": web["httpHeaders"]}}
    annotations(result)["sidecar.istio.io/rewriteAppHTTPProbers"] = "false"
    result = inject(result)
    assert not probers(result) and container(result, "helper") == helper


def test_what_another_webhook_adds_is_kept_and_its_probes_join(inject):
    result = inject(pod(app(livenessProbe={"httpGet": {"port": 80}})))
    result["spec"]["containers"].append(app("late", livenessProbe={"httpGet": {"port": 81}}))
    container(result)["env"].append({"name": "REGION", "value": "north"})
    result = inject(result)
    assert {path: probe["httpGet"]["port"] for path, probe in probers(result).items()} == {
        "/app-health/app/livez": 80, "/app-health/late/livez": 81}
    assert variables(result)["REGION"] == "north"


def test_a_copy_without_its_annotations_keeps_its_probes(inject):
    """As `kubectl debug --copy-to` makes it."""
    original = inject(pod(app(livenessProbe={"httpGet": {"port": 80}})))
    copy = inject({**original, "metadata": {"name": "copy"}})
    assert probers(copy) == probers(original) == {"/app-health/app/livez": {"httpGet": {"port": 80}}}


def test_with_no_status_port_nothing_is_sent_there(inject):
    item = pod(app(livenessProbe={"httpGet": {"port": 80}}), annotations={"status.sidecar.istio.io/port": "0"})
    result = inject(item, native="always")
    assert container(result, "app") == container(item, "app") and "prometheus.io/port" not in annotations(result)
    assert not {"readinessProbe", "startupProbe", "lifecycle"} & set(container(result))


MERGED = {"scrape": "true", "port": "15020", "path": "/stats/prometheus"}


@pytest.mark.parametrize("given, more, expected, target", [
    ({}, {}, MERGED, None),
    ({"port": "9090", "path": "/m"}, {}, MERGED, {"scrape": "", "port": "9090", "path": "/m"}),
    ({"scrape": "false"}, {}, {"scrape": "false"}, None),
    ({"port": "15020"}, {}, {"port": "15020"}, None),
    ({"port": "9090"}, {"prometheus.istio.io/merge-metrics": "false"}, {"port": "9090"}, None),
])
def test_metrics_merging(inject, given, more, expected, target):
    result = inject(pod(annotations={**more, **{f"prometheus.io/{key}": value for key, value in given.items()}}))
    assert expected == {key.removeprefix("prometheus.io/"): value for key, value in annotations(result).items()
                        if key.startswith("prometheus.io/")}
    assert json.loads(variables(result).get("ISTIO_PROMETHEUS_ANNOTATIONS", "null")) == target


def test_the_pods_proxy_config_is_laid_over_the_meshs_and_its_text_stays_text(inject):
    odd = 'a"\n- name: extra\n$(POD_NAME)'
    own = yaml.safe_dump({"concurrency": 2, "interceptionMode": "TPROXY", "proxyMetadata": {"ODD": odd}})
    result = inject(pod(annotations={CONFIG: own, "sidecar.istio.io/logLevel": "warning"}),
                    proxyConfig={"concurrency": 4, "terminationDrainDuration": "9s", "proxyMetadata": {"A": 1}})
    assert {"ZTUNNEL_WORKER_THREADS": "2", "CONNECTION_TERMINATION_DEADLINE": "9s", "A": "1", "ODD": odd,
            "RUST_LOG": "warn", "ISTIO_META_INTERCEPTION_MODE": "TPROXY"}.items() <= variables(result).items()
    assert names(result) == [[INIT], ["app", PROXY]] and annotations(result)[MODE] == "TPROXY"


@pytest.mark.parametrize("given, expected", [("own:1", "own:1"), ("", "mesh:2")])
def test_the_pods_discovery_address_wins_unless_it_is_empty(inject, given, expected):
    result = inject(pod(annotations={"sidecar.istio.io/discoveryAddress": given}), env={"XDS_ADDRESS": "mesh:2"})
    assert variables(result)["XDS_ADDRESS"] == expected


def test_volumes_of_the_users_and_for_revocation(inject):
    result = inject(pod(annotations={"sidecar.istio.io/userVolume": '{"v": {"emptyDir": {}}}',
                                     "sidecar.istio.io/userVolumeMount": '{"v": {"mountPath": "/v"}}'}),
                    revocationList={"configMap": "revoked", "key": "list"})
    mounts = {each["name"]: each["mountPath"] for each in container(result)["volumeMounts"]}
    assert list(mounts) == [each["name"] for each in result["spec"]["volumes"]] and mounts["v"] == "/v"
    assert variables(result)["CRL_PATH"] == mounts["istio-ca-crl"] + "/ca-crl.pem"


@pytest.mark.parametrize("given, expected", [
    ("", "default/mesh"), ("fast@eth1,a/b", "fast@eth1,a/b, default/mesh"),
    ('[{"name": "fast"}]', '[{"name":"fast"},{"name":"mesh","namespace":"default"}]')])
def test_multus_networks_are_kept_and_ours_is_added_once(inject, given, expected):
    result = inject(pod(annotations={NETWORKS: given}), capture="cni", multusNetwork="default/mesh")
    assert annotations(result)[NETWORKS] == expected


@pytest.mark.parametrize("key, value, cause", [
    ("inject.istio.io/templates", "sidecar,gateway", "needs Envoy"),
    ("inject.istio.io/templates", "grpc-agent", '"grpc-agent" is not a template'),
    ("sidecar.istio.io/proxyMemory", '1Gi"\nprivileged: true', "is not a quantity"),
    ("sidecar.istio.io/proxyImage", "a/b\ncommand: [sh]", "is not a whole image"),
    ("sidecar.istio.io/logLevel", "loud", '"loud" is not trace'),
    ("sidecar.istio.io/nativeSidecar", "maybe", "is not true or false"),
    ("sidecar.istio.io/userVolume", '{"istio-token": {}}', "is not a name that a volume can have"),
    ("sidecar.istio.io/userVolumeMount", '{"v": {}}', "v: mountPath is required"),
    ("readiness.status.sidecar.istio.io/periodSeconds", "-1", "is not a whole number"),
    ("traffic.sidecar.istio.io/excludeInterfaces", 'eth0" accept', "is not the name of an interface"),
    ("sidecar.istio.io/discoveryAddress", "istiod.istio-system.svc", "is not HOST:PORT"),
    (MODE, "redirect", "is not REDIRECT, TPROXY or NONE"),
    (CONFIG, "[]", "must be a map"),
    (CONFIG, "terminationDrainDuration: soon", 'terminationDrainDuration: "soon" must be a duration'),
    (CONFIG, "a: &a [1]\nb: [" + "*a, " * 9 + "]", 'at most 8 "*"'),
    pytest.param(CONFIG, "#" * 65537, "longer than 65536 bytes", id="long"),
    ("prometheus.io/port", "http", "is not a port"),
    ("prometheus.io/port", "15008", "kept for the sidecar"),
])
def test_a_bad_annotation_is_refused_with_its_line_and_its_cause(key, value, cause):
    text = yaml.safe_dump(pod(annotations={key: value}))
    result = lateen("inject", "-f-", "--image", IMAGE, input=text, check=False)
    assert (result.returncode, result.stdout) == (2, "")
    assert result.stderr.startswith(f"lateen: <stdin>:5: Pod cart: {key}: ") and cause in result.stderr


@pytest.mark.parametrize("item, cause", [
    (pod(annotations={CONFIG: "proxyMetadata: {ISTIO_META_DNS_CAPTURE: 'true', XDS_ON_DEMAND: 'true'}"}),
     "exclude each other"),
    (pod(app(), app(PROXY, securityContext={"runAsUser": 0, "runAsGroup": 0})), "cannot both be 0"),
    (pod(app(PROXY), initContainers=[app(PROXY)]), "another container is named istio-proxy"),
    (pod(labels={"sidecar.istio.io/inject": False}), "metadata.labels"),
    (pod(*[app(f"app-{n}", livenessProbe={"httpGet": {"port": 1, "path": "/" * 9000}}) for n in range(14)]),
     "ISTIO_KUBE_APP_PROBERS would be longer than"),
    ({"apiVersion": "apps/v1", "kind": "Deployment", "spec": {"template": {"spec": {"container": []}}}}, "container"),
])
def test_a_pod_that_could_not_work_is_refused(attempt, item, cause):
    result = attempt(item)
    assert result.returncode == 2 and cause in result.stderr


@pytest.mark.parametrize("item, warning", [
    (pod(annotations={"sidecar.istio.io/statsInclusionPrefixes": "a"}), "statsInclusionPrefixes has no effect"),
    (pod(annotations={"sidecar.istio.io/userVolume": "v: {secret: {items: [{path: /a}]}}"}), "/a is taken as relative"),
    (pod(annotations={CONFIG: "tracing: {}"}), f"{CONFIG}: tracing has no effect"),
    (pod(app(securityContext={"runAsUser": 1337})), "app has runAsUser 1337, like the sidecar, so its outbound"),
    (pod(securityContext={"runAsGroup": 1337}), "app has runAsGroup 1337"),
    (pod(app(livenessProbe={"httpGet": {"port": "web"}})), "the livenessProbe of container app is left as it is"),
])
def test_what_will_not_work_as_written_gets_a_warning(attempt, item, warning):
    result = attempt(item)
    assert result.returncode == 0 and warning in result.stderr and result.stderr.count("\n") == 1


def test_every_kind_of_workload_is_injected_and_the_rest_is_kept():
    template = {"spec": {"containers": [app()]}}  # Shared, so the YAML has aliases.

    def named(version, kind, **fields):
        return {"apiVersion": version, "kind": kind, "metadata": {"name": kind.lower()}, **fields}

    workloads = [named("apps/v1", kind, spec={"template": template})
                 for kind in ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet")]
    workloads += [named("v1", "ReplicationController", spec={"template": template}),
                  named("batch/v1", "Job", spec={"template": template}), named("v1", "PodTemplate", template=template),
                  named("batch/v1", "CronJob", spec={"jobTemplate": {"spec": {"template": template}}}),
                  named("argoproj.io/v1alpha1", "Rollout", spec={"template": template})]
    other = named("v1", "ConfigMap", data={"on": "yes", "port": "010", "text": "a\nb\n"})
    documents = [other, None, {"apiVersion": "v1", "kind": "List", "items": [*workloads, other]}, pod()]
    output = lateen("inject", "-f-", "--image", IMAGE, "-r", "blue", "-i", "mesh", input=yaml.safe_dump_all(documents))
    first, listed, last = yaml.safe_load_all(output.stdout)
    assert first == listed["items"].pop() == other
    assert variables(last)["XDS_ADDRESS"] == "lateen-control-blue.mesh.svc:15012"
    for item in listed["items"]:
        assert json.dumps(item).count('"name": "istio-proxy"') == 1
        assert f'"service.istio.io/canonical-name": "{item["metadata"]["name"]}"' in json.dumps(item)


@pytest.mark.parametrize("args, cause", [
    (["inject"], "with -f"), (["inject", "-f-"], "no objects found"), (["inject", "-f", "absent.yaml"], "absent.yaml"),
    (["inject", "-f-", "--capture=ebpf"], "cni or init"), (["inject", "-f-", "--context=a"], "need --from-cluster"),
    (["tag", "set", "stable"], "--revision"), (["tag", "set", "../a", "-r", "b"], "lower-case")])
def test_misuse(args, cause):
    result = lateen(*args, check=False)
    assert result.returncode == 2 and cause in result.stderr


def test_istios_samples_are_injected_once():
    if "LATEEN_SAMPLES" not in os.environ:
        pytest.skip("LATEEN_SAMPLES is not set")
    paths = sorted(Path(os.environ["LATEEN_SAMPLES"], "istio/injection").glob("*.yaml"))
    good = [f"-f{path}" for path in paths if "-bad-" not in path.name and path.name != "gateway.yaml"]
    first = lateen("inject", "--image", IMAGE, *good).stdout
    assert first.count("sidecar.istio.io/status") >= len(good) - 2
    assert lateen("inject", "--image", IMAGE, "-f-", input=first).stdout == first


def test_an_empty_file_of_settings_is_named(tmp_path):
    warned = []
    for text in "\n", "capture: cni\n":
        (path := tmp_path / "settings.yaml").write_text(text)
        result = lateen("inject", "--settings", path, "-f", "-", input="{apiVersion: v1, kind: Namespace}")
        warned.append(f"{path} has no settings" in result.stderr)
    assert warned == [True, False]
