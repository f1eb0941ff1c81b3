"""Istio's own command line, against a mesh that has none of Istio's parts."""

import json

from cluster import SYSTEM, Namespace
from istio import path_from
from test_lifecycle import start_pair, wait_for_tunnel
from traffic import assert_talks, connected_pair


def test_ztunnel_config_proxy_status_and_internal_debug(istio):
    program, lab = path_from("LATEEN_ISTIOCTL"), istio.lab

    def istioctl(*args):
        return lab.run(program, *args).stdout

    lab.install(crds={"install": True})
    client, server = start_pair(lab, namespace := Namespace(lab))
    wait_for_tunnel(lab, client, server)
    assert_talks(*connected_pair(lab.inside(client), lab.inside(server)))
    proxy = f"{lab.role_pods('proxy', client.node)[0].name}.{SYSTEM}"
    expected = {"workloads": server.ip, "services": "lateen-control", "certificates": f"{namespace.name}/sa/client",
                "connections": f"server.{namespace.name}", "policies": "POLICY NAME", "all": server.ip}
    for page, text in expected.items():
        assert text in istioctl("ztunnel-config", page, proxy)
    assert "access=debug" in istioctl("ztunnel-config", "log", proxy, "--level", "access:debug")

    rows = istioctl("proxy-status", "-v", "1").splitlines()[1:]
    assert len(rows) == len(lab.nodes) and all(row.count("SYNCED") == 2 and "lateen-control-" in row for row in rows)
    assert "2 (WADS,WDS)" in istioctl("proxy-status")
    assert "syncz" in json.loads(istioctl("x", "internal-debug", "list"))
    assert istioctl("x", "internal-debug", "--list").count('"syncz"') == len(lab.role_pods("control"))
    assert "control plane version: lateen" in istioctl("version")
    assert proxy in istioctl("x", "internal-debug", "syncz", "--all")
    assert server.ip in istioctl("x", "internal-debug", f"config_dump?proxyID={proxy}")
    namespace.delete()
    lab.uninstall()
