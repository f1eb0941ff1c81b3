"""The loads, and the figures that each gives. To add one, write a function of the same shape and list it in LOADS."""

import contextlib
import functools
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any, Callable, Iterator

from figures import Figures, process_cpu_seconds
from harness import PATIENCE
from streaming import LOAD, streaming
from subjects import BULK_PORT, ECHO_PORT, Route, wait_for_listener

REQUEST_SIZE = 1024
CONNECTIONS = 64
BULK_STREAMS = 16
VISITS = 2000
STREAMS, RESTARTS = 2000, 20
STREAM_INTERVAL_MS = 250
BUSY_STREAM_INTERVAL_MS = 100  # Can fill two cores, and most of a wait is then the queue that the pause has left.
MOST_IN_TIME_WAIT = 1000


def machine_cpu_seconds() -> float:
    user, nice, system, _, _, irq, softirq = map(int, Path("/proc/stat").read_text(encoding="ascii").split()[1:8])
    return (user + nice + system + irq + softirq) / os.sysconf("SC_CLK_TCK")


class CpuMeter:
    """Counts from when it is made."""

    def __init__(self, route: Route):
        self._pids = route.proxies
        self._start = self._read()

    def per(self, prefix: str, units: float) -> Figures:
        return {f"{prefix}_{name}": (value - self._start[name]) / units for name, value in self._read().items()}

    def _read(self) -> Figures:
        proxies = {"proxy_cpu": sum(map(process_cpu_seconds, self._pids))} if self._pids else {}
        return {"machine_cpu": machine_cpu_seconds(), **proxies}


def set_up_tcp(route: Route, congestion: str) -> None:
    for host in route.client, route.server:
        host.exec("tee", "/proc/sys/net/ipv4/tcp_congestion_control", input=congestion)
        # Or those of earlier rounds would take up the ports, and each connect() would search through thousands.
        host.exec("tee", "/proc/sys/net/ipv4/tcp_max_tw_buckets", input=str(MOST_IN_TIME_WAIT))


def start_servers(route: Route) -> None:
    route.server.spawn("iperf3", "--server", "--port", BULK_PORT, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT)
    route.server.spawn(LOAD, "serve", f"0.0.0.0:{ECHO_PORT}")
    for port in BULK_PORT, ECHO_PORT:
        wait_for_listener(route.server, port)


def bulk(name: str, streams: int, route: Route, seconds: int) -> Figures:
    meter = CpuMeter(route)
    result = route.client.exec("iperf3", "--client", route.host, "--port", BULK_PORT, "--time", seconds, "--json",
                               "--parallel", streams, timeout=seconds + PATIENCE)
    if "error" in (report := json.loads(result.stdout)):
        raise RuntimeError(f"iperf3: {report['error']}")
    received = report["end"]["sum_received"]
    gigabytes = received["bytes"] / 1e9
    return {**meter.per(name, gigabytes), f"{name}_rate": gigabytes / received["seconds"]}


def ask(routes: list[Route], connections: int, seconds: int) -> tuple[list[Any], CpuMeter]:
    """The meter starts once the connections are open and warm."""
    loads = [route.client.spawn(LOAD, "ask", f"{route.host}:{ECHO_PORT}", connections, REQUEST_SIZE, seconds * 1000,
                                stdin=subprocess.PIPE, stdout=subprocess.PIPE) for route in routes]
    for load in loads:
        assert load.stdout
        load.stdout.readline()
    meter = CpuMeter(routes[0])
    for load in loads:
        assert load.stdin
        os.write(load.stdin.fileno(), b"\n")
    outputs = [load.communicate(timeout=seconds + PATIENCE)[0] for load in loads]
    if failures := [load.returncode for load in loads if load.returncode != 0]:
        raise RuntimeError(f"{LOAD.name} exited with {failures[0]}")
    return list(map(json.loads, outputs)), meter


def requests(route: Route, seconds: int) -> Figures:
    (report,), meter = ask([route], CONNECTIONS, seconds)
    count = report["requests"]
    return {**meter.per("request", count / 1e6), "request_rate": count / 1e3 / report["seconds"]}


def round_trip(route: Route, seconds: int) -> Figures:
    (report,), _ = ask([route], 1, seconds)
    return {"round_trip_median": report["median_us"], "round_trip_p99": report["p99_us"]}


@contextlib.contextmanager
def visiting(route: Route, count: int, ending: str) -> Iterator[Callable[[], None]]:
    """Yields the function that has visit.py take its next step."""
    load = route.client.spawn(sys.executable, "-IS", Path(__file__).with_name("visit.py"), route.host, ECHO_PORT, count,
                              ending, stdin=subprocess.PIPE, stdout=subprocess.PIPE, bufsize=0)

    def visit() -> None:
        assert load.stdin and load.stdout
        load.stdin.write(b"\n")
        if load.stdout.readline() != b"done\n":
            raise RuntimeError("a connection failed")

    assert load.stdout
    load.stdout.readline()
    yield visit
    load.communicate(timeout=PATIENCE)


def new_connections(route: Route, seconds: int) -> Figures:
    if not route.tunnelled:
        return {}
    with visiting(route, VISITS, "close") as visit:
        ask([route], CONNECTIONS, 1)  # Leaves a tunnel on each worker.
        meter = CpuMeter(route)
        visit()
        return meter.per("connection", VISITS / 1e6)


def restarts(route: Route, seconds: int) -> Figures:
    if not route.restart:
        return {}
    with streaming(route.client, route.host, STREAMS, STREAM_INTERVAL_MS) as calm:
        time.sleep(seconds)
    figures = {"calm_pause": calm["longest_pause_ms"]}
    for name, interval_ms in ("restart", STREAM_INTERVAL_MS), ("busy_restart", BUSY_STREAM_INTERVAL_MS):
        with streaming(route.client, route.host, STREAMS, interval_ms) as report:
            for _ in range(RESTARTS):
                route.proxies = route.restart()
        figures |= {f"{name}_pause": report["longest_pause_ms"], f"{name}_open": report["longest_open_ms"]}
    return figures


LOADS: dict[str, Callable[[Route, int], Figures]] = {
    "bulk": functools.partial(bulk, "bulk", 1),
    "streams": functools.partial(bulk, "streams", BULK_STREAMS),
    "requests": requests,
    "round-trip": round_trip,
    "connections": new_connections,
    "restarts": restarts,
}
