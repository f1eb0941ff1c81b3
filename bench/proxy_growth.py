"""How a proxy's costs grow with the workloads, the policies and its connections: Lateen alone, on one node."""

import contextlib
import time
from pathlib import Path
from typing import Iterable, NamedTuple

from figures import OURS, Figure, Figures, Round, Settings, in_turn, process_cpu_seconds, progress
from footprint import check_that_proxy_holds, memory_at_rest, replace_control, slip_into, stored
from harness import Sandbox
from measures import CONNECTIONS, CpuMeter, ask, requests, set_up_tcp, visiting
from scale.directory import Directory
from scale.growth import BASE, FACTOR, FLAT, LINEAR, round_of, with_growths
from scale.population import REPLICAS, Object, Population
from streaming import start_echo
from subjects import meshed

WORKLOADS, POLICIES = 10000, 1000
HELD_CONNECTIONS = 500  # The one proxy has both ends of each, and may be limited to 20,000 descriptors.
CHANGES, INTERVAL = 100, 1 / 50

COSTS = {
    "proxy_memory": Figure("Proxy's memory", "MiB"),
    "load_cpu": Figure("CPU to load the mesh", "s"),
    "open_proxy_cpu": Figure("CPU per connection opened", "us"),
    "held_request_cpu": Figure("CPU per request beside those connections", "us"),
    "workload_update_cpu": Figure("CPU per workload change", "us"),
    "policy_update_cpu": Figure("CPU per policy change", "us"),
}
GROWTHS = {(cost, case): FLAT if figure.unit == "us" else LINEAR
           for case in ("workloads", "policies", "connections") for cost, figure in COSTS.items()}
FIGURES = with_growths(COSTS, GROWTHS)


class Case(NamedTuple):
    population: Population
    objects: Path
    connections: int


def cpu_us_for_each(sandbox: Sandbox, pid: int, store: Directory, changes: Iterable[list[Object]]) -> float:
    def responses() -> float:
        return sandbox.metrics("node1").total("istio_xds_message_total")

    changes, responses_before, cpu_before = list(changes), responses(), process_cpu_seconds(pid)
    for objects in changes:
        store.commit(*objects)
        time.sleep(INTERVAL)
    cpu = process_cpu_seconds(pid) - cpu_before
    if (count := responses() - responses_before) < len(changes) * 0.9:
        raise RuntimeError(f"{len(changes)} changes reached the proxy in only {count:.0f} responses")
    return cpu * 1e6 / len(changes)


def pod_turns_unready(population: Population, number: int) -> list[Object]:
    pod = population.bare_pod(number)
    pod["status"]["conditions"][0]["status"] = "False"
    return [pod, population.slice(number // REPLICAS, number)]


def measure(sandbox: Sandbox, settings: Settings, case: Case) -> Figures:
    population, route = case.population, meshed(sandbox, settings.workers, nodes=1)
    set_up_tcp(route, settings.congestion)
    start_echo(route.server)
    store, pid = slip_into(sandbox, case.objects), route.proxies[0]
    before = process_cpu_seconds(pid)
    replace_control(sandbox)
    figures = {"load_cpu": process_cpu_seconds(pid) - before}
    ask([route], CONNECTIONS, 1)  # Leaves a tunnel on each worker.
    with visiting(route, case.connections, "keep") as open_all:
        meter = CpuMeter(route)
        open_all()
        figures |= meter.per("open", case.connections / 1e6)
        figures["proxy_memory"] = memory_at_rest(route)
        figures["held_request_cpu"] = requests(route, settings.seconds)["request_proxy_cpu"]
        figures["workload_update_cpu"] = cpu_us_for_each(sandbox, pid, store, (
            pod_turns_unready(population, number) for number in population.sample(CHANGES)))
        figures["policy_update_cpu"] = cpu_us_for_each(sandbox, pid, store, (
            [population.policy(number, port=1)] for number in range(min(CHANGES, population.policies))))
    check_that_proxy_holds(sandbox, population)
    return {cost: figures[cost] for cost in COSTS}


def run(settings: Settings) -> list[Round]:
    if OURS not in settings.builds:
        return []
    workloads, policies, connections = map(settings.scaled, (WORKLOADS, POLICIES, HELD_CONNECTIONS))
    rounds = []
    with contextlib.ExitStack() as stack:
        def case_of(population: Population) -> Case:
            return Case(population, stack.enter_context(stored(population)), connections)

        cases = {BASE: case_of(Population(workloads, 0, policies)),
                 "workloads": case_of(Population(workloads * FACTOR, 0, policies)),
                 "policies": case_of(Population(workloads, 0, policies * FACTOR))}
        cases["connections"] = cases[BASE]._replace(connections=connections * FACTOR)
        for index in range(count := settings.rounds(3)):
            costs = {}
            for name in in_turn(list(cases), index):
                progress(f"round {index + 1} of {count}: {name}")
                with contextlib.ExitStack() as one:
                    one.callback((sandbox := Sandbox(settings.builds[OURS])).down)
                    costs[name] = measure(sandbox, settings, cases[name])
            rounds.append(round_of({name: costs[name] for name in cases}, GROWTHS))
    return rounds
