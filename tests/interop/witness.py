"""Traffic that goes on while a mesh is changed under it, and all that must hold meanwhile."""

import collections
import contextlib
import socket
import threading
import time
import types

import dns.exception
import dns.message
import dns.query

from cluster import SYSTEM, Namespace, wait_until
from harness import receive_all
from manifests import from_accounts, peer_authentication, policy, service
from traffic import assert_talks, background, connected_pair
from wiretap import HBONE_PORT, Wiretap, is_tls, reveals
from workloads import account, container, pod

PAUSE = 0.1
CALL_TIME_LIMIT = 5
CALLS_AFTER_EACH_STEP = 10


class Witness(contextlib.ExitStack):
    """Each node has a `shop`, which calls the other node's, and a `stranger`, which tries to and is denied.

    The shops would take plaintext, and their policy would let it in, so only the capture keeps it from the wire. The
    strangers are STRICT, so their probes fail unless the node's rules are in place.
    """

    def __init__(self, lab):
        super().__init__()
        self.lab, self.namespace = lab, Namespace(lab)
        self.other = dict(zip(lab.nodes, reversed(lab.nodes)))
        self.namespace.apply(*map(account, ("shop", "stranger")))
        self.shops = self._start_on_each_node("shop")
        self.strangers = self._start_on_each_node("stranger")
        for node in lab.nodes:
            self.namespace.apply(peer_authentication(f"stranger-{node}", "STRICT", f"stranger-{node}"))
        self.namespace.apply(policy("strangers", from_accounts(f"{self.namespace.name}/stranger"), action="DENY"))
        self._cluster_dns = self.shops[lab.nodes[0]].exec("sed", "-n", "s/^nameserver //p", "/etc/resolv.conf").stdout
        self._root = self._read_root()
        self._stopping = threading.Event()
        self._counts = collections.Counter()
        self._loops = []

    def __enter__(self):
        for node, other in self.other.items():
            shop, stranger = self.lab.inside(self.shops[node]), self.lab.inside(self.strangers[node])
            wait_until(lambda: not self._fault_of_call(shop, other), "the shops to talk")
            wait_until(lambda: self._fault_of_call(stranger, other), "the policy to apply")
        ips = [ip for shop in self.shops.values() for ip in shop.ips]
        self._tap = Wiretap(self.lab.node(self.lab.nodes[0]), types.SimpleNamespace(ips=ips))
        for node, other in self.other.items():
            self._repeat(self._call_as_shop, self.lab.inside(self.shops[node]), other)
            self._repeat(self._call_as_stranger, self.lab.inside(self.strangers[node]), other)
        self._repeat(self._count_agents)
        self.callback(self._stop)
        return self

    def check(self, step):
        """Waits for a run of calls that all succeed, and says how many failed since the last step."""
        def calls_succeed():
            for loop in self._loops:
                assert not loop.done(), loop.exception()
            return all(self._counts["in a row", node] >= CALLS_AFTER_EACH_STEP for node in self.other)

        for node in self.other:
            self._counts["in a row", node] = 0
        wait_until(calls_succeed, f"calls to succeed after: {step}")
        for stranger in self.strangers.values():
            assert self.lab.node(stranger.node).http(8080, "/", host=stranger.ip)[0] == 200, "a probe would fail"
        assert self._read_root() == self._root
        assert [each.restarts for each in (*self.shops.values(), *self.strangers.values())] == [0] * 4
        calls, failed = self._counts.pop("calls", 0), self._counts.pop("failed", 0)
        print(f"{time.strftime('%T')} {step}: {failed} of {calls} calls failed")
        return failed

    def add_newcomer(self, name, node):
        """A pod that no taint or cordon keeps away, and whose first act is to call the other node's shop, once."""
        call = container(script=f"exec timeout 30 wget -qO- http://shop-{self.other[node]}")
        self.namespace.apply(pod(name, node, serviceAccountName="shop", restartPolicy="Never", containers=[call],
                                 tolerations=[{"operator": "Exists"}]))

    def assert_newcomer_was_served(self, name, node):
        wait_until(lambda: self.namespace.read_pod(name)["status"]["phase"] in ("Succeeded", "Failed"), name)
        assert self.namespace.kubectl("logs", name).stdout.strip() == f"shop-{self.other[node]}"

    @contextlib.contextmanager
    def connections_kept(self):
        pairs = [connected_pair(self.lab.inside(self.shops[node]), self.lab.inside(self.shops[other]))
                 for node, other in self.other.items()]
        for pair in pairs:
            assert_talks(*pair)
        yield
        for pair in pairs:
            assert_talks(*pair)
            for end in pair:
                end.close()

    def assert_no_plaintext_was_seen(self):
        self._stop()
        streams = self._tap.take_streams()
        assert streams
        assert not [flow for flow, stream in streams.items() if HBONE_PORT not in flow or not is_tls(stream)]
        print(f"{len(streams)} streams of {sum(map(len, streams.values()))} bytes in all, each of them TLS on 15008")
        # The same capture does show a pod that is outside the mesh.
        first, second = self.lab.nodes
        outsider, = Namespace(self.lab, meshed=False).start(pod("outsider", first))
        assert outsider.fetch(self.shops[second].ip) == f"shop-{second}"
        assert reveals(self._tap.take_streams(), b"GET /")

    def _start_on_each_node(self, role):
        probe = {"httpGet": {"port": 8080}}
        # The test draws out the time between two agents, in which the strangers' probes fail.
        probed = container(livenessProbe=probe | {"failureThreshold": 12}, readinessProbe=probe)
        pods = self.namespace.start(*(made for node in self.lab.nodes for made in (
            pod(f"{role}-{node}", node, serviceAccountName=role, containers=[probed]),
            service(f"{role}-{node}", 80, 8080))))
        return dict(zip(self.lab.nodes, pods))

    def _read_root(self):
        published = self.lab.get(f"/api/v1/namespaces/{self.namespace.name}/configmaps/istio-ca-root-cert")["data"]
        return published, self.lab.get(f"/api/v1/namespaces/{SYSTEM}/secrets/istio-ca-secret")["data"]

    def _fault_of_call(self, place, node):
        """Looks that node's shop up, and asks for its name on a new connection. None if all went well."""
        query = dns.message.make_query(f"shop-{node}.{self.namespace.name}.svc.cluster.local", "A")
        with place.open_socket(kind=socket.SOCK_DGRAM) as resolver, place.open_socket() as sock:
            resolver.setblocking(False)
            sock.settimeout(CALL_TIME_LIMIT)
            try:
                response = dns.query.udp(query, self._cluster_dns.split()[0], CALL_TIME_LIMIT, sock=resolver)
                sock.connect((response.answer[0][0].address, 80))
                sock.sendall(b"GET / HTTP/1.0\r\n\r\n")
                answer = receive_all(sock)
            except (OSError, IndexError, dns.exception.DNSException) as error:
                return repr(error)
        return None if answer.endswith(f"shop-{node}\n".encode()) else f"the answer {answer!r}"

    def _call_as_shop(self, place, node):
        if fault := self._fault_of_call(place, node):
            print(f"{time.strftime('%T')} a call to {node} failed: {fault}")
        self._counts.update(["calls", "failed"] if fault else ["calls"])
        self._counts["in a row", node] = 0 if fault else self._counts["in a row", node] + 1

    def _call_as_stranger(self, place, node):
        assert self._fault_of_call(place, node), f"a stranger reached the shop on {node}"

    def _count_agents(self):
        agents = self.lab.get(f"/api/v1/namespaces/{SYSTEM}/pods?labelSelector=k8s-app=istio-cni-node")["items"]
        nodes = [agent["spec"]["nodeName"] for agent in agents
                 if "nodeName" in agent["spec"] and agent["status"]["phase"] not in ("Succeeded", "Failed")]
        assert len(nodes) == len(set(nodes)), "a node has two agents"

    def _repeat(self, action, *args):
        def loop():
            while not self._stopping.wait(PAUSE):
                action(*args)

        self._loops.append(background(loop))

    def _stop(self):
        self._stopping.set()
        for loop in self._loops:
            loop.result()
