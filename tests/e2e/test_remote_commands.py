"""`lateen remote-secret` against a scripted API server, and `lateen get clusters` in the sandbox."""

import base64
import json

import pytest
import yaml

from bare_control import Control, Store
from harness import lateen, wait_until
from manifests import mesh_settings
from remote_cluster import SCOPES, RemoteCluster, pod, remote_secret, service
from scripted_api import encoded

SYSTEM = "/api/v1/namespaces/istio-system"


class Issuer(RemoteCluster):
    """Has the reader's account, and fills in a Secret that asks for its token."""

    def __init__(self, directory):
        super().__init__(directory, pod("a", "10.2.0.1"))
        self.created = []
        self.stored = {f"{SYSTEM}/serviceaccounts/lateen-reader": {"metadata": {"name": "lateen-reader"}}}
        self.handle = self._issue

    def _issue(self, request):
        if not request.path.startswith(SYSTEM):
            self._answer(request)
        elif request.method == "POST":
            self.created.append(secret := request.body)
            data = {"token": encoded("reader"), "ca.crt": encoded(self.authority.root)}
            self.stored[f"{request.path}/{secret['metadata']['name']}"] = {**secret, "data": data}
            request.reply(secret, 201)
        elif request.path in self.stored:
            request.reply(self.stored[request.path])
        else:
            request.refuse(404, "not found", "NotFound", details={"name": request.path.rpartition("/")[2]})

    def run(self, *flags):
        return lateen("remote-secret", "--kubeconfig", self.kubeconfig(), *flags, check=False)


@pytest.fixture
def west(tmp_path):
    with Issuer(tmp_path) as api:
        yield api


def test_the_secret_lets_a_control_plane_read_the_cluster(west, tmp_path):
    result = west.run("--name", "West")
    assert result.returncode == 0 and "give its address with --server" in result.stderr
    west.tokens = {"reader"}  # Not the user's own.
    (store := Store(tmp_path / "store")).put(yaml.safe_load(result.stdout))
    with Control(store, AMBIENT_ENABLE_MULTI_NETWORK="true") as control:
        assert "West//Pod/default/a" in control.http("/debug/ambientz")[1]
        assert len(json.loads(control.http("/debug/imports")[1])["West"]["addresses"]) == 1


def test_another_server_and_the_same_token(west):
    west.run("--name", "west")
    result = west.run("--name", "west", "--server", "https://west.test:6443")
    kubeconfig = yaml.safe_load(base64.b64decode(yaml.safe_load(result.stdout)["data"]["west"]))
    assert kubeconfig["clusters"][0]["cluster"] == {"server": "https://west.test:6443",
                                                    "certificate-authority-data": encoded(west.authority.root)}
    assert ([secret["type"] for secret in west.created], result.stderr) == (["kubernetes.io/service-account-token"], "")


@pytest.mark.parametrize("flags, code, cause", [
    ([], 2, "--name is required"),
    (["--name", "a/b"], 2, "is not a name for a cluster"),
    (["--name", "west", "--server", "http://west.test"], 2, "--server"),
    (["--name", "west", "--tls-server-name", "\udcff"], 2, "--tls-server-name"),
    (["--name", "west", "--service-account", "nobody"], 1, "multiCluster.enabled=true"),
])
def test_refusals(west, flags, code, cause):
    result = west.run(*flags)
    assert (result.returncode, result.stdout, west.created) == (code, "", []) and cause in result.stderr


def test_get_clusters(sandbox):
    settings = mesh_settings(serviceScopeConfigs=SCOPES)
    settings["data"]["multiCluster"] = "true"
    sandbox.env["AMBIENT_ENABLE_MULTI_NETWORK"] = "true"
    cart = service("cart", None)
    del cart["spec"]["clusterIP"]
    sandbox.up(settings, cart, remote_secret("west", west="{}"), nodes=1)

    def get(*args):
        return sandbox.lateen("get", *args, "--sandbox")

    wait_until(lambda: [(row["id"], row["state"]) for row in json.loads(get("clusters", "-o", "json").stdout)] == [
        ("Kubernetes", "local"), ("west", "refused")])
    assert "cluster west: Secret istio-system/west" in get("clusters").stderr
    services = get("services", "-n", "default", "-o", "json")
    assert (json.loads(services.stdout)[0]["global"], services.stderr) == (True, "")
