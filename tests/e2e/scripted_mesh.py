"""Traffic through one proxy whose mesh the test writes itself, resource by resource.

The proxy serves the pods `client` and `server`. `one` and `two` have no proxy, and play whatever a test needs.
"""

import select

from harness import PATIENCE
from hbone_peer import HBONE_PORT, Tunnel
from manifests import OUTSIDE, pod
from stand_ins import ADDRESS, Rig, encode, packed, workload
from traffic import accept, assert_talks

SERVED, UNSERVED = ("client", "server"), ("one", "two")
PORT, SERVICE_PORT = 8080, 80
VIP, VIP6 = "192.0.2.1", "2001:db8::1"

# A ruleset as the agent's, but for what would deliver from the client's own address.
CAPTURE = """
table inet capture {
    chain inbound {
        type nat hook prerouting priority dstnat
        tcp dport != 15008 redirect to 15006
    }
    chain outbound {
        type nat hook output priority -100
        meta mark != 0x539 oif != lo meta l4proto tcp redirect to 15001
    }
}"""

# Fields of a workload.
PLAINTEXT = (5, 0)
# Values of a service's load_balancing.
STRICT, FAILOVER = 1, 2
REGION, ZONE = 1, 2


def start_hosts(sandbox, *more):
    sandbox.up(*[pod(name, labels=OUTSIDE) for name in ("home", *SERVED, *UNSERVED)], *more, nodes=1, dual_stack=True)
    for name in SERVED:
        sandbox.exec(name, "nft", "-f", "-", input=CAPTURE)
    return {host.name: host for host in sandbox.pods()}


def identity(name):
    return f"spiffe://cluster.local/ns/default/sa/{name}"


def service(name, *vips, port=SERVICE_PORT, target=PORT, more=()):
    """An entry for XdsStream.send. The host name is `name` too."""
    return {f"default/{name}": encode((2, encode(
        (1, name), (2, "default"), (3, name), *[(4, encode((2, packed(vip)))) for vip in vips],
        (5, encode((1, port), (2, target))), *more)))}


def member_of(name, target=None):
    """A field of a workload. `target` is where SERVICE_PORT leads on it, as for a named port."""
    ports = [(1, encode((1, SERVICE_PORT), (2, target)))] if target else []
    return 22, encode((1, f"default/{name}"), (2, encode(*ports)))


def gateway(name=None, ip=None):
    return encode((1, encode((1, "default"), (2, name))) if name else (2, encode((2, packed(ip)))), (3, HBONE_PORT))


class ScriptedMesh(Rig):
    def __init__(self, hosts, directory, **variables):
        super().__init__(hosts["home"], directory, ENABLE_ORIG_SRC="false", **variables)
        self.hosts = hosts
        self.client, self.server, self.one, self.two = (hosts[name] for name in SERVED + UNSERVED)
        self.stream = None

    def start(self, addresses=None):
        self.stream = self.start_up()
        self.put(self.pod("client"), self.pod("server") if addresses is None else addresses)
        for name in SERVED:
            assert self.agent.add(name, self.hosts[name]) == ""
        return self

    def pod(self, name, *fields, **options):
        """An entry for `put`: the workload of that host."""
        options = {"ips": self.hosts[name].ips, "node": "node1" if name in SERVED else "node2", **options}
        return {name: workload(name, more=fields, **options)}

    def put(self, *entries, **options):
        assert self.stream.send(ADDRESS, {key: value for entry in entries for key, value in entry.items()},
                                **options) is None

    def credentials(self, name):
        return self.control.authority.issue(identity(name))

    def tunnel_to_server(self, credentials=None, source="one", ip=None):
        sock = self.hosts[source].connect(ip or self.server.ip, HBONE_PORT)
        return self.enter_context(Tunnel.as_client(sock, credentials or self.credentials(source)))

    def accept_tunnel(self, listener, name, credentials=None):
        return self.enter_context(Tunnel.as_server(accept(listener), credentials or self.credentials(name)))

    def who_answers(self, listeners, host=VIP, port=SERVICE_PORT):
        """Dials from `client`, and returns the key of the listener that the connection reaches."""
        with self.client.connect(host, port) as sock:
            (ready,) = select.select(listeners.values(), [], [], PATIENCE)[0]
            with accept(ready) as accepted:
                assert_talks(sock, accepted)
        return next(key for key, listener in listeners.items() if listener is ready)


def answer(tunnel):
    """Accepts the next request."""
    stream = tunnel.accept()
    stream.respond(200)
    return stream


def open_stream(tunnel, authority, *headers):
    stream = tunnel.connect(authority, *headers)
    assert stream.status() == 200
    return stream
