"""Rolling the proxies out costs no connection, even if a new one dies on the way."""

import contextlib
import os
import signal
import socket
from pathlib import Path

import pytest

from cluster import PATIENCE, wait_until
from handover_peer import Line, relay
from kube_lab import load_image
from rollouts import FULL_SIZE, TIME_LIMIT, proxies_replaced, restart_and_upgrade, streams_between
from test_lifecycle import start_pair, wait_for_tunnel
from traffic import background
from workloads import pod

pytestmark = pytest.mark.timeout(TIME_LIMIT)

USUAL_SOCKET, TEST_SOCKET = "lateen-handover.sock", "intercepted.sock"
# How far each new proxy gets. The kubelet waits longer after each death.
FATAL_STEPS = ["HW", "HWO", "HWORS"] if FULL_SIZE else ["HWORS"]


def start_tunnelled_pair(lab, namespace):
    pods = start_pair(lab, namespace)
    wait_for_tunnel(lab, *pods)
    return pods


def test_rollout_restart_and_helm_upgrade(lab, mesh, namespace):
    with streams_between(lab, *start_tunnelled_pair(lab, namespace)):
        restart_and_upgrade(lab)


def kill_takers(directory, listener):
    """Stands between a node's two proxies, kills the new one at each step, and at last lets it through."""
    for steps in FATAL_STEPS:
        with Line(listener.accept()[0]) as taker, Line.to(directory / USUAL_SOCKET) as giver:
            relay(taker, giver, steps[:-1])
            os.kill(pid := taker.peer_pid, signal.SIGSTOP)  # Or it might act on the last message before it dies.
            wait_until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text(), "the new proxy to stop")
            content, fds = giver.receive(steps[-1])
            taker.sock.setblocking(False)
            with contextlib.suppress(BlockingIOError):  # A large state does not fit in the socket.
                taker.send(steps[-1], content, fds)
            os.kill(pid, signal.SIGKILL)
    (directory / "link").symlink_to(USUAL_SOCKET)
    (directory / "link").replace(directory / TEST_SOCKET)


def test_a_new_proxy_that_is_killed_before_it_takes_over(lab, mesh, namespace):
    with streams_between(lab, *start_tunnelled_pair(lab, namespace)), contextlib.ExitStack() as stack:
        killers = []
        for node in lab.nodes:
            directory = lab.node(node).path("/run/ztunnel")
            listener = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET))
            listener.bind(str(directory / TEST_SOCKET))
            stack.callback((directory / TEST_SOCKET).unlink)
            listener.settimeout(PATIENCE)
            listener.listen()
            killers.append(background(kill_takers, directory, listener))
        with proxies_replaced(lab):
            lab.install(wait=False, proxy={"maxSurge": "100%",
                                           "env": {"LATEEN_HANDOVER_SOCKET": f"/var/run/ztunnel/{TEST_SOCKET}"}})
            for killer in killers:
                killer.result()
        assert [each.restarts for each in lab.role_pods("proxy")] == [len(FATAL_STEPS)] * len(lab.nodes)


@pytest.mark.skipif(not os.environ.get("LATEEN_RELEASE"), reason="LATEEN_RELEASE is not set")
def test_upgrade_from_an_earlier_release_and_roll_back(lab, namespace):
    release = Path(os.environ["LATEEN_RELEASE"]).resolve(strict=True)
    lab.uninstall()
    lab.install(chart=release / "deploy/chart", image=load_image(release, release / "build"))
    pods = start_tunnelled_pair(lab, namespace)
    with streams_between(lab, *pods):
        with proxies_replaced(lab):
            lab.install(wait=False)
        wait_for_tunnel(lab, pods[0], *namespace.start(pod("upgraded", pods[1].node)))
        with proxies_replaced(lab):
            lab.values = None
            lab.helm("rollback", "lateen")
        wait_for_tunnel(lab, pods[0], *namespace.start(pod("rolled-back", pods[1].node)))
    assert [each.restarts for each in pods] == [0, 0]
