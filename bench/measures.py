"""The loads, and the figures that each gives. To add one, write a function of the same shape and list it in LOADS."""

import json
import os
import subprocess
import time
from pathlib import Path
from typing import Any, Callable

from figures import Figures, process_cpu_seconds
from harness import PATIENCE
from streaming import LOAD, streaming
from subjects import BULK_PORT, ECHO_PORT, Route, wait_for_listener

REQUEST_SIZE = 1024
CONNECTIONS = 64
STREAMS, RESTARTS = 2000, 20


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


def use_congestion_control(route: Route, name: str) -> None:
    for host in route.client, route.server:
        host.exec("tee", "/proc/sys/net/ipv4/tcp_congestion_control", input=name)


def start_servers(route: Route) -> None:
    route.server.spawn("iperf3", "--server", "--port", BULK_PORT, stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT)
    route.server.spawn(LOAD, "serve", f"0.0.0.0:{ECHO_PORT}")
    for port in BULK_PORT, ECHO_PORT:
        wait_for_listener(route.server, port)


def bulk(route: Route, seconds: int) -> Figures:
    meter = CpuMeter(route)
    result = route.client.exec("iperf3", "--client", route.host, "--port", BULK_PORT, "--time", seconds, "--json",
                               timeout=seconds + PATIENCE)
    if "error" in (report := json.loads(result.stdout)):
        raise RuntimeError(f"iperf3: {report['error']}")
    received = report["end"]["sum_received"]
    gigabytes = received["bytes"] / 1e9
    return {**meter.per("bulk", gigabytes), "bulk_rate": gigabytes / received["seconds"]}


def ask(route: Route, connections: int, seconds: int) -> tuple[Any, CpuMeter]:
    """The meter starts once the connections are open and warm."""
    load = route.client.spawn(LOAD, "ask", f"{route.host}:{ECHO_PORT}", connections, REQUEST_SIZE, seconds * 1000,
                              stdin=subprocess.PIPE, stdout=subprocess.PIPE)
    assert load.stdout
    load.stdout.readline()
    meter = CpuMeter(route)
    output, _ = load.communicate(b"\n", timeout=seconds + PATIENCE)
    if load.returncode != 0:
        raise RuntimeError(f"{LOAD.name} exited with {load.returncode}")
    return json.loads(output), meter


def requests(route: Route, seconds: int) -> Figures:
    report, meter = ask(route, CONNECTIONS, seconds)
    count = report["requests"]
    return {**meter.per("request", count / 1e6), "request_rate": count / 1e3 / report["seconds"]}


def round_trip(route: Route, seconds: int) -> Figures:
    report, _ = ask(route, 1, seconds)
    return {"round_trip_median": report["median_us"], "round_trip_p99": report["p99_us"]}


def restarts(route: Route, seconds: int) -> Figures:
    if not route.restart:
        return {}
    with streaming(route.client, route.host, STREAMS) as calm:
        time.sleep(seconds)
    with streaming(route.client, route.host, STREAMS) as report:
        for _ in range(RESTARTS):
            route.proxies = route.restart()
    return {"calm_pause": calm["longest_pause_ms"], "restart_pause": report["longest_pause_ms"],
            "restart_open": report["longest_open_ms"]}


LOADS: dict[str, Callable[[Route, int], Figures]] = {
    "bulk": bulk,
    "requests": requests,
    "round-trip": round_trip,
    "restarts": restarts,
}
