"""Lateen's sidecar and a pod that ztunnel serves take each other for what they are."""

from cluster import Namespace
from test_sidecars import INJECTED, assert_only_reaches, assert_tunnelled, own_pod


def test_both_directions_use_mutual_tls_and_obey_policy(istio):
    lab = istio.lab
    istio.install_mix("lateen-control", "lateen-agent", "ztunnel", "ztunnel")
    lab.install(**lab.values, sidecar={"enabled": True})
    injected, ambient = Namespace(lab, meshed=False, labels=INJECTED), Namespace(lab)
    sidecar, other = injected.start(*own_pod("sidecar", "node1"), *own_pod("other", "node1"))
    (served,) = ambient.start(*own_pod("served", "node2"))
    assert_tunnelled(lab, sidecar, served)
    assert_tunnelled(lab, served, sidecar)
    assert_only_reaches(lab, ambient, served, sidecar, [other])
    assert_only_reaches(lab, injected, other, sidecar, [served])
    assert_only_reaches(lab, injected, sidecar, served, [other])
    istio.uninstall_mix(injected, ambient)
