"""The node agent and its CNI plugin beside Istio's, on a real API server."""

import json
import os
import statistics
import time
from pathlib import Path
from typing import NamedTuple

from figures import ISTIO, Figure, Figures, Round, Settings, Target, in_turn, process_cpu_seconds, progress
from harness import BUILD, wait_until
from scale.api_server import HOST, PORT, ApiServer, api_server, collection_of, path_of
from scale.charts import NODE, Container, install_istio, install_lateen, istio_part
from scale.machine import ACCOUNT_DIRECTORY, Machine, machine, memory_mib
from scale.population import SYSTEM, Object, Population, address, new_object, with_managed_fields

PODS = 100
NAMESPACE = "starting"
REDIRECTION = "ambient.istio.io/redirection"
KUBECONFIG = "/run/kubeconfig"
NETWORK = {"cniVersion": "1.0.0", "name": "pods"}
TIMED = 'start=$EPOCHREALTIME; "$0" >/dev/null || exit; echo $start $EPOCHREALTIME; times'

FIGURES = {
    "cni_add": Figure("CNI ADD for an ambient pod, median", "ms", Target(0.25, 0.1)),
    "cni_add_p95": Figure("The same, p95", "ms"),
    "cni_add_cpu": Figure("CPU per pod", "ms"),
    "agent_memory": Figure(f"Agent's memory with {PODS} pods", "MiB", Target(0.2, 0.1)),
    "agent_private_memory": Figure("The same without the pages of files", "MiB"),
}


class Subject(NamedTuple):
    name: str
    program: Path
    plugin: Path
    container: Container
    env: dict[str, str]


def on_node(pod: Object, name: str, namespace: str, account: str) -> Object:
    pod["metadata"] |= {"name": name, "namespace": namespace}
    pod["spec"] |= {"nodeName": NODE, "serviceAccountName": account, "serviceAccount": account}
    return pod


def start_proxy(api: ApiServer, node: Machine, ours: dict[str, Container]) -> None:
    control = ours["lateen-control"]
    node.write(KUBECONFIG, json.dumps({  # The agent will replace the machine's service account.
        "current-context": "lab", "contexts": [{"name": "lab", "context": {"cluster": "lab", "user": "control"}}],
        "clusters": [{"name": "lab", "cluster": {"server": f"https://{HOST}:{PORT}",
                                                 "certificate-authority": f"{ACCOUNT_DIRECTORY}/ca.crt"}}],
        "users": [{"name": "control", "user": {"token": api.token(SYSTEM, control.account)}}]}))
    node.start_container(api, BUILD / "lateen", control, "--monitoring-address=", f"--kubeconfig={KUBECONFIG}")
    proxy = ours["lateen-proxy"]
    api.ensure(pod := on_node(Population(1, 1).proxy_pod(0), "lateen-proxy", SYSTEM, proxy.account))
    node.write("/run/secrets/istio/root-cert.pem", api.published_roots())
    node.write("/run/secrets/tokens/istio-token", api.proxy_token(pod))
    addresses = {f"{part}_ADDRESS": "127.0.0.1:15012" for part in ("XDS", "CA")}
    names = {f"ALT_{part}_HOSTNAME": f"istiod.{SYSTEM}.svc" for part in ("XDS", "CA")}
    node.start(BUILD / "lateen", *proxy.args, ready=(15020, "/metrics"), **proxy.env | addresses | names)


def installed_config(node: Machine, plugin: str) -> Object | None:
    first = min(node.path("/host/etc/cni/net.d").glob("*.conflist"))
    last = json.loads(first.read_text(encoding="utf-8"))["plugins"][-1]
    return {**last, **NETWORK} if last["type"] == plugin else None


def start_pod(api: ApiServer, node: Machine, config: Object, number: int) -> tuple[float, float]:
    """Returns the time and the CPU time of the plugin."""
    name, ip = f"pod-{number}", address("10.125.0.1", number)
    pod = on_node(Population(PODS, 0).pod(number), name, NAMESPACE, "default")
    del pod["metadata"]["annotations"][REDIRECTION]
    uid = api.call("POST", collection_of(pod), with_managed_fields(pod))["metadata"]["uid"]
    node.run("ip", "-batch", "-", text=f"netns add {name}\nlink add {name} up type veth peer name eth0 netns {name}\n"
                                       f"route add {ip} dev {name}\n")
    node.run("ip", "-netns", name, "-batch", "-",
             text=f"link set lo up\nlink set eth0 up\naddress add {ip}/32 dev eth0\nroute add default dev eth0\n")
    result = {"cniVersion": NETWORK["cniVersion"], "ips": [{"address": f"{ip}/32"}]}
    start, end, _, _, *children = node.run(
        "bash", "-c", TIMED, f"/host/opt/cni/bin/{config['type']}", text=json.dumps({**config, "prevResult": result}),
        CNI_COMMAND="ADD", CNI_CONTAINERID=uid, CNI_NETNS=f"/var/run/netns/{name}", CNI_IFNAME="eth0",
        CNI_PATH="/host/opt/cni/bin",
        CNI_ARGS=f"IgnoreUnknown=1;K8S_POD_NAMESPACE={NAMESPACE};K8S_POD_NAME={name};K8S_POD_UID={uid}").split()
    api.call("PATCH", f"{path_of(pod)}/status", {"status": {**pod["status"], "podIP": ip, "podIPs": [{"ip": ip}]}})
    return float(end) - float(start), sum(float(text.removeprefix("0m").removesuffix("s")) for text in children)


def family_cpu_seconds(pid: int) -> float:
    children = Path(f"/proc/{pid}/stat").read_text(encoding="utf-8").rpartition(")")[2].split()[13:15]
    return process_cpu_seconds(pid) + sum(map(int, children)) / os.sysconf("SC_CLK_TCK")


def check_enrolled(api: ApiServer, node: Machine) -> None:
    for pod in api.call("GET", f"/api/v1/namespaces/{NAMESPACE}/pods")["items"]:
        name, annotation = pod["metadata"]["name"], pod["metadata"]["annotations"].get(REDIRECTION)
        if annotation != "enabled" or not node.run("nsenter", f"--net=/run/netns/{name}", "ss", "-Htln", "sport 15008"):
            raise RuntimeError(f"{name} is not enrolled")


def measure(api: ApiServer, ours: dict[str, Container], subject: Subject, count: int) -> Figures:
    api.call("DELETE", f"/api/v1/namespaces/{NAMESPACE}/pods", {"gracePeriodSeconds": 0})
    with machine() as node:
        node.join(api)
        node.write("/host/etc/cni/net.d/10-pods.conflist", json.dumps({**NETWORK, "plugins": [{"type": "ptp"}]}))
        (plugin := node.path(f"/opt/cni/bin/{subject.plugin.name}")).write_bytes(subject.plugin.read_bytes())
        plugin.chmod(0o755)
        start_proxy(api, node, ours)
        pid = node.start_container(api, subject.program, subject.container, **subject.env)
        config = wait_until(lambda: installed_config(node, subject.plugin.name), "the plugin to be installed")
        wait_until(lambda: node.answers(15021, "/healthz/ready"), "the proxy to be ready")
        before = family_cpu_seconds(pid)
        seconds, plugin_cpu = zip(*(start_pod(api, node, config, number) for number in range(count)))
        time.sleep(2)
        figures = {"cni_add": statistics.median(seconds) * 1e3, "cni_add_p95": sorted(seconds)[count * 95 // 100] * 1e3,
                   "cni_add_cpu": (family_cpu_seconds(pid) - before + sum(plugin_cpu)) / count * 1e3,
                   "agent_memory": memory_mib(pid), "agent_private_memory": memory_mib(pid, "RssAnon")}
        check_enrolled(api, node)
        return figures


def run(settings: Settings) -> list[Round]:
    theirs = istio_part("install-cni")
    with api_server() as api:
        ours = install_lateen(api)
        subjects = [Subject(name, build / "lateen", build / "lateen-cni", ours["lateen-agent"], {})
                    for name, build in settings.builds.items()]
        if theirs:
            container = install_istio(api, "istio-cni")["istio-cni-node"]
            subjects += [Subject(name, theirs, theirs.with_name("istio-cni"), container, {"NATIVE_NFTABLES": native})
                         for name, native in ((ISTIO, "false"), ("istio-nftables", "true"))]
        api.connect()
        api.ensure(new_object("Namespace", NAMESPACE, labels={"istio.io/dataplane-mode": "ambient"}))
        api.ensure(new_object("ServiceAccount", "default", NAMESPACE))
        rounds: list[Round] = [{} for _ in range(settings.rounds(3))]
        for index, figures in enumerate(rounds):
            for subject in in_turn([subject for subject in subjects if settings.wants(subject.name)], index):
                progress(f"round {index + 1} of {len(rounds)}: {subject.name}")
                figures[subject.name] = measure(api, ours, subject, settings.scaled(PODS))
    return rounds
