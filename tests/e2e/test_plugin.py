"""lateen-cni as a container runtime sees it, with no agent or with one that the test plays."""

import json
import socket

import pytest

from bare_node import call_plugin
from traffic import background

POD = {"CNI_NETNS": "/run/netns/a", "CNI_ARGS": "K8S_POD_NAMESPACE=shop;K8S_POD_NAME=cart;K8S_POD_UID=u1"}
RESULT = {"cniVersion": "1.1.0", "ips": [{"address": "10.0.0.2/24"}], "dns": {"search": ["local"]}}


@pytest.fixture
def config(tmp_path):
    return {"cniVersion": "1.1.0", "name": "pods", "cni_agent_run_dir": str(tmp_path), "prevResult": RESULT,
            "exclude_namespaces": ["kube-system"]}


@pytest.fixture
def answer(tmp_path):
    """answer(reply) serves one call, and gives a future for its request."""
    def serve(reply):
        with listener.accept()[0] as connection:
            request = json.loads(connection.recv(1 << 16))
            connection.send(reply)
            return request

    with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as listener:
        listener.bind(str(tmp_path / "lateen-agent.sock"))
        listener.listen()
        yield lambda reply: background(serve, reply)


def test_version_lists_what_is_supported():
    versions = ["0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"]
    config = {"cniVersion": "0.4.0"}
    assert call_plugin("VERSION", config) == (0, config | {"supportedVersions": versions})


def test_add_asks_the_agent_and_passes_the_result_on(config, answer):
    request = answer(b'{"version": 1, "ok": true, "from the future": 1}')
    assert call_plugin("ADD", config, **POD) == (0, RESULT)
    assert request.result() == {"version": 1, "command": "add", "namespace": "shop", "name": "cart", "uid": "u1",
                                "container": "c1", "netns": "/run/netns/a", "ips": ["10.0.0.2"]}


@pytest.mark.parametrize("reply, message", [
    (b'{"ok": false, "error": "no proxy"}', "pod shop/cart: no proxy"),
    (b'{"ok": "true"}', "refused without a reason"),
    (b"ok", "the Lateen agent's answer"),
    (b"", "hung up without an answer"),
])
def test_add_fails_on_anything_but_a_yes(config, answer, reply, message):
    answer(reply)
    status, output = call_plugin("ADD", config, **POD)
    assert (status, output["code"]) == (1, 999) and message in output["msg"]


def test_add_fails_without_an_agent(config):
    status, output = call_plugin("ADD", config, **POD)
    assert status == 1 and "the Lateen agent is not ready on this node" in output["msg"]


@pytest.mark.parametrize("args", ["", "K8S_POD_NAMESPACE=kube-system;K8S_POD_NAME=dns"])
def test_other_containers_and_excluded_namespaces_need_no_agent(config, args):
    assert call_plugin("ADD", config, **POD | {"CNI_ARGS": args}) == (0, RESULT)


@pytest.mark.parametrize("command", ["DEL", "CHECK", "GC", "STATUS"])
def test_other_commands_succeed_without_an_agent(config, command):
    assert call_plugin(command, config, **POD) == (0, None)


def test_del_tells_the_agent_and_succeeds_whatever_it_says(config, answer):
    request = answer(b'{"ok": false}')
    assert call_plugin("DEL", config, CNI_ARGS=POD["CNI_ARGS"]) == (0, None)
    assert request.result().items() >= {"command": "del", "name": "cart", "container": "c1"}.items()


@pytest.mark.parametrize("text, variables, code", [
    ('{"name": "n", "cniVersion": "9.0.0"}', {}, 1),
    ('{"name": "n"}', {"CNI_IFNAME": ""}, 4),
    ('{"name": ', {}, 6),
    ('{"name": "a/b"}', {}, 7),
    ('{"name": "n"}', {"CNI_NETNS": "/proc/self/ns/net"}, 8),
])
def test_bad_calls_get_the_code_of_the_specification(text, variables, code):
    status, output = call_plugin("ADD", text, **POD | variables)
    assert (status, output["code"]) == (1, code)
