"""What `lateen why` makes of NetworkPolicies. The expectations are from Kubernetes' documentation of that kind."""

import pytest

from manifests import namespace, network_policy, pod, with_metadata
from test_why import outcome_of, run

APP, TUNNEL = {"port": 8080}, {"port": 15008}
CLIENT = {"podSelector": {"matchLabels": {"app": "client"}}}
BANK = {"namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": "bank"}}}


def ingress(*rules, **spec):
    return network_policy("guard", "server", ingress=list(rules), **spec)


def egress(*rules, **spec):
    return network_policy("guard", "client", egress=list(rules), **spec)


CASES = {
    "only-the-applications-port": ("default/client", ingress({"ports": [APP]}), False),
    "the-tunnels-port": ("default/client", ingress({"ports": [TUNNEL]}), True),
    "plaintext-needs-the-applications": ("default/outsider", ingress({"ports": [TUNNEL]}), False),
    "plaintext-has-it": ("default/outsider", ingress({"ports": [APP]}), True),
    "udp": ("default/client", ingress({"ports": [{**TUNNEL, "protocol": "UDP"}]}), False),
    "range": ("default/client", ingress({"ports": [{"port": 15000, "endPort": 15008}]}), True),
    "range-short": ("default/client", ingress({"ports": [{"port": 15000, "endPort": 15007}]}), False),
    "every-tcp-port": ("default/client", ingress({"ports": [{"protocol": "TCP"}]}), True),
    "no-rule": ("default/client", ingress(), False),
    "empty-rule": ("default/client", ingress({}), True),
    "another-pod": ("default/client", network_policy("guard", "legacy"), True),
    "pod-selector": ("default/client", ingress({"from": [CLIENT]}), True),
    "pod-selector-stays-at-home": ("bank/teller", ingress({"from": [{"podSelector": {}}]}), False),
    "namespace-selector": ("bank/teller", ingress({"from": [BANK]}), True),
    "both-selectors": ("bank/teller", ingress({"from": [{**BANK, **CLIENT}]}), False),
    "either-selector": ("bank/teller", ingress({"from": [CLIENT, BANK]}), True),
    "block": ("default/client", ingress({"from": [{"ipBlock": {"cidr": "10.244.0.0/16"}}]}), True),
    "exception": ("default/client",
                  ingress({"from": [{"ipBlock": {"cidr": "10.0.0.0/8", "except": ["10.244.1.0/24"]}}]}), False),
    "egress-only": ("default/client", ingress(policyTypes=["Egress"]), True),
    "egress": ("default/client", egress({"ports": [APP]}), False),
    "egress-to-the-tunnel": ("default/client", egress({"ports": [TUNNEL]}), True),
    "no-egress-rule-and-no-type": ("default/client", egress(), True),
    "no-egress-rule": ("default/client", egress(policyTypes=["Egress"]), False),
}


@pytest.mark.parametrize("case", CASES)
def test_the_verdict_and_that_the_suggestion_mends_it(case):
    client, guard, allowed = CASES[case]
    outcome = outcome_of(client, "server.default:80", guard)
    assert outcome["allowed"] == allowed
    if not allowed:
        assert f"default/guard blocks port {8080 if 'outsider' in client else 15008}" in outcome["reason"]
        (suggestion,) = outcome["suggestions"]
        assert outcome_of(client, "server.default:80", guard, suggestion["manifest"])["allowed"]


def test_a_named_port_is_the_servers_and_a_namespace_has_its_labels():
    server = pod("server")
    server["spec"]["containers"][0]["ports"] = [{"name": "web", "containerPort": 8080}]
    for name, allowed in ("web", True), ("other", False):
        outcome = outcome_of("default/outsider", "server:80", server, ingress({"ports": [{"port": name}]}))
        assert outcome["allowed"] == allowed
    guard = ingress({"from": [{"namespaceSelector": {"matchLabels": {"team": "money"}}}]})
    labelled = with_metadata(namespace("bank"), labels={"team": "money"})
    assert outcome_of("bank/teller", "server.default:80", guard, labelled)["allowed"]
    assert "remedy   apply this NetworkPolicy" in run("bank/teller", "server.default:80", guard).stdout
