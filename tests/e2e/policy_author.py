"""Writes valid policies at random."""

import random

import policy_model as model
from manifests import policy


class Author:
    def __init__(self, seed, choices, with_http):
        """`choices` has the values that each field may take."""
        self.random, self.choices, self.with_http = random.Random(seed), choices, with_http

    def values(self, field):
        return self.random.sample(self.choices[field], min(self.random.randint(1, 2), len(self.choices[field])))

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


def follow(suggestion, policies):
    """Changes the list as `lateen why` suggests. Returns False if the suggestion is only words."""
    if "condition" in suggestion:
        wanted = {key: suggestion[key] for key in ("namespace", "name")}
        (rules,) = [each["spec"]["rules"] for each in policies if wanted.items() <= each["metadata"].items()]
        rule = rules[int(suggestion["field"].removeprefix("spec.rules[").removesuffix("].when"))]
        rule["when"] = rule.get("when", []) + suggestion["condition"]
    elif "manifest" in suggestion:
        policies.append({**suggestion["manifest"], "spec": {"action": "ALLOW", **suggestion["manifest"]["spec"]}})
    return "condition" in suggestion or "manifest" in suggestion
