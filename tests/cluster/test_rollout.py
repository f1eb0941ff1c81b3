"""Rolling the proxies out, as an operator would, costs no connection."""

import pytest

from cluster import SYSTEM
from streaming import start_echo, streaming
from test_lifecycle import start_pair, wait_for_tunnel

CONNECTIONS = 2000


@pytest.mark.timeout(900)
def test_rollout_restart_and_helm_upgrade_under_numbered_bytes(lab, mesh, namespace):
    def proxies():
        return {each.name for each in lab.role_pods("proxy")}

    def restart():
        lab.kubectl("rollout", "restart", "-n", SYSTEM, "daemonset/lateen-proxy")
        lab.wait_for_mesh()

    client, server = start_pair(lab, namespace)
    wait_for_tunnel(lab, client, server)
    start_echo(lab.inside(server))
    with streaming(lab.inside(client), server.ip, CONNECTIONS, interval_ms=2000) as report:
        for roll_out in restart, lambda: lab.install(proxy={"env": {"ZTUNNEL_WORKER_THREADS": "3"}}):
            old = proxies()
            roll_out()
            assert len(new := proxies()) == 2 and not old & new
    assert report["short_connections"] > 0
