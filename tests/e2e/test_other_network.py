"""HBONE inside HBONE, and the gateway between.

`client` is on the network "west". `server` and the gateway, which runs in `one`, are on "east". One proxy serves both
pods. `two` plays whatever else a test needs.
"""

import contextlib
import itertools
import socket

import pytest

from harness import PATIENCE, receive, wait_until
from hbone_peer import HBONE_PORT, Tunnel
from scripted_mesh import (PLAINTEXT, PORT, SERVICE_PORT, ScriptedMesh, answer, identity, member_of,
                           open_stream, start_hosts)
from stand_ins import ADDRESS, POLICY, Rig, encode, packed, workload
from streaming import PORT as ECHO_PORT, start_echo, streaming
from traffic import (abort, accept, assert_carries_both_ways, assert_nobody_came, assert_refused, assert_reset,
                     assert_talks, background, noise)

HOST, VIP = "shop.default.svc.cluster.local", "192.0.2.1"
AUTHORITY = f"{HOST}:{SERVICE_PORT}"
WEST, EAST = (4, "west"), (4, "east")
GLOBAL = 10, encode((1, "lateen/global"))
CLIENT_ONLY = encode((1, "only"), (2, "default"), (3, 1), (5, encode((1, encode((2, encode(
    (3, encode((1, "cluster.local/ns/default/sa/client"))))))))))


def shop(*more, host=HOST, names=("server",)):
    ports = [(5, encode((1, port), (2, target))) for port, target in ((SERVICE_PORT, PORT), (ECHO_PORT, ECHO_PORT))]
    return {f"default/{host}": encode((2, encode(
        (1, "shop"), (2, "default"), (3, host), (4, encode((1, "west"), (2, packed(VIP)))), *ports,
        *[(6, identity(name)) for name in names], *more)))}


class Networks(ScriptedMesh):
    def start(self, gateway_host="one"):
        way_in = encode((2, encode((1, "east"), (2, packed(self.hosts[gateway_host].ip)))), (3, HBONE_PORT))
        self.view = {**self.pod("client", WEST), **self.pod("server", EAST), **self.pod(gateway_host, EAST), **shop(),
                     "east": workload("east", node="", more=[EAST, (19, way_in), member_of(HOST)])}
        self._ports, self._hand_overs = itertools.count(16000), 0
        super().start()
        self.put(self.view)
        return self

    def start_gateway(self, directory):
        self.gateway = self.enter_context(Rig(self.one, directory, role="gateway",
                                              PROXY_WORKLOAD_INFO="default/one/one"))
        self.gateway.control.own_identity, self.gateway.control.sign = identity("one"), self.control.sign
        self.gateway_stream = self.gateway.control.next_stream()
        assert self.gateway_stream.send(POLICY) is None
        self.tell_gateway(self.pod("one", EAST, node="node1"), self.pod("server", EAST, member_of(HOST)), shop(GLOBAL))
        wait_until(lambda: self.gateway.readiness()[0] == 200, "the gateway to be ready")

    def tell_gateway(self, *entries):
        assert self.gateway_stream.send(ADDRESS, {key: each[key] for each in entries for key in each}) is None

    def pair(self, listener=None):
        with contextlib.ExitStack() as stack:
            listener = listener or stack.enter_context(self.server.listen(PORT))
            return self.client.connect(VIP, SERVICE_PORT), accept(listener)

    def tunnel_to_gateway(self):
        return self.tunnel_to_server(source="two", ip=self.one.ip)

    def replace_proxy(self):
        old, self.process = self.process, self.spawn_proxy(
            *(f"--{name}-address=:{next(self._ports)}" for name in ("admin", "metrics", "readiness")))
        self.stream = self.control.next_stream()
        assert self.stream.send(POLICY) is None
        self.put(self.view)
        self._hand_overs += 1
        wait_until(lambda: len(self.log(message="handed over")) == self._hand_overs, "the hand-over")
        self.agent.accept()
        for name in "client", "server":
            assert self.agent.add(name, self.hosts[name]) == ""
        old.terminate()
        assert old.wait(PATIENCE) == 0


@pytest.fixture(scope="module")
def hosts(module_sandbox):
    return start_hosts(module_sandbox)


@pytest.fixture
def mesh(hosts, tmp_path_factory):
    with Networks(hosts, tmp_path_factory.mktemp("rig")) as running:
        running.start().start_gateway(tmp_path_factory.mktemp("gateway"))
        yield running


@pytest.fixture
def client_only(hosts, tmp_path_factory):
    """The test is the gateway, in `two`, and the server."""
    with Networks(hosts, tmp_path_factory.mktemp("rig")) as running:
        yield running.start("two")


class Carried:
    """A stream, as the socket of a tunnel inside it. Each write is one outer DATA frame, if the client takes that."""

    def __init__(self, stream):
        self.near, self._far = socket.socketpair()
        self._stream = stream
        self._running = True
        self._pump = background(self._move)

    def __getattr__(self, name):
        return {"getsockname": lambda: ("", 0), "setsockopt": lambda *_: None}.get(name) or getattr(self.near, name)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.near.close()

    def _move(self):
        self._far.settimeout(0.005)
        while self._running and not self._stream.ended:
            with contextlib.suppress(TimeoutError):
                if data := self._far.recv(1 << 20):
                    self._stream.sendall(data, frame_size=1 << 20)
            self._stream.tunnel.ping()
            if self._stream.unread:
                self._far.settimeout(PATIENCE)
                self._far.sendall(self._stream.recv(len(self._stream.unread)))
                self._far.settimeout(0.005)

    def stop(self, closes=True):
        self._running = False
        self._pump.result(PATIENCE)
        if closes:
            self._far.close()


def test_what_an_independent_gateway_and_server_see(client_only):
    mesh = client_only
    listener = mesh.two.listen(HBONE_PORT)
    near = mesh.client.connect(VIP, SERVICE_PORT)
    outer = answer(outer_tunnel := mesh.accept_tunnel(listener, "two"))
    assert outer.headers[":authority"] == AUTHORITY and "x-forwarded-network" not in outer.headers
    with Tunnel.as_server(carried := Carried(outer), mesh.credentials("server")) as tunnel:
        inner = tunnel.accept()
        assert tunnel.peer_identities == [identity("client")]
        assert (inner.headers[":authority"], inner.headers["x-forwarded-network"]) == (AUTHORITY, "west")
        tunnel.send_headers(inner.id, [(":status", "200"), ("baggage", "k8s.deployment.name=far,k8s.cluster.name=c2")])
        assert_talks(near, inner)
        reading = background(receive, near, len(data := noise(1 << 20)))
        inner.sendall(data, frame_size=1 << 20)  # Outer frames then hold many inner records.
        tunnel.ping()
        assert reading.result(PATIENCE) == data
        carried.stop()
    (opened,) = mesh.metrics().select("istio_tcp_connections_opened_total")
    assert opened.value == 1 and {"destination_workload": "far", "destination_cluster": "c2",
                                  "destination_principal": identity("server")}.items() <= opened.labels.items()

    mesh.client.connect(VIP, SERVICE_PORT)
    assert outer_tunnel.accept().id > outer.id, "the outer tunnel is used again"


def test_a_gateway_cannot_pose_as_the_server(client_only):
    mesh = client_only
    listener = mesh.two.listen(HBONE_PORT)
    near = mesh.client.connect(VIP, SERVICE_PORT)
    carried = Carried(answer(mesh.accept_tunnel(listener, "two")))
    with pytest.raises(OSError):
        Tunnel.as_server(carried, mesh.credentials("two"))
    carried.stop()
    assert_reset(near)
    mesh.wait_for_log(error=f"expected {identity('server')}")


@pytest.mark.parametrize("revoked", ["two", "server"], ids=["gateway", "server"])
def test_a_revocation_cuts_either_layer(hosts, tmp_path_factory, revoked):
    directory = tmp_path_factory.mktemp("rig")
    with Networks(hosts, directory, CRL_PATH=directory / "crl") as mesh:
        listener = mesh.start("two").two.listen(HBONE_PORT)
        credentials = {name: mesh.credentials(name) for name in ("two", "server")}
        near = mesh.client.connect(VIP, SERVICE_PORT)
        carried = Carried(answer(mesh.accept_tunnel(listener, "two", credentials["two"])))
        with Tunnel.as_server(carried, credentials["server"]) as tunnel:
            assert_talks(near, answer(tunnel))
            carried.stop(closes=False)
            (directory / "next").write_bytes(mesh.control.authority.revoke(credentials[revoked].certificate_and_key))
            (directory / "next").rename(directory / "crl")
            assert_reset(near)
            mesh.wait_for_log(error=f"a certificate of {identity(revoked)}")
            carried.stop()


def half_open_connections(mesh):
    """One whose gateway has not answered, and one whose server has not."""
    listener = mesh.two.listen(HBONE_PORT)
    ends = [mesh.client.connect(VIP, SERVICE_PORT) for _ in range(2)]
    tunnel = mesh.accept_tunnel(listener, "two")
    tunnel.accept()
    assert answer(tunnel).recv(1)
    return ends, tunnel


def test_a_pod_can_go_while_either_layer_is_opening(client_only):
    ends, _ = half_open_connections(client_only)
    assert client_only.agent.delete("client") == ""
    for end in ends:
        assert_reset(end)


def test_a_hand_over_starts_again_whichever_layer_is_opening(client_only):
    _, tunnel = half_open_connections(client_only)
    client_only.replace_proxy()
    assert [tunnel.accept().headers[":authority"] for _ in range(2)] == [AUTHORITY] * 2


def test_a_gateway_with_another_identity_is_not_used(client_only):
    listener = client_only.two.listen(HBONE_PORT)
    near = client_only.client.connect(VIP, SERVICE_PORT)
    with pytest.raises(OSError):
        client_only.accept_tunnel(listener, "server")
    assert_reset(near)
    client_only.wait_for_log(error="the network gateway: TLS handshake")


def test_bytes_ends_and_resets_cross_and_policy_sees_the_client(mesh):
    assert mesh.stream.send(POLICY, {"default/only": CLIENT_ONLY}) is None
    assert_carries_both_ways(*mesh.pair(), 32 << 20)
    for index in 0, 1:
        ends = mesh.pair()
        assert_talks(*ends)
        abort(ends[index])
        assert_reset(ends[1 - index])
    opened = mesh.metrics().select("istio_tcp_connections_opened_total")
    assert sorted((each.labels["reporter"], each.labels["source_principal"], each.value) for each in opened) == [
        ("destination", identity("client"), 3), ("source", identity("client"), 3)]
    for proxy in mesh, mesh.gateway:
        assert not proxy.log(level="error")
    assert_talks(*(ends := mesh.pair()))
    assert [each["protocol"] for each in mesh.dump()["workloadState"]["client"]["connections"]["outbound"]] == [
        "DOUBLEHBONE"]
    assert mesh.stream.send(POLICY, {"default/only": CLIENT_ONLY.replace(b"client", b"others")}) is None
    assert_reset(ends[0])
    assert_refused(mesh.client, VIP, SERVICE_PORT)


def test_nothing_is_left_open(mesh):
    def descriptors():
        return [each.metrics().total("process_open_fds") for each in (mesh, mesh.gateway)]

    def use():
        with contextlib.ExitStack() as stack:
            assert_talks(*map(stack.enter_context, mesh.pair()))

    use()
    before = descriptors()
    for _ in range(20):
        use()
        assert_refused(mesh.client, VIP, SERVICE_PORT)
    wait_until(lambda: all(now <= then for now, then in zip(descriptors(), before)), "the sockets to be closed")


@pytest.mark.parametrize("authority, status", [
    ("private.default.svc.cluster.local:80", 400), ("unknown.default.svc.cluster.local:80", 400), (f"{VIP}:80", 400),
    ("SERVER:8080", 400), ("SELF:15000", 400), (HOST, 400), (f"{HOST}:81", 503)])
def test_the_gateway_relays_only_to_global_services(mesh, authority, status):
    private = "private.default.svc.cluster.local"
    mesh.tell_gateway(shop(host=private), mesh.pod("server", EAST, member_of(HOST), member_of(private)))
    tunnel = mesh.tunnel_to_gateway()
    open_stream(tunnel, AUTHORITY)
    assert tunnel.connect(authority.replace("SERVER", mesh.server.ip).replace("SELF", mesh.one.ip)).status() == status


def test_the_gateway_shows_the_certificate_that_status_reads(mesh):
    assert [each["identity"] for each in mesh.gateway.dump()["certificates"]] == [identity("one")]


def test_the_gateway_takes_no_plaintext_and_sends_none(mesh):
    for port in 15001, 15006:
        assert_refused(mesh.two, mesh.one.ip, port)
    plain = mesh.two.listen(PORT)
    mesh.tell_gateway(mesh.pod("server", WEST, member_of(HOST)), mesh.pod("two", EAST, PLAINTEXT, member_of(HOST)))
    assert mesh.tunnel_to_gateway().connect(AUTHORITY).status() == 503
    assert_nobody_came(plain)


def test_the_gateway_goes_through_a_waypoint_and_past_a_dead_endpoint(mesh):
    mesh.tell_gateway(mesh.pod("two", EAST, member_of(HOST)))
    with mesh.server.listen(PORT) as listener:
        for _ in range(12):
            assert_talks(*mesh.pair(listener))
    waypoint = mesh.two.listen(HBONE_PORT)
    mesh.tell_gateway(shop(GLOBAL, (7, encode((2, encode((1, "east"), (2, packed(mesh.two.ip)))), (3, HBONE_PORT)))))
    assert_talks(open_stream(mesh.tunnel_to_gateway(), AUTHORITY), accept(waypoint))


def test_a_connection_goes_to_a_local_endpoint_when_the_gateway_fails(client_only):
    mesh = client_only
    mesh.put(mesh.pod("one", WEST, PLAINTEXT, member_of(HOST)))
    local = mesh.one.listen(PORT)
    for _ in range(12):
        assert_talks(*mesh.pair(local))
    assert mesh.metrics().total("istio_tcp_connections_opened_total") == 12


def test_connections_survive_hand_overs(mesh):
    start_echo(mesh.server)
    idle = mesh.pair()
    with streaming(mesh.client, VIP, 50):
        for _ in range(4):
            mesh.replace_proxy()
    assert_talks(*idle)
    abort(idle[0])
    assert_reset(idle[1])
