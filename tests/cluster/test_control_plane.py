"""The control plane's replicas in a cluster: outages, the CA, the webhook, and what the leader writes."""

import contextlib
import json
import time

import pytest

from bare_control import CA_METHOD, RawClient, secured, signing_request, struct
from cluster import SYSTEM, wait_until
from manifests import from_accounts, peer_authentication, policy, to_ports
from pki import Authority
from stand_ins import encode
from traffic import assert_refused, assert_reset, assert_talks, connected_pair, port_of
from workloads import account, pod

CLOSED_PORT = 7000
STARTUP_TAINT = "cni.istio.io/not-ready"
# One install serves the tests that need other values, since each rollout takes a while.
TUNED = {
    "control": {"untaint": {"enabled": True}},
    # Certificates are renewed every few seconds, and each connection has a handshake.
    "proxy": {"env": {"SECRET_TTL": "10s", "POOL_MAX_STREAMS_PER_CONNECTION": "1"},
              "revocationList": {"configMap": "revoked"}},
}


def publish_revocations(cluster, text):
    cluster.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": SYSTEM}},
                  {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"namespace": SYSTEM, "name": "revoked"},
                   "data": {"ca-crl.pem": text}})


@pytest.fixture
def tuned(cluster):
    if cluster.values != TUNED:
        publish_revocations(cluster, "")
        cluster.install(**TUNED)
    return cluster


def roots_in(cluster, namespace):
    found = cluster.get(f"/api/v1/namespaces/{namespace}/configmaps/istio-ca-root-cert")
    return found and found["data"]["root-cert.pem"]


def control_metrics(cluster, name):
    """By the name of each replica."""
    return {replica.name: cluster.pod_metrics(replica, 15014).total(f"lateen_control_{name}")
            for replica in cluster.role_pods("control")}


def guarded_pair(lab, namespace):
    """A client and a server on two nodes, under STRICT and a policy that closes one port. Nothing has yet passed
    between them, so their first connection needs a new tunnel."""
    namespace.apply(peer_authentication("strict", "STRICT"), policy("closed", to_ports(CLOSED_PORT), action="DENY"))
    pods = namespace.start(pod("client", "node1"), pod("server", "node2"))
    for one in pods:
        wait_until(lambda: has_certificate(lab, one, f"/ns/{namespace.name}/"), "its certificate")
        wait_until(lambda: {other.name for other in pods} <= {
            entry["name"] for entry in config_dump(lab, one.node)["workloads"]
            if entry["namespace"] == namespace.name and entry["protocol"] == "HBONE"}, "both workloads")
    return [lab.inside(one) for one in pods]


def config_dump(lab, node):
    return json.loads(lab.inside(lab.role_pods("proxy", node)[0]).http(15000, "/config_dump")[1])


def has_certificate(lab, one, identity_part):
    return any(identity_part in entry["identity"] and entry["state"] == "Available"
               for entry in config_dump(lab, one.node)["certificates"])


def assert_mesh_goes_on(client, server):
    for _ in range(10):
        assert_talks(*connected_pair(client, server))
        assert_talks(*connected_pair(server, client))
        time.sleep(0.3)
    with server.listen(CLOSED_PORT):
        assert_refused(client, server.ip, CLOSED_PORT)


def assert_converges(namespace, client, server):
    """A policy that was deleted is gone, and a new identity joins."""
    namespace.start(account("late"), pod("late", "node1", serviceAccountName="late"))
    assert namespace.pod("late").fetch(server.ip) == "server"
    with server.listen(CLOSED_PORT) as listener:
        listener.settimeout(0.5)

        def is_open():
            with contextlib.suppress(ConnectionResetError, TimeoutError):
                return client.connect(server.ip, CLOSED_PORT) and listener.accept()[0].close() is None

        wait_until(is_open, "the port to open")


def test_the_webhook_refuses_bad_policy_and_warns_of_what_is_not_enforced(mesh, namespace):
    refused = namespace.apply(policy("typo", {"form": []}), check=False)
    assert refused.returncode != 0 and "spec.rules[0].form: unknown field; did you mean from?" in refused.stderr
    warned = namespace.apply(policy("paths", {"to": [{"operation": {"paths": ["/admin"]}}]}, action="DENY"))
    assert "Warning: spec.rules[0].to[0].operation.paths: " in warned.stderr
    assert namespace.apply(policy("good", from_accounts("cart"))).stderr == ""


def test_a_nodes_token_gets_no_certificate_for_an_identity_of_another_node(lab, mesh, namespace):
    def ask(node, name):
        token = lab.kubectl("create", "token", "lateen-proxy", "-n", SYSTEM, "--audience=istio-ca",
                            "--bound-object-kind=Pod", f"--bound-object-name={lab.role_pods('proxy', node)[0].name}")
        identity = f"spiffe://cluster.local/ns/{namespace.name}/sa/{name}"
        sock = lab.node(node).connect(lab.role_pods("control")[0].ip, 15012)
        with secured(sock, roots_in(lab, SYSTEM), "h2") as tls:
            client = RawClient(tls)
            client.call(CA_METHOD, token.stdout.strip(), last=True,
                        message=encode((1, signing_request()), (4, struct(ImpersonatedIdentity=identity))))
            client.flush()
            return client.next_end()

    namespace.start(account("bank"), pod("bank", "node2", serviceAccountName="bank"))
    assert ask("node2", "bank")["grpc-status"] == "0"
    refusal = ask("node1", "bank")
    assert refusal["grpc-status"] == "16" and "no pod on node node1 runs as" in refusal["grpc-message"]


def test_another_replica_takes_over_from_the_leader(mesh, new_namespace):
    def leaders():
        return [name for name, leads in control_metrics(mesh, "leader").items() if leads]

    (first,) = wait_until(leaders, "a leader")
    lease = mesh.get(f"/apis/coordination.k8s.io/v1/namespaces/{SYSTEM}/leases/lateen-control")
    assert lease["spec"]["holderIdentity"].startswith(first)
    mesh.kubectl("delete", "pod", "-n", SYSTEM, first)
    namespace = new_namespace()
    assert wait_until(lambda: roots_in(mesh, namespace.name), "the roots") == roots_in(mesh, SYSTEM)
    mesh.wait_for_mesh()
    assert len(leaders()) == 1

    namespace.kubectl("patch", "configmap", "istio-ca-root-cert", "-p", '{"data": {"root-cert.pem": "edited"}}')
    wait_until(lambda: roots_in(mesh, namespace.name) == roots_in(mesh, SYSTEM), "a repair")


def test_pods_keep_connecting_while_the_api_server_is_down(lab, mesh, namespace):
    client, server = guarded_pair(lab, namespace)
    replicas = lab.role_pods("control")
    lab.stop("control", "kube-apiserver")
    try:
        assert_mesh_goes_on(client, server)
        assert [lab.inside(replica).http(8080, "/ready")[0] for replica in replicas] == [200, 200]
    finally:
        lab.start("control", "kube-apiserver")
        wait_until(lambda: lab.get_text("/readyz"), "the API server")
    namespace.kubectl("delete", "authorizationpolicy", "closed")
    assert_converges(namespace, client, server)
    assert [replica.restarts for replica in replicas] == [0, 0]


def test_pods_keep_connecting_while_the_control_plane_is_down(lab, mesh, namespace):
    def scale(replicas):
        lab.kubectl("scale", "-n", SYSTEM, "deployment/lateen-control", f"--replicas={replicas}")

    client, server = guarded_pair(lab, namespace)
    scale(0)
    try:
        lab.kubectl("wait", "-n", SYSTEM, "--for=delete", "pod", "-lapp.kubernetes.io/name=lateen-control")
        namespace.kubectl("delete", "authorizationpolicy", "closed")
        assert_mesh_goes_on(client, server)
    finally:
        scale(2)
    assert_converges(namespace, client, server)


def test_discovery_selectors_hide_a_namespace_until_it_is_labelled(mesh, new_namespace):
    def wait_for_policies(count):
        wait_until(lambda: set(control_metrics(mesh, "policies").values()) == {count}, f"{count} policies")

    namespace = new_namespace()
    namespace.apply(policy("guard"))
    wait_until(lambda: all(control_metrics(mesh, "policies").values()), "the policy")
    mesh.install(meshConfig={"discoverySelectors": [{"matchLabels": {"discovered": "yes"}}]})
    wait_for_policies(0)
    mesh.kubectl("label", "namespace", namespace.name, "discovered=yes")
    wait_for_policies(1)


def signers(lab, namespace):
    """The serial numbers of the intermediates that signed for its pods. None stands for the root."""
    return {entry["certChain"][1]["serialNumber"] if len(entry["certChain"]) > 1 else None
            for node in lab.nodes for entry in config_dump(lab, node)["certificates"]
            if namespace.name in entry["identity"]}


def test_renewing_cacerts_in_cert_managers_layout_costs_no_connection(lab, tuned, namespace):
    def keep_talking_until(condition, what):
        def step():
            pairs.extend([connected_pair(client, server), connected_pair(server, client)])
            for pair in pairs:
                assert_talks(*pair)
            return condition()

        return wait_until(step, what)

    client, server = guarded_pair(lab, namespace)
    root = Authority.of_secret(lab.get(f"/api/v1/namespaces/{SYSTEM}/secrets/istio-ca-secret"))
    pairs, seen = [], {None}
    try:
        for _ in "plugged in", "renewed":
            lab.apply(Authority(parent=root).cacerts("cert-manager"))
            seen |= keep_talking_until(lambda: (now := signers(lab, namespace)).isdisjoint(seen) and now,
                                       "the new signer")
        assert len(seen) == 3
    finally:
        lab.kubectl("delete", "secret", "-n", SYSTEM, "cacerts", "--ignore-not-found")
    keep_talking_until(lambda: signers(lab, namespace) == {None}, "the root to sign again")
    assert [replica.restarts for replica in lab.role_pods("control")] == [0, 0]


def test_a_signer_on_the_charts_revocation_list_is_cut_off_and_the_next_is_not(lab, tuned, namespace):
    def proxies_have_the_list():
        # A change to a pod makes the kubelet refresh its volumes, which otherwise takes a minute.
        lab.kubectl("annotate", "pods", "-n", SYSTEM, "-lapp=ztunnel", "--overwrite", f"nudge={time.time()}")
        return all(lab.metrics("proxy", node).total("lateen_crl_revoked_certificates") == 1 for node in lab.nodes)

    client, server = guarded_pair(lab, namespace)
    root = Authority.of_secret(lab.get(f"/api/v1/namespaces/{SYSTEM}/secrets/istio-ca-secret"))
    try:
        lab.apply((signer := Authority(parent=root)).cacerts())
        wait_until(lambda: None not in signers(lab, namespace), "the new signer")
        assert_talks(*(pair := connected_pair(client, server)))
        publish_revocations(lab, root.revoke(signer.certificate).decode())
        wait_until(proxies_have_the_list, "the proxies to read the list")
        assert_reset(pair[0])
        assert_refused(client, server.ip, port_of(server.listen()))
    finally:
        lab.kubectl("delete", "secret", "-n", SYSTEM, "cacerts", "--ignore-not-found")
    wait_until(lambda: signers(lab, namespace) == {None}, "the root to sign again")
    assert_talks(*connected_pair(client, server))


def test_the_start_up_taint_goes_from_a_node_whose_agent_is_ready(tuned):
    node, other = tuned.nodes[0], "lateen.test/other"
    tuned.kubectl("taint", "node", node, f"{STARTUP_TAINT}:NoSchedule", f"{other}:PreferNoSchedule")
    try:
        wait_until(lambda: [taint["key"] for taint in tuned.get(f"/api/v1/nodes/{node}")["spec"]["taints"]] == [other],
                   "the taint to go")
    finally:
        for key in other, STARTUP_TAINT:
            tuned.kubectl("taint", "node", node, f"{key}-", check=False)
