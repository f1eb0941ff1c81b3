"""ztunnel, at the far end of the tunnels, does not notice that Lateen's proxy is replaced."""

from cluster import Namespace
from rollouts import restart_and_upgrade, streams_between
from test_lifecycle import start_pair, wait_for_tunnel


def test_rollout_restart_and_helm_upgrade(istio):
    lab = istio.lab
    istio.install_mix("lateen-control", "lateen-agent", "ztunnel", "lateen-proxy")
    pods = start_pair(lab, namespace := Namespace(lab))
    wait_for_tunnel(lab, *pods)
    with streams_between(lab, *pods):
        restart_and_upgrade(lab)
    assert istio.pod("ztunnel", lab.nodes[0]).restarts == 0
    istio.uninstall_mix(namespace)
