"""What Istio's user documentation says that policies mean. It reads manifests, and knows no wire format."""

import ipaddress
from typing import NamedTuple

ROOT_NAMESPACE = "istio-system"
CONDITIONS = {"source.principal": "principals", "source.namespace": "namespaces", "source.ip": "ipBlocks",
              "source.serviceAccount": "serviceAccounts", "source.trustDomain": "trustDomains",
              "destination.port": "ports", "destination.ip": "destinations"}


class Connection(NamedTuple):
    namespace: str  # The client's namespace and account are empty without mutual TLS.
    account: str
    source: str
    destination: str
    port: int


def covers(policy, server):
    wanted = policy["spec"].get("selector", {}).get("matchLabels", {})
    return (policy["metadata"]["namespace"] in (ROOT_NAMESPACE, server["metadata"]["namespace"])
            and wanted.items() <= server["metadata"]["labels"].items())


def requires_mtls(authentications, server, port):
    """The narrowest setting counts: port, workload, namespace, mesh. UNSET inherits."""
    def narrowness(policy):
        return "selector" in policy["spec"], policy["metadata"]["namespace"] != ROOT_NAMESPACE

    modes = []
    for policy in sorted((each for each in authentications if covers(each, server)), key=narrowness, reverse=True):
        modes += [policy["spec"].get("portLevelMtls", {}).get(str(port), {}), policy["spec"].get("mtls", {})]
    return next((each["mode"] for each in modes if each.get("mode", "UNSET") != "UNSET"), None) == "STRICT"


def text_matches(pattern, text):
    if pattern == "*":
        return text != ""
    if pattern.startswith("*"):
        return text.endswith(pattern[1:])
    return text.startswith(pattern[:-1]) if pattern.endswith("*") else text == pattern


def value_matches(field, value, connection, home):
    namespace, account = connection.namespace, connection.account
    if field == "principals":
        return text_matches(value, f"cluster.local/ns/{namespace}/sa/{account}" if account else "")
    if field == "namespaces":
        return text_matches(value, namespace)
    if field == "trustDomains":
        return text_matches(value, "cluster.local" if account else "")
    if field == "serviceAccounts":
        return (value if "/" in value else f"{home}/{value}") == f"{namespace}/{account}"
    if field == "ports":
        return int(value) == connection.port
    address = connection.source if field == "ipBlocks" else connection.destination
    return ipaddress.ip_address(address) in ipaddress.ip_network(value, strict=False)


def negated(field):
    return f"not{field[0].upper()}{field[1:]}"


def plain_name(field):
    return field[3].lower() + field[4:] if field.startswith("not") else field


def needs_http(field):
    return plain_name(field) not in CONDITIONS.values()


def item_matches(item, connection, home):
    """Every field must match. One that needs HTTP is left out."""
    return all(any(value_matches(plain_name(field), value, connection, home) for value in values)
               != field.startswith("not") for field, values in item.items() if not needs_http(field))


def alternatives_of(rule):
    """Lists of items. One item of each list must match."""
    parts = {"from": "source", "to": "operation"}
    lists = [[each[key] for each in rule[part]] for part, key in parts.items() if part in rule]
    for condition in rule.get("when", []):
        field = CONDITIONS.get(condition["key"], "http")
        names = {"values": field, "notValues": negated(field)}
        lists.append([{name: condition[key] for key, name in names.items() if key in condition}])
    return lists


def policy_matches(policy, connection):
    """On TCP, an ALLOW rule with an HTTP field never matches, and a DENY rule goes without that field."""
    home, allows = policy["metadata"]["namespace"], policy["spec"]["action"] == "ALLOW"
    for rule in policy["spec"].get("rules", []):
        lists = alternatives_of(rule)
        if allows and any(needs_http(field) for items in lists for item in items for field in item):
            continue
        if all(any(item_matches(item, connection, home) for item in items) for items in lists):
            return True
    return False


def authorizes(policies, server, connection):
    def with_action(action):
        return [each for each in policies if each["spec"]["action"] == action and covers(each, server)]

    if any(policy_matches(each, connection) for each in with_action("DENY")):
        return False
    return not with_action("ALLOW") or any(policy_matches(each, connection) for each in with_action("ALLOW"))
