"""What a proxy's memory comes to with idle connections, idle pods and a large mesh, and how a large mesh holds it up.

Each subject gets a new sandbox in every round, because a process keeps some of what it once needed.
"""

import contextlib
import itertools
import json
import shutil
import subprocess
import tempfile
import time
from pathlib import Path
from typing import Callable, Iterator

from figures import Experiment, Figure, Figures, Round, Settings, Target, in_turn, istio_program, progress
from harness import BUILD, Sandbox, wait_until
from manifests import pod
from measures import CONNECTIONS, ask, set_up_tcp, visiting
from scale.directory import Directory, write_objects
from scale.machine import REST_SECONDS, START_PATIENCE, memory_mib
from scale.population import SYSTEM, Population, key_of
from streaming import start_echo, streaming
from subjects import Route, meshed

IDLE_CONNECTIONS, IDLE_PODS, WORKLOADS = 10000, 100, 100000
STREAMS, STREAM_INTERVAL_MS = 20, 50

Measure = Callable[[Sandbox, Route], Figures]


def in_new_sandboxes(settings: Settings, measure: Measure, nodes: int) -> list[Round]:
    ztunnel = istio_program("ztunnel")
    rounds: list[Round] = [{} for _ in range(settings.rounds(3))]
    for index, figures in enumerate(rounds):
        for name, build in in_turn(settings.contenders(ztunnel), index):
            progress(f"round {index + 1} of {len(rounds)}: {name}")
            with contextlib.ExitStack() as stack:
                stack.callback((sandbox := Sandbox(build or BUILD)).down)
                # Or ztunnel, which lists all that it holds, could not reconnect to so large a mesh.
                sandbox.env["ISTIO_GPRC_MAXRECVMSGSIZE"] = str(64 << 20)
                route = meshed(sandbox, settings.workers, None if build else ztunnel, nodes)
                set_up_tcp(route, settings.congestion)
                start_echo(route.server)
                figures[name] = measure(sandbox, route)
    return rounds


def memory_at_rest(route: Route) -> float:
    time.sleep(REST_SECONDS)
    return sum(map(memory_mib, route.proxies))


def run_idle_connections(settings: Settings) -> list[Round]:
    count = settings.scaled(IDLE_CONNECTIONS)

    def measure(_: Sandbox, route: Route) -> Figures:
        ask([route], CONNECTIONS, 1)  # The code of the data path is then in memory.
        before, figures = memory_at_rest(route), {}
        with visiting(route, count, "keep") as step:
            for name in "idle_connection", "used_connection":
                step()
                figures[name] = (memory_at_rest(route) - before) * 1024 / count
        return figures

    return in_new_sandboxes(settings, measure, nodes=2)


def run_idle_pods(settings: Settings) -> list[Round]:
    def measure(sandbox: Sandbox, route: Route) -> Figures:
        if more := range(2, settings.scaled(IDLE_PODS)):
            sandbox.apply(*(pod(f"idle{number}", "node1", account=f"idle{number}") for number in more))
        return {"idle_pods_memory": memory_at_rest(route)}

    return in_new_sandboxes(settings, measure, nodes=1)


@contextlib.contextmanager
def stored(population: Population) -> Iterator[Path]:
    """Without what a sandbox has of its own."""
    progress(f"storing {population.pods} pods and {population.policies} policies")
    surroundings = (item for item in population.surroundings() if SYSTEM not in key_of(item))
    with tempfile.TemporaryDirectory() as directory:
        write_objects(Path(directory), itertools.chain(surroundings, map(population.bare_pod, range(population.pods)),
                                                       map(population.policy, range(population.policies))))
        yield Path(directory)


def slip_into(sandbox: Sandbox, objects: Path) -> Directory:
    """The running control plane hears of none of these files. The next finds them as it starts."""
    root = Path(sandbox.status()["directory"], "store")
    shutil.copytree(objects, root, copy_function=lambda old, new: Path(new).hardlink_to(old), dirs_exist_ok=True)
    return Directory(root)


def check_that_proxy_holds(sandbox: Sandbox, population: Population) -> None:
    held = json.loads(sandbox.node("node1").http(15000, "/config_dump")[1])
    counts = {"workloads": population.pods, "services": population.applications, "policies": population.policies}
    for kind, count in counts.items():
        if len(held[kind]) < count:
            raise RuntimeError(f"the proxy holds only {len(held[kind])} {kind}")


def replace_control(sandbox: Sandbox) -> None:
    """Returns once the proxy has acknowledged all that the new one has."""
    sandbox.restart("control")
    ask_for_report = f"nsenter --target={sandbox.pid('control')} --net curl -s 127.0.0.1:15014/debug/sync".split()

    def is_synced() -> bool:
        time.sleep(0.5)  # The question is itself a disturbance.
        return any(proxy["synced"] for proxy in json.loads(subprocess.check_output(ask_for_report))["proxies"])

    wait_until(is_synced, "the proxy to have the mesh", START_PATIENCE)


def longest_stall_ms(route: Route, disturb: Callable[[], None]) -> float:
    with streaming(route.client, route.host, STREAMS, STREAM_INTERVAL_MS) as report:
        disturb()
        time.sleep(1)
    return float(max(report["longest_pause_ms"], report["longest_open_ms"]))


def run_large_mesh(settings: Settings) -> list[Round]:
    population = Population(settings.scaled(WORKLOADS), 0)

    def measure(sandbox: Sandbox, route: Route) -> Figures:
        slip_into(sandbox, objects)
        figures = {"calm_stall": longest_stall_ms(route, lambda: time.sleep(REST_SECONDS)),
                   "load_stall": longest_stall_ms(route, lambda: replace_control(sandbox)),
                   "large_mesh_memory": memory_at_rest(route),
                   "reconnect_stall": longest_stall_ms(route, lambda: replace_control(sandbox)),
                   "reconnected_memory": memory_at_rest(route),
                   "large_mesh_peak": memory_mib(route.proxies[0], "VmHWM")}
        check_that_proxy_holds(sandbox, population)
        return figures

    with stored(population) as objects:
        return in_new_sandboxes(settings, measure, nodes=1)


IDLE_CONNECTION_MEMORY = Experiment({
    "idle_connection": Figure(f"Memory per idle connection, at {IDLE_CONNECTIONS:,}", "KiB", Target(0.1, 0.03)),
    "used_connection": Figure("Memory per idle connection, after 1 MiB each", "KiB", Target(0.1, 0.03)),
}, run_idle_connections)

IDLE_POD_MEMORY = Experiment({
    "idle_pods_memory": Figure(f"Proxy's memory with {IDLE_PODS} idle pods", "MiB", Target(0.5, 0.3)),
}, run_idle_pods)

LARGE_MESH = Experiment({
    "large_mesh_memory": Figure(f"Proxy's memory with {WORKLOADS:,} workloads", "MiB", Target(0.25, 0.1)),
    "reconnected_memory": Figure("The same after a reconnect", "MiB"),
    "large_mesh_peak": Figure("The same at its peak", "MiB"),
    "calm_stall": Figure("Worst stall while nothing happens", "ms"),
    "load_stall": Figure("Worst stall while that mesh loads", "ms", Target(0.5, 0.1)),
    "reconnect_stall": Figure("Worst stall while xDS reconnects", "ms", Target(0.5, 0.1)),
}, run_large_mesh)
