"""ztunnel is a client and a server of Lateen's east-west gateway."""

from cluster import merged
from istio import LATEEN_ADDRESS, Istio, load_images, path_from
from manifests import from_accounts, policy
from two_clusters import NAMES, Shop, in_both, linked_labs


def test_both_directions():
    programs, charts, ztunnel = map(path_from, ("LATEEN_ISTIO_BIN", "LATEEN_ISTIO_CHARTS", "LATEEN_ZTUNNEL"))
    with linked_labs(flat=False) as labs:
        istio = Istio(labs[1], charts)
        load_images(programs, ztunnel, labs[1].name)
        labs[1].install(**merged(labs[1].values, {"proxy": {"enabled": False}}))
        istio.install("ztunnel", xdsAddress=LATEEN_ADDRESS, caAddress=LATEEN_ADDRESS, network="east",
                      multiCluster={"clusterName": "east"})
        west, east = in_both(Shop, labs, NAMES)
        assert istio.pod("ztunnel", "node1") and not labs[1].role_pods("proxy")
        for client, server in (west, east), (east, west):
            client.await_answers("west", "east")
            server.apply(policy("only", from_accounts(f"shop/{client.here}-client"), app="server"))
            server.await_answers(client.here, "-")
            assert client.answers() == {"west", "east"}
            server.kubectl("delete", "authorizationpolicy", "only")
        assert [lab.take_sanitizer_reports() for lab in labs] == ["", ""]
