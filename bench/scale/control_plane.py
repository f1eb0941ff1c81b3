"""The control plane beside istiod, on a real API server with 10,000 pods and 1,000 services (see population.py)."""

import functools
import time
from pathlib import Path
from typing import NamedTuple

from figures import ISTIO, Figure, Figures, Round, Settings, Target, in_turn, process_cpu_seconds, progress
from scale.api_server import ApiServer, api_server, path_of
from scale.charts import Container, install_istio, install_lateen, istio_part
from scale.machine import REST_SECONDS, machine, memory_mib
from scale.population import REPLICAS, SYSTEM, Object, Population, conditions, with_managed_fields
from scale.subscribers import Change, cpu_ms_for_each, median_delays_ms, subscribed

PODS, CLIENTS = 10000, 200
DEBOUNCED = "istio-debounced"
NO_RATE_LIMIT = {"PILOT_MAX_REQUESTS_PER_SECOND": "10000"}  # The clients connect all at once, and do not try again.
NO_DEBOUNCE = {"PILOT_DEBOUNCE_AFTER": "0s", "PILOT_ENABLE_EDS_DEBOUNCE": "false"}

FIGURES = {
    "control_memory": Figure("Control plane's memory", "MiB", Target(0.1, 0.05), Target(0.1, 0.05, DEBOUNCED)),
    "control_memory_alone": Figure("The same before any client", "MiB"),
    "control_memory_peak": Figure("The same at its peak", "MiB"),
    "pod_change_cpu": Figure("CPU per pod change", "ms", Target(0.25, 0.1)),
    "pod_churn_cpu": Figure("The same at 50 changes a second", "ms"),
    "pod_change_delay": Figure("Time to the last xDS client", "ms", Target(0.5, 0.2)),
    "patch_delay": Figure("Of that, until the API server answers", "ms"),
    "control_start_cpu": Figure("CPU until ready", "s"),
    "first_sync_cpu": Figure("CPU to give a new client the mesh", "ms"),
}


class Subject(NamedTuple):
    name: str
    program: Path
    container: Container
    env: dict[str, str]


def fill(api: ApiServer, population: Population) -> None:
    if api.find(population.pod(population.pods - 1)):
        return
    progress(f"storing {population.pods} pods and {population.applications} services")
    for item in population.surroundings():
        api.ensure(item)
    api.restore_pods(map(population.proxy_pod, range(population.proxies)))
    api.restore_pods(with_managed_fields(population.pod(number)) for number in range(population.pods))


def readiness_changes(api: ApiServer, population: Population, count: int, with_slices: bool) -> list[Change]:
    """Each takes another pod out of service, or puts it back."""
    def prepare(number: int) -> Change:
        pod = population.pod(number)
        ready = any(condition["status"] == "False" for condition in api.find(pod)["status"]["conditions"])
        patches: dict[str, Object] = {f"{path_of(pod)}/status": {"status": {"conditions": conditions(ready)}}}
        if with_slices:
            endpoints = population.slice(number // REPLICAS, None if ready else number)
            patches[path_of(endpoints)] = {"endpoints": endpoints["endpoints"]}

        def change() -> str:
            for path, body in patches.items():
                api.call("PATCH", path, body)
            return population.resource_name(number)

        return change

    # A slice would miss a change if it had missed the one before, so the two kinds have different pods.
    return [prepare(number + with_slices) for number in population.sample(count)]


def forget_leaders(api: ApiServer) -> None:
    """So that the next to start leads at once, as the first did. istiod has some of its locks in ConfigMaps."""
    api.call("DELETE", f"/apis/coordination.k8s.io/v1/namespaces/{SYSTEM}/leases")
    for item in api.call("GET", config_maps := f"/api/v1/namespaces/{SYSTEM}/configmaps")["items"]:
        if "control-plane.alpha.kubernetes.io/leader" in item["metadata"].get("annotations", {}):
            api.call("DELETE", f"{config_maps}/{item['metadata']['name']}")


def measure(api: ApiServer, population: Population, tokens: list[str], subject: Subject) -> Figures:
    forget_leaders(api)
    with machine() as host:
        host.join(api)
        pid = host.start_container(api, subject.program, subject.container, **subject.env)
        figures = {"control_start_cpu": process_cpu_seconds(pid)}
        api.connect()
        roots = api.published_roots()
        figures["control_memory_alone"] = memory_mib(pid)
        before = process_cpu_seconds(pid)
        with subscribed(host.enter_network, roots, tokens, population.resources) as clients:
            figures["first_sync_cpu"] = (process_cpu_seconds(pid) - before) / len(tokens) * 1e3
            time.sleep(REST_SECONDS)
            figures["control_memory"] = memory_mib(pid)
            changes = functools.partial(readiness_changes, api, population)
            figures["patch_delay"], figures["pod_change_delay"] = median_delays_ms(clients, changes(20, False), 0.05)
            figures["pod_change_cpu"] = cpu_ms_for_each(pid, clients, changes(20, True), 1 / 5)
            figures["pod_churn_cpu"] = cpu_ms_for_each(pid, clients, changes(100, True), 1 / 50)
            return {**figures, "control_memory_peak": memory_mib(pid, "VmHWM")}


def run(settings: Settings) -> list[Round]:
    population = Population(settings.scaled(PODS), settings.scaled(CLIENTS))
    istiod = istio_part("pilot-discovery")
    with api_server() as api:
        container = install_lateen(api)["lateen-control"]
        subjects = [Subject(name, build / "lateen", container, {}) for name, build in settings.builds.items()]
        if istiod:
            install_istio(api, "base")
            container = install_istio(api, "istio-control/istio-discovery")["istiod"]
            subjects += [Subject(ISTIO, istiod, container, NO_RATE_LIMIT | NO_DEBOUNCE),
                         Subject(DEBOUNCED, istiod, container, NO_RATE_LIMIT)]
        api.connect()
        fill(api, population)
        tokens = [api.proxy_token(population.proxy_pod(number)) for number in range(population.proxies)]
        rounds: list[Round] = [{} for _ in range(settings.rounds(3))]
        for index, figures in enumerate(rounds):
            for subject in in_turn([subject for subject in subjects if settings.wants(subject.name)], index):
                progress(f"round {index + 1} of {len(rounds)}: {subject.name}")
                figures[subject.name] = measure(api, population, tokens, subject)
    return rounds
