"""`lateen why`, and so the translator and the proxy's decision, against the model in policy_model.py.

One Service lists every server, so that one run gives the verdict of each.
"""

import itertools
import json
import random

import pytest

import policy_model as model
from harness import lateen
from manifests import OUTSIDE, mesh_settings, peer_authentication, pod, pod_endpoint, policy, sliced_service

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


def verdicts(client, port, servers, objects):
    """Whether each server admits the client, by name."""
    everyone = sliced_service("all", dict(zip(PORTS, PORTS)), [pod_endpoint(name_of(each)) for each in servers])
    text = "\n".join(json.dumps(each) for each in [*CLIENTS, *servers, *everyone, *objects])
    result = lateen("why", name_of(client), f"all.default:{port}", "-f", "-", "-o", "json", input=text, check=False)
    assert result.returncode in (0, 1), result.stderr
    return {"{namespace}/{name}".format(**endpoint): outcome["allowed"]
            for outcome in json.loads(result.stdout)["outcomes"] for endpoint in outcome["endpoints"]}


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


class Author:
    """Writes valid policies at random."""

    def __init__(self, seed, with_http):
        self.random, self.with_http = random.Random(seed), with_http

    def values(self, field):
        return self.random.sample(VALUES[field], min(self.random.randint(1, 2), len(VALUES[field])))

    def item(self, fields, http_field):
        names = self.random.sample(fields * 2, self.random.randint(1, 2))
        if self.with_http and self.random.random() < 0.15:
            names[0] = http_field
        return {self.random.choice([name, name, model.negated(name)]): self.values(name) for name in names}

    def source(self):
        identities = self.random.choice([["principals", "namespaces"]] * 2 + [["serviceAccounts"]])
        return {"source": self.item([*identities, "trustDomains", "ipBlocks"], "requestPrincipals")}

    def operation(self):
        return {"operation": self.item(["ports"], "methods")}

    def condition(self):
        key, field = self.random.choice([*model.CONDITIONS.items(), *[("connection.sni", "methods")] * self.with_http])
        lists = self.random.choice([["values"], ["notValues"], ["values", "notValues"]])
        return {"key": key, **{name: self.values(field) for name in lists}}

    def rule(self):
        parts = {"from": (self.source, 0.8), "to": (self.operation, 0.4), "when": (self.condition, 0.3)}
        return {name: [make() for _ in range(self.random.randint(1, 2))]
                for name, (make, odds) in parts.items() if self.random.random() < odds}

    def policy(self, name, app=None, action=None):
        action = action or self.random.choice(["ALLOW", "ALLOW", "DENY"])
        rules = [self.rule() for _ in range(self.random.randint(action == "DENY", 3))]
        return policy(name, *rules, action=action, app=app)


@pytest.mark.parametrize("seed", [1, 2])
def test_generated_authorization_policies(seed):
    """HTTP fields come with strictPolicy, under which a DENY does as the documentation says."""
    author = Author(seed, with_http=seed % 2 == 1)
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
