"""`lateen why`, and so the translator and the proxy's decision, against the model in policy_model.py.

One Service lists every server, so that one run gives the verdict of each.
"""

import itertools
import json

import pytest

import policy_model as model
from harness import lateen
from manifests import OUTSIDE, mesh_settings, peer_authentication, pod, pod_endpoint, sliced_service
from policy_author import Author, follow

PORTS = (80, 90)
MODES = (None, "UNSET", "STRICT", "PERMISSIVE", "DISABLE")


def pod_at(name, ip, **options):
    return {**pod(name, **options), "status": {"podIP": ip, "conditions": [{"type": "Ready", "status": "True"}]}}


CLIENTS = [
    pod_at("shop/web", "10.1.0.1"),
    pod_at("shop/web-admin", "10.1.1.1"),
    pod_at("shopping/web", "10.2.0.1"),
    pod_at("shop/plain", "10.1.0.2", labels=OUTSIDE),
]


def name_of(item):
    return "{namespace}/{name}".format(**item["metadata"])


def outcomes(client, port, servers, objects):
    everyone = sliced_service("all", dict(zip(PORTS, PORTS)), [pod_endpoint(name_of(each)) for each in servers])
    text = "\n".join(json.dumps(each) for each in [*CLIENTS, *servers, *everyone, *objects])
    result = lateen("why", name_of(client), f"all.default:{port}", "-f", "-", "-o", "json", input=text, check=False)
    assert result.returncode in (0, 1), result.stderr
    return json.loads(result.stdout)["outcomes"]


def verdicts(*question):
    """Whether each server admits the client, by name."""
    return {"{namespace}/{name}".format(**endpoint): outcome["allowed"]
            for outcome in outcomes(*question) for endpoint in outcome["endpoints"]}


@pytest.mark.parametrize("mesh_mode", MODES)
def test_every_mix_of_peer_authentication_modes(mesh_mode):
    servers, authentications = [], [peer_authentication("istio-system/mesh", mesh_mode)] if mesh_mode else []
    for namespace_mode in MODES:
        namespace = f"in-{namespace_mode}".lower()
        authentications += [peer_authentication(f"{namespace}/all", namespace_mode)] if namespace_mode else []
        for own_mode, *port_modes in itertools.product(MODES, MODES, (None, "STRICT", "DISABLE")):
            app = f"server{len(servers)}"
            servers.append(pod_at(f"{namespace}/{app}", f"10.9.{len(servers) // 200}.{len(servers) % 200}"))
            own = peer_authentication(f"{namespace}/{app}", own_mode, app=app)
            if not own_mode:
                del own["spec"]["mtls"]
            if any(port_modes):
                by_port = {str(port): {"mode": mode} for port, mode in zip(PORTS, port_modes) if mode}
                own["spec"]["portLevelMtls"] = by_port
            authentications += [own] if own_mode or any(port_modes) else []
    for port in PORTS:
        expected = {name_of(each): not model.requires_mtls(authentications, each, port) for each in servers}
        assert verdicts(CLIENTS[-1], port, servers, authentications) == expected
    assert verdicts(CLIENTS[0], 80, servers, authentications) == {name_of(each): True for each in servers}


VALUES = {
    "principals": ["*", "cluster.local/ns/shop/sa/web", "cluster.local/ns/shop*", "*/sa/web", "*admin", "other/*"],
    "namespaces": ["*", "shop", "shop*", "*ping", "bank"],
    "serviceAccounts": ["web", "shop/web-admin", "shopping/web"],
    "trustDomains": ["*", "cluster.local", "cluster.*", "cluster", "other"],
    "ipBlocks": ["10.1.0.1", "10.1.0.0/24", "10.1.9.9/16", "10.2.0.0/16", "::/0"],
    "ports": ["80", "90", "8080"],
    "destinations": ["10.9.0.0/27", "10.9.0.40", "0.0.0.0/0"],
    "methods": ["GET"],
    "requestPrincipals": ["*"],
}


@pytest.mark.parametrize("seed", [1, 2])
def test_generated_authorization_policies(seed):
    """HTTP fields come with strictPolicy, under which a DENY does as the documentation says."""
    author = Author(seed, VALUES, with_http=seed % 2 == 1)
    namespaces = ["shop", "shopping", *(f"other{index}" for index in range(10))]
    servers = [pod_at(f"{namespaces[index % 12]}/server{index}", f"10.9.0.{index}") for index in range(120)]
    policies = [author.policy(f"{namespace}/all") for namespace in namespaces[6:]]
    policies += [author.policy("istio-system/all", action="ALLOW")] if seed == 2 else []
    for index, server in enumerate(servers):
        for number in range(author.random.randint(0, 3)):
            home = author.random.choice([server["metadata"]["namespace"]] * 4 + ["istio-system", "shop"])
            policies.append(author.policy(f"{home}/p{index}-{number}", app=f"server{index}"))

    seen = []
    for client, port in itertools.product(CLIENTS, PORTS):
        identity = ("", "") if client is CLIENTS[-1] else (client["metadata"]["namespace"], client["metadata"]["name"])
        expected = {}
        for server in servers:
            connection = model.Connection(*identity, client["status"]["podIP"], server["status"]["podIP"], port)
            expected[name_of(server)] = model.authorizes(policies, server, connection)
        assert verdicts(client, port, servers, [*policies, mesh_settings(strictPolicy=author.with_http)]) == expected
        seen += expected.values()
    assert 0.2 < sum(seen) / len(seen) < 0.8, "the policies are too alike to show much"


@pytest.mark.parametrize("seed", range(4))
def test_following_the_suggestions_lets_the_client_in_and_no_other_pod(seed):
    author, client = Author(seed, VALUES, with_http=False), CLIENTS[seed]
    servers = [pod_at(f"shop/server{index}", f"10.9.0.{index}") for index in range(12)]
    policies = [author.policy(f"shop/p{index}-{number}", app=f"server{index}")
                for index in range(11) for number in range(3)]
    others = [each for each in CLIENTS if each is not client]
    before = [verdicts(each, 80, servers, policies) for each in others]
    rounds = 0
    while refused := [each for each in outcomes(client, 80, servers, policies) if not each["allowed"]]:
        assert (rounds := rounds + 1) <= 4, "a DENY has at most three rules, each of which takes a round"
        assert all(follow(suggestion, policies) for each in refused for suggestion in each["suggestions"])
    assert rounds > 0 and [verdicts(each, 80, servers, policies) for each in others] == before
