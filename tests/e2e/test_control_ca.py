"""Where the control plane's CA comes from, and how it may change."""

import base64
import contextlib
import subprocess

import pytest
from cryptography import x509
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa

from bare_control import Control, Store, running_pod
from harness import PATIENCE, wait_until
from pki import Authority


@pytest.fixture
def store(tmp_path):
    store = Store(tmp_path / "store")
    store.put(*running_pod("cart"))
    return store


def chain_from(control):
    return [pem.decode() for pem in control.sign(control.store.token("default/cart"))]


def assert_trusted(chain, roots, tmp_path):
    (tmp_path / "roots.pem").write_text(roots)
    (tmp_path / "chain.pem").write_text("".join(chain[:-1]))
    subprocess.run(["openssl", "verify", "-CAfile", "roots.pem", "-untrusted", "chain.pem", "chain.pem"], cwd=tmp_path,
                   check=True)


def with_entry(secret, key, text):
    return {**secret, "data": {**secret["data"], key: base64.b64encode(text.encode()).decode()}}


def wait_for_refusal(control, refusing=True):
    wait_until(lambda: control.metric("ca_update_refused") == refusing, f"ca_update_refused to be {refusing}")


@pytest.mark.parametrize("name", ["istio-ca-secret", "cacerts"])
def test_the_rsa_root_of_istiod_is_kept_and_renewed_where_it_lies(store, tmp_path, name):
    old = Authority("cluster.local", key=rsa.generate_private_key(65537, 2048), hours=(-90, 10))
    secret = old.cacerts("istio")
    for key in "key.pem", "cert-chain.pem", *["istio-generated"] * (name == "cacerts"):
        secret = with_entry(secret, key, "")
    secret["metadata"]["name"] = name
    store.put(secret)
    with Control(store) as control:
        renewed = wait_until(lambda: (roots := store.published_roots()) != old.root and roots, "a renewed root")
        assert_trusted(chain_from(control), old.root, tmp_path)
    data = store.get("Secret", name)["data"]
    assert data.keys() == secret["data"].keys() and base64.b64decode(data["ca-cert.pem"]).decode() == renewed
    assert_trusted([old.issue("spiffe://cluster.local/ns/a/sa/b").certificate_and_key, ""], renewed, tmp_path)
    assert bool(store.get("Secret", "istio-ca-secret")) == (name == "istio-ca-secret")


@pytest.mark.parametrize("layout", ["istio", "cert-manager"])
def test_a_plugged_in_intermediate_signs_and_is_renewed_live(store, tmp_path, layout):
    root = Authority(key=rsa.generate_private_key(65537, 2048))
    region = Authority(parent=root)
    first, second = Authority(parent=region, hours=(-1, 2)), Authority(parent=region)
    store.put(first.cacerts(layout), Authority().secret())
    with Control(store) as control:
        chain = chain_from(control)
        assert chain[1:3] == [first.certificate, region.certificate] and chain[-1] == root.root
        assert_trusted(chain, root.root, tmp_path)
        leaf, signer = (x509.load_pem_x509_certificate(pem.encode()) for pem in chain[:2])
        assert leaf.not_valid_after == signer.not_valid_after

        store.put(second.cacerts(layout))
        wait_until(lambda: chain_from(control)[1] == second.certificate, "the new signer")
        assert_trusted(chain_from(control), root.root, tmp_path)

        def serving_issuer():
            der = control.connect(control.grpc_port, "h2").getpeercert(binary_form=True)
            return x509.load_der_x509_certificate(der).issuer.rfc4514_string()

        wait_until(lambda: serving_issuer() == f"O={second.name}", "a serving certificate from it")
        assert store.published_roots() == root.root


def test_a_plugged_in_root_is_never_written(store):
    old = Authority(hours=(-90, 10))
    store.put(old.cacerts())
    with Control(store) as control:
        assert chain_from(control)[1:] == [old.root]
    assert store.get("Secret", "cacerts")["data"] == old.cacerts()["data"]
    assert not store.get("Secret", "istio-ca-secret")


def test_a_bad_update_is_refused_and_the_last_good_ca_stays(store, capfd):
    root = Authority()
    good, stranger = Authority(parent=root), Authority(parent=Authority())
    secret = good.cacerts()
    leaf = root.issue("spiffe://cluster.local/ns/a/sa/b").certificate_and_key
    updates = {
        "tls.key is not the key of tls.crt": with_entry(secret, "tls.crt", Authority(parent=root).chain),
        "ca.crt is missing": with_entry(secret, "ca.crt", ""),
        "does not chain to ca.crt: unable": good.cacerts(roots=stranger.root),
        "certificate has expired": Authority(parent=root, hours=(-2, -1)).cacerts(),
        "not yet valid": Authority(parent=root, hours=(1, 2)).cacerts(),
        "tls.crt is not the certificate of a CA": with_entry(with_entry(secret, "tls.crt", leaf), "tls.key", leaf),
        "path length": Authority(parent=Authority(parent=root, path_length=0)).cacerts(),
        "add the new root beside the old one first": stranger.cacerts(roots=root.root + stranger.root),
    }
    store.put(secret)
    with Control(store) as control:
        for cause, update in [*updates.items(), ("cacerts: it was deleted", None)]:
            store.put(update) if update else store.delete(secret)
            wait_for_refusal(control)
            assert cause in capfd.readouterr().err
            assert chain_from(control)[1:] == [good.certificate, root.root]
            store.put(secret)
            wait_for_refusal(control, False)
    assert store.published_roots() == root.root and not store.get("Secret", "istio-ca-secret")


def test_the_root_changes_in_three_steps_that_each_keep_both_sides_trusted(store):
    old, new = Authority(), Authority(parent=Authority())
    both = old.root + new.root
    store.put(old.secret())
    with Control(store) as control:
        store.put(old.cacerts(roots=both))
        wait_until(lambda: store.published_roots() == both, "both roots")
        store.put(new.cacerts())
        wait_for_refusal(control)
        store.put(new.cacerts(roots=both))
        wait_until(lambda: chain_from(control)[1:] == [new.certificate, both], "the new signer")
        store.put(new.cacerts())
        wait_until(lambda: store.published_roots() == new.root, "the new root alone")
        assert chain_from(control)[1:] == [new.certificate, new.root]


def test_a_root_that_was_issued_again_with_its_key_is_taken_at_once(store):
    old = Authority()
    key = serialization.load_pem_private_key(base64.b64decode(old.secret()["data"]["ca-key.pem"]), None)
    new = Authority(parent=Authority(old.name, key=key))
    store.put(Authority(parent=old).cacerts())
    with Control(store):
        store.put(new.cacerts())
        wait_until(lambda: store.published_roots() == new.root, "the new root")


def test_a_bad_cacerts_stops_the_start_and_no_other_root_is_made(store, capfd):
    store.put(Authority(hours=(-2, -1)).cacerts())
    with contextlib.closing(Control(store, exit_code=2)) as control:
        control.process.wait(PATIENCE)
    assert "cacerts: it cannot issue a valid certificate: the CA's certificate expired" in capfd.readouterr().err
    assert not store.get("Secret", "istio-ca-secret")


@pytest.mark.parametrize("left_over", [False, True])
def test_a_replica_that_starts_while_cacerts_is_missing_brings_in_no_other_root(store, capfd, left_over):
    plugged = Authority(parent=Authority())
    store.put(plugged.cacerts(), *[Authority().secret()] * left_over)
    with Control(store):
        store.delete(plugged.cacerts())
    with contextlib.closing(Control(store)) as control:
        control.wait_until_waiting_for("the CA")
        wait_for_refusal(control)
        assert "restore cacerts or istio-ca-secret" in capfd.readouterr().err
        assert store.published_roots() == plugged.root and bool(store.get("Secret", "istio-ca-secret")) == left_over
        store.put(plugged.cacerts())
        wait_until(lambda: control.http("/ready")[0] == 200, "readiness")
        assert chain_from(control)[1:] == [plugged.certificate, plugged.root]


def test_a_lost_root_is_replaced_once_its_config_map_is_deleted_too(store):
    lost = Authority()
    store.put(lost.secret())
    with Control(store):
        published = store.get("ConfigMap", "istio-ca-root-cert")
    store.delete(lost.secret())
    with contextlib.closing(Control(store)) as control:
        control.wait_until_waiting_for("the CA")
        wait_for_refusal(control)
        store.delete(published)
        roots = wait_until(store.published_roots, "a new root")
        assert chain_from(control)[1:] == [roots] != [lost.root]
