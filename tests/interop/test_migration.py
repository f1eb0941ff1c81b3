"""The procedure of docs/migrate-from-istio.md, there and back, under traffic. Each node is a pool."""

import contextlib

from cluster import wait_until
from istio import ISTIOD_ADDRESS, MIGRATION_VALUES
from manifests import policy
from witness import Witness

# What runs on a node, by the value of its label.
STAGES = {
    None: ["istio-cni", "ztunnel"],
    "overlap": ["istio-cni", "ztunnel", "lateen-proxy"],
    "proxy": ["istio-cni", "lateen-proxy"],
    "all": ["lateen-agent", "lateen-proxy"],
}
# Istio's first agent takes the legacy kind of iptables only on a node that has such rules. Later ones may take either.
IPTABLES = {"node1": "iptables-nft", "node2": "iptables-legacy"}


class Migration:
    def __init__(self, istio, witness):
        self.istio, self.lab, self.witness = istio, istio.lab, witness
        self.saved_values = {}
        self.controls, self.stages = ["istiod"], dict.fromkeys(self.lab.nodes)
        self.held = None
        # Calls that failed in a step at which no proxy stops listening. One that does resets those in its queue.
        self.lost_needlessly = 0

    def settle(self, step):
        self.istio.wait_for(self.controls, **{node: STAGES[stage] + ["lateen-hold"] * (node == self.held)
                                              for node, stage in self.stages.items()})
        return self.witness.check(step)

    def label(self, node, stage):
        self.stages[node] = stage
        self.lab.kubectl("label", "--overwrite", "node", node, f"lateen/stage={stage}" if stage else "lateen/stage-")

    def move(self, node, stage):
        self.label(node, stage)
        self.settle(f"{node} at stage {stage}")

    def hold(self, node, held):
        self.held = node if held else None
        self.lab.kubectl("label", "node", node, "lateen/moving=true" if held else "lateen/moving-")
        self.lost_needlessly += self.settle(f"{node} is {'held' if held else 'free'}")

    def install_lateen(self, **values):
        self.lab.install("-f", MIGRATION_VALUES / "lateen.yaml", "--wait", wait=False, **values)

    def captors(self, node):
        """Whose rules redirect the connections of that node's shop."""
        inside = self.lab.inside(self.witness.shops[node])
        listings = {"lateen": inside.exec("nft", "list", "table", "inet", "lateen", check=False).stdout,
                    **{kind: inside.exec(f"{kind}-save").stdout for kind in IPTABLES.values()}}
        return [name for name, listing in listings.items() if "15001" in listing]

    @contextlib.contextmanager
    def changing_agents(self, node, stage):
        """A pod tries to start while the node has neither agent. With the scheduler down, that lasts until it has."""
        leaving, newcomer = (STAGES[self.stages[node]][0], node), f"at-{stage}-{node}"
        self.hold(node, True)
        with self.witness.connections_kept():
            self.lab.stop("control", "kube-scheduler")
            self.label(node, stage)
            wait_until(lambda: leaving not in self.istio.pods(), "the agent to leave")
            self.witness.add_newcomer(newcomer, node)
            self.witness.namespace.wait_for_refusal(newcomer, "pods are held")
            self.lab.start("control", "kube-scheduler")
            self.lost_needlessly += self.settle(f"{node} at stage {stage}")
            yield
        self.hold(node, False)
        self.witness.assert_newcomer_was_served(newcomer, node)

    def assert_policy_can_be_edited(self):
        """A webhook that is left without its control plane would refuse this."""
        namespace = self.witness.namespace
        wait_until(lambda: namespace.apply(policy("edit", app="nothing"), check=False).returncode == 0, "admission")
        namespace.kubectl("delete", "authorizationpolicy", "edit")

    def prepare(self):
        for release in "istiod", "istio-cni", "ztunnel":
            self.istio.upgrade(release, "-f", MIGRATION_VALUES / f"{release}.yaml", "--wait")
            self.settle(f"{release} prepared")
        self.install_lateen()
        self.settle("Lateen installed")

    def move_pool(self, node):
        self.move(node, "overlap")
        self.move(node, "proxy")
        with self.changing_agents(node, "all"):
            assert self.captors(node) == ["lateen"]

    def finish(self, **values):
        self.lab.install("--wait", wait=False, **values)
        self.lost_needlessly += self.settle("Lateen without the migration's values")
        self.lab.kubectl("label", "nodes", "--all", "lateen/stage-")
        self.settle("labels removed")
        self.assert_policy_can_be_edited()
        newcomer = f"under-{self.controls[0]}"
        self.witness.add_newcomer(newcomer, "node1")
        self.witness.assert_newcomer_was_served(newcomer, "node1")

    def save_and_uninstall(self, *releases):
        for release in releases:
            self.saved_values[release] = self.lab.helm("get", "values", release, "-o", "yaml").stdout
        self.lab.helm("uninstall", *releases)

    def reinstall(self, *releases):
        self.lab.kubectl("label", "nodes", "--all", "lateen/stage=all", "--overwrite")
        for release in releases:
            self.istio.restore(release, self.saved_values.pop(release))

    def keep_istiod(self):
        self.save_and_uninstall("ztunnel", "istio-cni")
        self.finish(control={"enabled": False}, proxy={"controlAddress": ISTIOD_ADDRESS})

    def restore_node_parts(self):
        self.reinstall("istio-cni", "ztunnel")
        self.install_lateen()
        self.lost_needlessly += self.settle("Istio's node parts installed again")

    def replace_istiod(self):
        self.controls = ["istiod", "lateen-control"]
        self.install_lateen(control={"enabled": True})
        self.settle("both control planes")
        self.install_lateen(control={"enabled": True}, proxy={"controlAddress": ""})
        self.lost_needlessly += self.settle("proxies on Lateen's control plane")
        self.istio.upgrade("istio-base", "--set", "defaultRevision=")
        self.save_and_uninstall("istiod", "ztunnel", "istio-cni")
        self.controls = ["lateen-control"]
        self.settle("Istio removed")
        self.finish()

    def restore_istiod(self):
        self.reinstall("istiod", "istio-cni", "ztunnel")
        self.istio.upgrade("istio-base", "--set", "defaultRevision=default")
        self.controls = ["istiod", "lateen-control"]
        self.settle("Istio installed again")
        self.install_lateen(control={"enabled": True})
        self.lost_needlessly += self.settle("proxies on istiod")
        self.install_lateen()
        self.controls = ["istiod"]
        self.settle("Lateen's control plane removed")

    def move_pool_back(self, node):
        self.lab.kubectl("annotate", "node", node, "lateen/keep-capture=true")
        with self.changing_agents(node, "proxy"):
            self.lab.node(node).exec("/opt/cni/bin/lateen-cni", "yield")
            self.lost_needlessly += self.witness.check(f"{node} yielded")
        self.lab.kubectl("annotate", "node", node, "lateen/keep-capture-")
        assert self.captors(node) in ([kind] for kind in IPTABLES.values())
        self.move(node, "overlap")
        self.move(node, None)


def test_there_and_back_with_no_restart_and_no_plaintext(istio):
    lab = istio.lab
    for family in "iptables", "ip6tables":
        lab.node("node2").exec(f"{family}-legacy", "-t", "nat", "-A", "OUTPUT")
    for release in "istio-base", "istiod", "istio-cni", "ztunnel":
        istio.install(release)
    istio.wait_for(["istiod"], **dict.fromkeys(lab.nodes, STAGES[None]))

    with Witness(lab) as witness:
        migration = Migration(istio, witness)
        assert [migration.captors(node) for node in lab.nodes] == [[kind] for kind in IPTABLES.values()]
        migration.prepare()
        for node in lab.nodes:
            migration.move_pool(node)
        migration.keep_istiod()
        migration.restore_node_parts()
        migration.replace_istiod()

        migration.restore_istiod()
        for node in lab.nodes:
            migration.move_pool_back(node)
        lab.uninstall()
        migration.settle("Lateen removed")
        migration.assert_policy_can_be_edited()
        witness.assert_no_plaintext_was_seen()
        assert migration.lost_needlessly == 0
