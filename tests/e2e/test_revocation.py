"""Revocation lists cut the tunnels of the peers that they name, in both directions, and no others."""

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from harness import wait_until
from hbone_peer import HBONE_PORT
from pki import Authority
from scripted_mesh import PORT, ScriptedMesh, answer, identity, open_stream, start_hosts
from traffic import accept, assert_nobody_came, assert_reset, assert_talks

REVOKED, UNREADABLE = "lateen_crl_revoked_certificates", "lateen_crl_unreadable"


@pytest.fixture(scope="module")
def hosts(module_sandbox):
    return start_hosts(module_sandbox)


class Mesh(ScriptedMesh):
    """The file is replaced as the kubelet does for a ConfigMap: by swapping a link to its directory."""

    def __init__(self, hosts, directory):
        self._directory, self._versions = directory, 0
        super().__init__(hosts, directory, CRL_PATH=directory / "data" / "crl")

    def publish(self, content, metric=REVOKED, value=1):
        self._versions += 1
        (version := self._directory / str(self._versions)).mkdir()
        if content is not None:
            (version / "crl").write_bytes(content)
        (self._directory / "next").symlink_to(version)
        (self._directory / "next").rename(self._directory / "data")
        wait_until(lambda: self.metrics().total(metric) == value, f"{metric} to be {value}")

    def connect_both_ways(self, name, credentials):
        """Returns an inbound and an outbound connection with that peer, each as the pod's end and the peer's."""
        with self.server.listen(PORT) as listener:
            stream = open_stream(self.tunnel_to_server(credentials, name), f"{self.server.ip}:{PORT}")
            inbound = accept(listener), stream
        with self.hosts[name].listen(HBONE_PORT) as listener:
            outbound = self.client.connect(self.hosts[name].ip, PORT), answer(
                self.accept_tunnel(listener, name, credentials))
        for pair in inbound, outbound:
            assert_talks(*pair)
        return inbound, outbound

    def assert_refuses(self, name, credentials):
        with self.server.listen(PORT) as listener:
            with pytest.raises(OSError):
                open_stream(self.tunnel_to_server(credentials, name), f"{self.server.ip}:{PORT}")
            assert_nobody_came(listener)
        with self.hosts[name].listen(HBONE_PORT) as listener:
            client = self.client.connect(self.hosts[name].ip, PORT)
            with pytest.raises(OSError):
                self.accept_tunnel(listener, name, credentials)
            assert_reset(client)


@pytest.fixture
def mesh(hosts, tmp_path_factory):
    with Mesh(hosts, tmp_path_factory.mktemp("rig")) as running:
        running.start().put(running.pod("one"), running.pod("two"))
        yield running


@pytest.mark.parametrize("what", ["leaf", "intermediate"])
def test_a_revoked_peer_is_cut_off_and_no_other(mesh, what):
    root = mesh.control.authority
    issuers = {name: Authority(parent=root) for name in ("one", "two")}
    credentials = {name: issuer.issue(identity(name)) for name, issuer in issuers.items()}
    doomed, spared = (mesh.connect_both_ways(name, credentials[name]) for name in issuers)

    revoking = (issuers["one"].revoke(credentials["one"].certificate_and_key) if what == "leaf"
                else root.revoke(issuers["one"].certificate))
    mesh.publish(issuers["two"].revoke() + revoking)
    for end, _ in doomed:
        assert_reset(end)
    mesh.assert_refuses("one", credentials["one"])
    for pair in spared:
        assert_talks(*pair)
    metrics = mesh.metrics()
    for reporter, cut in ("destination", 1), ("source", 2):  # The client's proxy also counts the one it refused.
        assert metrics.total("istio_crl_policy_rejections_total", reporter=reporter) == 2
        assert metrics.total("istio_tcp_connections_closed_total", reporter=reporter,
                             response_flags="CERT_REVOKED") == cut
    mesh.connect_both_ways("one", root.issue(identity("one")))


def test_a_bad_file_keeps_the_lists_and_a_missing_one_drops_them(mesh):
    credentials = mesh.credentials("one")
    revoking = mesh.control.authority.revoke(credentials.certificate_and_key, encoding=Encoding.DER)
    mesh.publish(revoking)
    mesh.publish(revoking[:-1], UNREADABLE)
    mesh.wait_for_log(level="error", message="the earlier revocation lists stay in force")
    mesh.assert_refuses("one", credentials)
    mesh.publish(None, value=0)
    assert mesh.metrics().total(UNREADABLE) == 0
    mesh.connect_both_ways("one", credentials)
