"""How the API server is found, reached and trusted, and what it is shown."""

import errno
import json
import os
import pty
import socket
import sys
from datetime import datetime, timezone

import pytest

from harness import lateen
from pki import Authority
from scripted_api import HOST, ScriptedApi, encoded
from store_driver import Driver

EXEC_VERSION = "client.authentication.k8s.io/v1"
SHOP = {"metadata": {"name": "shop"}}


def ask(api, store):
    store.send("get", "Namespace", "shop")
    return api.take()


def served(api, store, request=None):
    request = request or ask(api, store)
    request.reply(SHOP)
    store.result()
    return request


def failure_with(kubeconfig, **variables):
    with Driver("--kubeconfig", kubeconfig, env=os.environ | variables) as store:
        store.send("get", "Namespace", "shop")
        code, text = store.failure()
    assert code == errno.EIO
    return text


def serve_empty_lists(api, seen):
    def handle(request):
        seen.append(request)
        if "limit" in request.query:
            request.page([], 1)
        else:
            request.reply({"metadata": {"name": "lateen-mesh"}})
    api.handle = handle


def test_a_token_file_is_read_again_when_it_is_refused(api, tmp_path):
    (tmp_path / "token").write_text("first\n")
    with Driver("--kubeconfig", api.kubeconfig({"tokenFile": "token"})) as store:
        request = ask(api, store)
        assert request.headers["authorization"] == "Bearer first"
        (tmp_path / "token").write_text("second")
        request.refuse(401)
        assert served(api, store, api.take()).headers["authorization"] == "Bearer second"

        (tmp_path / "token").write_text("")
        ask(api, store).refuse(401, "Unauthorized")
        request = api.take()
        assert request.headers["authorization"] == "Bearer second"
        request.refuse(401, "Unauthorized")
        assert store.failure() == (
            errno.EPERM, "get Namespace shop: 401 Unauthorized: the API server did not accept the credentials")
        assert "token is empty" in store.log() and "second" not in store.log()


def test_a_client_certificate_is_read_again_when_it_is_refused(api, tmp_path):
    (tmp_path / "client.pem").write_text(api.authority.issue("user:first").certificate_and_key)
    user = {"client-certificate": "client.pem", "client-key": "client.pem"}
    with Driver("--kubeconfig", api.kubeconfig(user)) as store:
        request = ask(api, store)
        assert request.connection.client == "user:first" and "authorization" not in request.headers
        (tmp_path / "client.pem").write_text(api.authority.issue("user:second").certificate_and_key)
        request.refuse(401)
        assert served(api, store, api.take()).connection.client == "user:second"


def test_a_path_and_impersonation_are_sent(api):
    user = {"token": "t", "as": "ann", "as-groups": ["a", "b"], "as-user-extra": {"example.com/why": ["test"]}}
    with Driver("--kubeconfig", api.kubeconfig(user, server=f"https://127.0.0.1:{api.port}/k8s/c-1/")) as store:
        request = served(api, store)
    assert request.path == "/k8s/c-1/api/v1/namespaces/shop"
    assert [pair for pair in request.header_list if pair[0].startswith("impersonate")] == [
        ("impersonate-user", "ann"), ("impersonate-group", "a"), ("impersonate-group", "b"),
        ("impersonate-extra-example.com%2fwhy", "test")]


def test_the_server_is_checked_unless_the_kubeconfig_says_not_to(api):
    assert "certificate" in failure_with(api.kubeconfig(certificate_authority_data=encoded(Authority().root)))
    assert "mismatch" in failure_with(api.kubeconfig(tls_server_name=None))
    assert "No such file" in failure_with(api.kubeconfig(certificate_authority_data=None, certificate_authority="no"))
    assert "No such file" in failure_with(api.kubeconfig({"tokenFile": "missing"}))
    assert api.is_idle()
    trusting = api.kubeconfig(certificate_authority_data=None, tls_server_name=None, insecure_skip_tls_verify=True)
    with Driver("--kubeconfig", trusting) as store:
        served(api, store)
        assert "is not checked" in store.log()


def test_a_server_without_http2_is_named_as_such(tmp_path):
    with ScriptedApi(tmp_path, protocols=["http/1.1"]) as api:
        assert "does not speak HTTP/2" in failure_with(api.kubeconfig())


def test_a_pod_uses_its_service_account(api, tmp_path):
    account = tmp_path / "run/secrets/kubernetes.io/serviceaccount"
    account.mkdir(parents=True)
    (account / "token").write_text("of-the-pod")
    (account / "ca.crt").write_text(api.authority.root)
    mounted = ["unshare", "-rm", "sh", "-c", 'mount --bind "$0" /var/run && exec "$@"', tmp_path / "run"]
    variables = {"KUBECONFIG": "", "HOME": str(tmp_path), "KUBERNETES_SERVICE_HOST": HOST,
                 "KUBERNETES_SERVICE_PORT": "6443", "https_proxy": f"127.0.0.1:{api.proxy_port}"}
    with Driver(prefix=mounted, env=os.environ | variables) as store:
        assert served(api, store).headers["authorization"] == "Bearer of-the-pod"
    assert api.proxy_requests == [f"CONNECT {HOST}:6443 HTTP/1.1\r\nHost: {HOST}:6443\r\n\r\n"]


def test_a_proxy_gets_its_password_and_its_refusal_is_shown(api):
    kubeconfig = api.kubeconfig(server=f"https://{HOST}", tls_server_name=None)
    proxy = f"http://ann:p%40ss@127.0.0.1:{api.proxy_port}"
    with Driver("--kubeconfig", kubeconfig, env=os.environ | {"HTTPS_PROXY": proxy, "NO_PROXY": "other.test"}) as store:
        assert "proxy-authorization" not in served(api, store).headers
    assert f"Proxy-Authorization: Basic {encoded('ann:p@ss')}\r\n" in api.proxy_requests[0]

    api.proxy_answer = b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n"
    assert failure_with(kubeconfig, HTTPS_PROXY=proxy) == (
        f"get Namespace shop: connect to {HOST} port 443 through 127.0.0.1 port {api.proxy_port}: "
        'the proxy answered "HTTP/1.1 407 Proxy Authentication Required"')


def test_loopback_is_proxied_only_if_the_kubeconfig_says_so(api):
    proxy = f"http://127.0.0.1:{api.proxy_port}"
    for cluster, count in [({}, 0), ({"proxy_url": proxy}, 1)]:
        with Driver("--kubeconfig", api.kubeconfig(**cluster), env=os.environ | {"HTTPS_PROXY": proxy}) as store:
            served(api, store)
        assert len(api.proxy_requests) == count


@pytest.fixture
def plugin(api, tmp_path):
    """Gives a kubeconfig whose plugin prints each of these in turn, and notes each run in the file `runs`."""
    def make(*statuses, **settings):
        (tmp_path / "plugin").write_text(f"""#!{sys.executable}
import json, os, sys
with open({str(tmp_path / "runs")!r}, "a+") as runs:
    runs.seek(0)
    status = {statuses!r}[len(runs.readlines())]
    print(json.dumps([sys.argv[1:], os.environ.get("REGION"), json.loads(os.environ["KUBERNETES_EXEC_INFO"])]),
          file=runs)
print(json.dumps(dict(apiVersion="{EXEC_VERSION}", kind="ExecCredential", status=status)))
""")
        (tmp_path / "plugin").chmod(0o700)
        return api.kubeconfig({"exec": {"apiVersion": EXEC_VERSION, "command": "./plugin", **settings}})
    return make


def plugin_runs(directory):
    return [json.loads(line) for line in (directory / "runs").read_text().splitlines()]


def test_a_plugin_runs_once_and_again_on_expiry_or_refusal(api, plugin, tmp_path):
    identity = api.authority.issue("user:third").certificate_and_key
    kubeconfig = plugin({"token": "first", "expirationTimestamp": datetime.now(timezone.utc).isoformat()},
                        {"token": "second"}, {"clientCertificateData": identity, "clientKeyData": identity},
                        args=["get token", "$HOME"], env=[{"name": "REGION", "value": "north"}],
                        provideClusterInfo=True)
    with Driver("--kubeconfig", kubeconfig, env=os.environ | {"REGION": "inherited"}) as store:
        for _ in range(3):
            store.send("get", "Namespace", "shop")
        assert {served(api, store, api.take()).headers["authorization"] for _ in range(3)} == {"Bearer first"}
        while served(api, store).headers["authorization"] == "Bearer first":
            pass
        assert served(api, store).headers["authorization"] == "Bearer second"
        assert len(plugin_runs(tmp_path)) == 2
        ask(api, store).refuse(401)
        request = served(api, store, api.take())
        assert request.connection.client == "user:third" and "authorization" not in request.headers
    cluster = {"server": f"https://127.0.0.1:{api.port}", "tls-server-name": HOST,
               "certificate-authority-data": encoded(api.authority.root)}
    assert plugin_runs(tmp_path)[0] == [["get token", "$HOME"], "north", {
        "apiVersion": EXEC_VERSION, "kind": "ExecCredential", "spec": {"interactive": False, "cluster": cluster}}]


def test_a_command_lets_the_plugin_use_the_terminal(api, plugin, tmp_path):
    serve_empty_lists(api, [])
    kubeconfig = plugin({"token": "typed"}, interactiveMode="Always")
    assert "needs a terminal" in lateen("get", "services", "--kubeconfig", kubeconfig, check=False).stderr
    controller, terminal = pty.openpty()
    with open(controller), open(terminal):
        lateen("get", "services", "--kubeconfig", kubeconfig, stdin=terminal)
    assert plugin_runs(tmp_path)[0][2]["spec"] == {"interactive": True}


@pytest.mark.parametrize("command, complaint", [
    (["sh", "-c", "exit 3"], "sh: exited with 3"),
    (["echo", "secret-token"], "echo: did not print an ExecCredential in JSON"),
    (["echo", '{"kind": "ExecCredential", "apiVersion": "v0"}'],
     f"echo: did not answer in {EXEC_VERSION}, as the kubeconfig asks"),
    (["echo", json.dumps({"kind": "ExecCredential", "apiVersion": EXEC_VERSION, "status": {}})],
     "echo: gave neither a token nor a certificate with its key"),
    (["head", "-c", "2000000", "/dev/zero"], "head: printed more than 1048576 bytes"),
    (["no-such-plugin"], "no-such-plugin: is not installed. Get it from your cloud."),
])
def test_a_plugin_that_fails(api, command, complaint):
    settings = {"apiVersion": EXEC_VERSION, "command": command[0], "args": command[1:],
                "installHint": "Get it from\nyour cloud.\n"}
    assert failure_with(api.kubeconfig({"exec": settings})) == f"get Namespace shop: the credential plugin {complaint}"
    assert api.is_idle()


def test_get_reads_the_default_kubeconfig_and_needs_no_right_to_watch(api, tmp_path):
    serve_empty_lists(api, seen := [])
    (tmp_path / ".kube").mkdir()
    api.kubeconfig().rename(tmp_path / ".kube/config")
    result = lateen("get", "workloads", "-o", "json", env=os.environ | {"KUBECONFIG": "", "HOME": str(tmp_path)})
    assert json.loads(result.stdout) == []
    (note,) = result.stderr.splitlines()
    assert note.startswith("lateen: assuming the default mesh configuration")
    assert "/api/v1/pods" in {request.path for request in seen}
    assert not any("watch" in request.query for request in seen)


@pytest.mark.parametrize("command, status", [(["get", "services"], 1), (["why", "shop/cart", "till:80"], 2)])
def test_a_command_stops_at_the_first_failure(api, command, status):
    api.handle = lambda request: request.refuse(403, "not for ann")
    result = lateen(*command, "--kubeconfig", api.kubeconfig(), check=False)
    assert (result.returncode, result.stdout) == (status, "") and "403 Forbidden: not for ann" in result.stderr
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        kubeconfig = api.kubeconfig(server=f"https://127.0.0.1:{closed.getsockname()[1]}")
        result = lateen(*command, "--kubeconfig", kubeconfig, check=False)
    assert result.returncode == status and "Connection refused" in result.stderr


@pytest.mark.parametrize("arguments, complaint", [
    (["get", "services"], "found no cluster"),
    (["get", "services", "--context", "a", "--sandbox"], "cannot be used together"),
    (["get", "services", "--kubeconfig", ""], "--kubeconfig must not be empty"),
    (["get", "services", "--context", ""], "--context must not be empty"),
    (["agent", "--node", "node1", "--store", ""], "--store must not be empty"),
    (["agent", "--node", "node1", "--store", "a", "--context", "b"], "cannot be used together"),
])
def test_no_store_is_guessed(arguments, complaint, tmp_path):
    result = lateen(*arguments, check=False, cwd=tmp_path, env=os.environ | {"KUBECONFIG": "", "HOME": str(tmp_path)})
    assert result.returncode == 2 and complaint in result.stderr
