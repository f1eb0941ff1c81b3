"""Both meshes' Helm charts, at their defaults. They give the RBAC, the configuration and the command lines."""

import json
import os
from pathlib import Path
from typing import NamedTuple

import yaml

from figures import istio_program, progress
from harness import ROOT
from scale.api_server import ApiServer
from scale.population import SYSTEM, Object, new_object

# With no nodes there is nothing to run workloads, or to carry a call to a webhook.
INSTALLED_KINDS = {"CustomResourceDefinition", "ServiceAccount", "ClusterRole", "ClusterRoleBinding", "Role",
                   "RoleBinding", "ConfigMap"}
NODE = "bench"


class Container(NamedTuple):
    account: str
    args: list[str]
    env: dict[str, str]
    readiness: tuple[int, str]


def istio_part(program: str) -> Path | None:
    if not os.environ.get("LATEEN_ISTIO_CHARTS"):
        progress(f"Istio's {program}: skipped, as LATEEN_ISTIO_CHARTS is not set")
        return None
    return istio_program(program)


def container_of(workload: Object, config_maps: dict[str, dict[str, str]]) -> Container:
    """Its environment is what a kubelet would give it on this machine, with no limits set."""
    spec = workload["spec"]["template"]["spec"]
    container, account = spec["containers"][0], spec["serviceAccountName"]
    sources = {"metadata.name": workload["metadata"]["name"], "metadata.namespace": SYSTEM, "spec.nodeName": NODE,
               "spec.serviceAccountName": account, "status.podIP": "127.0.0.1",
               "limits.cpu": str(len(os.sched_getaffinity(0))),
               "limits.memory": str(os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE"))}
    env: dict[str, str] = {}
    for source in container.get("envFrom", ()):
        env |= config_maps[source["configMapRef"]["name"]]
    for variable in container["env"]:
        (reference,) = variable.get("valueFrom", {"": {}}).values()
        env[variable["name"]] = (sources[reference.get("fieldPath") or reference["resource"]] if reference
                                 else variable["value"])
    probe = container["readinessProbe"]["httpGet"]
    ports = {port.get("name"): port["containerPort"] for port in container.get("ports", ())}
    return Container(account, container["args"], env, (ports.get(probe["port"], probe["port"]), probe["path"]))


def install(api: ApiServer, chart: Path, *values: str) -> dict[str, Container]:
    """Returns the containers of its workloads, by the workload's name."""
    rendered = api.lab("helm", "template", chart.name, str(chart), "--namespace", SYSTEM, "--no-hooks",
                       "--kube-version", "1.34.0", *(f"--set={value}" for value in values))
    objects = [item for item in yaml.load_all(rendered, yaml.CSafeLoader) if item]
    installed = [new_object("Namespace", SYSTEM)] + [item for item in objects if item["kind"] in INSTALLED_KINDS]
    del installed[0]["metadata"]["uid"], installed[0]["metadata"]["creationTimestamp"]
    api.lab("kubectl", "apply", "--server-side", "--force-conflicts", "--validate=false", "-f", "-",
            text="\n".join(map(json.dumps, installed)))
    config_maps = {item["metadata"]["name"]: item["data"] for item in objects if item["kind"] == "ConfigMap"}
    return {item["metadata"]["name"]: container_of(item, config_maps)
            for item in objects if item["kind"] in ("Deployment", "DaemonSet")}


def install_lateen(api: ApiServer) -> dict[str, Container]:
    return install(api, ROOT / "deploy/chart", "control.webhook.enabled=false", "image.repository=unused")


def install_istio(api: ApiServer, chart: str) -> dict[str, Container]:
    return install(api, Path(os.environ["LATEEN_ISTIO_CHARTS"], chart), "profile=ambient")
