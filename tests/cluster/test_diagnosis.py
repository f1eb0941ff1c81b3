"""`lateen status`, `analyze`, `why`, `get` and `debug`, with nothing but a kubeconfig."""

import itertools
import json
import select
import tarfile

import pytest

from cluster import MODE_LABEL, SYSTEM, wait_until
from harness import PATIENCE
from manifests import (OUTSIDE, from_accounts, network_policy, peer_authentication, policy, service, to_ports,
                       with_metadata)
from policy_author import Author, follow
from test_lifecycle import start_pair, wait_for_redirection
from test_reports import ROUTES
from traffic import assert_refused, assert_talks, connected_pair
from workloads import account, pod

PORTS = 80, 90


def listed(cluster, *args):
    return json.loads(cluster.lateen(*args, "-o", "json", check=False).stdout)


def wait_until_proxies_hold_it_all(cluster):
    def are_level():
        wanted = {kind: listed(cluster, "get", kind) for kind in ("workloads", "policies")}
        dumps = [json.loads(cluster.lateen("debug", "proxy", node).stdout) for node in cluster.nodes]
        return all(dump[kind] == wanted[kind] for dump in dumps for kind in wanted)

    wait_until(are_level, "the proxies to hold what the objects say")


def connects(client, server, port):
    with server.listen(port) as listener:
        try:
            with client.connect(server.ip, port) as near:
                near.sendall(b"?")
                return select.select([listener, near], [], [], PATIENCE)[0] == [listener]
        except ConnectionResetError:
            return False


def test_why_agrees_with_real_connections_under_generated_policies(lab, mesh, new_namespace):
    home, away = new_namespace(), new_namespace()
    servers = home.start(*(pod(f"server{index}", lab.nodes[index % 2]) for index in range(3)))
    clients = home.start(account("web"), pod("web", lab.nodes[0], serviceAccountName="web"),
                         pod("plain", lab.nodes[1], labels=OUTSIDE)) + away.start(pod("guest", lab.nodes[1]))
    places = {each: lab.inside(each) for each in servers + clients}
    author = Author(7, with_http=True, choices={
        "principals": ["*", f"cluster.local/ns/{home.name}/sa/web", f"cluster.local/ns/{away.name}*", "*/sa/default"],
        "namespaces": ["*", home.name, f"*{away.name[-6:]}"], "serviceAccounts": ["web", f"{away.name}/default"],
        "trustDomains": ["cluster.local", "other"], "ipBlocks": [each.ip for each in clients] + ["10.0.0.0/8"],
        "ports": ["80", "90"], "destinations": [each.ip for each in servers], "methods": ["GET"],
        "requestPrincipals": ["*"]})

    def why(client, server, port):
        (outcome,) = listed(lab, "why", f"{client.namespace}/{client.name}", f"{server.ip}:{port}")["outcomes"]
        return outcome

    def put(policies):
        home.kubectl("apply", "-f", "-", input="".join(map(json.dumps, policies)))
        wait_until_proxies_hold_it_all(lab)

    seen = []
    for count, mode in enumerate(["PERMISSIVE", "STRICT", "UNSET", "DISABLE"], 2):
        policies = [author.policy(f"{home.name}/p{index}", app=f"server{index % 3}") for index in range(count)]
        put([*policies, peer_authentication(f"{home.name}/mode", mode, app="server0")])
        for client, server, port in itertools.product(clients, servers, PORTS):
            seen.append(connects(places[client], places[server], port))
            assert why(client, server, port)["allowed"] == seen[-1], (client.name, server.name, port, policies)
    assert 0.2 < sum(seen) / len(seen) < 0.8, "the policies are too alike to show much"

    refused = next(case for case in itertools.product(clients, servers, PORTS) if not why(*case)["allowed"])
    while suggestions := why(*refused)["suggestions"]:
        assert all(follow(each, policies) for each in suggestions) and len(policies) < 9
        put(policies)
    assert connects(places[refused[0]], places[refused[1]], refused[2])


@pytest.fixture(scope="module")
def shop(cluster, new_module_namespace):
    cluster.ensure_mesh()
    namespace = new_module_namespace()
    wait_for_redirection(start_pair(cluster, namespace), "enabled")
    namespace.start(pod("outsider", labels=OUTSIDE), service("server", 80, 8080))
    return namespace


def principal(text):
    return {"from": [{"source": {"principals": [text]}}]}


WHY, WHY_OUTSIDER = ("why", "{}/client", "server:80"), ("why", "{}/outsider", "server:80")
ANALYZE = "analyze", "-n", "{}"
# What a newcomer applies, and for each command what it must then say.
MISTAKES = {
    "selector-typo": (policy("p", app="sever"), {ANALYZE: "it covers no pod"}),
    "spiffe-prefix": (policy("p", principal("spiffe://cluster.local/ns/a/sa/client"), app="server"),
                      {ANALYZE: "[LAT0106]", WHY: "source.principals"}),
    "wrong-account": (policy("p", from_accounts("default/client"), app="server"),
                      {ANALYZE: "has no service account client", WHY: "but not cluster.local/ns/"}),
    "service-port": (policy("p", to_ports(80), app="server"),
                     {ANALYZE: "a policy sees its target, 8080", WHY: "has 80, but not 8080"}),
    "http-rule": (policy("p", {"to": [{"operation": {"paths": ["/"]}}]}, app="server"),
                  {ANALYZE: "the rule allows nothing", WHY: "only a waypoint can match this"}),
    "strict": (peer_authentication("p", "STRICT"), {WHY_OUTSIDER: "/p requires mutual TLS"}),
    "network-policy": (network_policy("p", "server", ingress=[{"ports": [{"port": 8080}]}]),
                       {ANALYZE: "only port 15008", WHY: "blocks port 15008"}),
    "no-waypoint": (with_metadata(service("p", 80, 8080, "server"), labels={"istio.io/use-waypoint": "waypoint"}),
                    {ANALYZE: "[IST0171]"}),
    "no-endpoints": (service("p", 80, app="sever"),
                     {ANALYZE: "it matches no pod", ("why", "{}/client", "p:80"): "endpoint"}),
    "virtual-service": (ROUTES, {ANALYZE: "Lateen does not act on this kind"}),
    "host-network": (pod("p", hostNetwork=True, containers=[{**pod("p")["spec"]["containers"][0], "lifecycle": None,
                                                             "command": ["sleep", "600"]}]),
                     {("status",): "it is on the host network", ANALYZE: "[LAT0151]"}),
}


@pytest.mark.parametrize("name", MISTAKES)
def test_a_newcomers_mistake_is_named(mesh, shop, request, name):
    mistake, expected = MISTAKES[name]

    def says(command):
        result = mesh.lateen(*(word.format(shop.name) for word in command), check=False)
        return result.returncode, expected[command] in result.stdout

    if mistake is ROUTES:
        request.getfixturevalue("late_crd")
    assert {says(command)[1] for command in expected} == {False}
    shop.start(mistake)
    assert {command: says(command) for command in expected} == dict.fromkeys(expected, (1, True))
    shop.kubectl("delete", mistake["kind"], mistake["metadata"]["name"])


def test_a_mistyped_label_is_named(mesh, new_namespace):
    namespace = new_namespace(labels={MODE_LABEL: "true"})
    assert '"true" is not ambient or none' in mesh.lateen("analyze", "-n", namespace.name, check=False).stdout


def test_the_lists_the_log_level_and_the_report(lab, mesh, shop, tmp_path):
    client, server = map(lab.inside, (shop.pod("client"), shop.pod("server")))
    shop.apply(policy("shut", to_ports(9000), action="DENY"))
    wait_until_proxies_hold_it_all(lab)
    assert_talks(*connected_pair(client, server))
    assert_refused(client, server.ip, 9000)
    assert f'"{shop.name}/client" -> "{shop.name}/server"' in lab.lateen("get", "connections", "-o", "dot").stdout
    assert [each["dst"] for each in listed(lab, "get", "denials", "-n", shop.name)] == [f"{server.ip}:9000"]
    assert {each["state"] for each in listed(lab, "get", "certificates", "-n", shop.name)} == {"Available"}
    for role in "control", "agent", "proxy":
        assert lab.lateen("debug", "log", role, "--level", "xds=debug").stdout.count("xds=debug,info") == 2
        lab.lateen("debug", "log", role, "--reset")
    assert lab.lateen("analyze", "-n", shop.name, check=False).stderr == ""
    health = listed(lab, "status")
    assert health["healthy"] and [each["leader"] for each in health["control"]].count(True) == 1
    lab.lateen("debug", "report", path := tmp_path / "report.tar")
    with tarfile.open(path) as archive:
        names = [name.rpartition("/")[2] for name in archive.getnames()]
    assert names.count("current.log") == names.count("metrics.txt") == 6 and "gaps.txt" not in names
    assert b"log_exe_name" not in path.read_bytes(), "the value of a user's variable is in the report"


def test_status_names_a_node_with_no_proxy_and_a_proxy_with_no_control_plane(lab, mesh, new_namespace):
    namespace = new_namespace(meshed=False)
    namespace.start(pod("waiting", lab.nodes[1]))
    lab.install(wait=False, proxy={"nodeSelector": {"kubernetes.io/hostname": lab.nodes[0]},
                                   "controlAddress": f"istiod.{SYSTEM}.svc:15012"})
    wait_until(lambda: not lab.role_pods("proxy", lab.nodes[1]), "the proxy to leave")
    namespace.set_meshed(True)
    causes = "it has an agent but no proxy", "not captured: its node has no proxy", f"it dials istiod.{SYSTEM}.svc"
    wait_until(lambda: all(cause in lab.lateen("status", check=False).stdout for cause in causes), "all three causes")
