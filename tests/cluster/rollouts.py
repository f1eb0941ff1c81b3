"""Replaces the proxies as an operator would, under connections that stream numbered bytes."""

import contextlib
import os

from cluster import SYSTEM, merged
from streaming import start_echo, streaming

# LATEEN_FULL_SIZE=1 takes a quarter of an hour.
FULL_SIZE = bool(os.environ.get("LATEEN_FULL_SIZE"))
RESTARTS, UPGRADES, CONNECTIONS = (20, 2, 2000) if FULL_SIZE else (1, 1, 300)
TIME_LIMIT = 2400 if FULL_SIZE else 600
INTERVAL_MS = 2000


@contextlib.contextmanager
def streams_between(lab, *pods):
    """Half go each way. Fails on any reset, gap, duplicate or refusal, and prints the longest waits."""
    places = [lab.inside(each) for each in pods]
    for place in places:
        start_echo(place)
    with contextlib.ExitStack() as stack:
        reports = [stack.enter_context(streaming(client, server.ip, CONNECTIONS // 2, INTERVAL_MS, TIME_LIMIT))
                   for client, server in (places, places[::-1])]
        # Each load's own burst of opening and closing holds up the other, so those stretches are timed apart.
        openings = [report.lap() for report in reports]
        yield
        rollouts = [report.lap() for report in reports]
    for opening, rollout, report in zip(openings, rollouts, reports):
        print(f"opening: {opening}\nrolling out: {rollout}\nclosing: {report}\nload: {os.getloadavg()[1]:.1f}")
        assert report["short_connections"] > 0


@contextlib.contextmanager
def proxies_replaced(lab):
    def proxies():
        return {each.name for each in lab.role_pods("proxy")}

    old = proxies()
    yield
    lab.wait_for_mesh()
    assert len(new := proxies()) == len(old) > 0 and not old & new


def restart_and_upgrade(lab):
    """Each upgrade changes the number of workers."""
    for _ in range(RESTARTS):
        with proxies_replaced(lab):
            lab.kubectl("rollout", "restart", "-n", SYSTEM, "daemonset/lateen-proxy")
    for workers in range(3, 3 + UPGRADES):
        with proxies_replaced(lab):
            lab.install(wait=False, **merged(lab.values, {"proxy": {"env": {"ZTUNNEL_WORKER_THREADS": workers}}}))
