"""How the control plane's costs grow: Lateen alone, from a directory store."""

import itertools
import tempfile
import time
from pathlib import Path
from typing import Iterable

from figures import OURS, Figure, Figures, Round, Settings, Target, in_turn, process_cpu_seconds, progress
from harness import wait_until
from scale.directory import Directory
from scale.machine import REST_SECONDS, machine, memory_mib
from scale.population import REPLICAS, SYSTEM, Population, key_of
from scale.subscribers import Change, cpu_ms_for_each, subscribed

PODS, POLICIES, CLIENTS, FACTOR = 10000, 1000, 20, 10
CHANGES, INTERVAL = 50, 1 / 25
BASE = "base"
ROOTS_KEY = f"configmaps/{SYSTEM}/istio-ca-root-cert"
RESET_PEAK = "5"  # See proc(5).
LINEAR, FLAT = Target(FACTOR * 1.2, rival=None), Target(1.5, rival=None)


def with_growths(costs: dict[str, Figure], growths: dict[tuple[str, str], Target]) -> dict[str, Figure]:
    return {**costs, **{f"{cost}_by_{case}": Figure(f"{costs[cost].title}, at ten times the {case}", "times", target)
                        for (cost, case), target in growths.items()}}


COSTS = {
    "start_cpu": Figure("CPU until ready", "s"),
    "memory": Figure("Memory", "MiB"),
    "memory_peak": Figure("Peak memory as the clients connect", "MiB"),
    "memory_on_demand": Figure("Memory once a client fetches on demand", "MiB"),
    "sync_cpu": Figure("CPU to give all clients the mesh", "s"),
    "sync_size": Figure("The mesh, as sent to one client", "MB"),
    "pod_change_cpu": Figure("CPU per pod change", "ms"),
    "policy_change_cpu": Figure("CPU per policy change", "ms"),
}
# Every client must be written to, so the cost of a change does grow with their number.
GROWTHS = {(cost, case): FLAT if "change" in cost and case != "clients" else LINEAR
           for case in ("pods", "policies", "clients") for cost in COSTS if cost != "sync_size"}
FIGURES = with_growths(COSTS, GROWTHS)


def round_of(costs: Round, growths: Iterable[tuple[str, str]]) -> Round:
    """Each case as a subject, and how each cost has grown from the base."""
    cases = {name if name == BASE else f"{name} x{FACTOR}": figures for name, figures in costs.items()}
    return {**cases, OURS: {f"{cost}_by_{case}": costs[case][cost] / costs[BASE][cost] for cost, case in growths}}


class Case:
    def __init__(self, root: Path, population: Population):
        progress(f"storing {population.pods} pods and {population.policies} policies")
        self.population = population
        self.store = Directory(root)
        self.store.create(itertools.chain(
            population.surroundings(), map(population.proxy_pod, range(population.proxies)),
            map(population.pod, range(population.pods)), map(population.policy, range(population.policies))))

    def pod_change(self, number: int) -> Change:
        population = self.population
        ready = not self.store.read(key_of(population.pod(number)))["status"]["containerStatuses"][0]["ready"]
        objects = population.pod(number, ready), population.slice(number // REPLICAS, None if ready else number)

        def change() -> str:
            self.store.commit(*objects)
            return population.resource_name(number)

        return change

    def policy_change(self, number: int) -> Change:
        def change() -> str:
            self.store.commit(policy := self.population.policy(number, port=self.store.read("revision")))
            return "{namespace}/{name}".format(**policy["metadata"])

        return change

    def measure(self, program: Path) -> Figures:
        population, store = self.population, self.store
        tokens = [store.proxy_token(population.proxy_pod(number)) for number in range(population.proxies)]
        changes = {"pod_change_cpu": list(map(self.pod_change, population.sample(CHANGES))),
                   "policy_change_cpu": list(map(self.policy_change, range(min(CHANGES, population.policies))))}
        with machine(store.root) as host:
            pid = host.start(program, "control", "--store", store.root, ready=(8080, "/ready"),
                             ENABLE_LEADER_ELECTION="false", AMBIENT_ENABLE_STATUS="false")
            figures = {"start_cpu": process_cpu_seconds(pid)}
            wait_until(lambda: bool(store.read(ROOTS_KEY)), "the roots")
            roots = store.read(ROOTS_KEY)["data"]["root-cert.pem"]
            Path(f"/proc/{pid}/clear_refs").write_text(RESET_PEAK, encoding="ascii")
            before = process_cpu_seconds(pid)
            with subscribed(host.enter_network, roots, tokens, population.resources) as clients:
                time.sleep(REST_SECONDS)  # What it frees after a sync is a cost of the sync.
                figures |= {"sync_cpu": process_cpu_seconds(pid) - before, "sync_size": clients.bytes / 1e6}
                figures |= {name: cpu_ms_for_each(pid, clients, some, INTERVAL) for name, some in changes.items()}
                figures |= {"memory": memory_mib(pid), "memory_peak": memory_mib(pid, "VmHWM")}
                with subscribed(host.enter_network, roots, tokens[:1], population.policies + 1, "on-demand"):
                    return {**figures, "memory_on_demand": memory_mib(pid)}


def run(settings: Settings) -> list[Round]:
    if OURS not in settings.builds:
        return []
    program = settings.builds[OURS] / "lateen"
    pods, policies = settings.scaled(PODS), settings.scaled(POLICIES)
    populations = {BASE: Population(pods, CLIENTS, policies), "pods": Population(pods * FACTOR, CLIENTS, policies),
                   "policies": Population(pods, CLIENTS, policies * FACTOR),
                   "clients": Population(pods, CLIENTS * FACTOR, policies)}
    rounds = []
    with tempfile.TemporaryDirectory() as directory:
        cases = {name: Case(Path(directory, name), population) for name, population in populations.items()}
        for index in range(count := settings.rounds(3)):
            progress(f"round {index + 1} of {count}")
            costs = {name: cases[name].measure(program) for name in in_turn(list(cases), index)}
            rounds.append(round_of({name: costs[name] for name in cases}, GROWTHS))
    return rounds
