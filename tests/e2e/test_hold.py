"""`lateen hold-pods` keeps a node's pods from starting between one agent and the next."""

import contextlib
import json
import subprocess

import pytest

from bare_node import call_plugin
from confinement import CAPABILITIES, process_status
from harness import LATEEN, PATIENCE, wait_until
from test_agent_install import CHAINED, OWN, PRIMARY, names, read, start, types, write

FILE = "10-pods.conflist"
PORT = 8001
ISTIO = {"type": "istio-cni"}


@pytest.fixture
def node(idle_node):
    idle_node.install_flags()
    write(idle_node, FILE, PRIMARY | {"plugins": [*PRIMARY["plugins"], ISTIO]})
    return idle_node


def await_hold(node, text):
    def readiness():
        with contextlib.suppress(ConnectionRefusedError):
            return text in "^" + node.http(PORT, "/readyz")[1]

    wait_until(readiness, f'the readiness "{text}"')


@contextlib.contextmanager
def holding(node, readiness="^ready", status=0):
    _, *flags = node.install_flags()
    with subprocess.Popen([*node.prefix, LATEEN, "hold-pods", *flags, f"--health-address=:{PORT}"]) as hold:
        try:
            await_hold(node, readiness)
            assert int(process_status(f"/proc/{hold.pid}")["CapPrm"], 16) == CAPABILITIES["hold"]
            yield
        finally:
            hold.terminate()
        assert hold.wait(PATIENCE) == status


def call_hold(node, command, namespace):
    """As the runtime does, with the file that sorts first."""
    config = read(node, names(node.conf_dir)[0])
    entry, = (plugin for plugin in config["plugins"] if plugin["type"] == "lateen-hold")
    return call_plugin(command, entry | {"cniVersion": "1.0.0", "name": config["name"]}, node.bin_dir / entry["type"],
                       CNI_NETNS="/none", CNI_ARGS=f"K8S_POD_NAMESPACE={namespace};K8S_POD_NAME=web")


def assert_held(node):
    status, output = call_hold(node, "ADD", "default")
    assert status == 1 and "pods are held" in output["msg"]
    assert call_hold(node, "ADD", "istio-system")[0] == call_hold(node, "DEL", "default")[0] == 0


def change_primary(node, change):
    config = read(node, FILE)
    change(config["plugins"])
    write(node, FILE, config)


@pytest.mark.parametrize("mode, first", [({}, OWN), (CHAINED, FILE)], ids=["own file", "chained"])
def test_pods_are_held_from_istios_agent_to_lateens(node, mode, first):
    with holding(node):
        assert types(node, FILE) == ["ptp", "portmap", "istio-cni", "lateen-hold"]
        change_primary(node, lambda plugins: plugins.remove(ISTIO))
        assert_held(node)
        start(node, **mode)
        assert types(node, first) == ["ptp", "portmap", "lateen-hold", "lateen-cni"]
        assert_held(node)
    wait_until(lambda: types(node, first) == ["ptp", "portmap", "lateen-cni"], "the hold to go")
    assert "lateen-hold" not in types(node, FILE)


def test_a_hold_waits_for_the_agents_copy_and_stays_until_a_mesh_has_its_plugin_there(node):
    write(node, FILE, PRIMARY)
    start(node)
    node.kill_agent()
    with holding(node, f"{OWN} sorts first, and has yet to follow {FILE}", status=1):
        start(node)
        await_hold(node, "^ready")
        assert_held(node)
        node.kill_agent()
        (node.conf_dir / OWN).unlink()
    assert_held(node)
    change_primary(node, lambda plugins: plugins.append(ISTIO))
    with holding(node):
        assert types(node, FILE) == ["ptp", "portmap", "lateen-hold", "istio-cni"]
    assert types(node, FILE) == ["ptp", "portmap", "istio-cni"]


def test_break_glass_lets_held_pods_start(node):
    with holding(node):
        assert_held(node)
        assert node.run_on_node(node.bin_dir / "lateen-hold", "break-glass").returncode == 0
        assert call_hold(node, "ADD", "default")[0] == 0
        await_hold(node, "released from the mesh")


def test_a_network_that_cannot_take_the_hold_is_left_alone(node):
    single = json.dumps({"cniVersion": "1.0.0", "name": "pods", "type": "ptp"})
    write(node, "05-pods.conf", single)
    with holding(node, "05-pods.conf is not a list of plugins"):
        assert (node.conf_dir / "05-pods.conf").read_text() == single
