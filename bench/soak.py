"""Churns connections and pods in a sandbox, and fails unless each role's use of resources levels off and falls back."""

import argparse
import itertools
import os
import re
import signal
import sys
import time
from pathlib import Path

from harness import Metrics, Sandbox, receive, wait_until
from manifests import OUTSIDE, from_accounts, pod, policy, service
from streaming import PORT, start_echo, streaming

NODES = "node1", "node2"
CONNECTIONS = 500
BRIEF_PODS = 4
WORKLOADS = 2  # Sets of names that the brief pods take in turn. A series outlives its workload by an hour.
# An allocator keeps some of what it has used.
MEMORY_SLACK_KIB, MEMORY_SLACK_SHARE = 2048, 0.1
DESCRIPTOR_SLACK = 128  # Short connections are open at any moment.

Usage = dict[tuple[str, str], int]  # By role and resource.


def read_usage(sandbox: Sandbox) -> Usage:
    pids = {"control": sandbox.pid("control")}
    pids |= {f"{role} on {node}": sandbox.pid(role, node) for node in NODES for role in ("agent", "proxy")}
    usage = {}
    for role, pid in pids.items():
        usage[role, "pid"] = pid
        usage[role, "KiB"] = int(re.findall(r"RssAnon:\s*(\d+)", Path(f"/proc/{pid}/status").read_text("ascii"))[0])
        usage[role, "descriptors"] = len(os.listdir(f"/proc/{pid}/fd"))
    for node in NODES:
        usage[f"proxy on {node}", "series"] = len(sandbox.metrics(node))
    usage["control", "series"] = len(Metrics(sandbox.node(NODES[0]).http(15014, "/metrics",
                                                                         host="istiod.istio-system.svc")[1]))
    return usage


def churn_pods(sandbox: Sandbox, turn: int) -> None:
    """Each pod is deleted with a connection open."""
    names = [f"brief-{turn % WORKLOADS}-{number}" for number in range(BRIEF_PODS)]
    objects = [pod(name, NODES[number % 2]) for number, name in enumerate(names)]
    objects.append(policy("brief", from_accounts("nobody"), action="DENY", app="server"))
    sandbox.apply(*objects)
    for name in names:
        (sock := sandbox.pod(name).connect("server", PORT)).sendall(b"hello")
        assert receive(sock, 5) == b"hello"
    sandbox.delete(*objects)


def load(sandbox: Sandbox, seconds: float) -> tuple[Usage, Usage]:
    """Returns the usage half way and at the end."""
    client, most_seconds = sandbox.pod("client"), int(seconds) + 600
    with (streaming(client, sandbox.pod("server").ip, CONNECTIONS, most_seconds=most_seconds) as report,
          streaming(client, sandbox.pod("outsider").ip, CONNECTIONS // 10, 500, most_seconds)):
        turns, readings = itertools.count(), []
        for _ in range(2):
            deadline = time.monotonic() + seconds / 2
            while (turn := next(turns)) % WORKLOADS or time.monotonic() < deadline:
                churn_pods(sandbox, turn)
            readings.append(read_usage(sandbox))
    print(f"{report['short_connections']} short connections in tunnels; about {turn * BRIEF_PODS} pods", flush=True)
    return readings[0], readings[1]


def has_grown(resource: str, before: int, after: int, under_load: bool) -> bool:
    if resource == "KiB":
        return after > before * (1 + MEMORY_SLACK_SHARE) + MEMORY_SLACK_KIB
    if resource == "descriptors":
        return after > before + DESCRIPTOR_SLACK * under_load
    return after != before if resource == "pid" else after > before


def rest(sandbox: Sandbox, idle: Usage) -> Usage:
    """Waits for the unused tunnels to close."""
    def settled() -> Usage | None:
        usage = read_usage(sandbox)
        return usage if all(usage[key] <= idle[key] for key in usage if key[1] == "descriptors") else None

    try:
        return wait_until(settled, timeout=60)
    except AssertionError:
        return read_usage(sandbox)


def soak(sandbox: Sandbox, seconds: int) -> bool:
    sandbox.env["POOL_UNUSED_RELEASE_TIMEOUT"] = "2s"
    sandbox.up(pod("client", "node1"), pod("server", "node2"), pod("outsider", "node2", labels=OUTSIDE),
               service("server", PORT))
    for name in "server", "outsider":
        start_echo(sandbox.pod(name))
    idle = read_usage(sandbox)
    load(sandbox, seconds / 5)
    baseline = rest(sandbox, idle)
    half_way, end = load(sandbox, seconds * 4 / 5)
    rested = rest(sandbox, idle)

    columns = {"idle": idle, "warmed": baseline, "half way": half_way, "end": end, "rested": rested}
    print(" " * 30, *(f"{title:>9}" for title in columns))
    passed = True
    for key in idle:
        role, resource = key
        floor = baseline if resource in ("KiB", "series") else idle
        grown = (has_grown(resource, half_way[key], end[key], under_load=True)
                 or has_grown(resource, floor[key], rested[key], under_load=False))
        passed &= not grown
        if grown or resource != "pid":
            cells = (f"{usage[key]:>9}" for usage in columns.values())
            print(f"{role}, {resource}".ljust(30), *cells, "FAILED" * grown)
    return passed


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=int, choices=range(1, 601), metavar="1..600", default=10)
    seconds = parser.parse_args().minutes * 60
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the sandbox is taken down.
    sandbox = Sandbox()
    try:
        return 0 if soak(sandbox, seconds) else 1
    finally:
        sandbox.down()


if __name__ == "__main__":
    sys.exit(main())
