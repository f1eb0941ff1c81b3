"""deploy/push, with a real registry on the loopback of a network namespace. These tests need no cluster."""

import contextlib
import hashlib
import json
import os
import re
import shutil
import subprocess
import tarfile

import pytest
import yaml

from bare_node import Network
from cluster import CHART, run, wait_until
from harness import ROOT
from kube_lab import UNPACKED

PUSH = ROOT / "deploy/push"
PORT = 5000
REGISTRY = f"127.0.0.1:{PORT}/team"
VERSION = yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"]
ARCHITECTURES = ["amd64", "arm64"]


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """A network with nothing in it but an empty registry, and a user with no logins."""
    server = shutil.which("docker-registry", path=f"{UNPACKED}/usr/bin:{os.environ['PATH']}")
    if not (server and shutil.which("helm") and shutil.which("skopeo")):
        pytest.skip("it needs docker-registry, helm and skopeo, which `make test-cluster` brings with the lab")
    monkeypatch.setenv("HOME", str(tmp_path))
    (config := tmp_path / "registry.yaml").write_text(json.dumps({
        "version": 0.1, "log": {"level": "error", "accesslog": {"disabled": True}},
        "storage": {"inmemory": {}}, "http": {"addr": f"127.0.0.1:{PORT}"}}))
    with contextlib.ExitStack() as stack:
        network = Network("unshare", "--map-root-user", "--net")
        stack.callback(network.destroy)
        network.ip_batch("link set lo up")
        stack.callback(stack.enter_context(subprocess.Popen([*network.prefix, server, "serve", config])).kill)
        wait_until(lambda: network.exec("ss", "-Hltn").stdout, "the registry to listen", 30)
        yield network


def pack(directory, content):
    (root := directory / content).mkdir()
    (root / "file").write_text(content)
    archive = directory / f"{content}.tar"
    run(ROOT / "deploy/image/pack.py", f"localhost/lateen:{VERSION}", archive,
        *(f"{each}={root}" for each in ARCHITECTURES))
    return archive


def digest_of(archive):
    with tarfile.open(archive) as packed:
        return json.load(packed.extractfile("index.json"))["manifests"][0]["digest"]


def images_installed_by(machine, printed):
    """Renders with the very command that was printed."""
    command = printed[printed.index("helm install"):].replace("helm install", "helm template")
    return set(re.findall(r'^ +image: "?([^"\s]+)', machine.exec("sh", "-c", command).stdout, re.MULTILINE))


def test_each_push_brings_the_image_and_a_chart_that_is_pinned_to_it(machine, tmp_path):
    for content, registry in ("first", REGISTRY), ("second", f"{REGISTRY}/"):
        archive = pack(tmp_path, content)
        printed = machine.exec("env", "PLAIN_HTTP=1", PUSH, archive, registry).stdout
        image = f"{REGISTRY}/lateen:{VERSION}@{digest_of(archive)}"
        assert f"Pushed {image}." in printed
        assert images_installed_by(machine, printed) == {image}
        for reference in f":{VERSION}", f"@{digest_of(archive)}":
            index = machine.exec("skopeo", "inspect", "--raw", "--tls-verify=false",
                                 f"docker://{REGISTRY}/lateen{reference}").stdout
            assert f"sha256:{hashlib.sha256(index.encode()).hexdigest()}" == digest_of(archive)
        assert [each["platform"]["architecture"] for each in json.loads(index)["manifests"]] == ARCHITECTURES


def test_plain_http_must_be_asked_for(machine, tmp_path):
    result = machine.exec(PUSH, pack(tmp_path, "image"), REGISTRY, check=False)
    assert result.returncode != 0 and "HTTP response to HTTPS client" in result.stderr and not result.stdout


@pytest.mark.parametrize("registry", [f"http://{REGISTRY}", f"127.0.0.1:{PORT}/Team", f"{REGISTRY}:1", f"{REGISTRY}|b"])
def test_a_bad_registry_is_refused(registry, tmp_path):
    result = run(PUSH, tmp_path / "absent.tar", registry, check=False)
    assert (result.returncode, result.stderr) == (2, f"push: REGISTRY reads HOST[:PORT][/PATH], not {registry}\n")
