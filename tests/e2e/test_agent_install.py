"""The agent keeps its plugin installed in the directories of a bare node."""

import json
import os
import subprocess
from pathlib import Path

import pytest

from bare_node import environment
from harness import LATEEN, LATEEN_CNI, wait_until

OWN = "00-lateen.conflist"
CHAINED = {"ISTIO_OWNED_CNI_CONFIG": "false"}
MULTUS = {"CHAINED_CNI_PLUGIN": "false"}
PRIMARY = {"cniVersion": "1.0.0", "name": "pods", "disableCheck": True,
           "plugins": [{"type": "ptp", "mtu": 1400}, {"type": "portmap"}]}


@pytest.fixture
def node(idle_node):
    idle_node.install_flags()
    write(idle_node, "10-pods.conflist", PRIMARY)
    return idle_node


def write(node, name, config):
    (node.conf_dir / "incoming").write_text(config if isinstance(config, str) else json.dumps(config))
    (node.conf_dir / "incoming").rename(node.conf_dir / name)


def read(node, name):
    path = node.conf_dir / name
    return json.loads(path.read_text()) if path.exists() else {}


def types(node, name):
    return [plugin["type"] for plugin in read(node, name).get("plugins", [])]


def names(directory):
    return sorted(os.listdir(directory))


def start(node, **options):
    node.start_agent(*node.install_flags(), **options)


def await_readiness(node, text):
    wait_until(lambda: text in node.readiness() + "$", f'the readiness "{text}"')


def test_own_file_is_a_copy_of_the_primary(node):
    write(node, "10-pods.conflist", PRIMARY | {"plugins": [*PRIMARY["plugins"], {"type": "istio-cni"}]})
    write(node, "02-istio-cni.conflist", {"name": "outdated", "plugins": [{"type": "old"}, {"type": "istio-cni"}]})
    write(node, "99-loopback.conf", {"name": "lo", "type": "loopback"})
    before = (node.conf_dir / "10-pods.conflist").read_bytes()
    start(node, POD_NAMESPACE="mesh")
    entry = {"type": "lateen-cni", "cni_agent_run_dir": str(node.run_dir), "copy_of": "10-pods.conflist",
             "exclude_namespaces": ["kube-system", "istio-system", "mesh"]}
    assert read(node, OWN) == PRIMARY | {"plugins": [*PRIMARY["plugins"], entry]}
    assert (node.conf_dir / "10-pods.conflist").read_bytes() == before
    assert (node.conf_dir / OWN).stat().st_mode & 0o777 == 0o600
    assert (node.bin_dir / "lateen-cni").read_bytes() == LATEEN_CNI.read_bytes()
    assert os.access(node.bin_dir / "lateen-cni", os.X_OK)
    metrics = node.metrics()
    assert metrics.total("istio_cni_install_ready") == metrics.total("istio_cni_installs_total", result="SUCCESS") == 1


def test_own_file_follows_the_primary(node):
    start(node)
    write(node, "10-pods.conflist", PRIMARY | {"plugins": [{"type": "ptp", "mtu": 9000}]})
    wait_until(lambda: read(node, OWN)["plugins"][0]["mtu"] == 9000, "the new setting")
    write(node, "05-other.json", {"cniVersion": "0.4.0", "name": "other", "type": "bridge"})
    wait_until(lambda: types(node, OWN) == ["bridge", "lateen-cni"], "the new primary")
    assert read(node, OWN).items() >= {"cniVersion": "0.4.0", "name": "other"}.items()


@pytest.mark.parametrize("damage", ["remove", "overwrite"])
def test_files_are_restored(node, damage):
    start(node)
    for path in node.conf_dir / OWN, node.bin_dir / "lateen-cni":
        content = path.read_bytes()
        path.unlink() if damage == "remove" else path.write_text("{")
        wait_until(lambda: path.exists() and path.read_bytes() == content, f"{path.name} to come back")


@pytest.mark.parametrize("name, config, reason", [
    ("00-early.json", {"name": "early", "type": "bridge"}, "00-early.json sorts before 00-lateen.conflist"),
    ("05-half.conflist", '{"name": ', "05-half.conflist: line 1"),
    ("05-new.conflist", PRIMARY | {"cniVersion": "9.0.0"}, "its cniVersion is 9.0.0"),
    ("00-multus.conf", {"name": "multus", "type": "multus-shim"}, "00-multus.conf is for Multus"),
])
def test_unready_while_the_file_cannot_do_its_job(node, name, config, reason):
    start(node)
    write(node, name, config)
    await_readiness(node, reason)
    assert types(node, OWN)[-1] == "lateen-cni" and node.metrics().total("istio_cni_install_ready") == 0
    (node.conf_dir / name).unlink()
    await_readiness(node, "ready$")
    assert types(node, OWN) == ["ptp", "portmap", "lateen-cni"]


def test_waits_for_a_primary_and_outlasts_its_absence(node):
    (node.conf_dir / "10-pods.conflist").unlink()
    start(node, ready=False)
    await_readiness(node, "has no network configuration yet")
    assert names(node.conf_dir) == []
    write(node, "10-pods.conflist", PRIMARY)
    await_readiness(node, "ready$")
    (node.conf_dir / "10-pods.conflist").unlink()
    await_readiness(node, "has no network configuration yet")
    assert names(node.conf_dir) == [OWN]


def test_no_configuration_is_written_without_the_program(node):
    flags = node.install_flags()
    node.bin_dir.rmdir()
    node.start_agent(*flags, ready=False)
    await_readiness(node, "create a file beside")
    assert names(node.conf_dir) == ["10-pods.conflist"]


def test_a_full_disk_leaves_no_part_of_the_program(node, monkeypatch):
    fill = 'mount -t tmpfs -o size=32m full "$0"; head -c 32700K /dev/zero >"$0/filler"; exec "$@"'
    with monkeypatch.context() as patch:
        patch.setattr(node, "prefix", [*node.prefix, "unshare", "--mount", "sh", "-ec", fill, node.bin_dir])
        start(node, ready=False)
    await_readiness(node, "No space left on device")
    seen_by_agent = Path(f"/proc/{node.agent.pid}/root{node.bin_dir}")
    wait_until(lambda: names(seen_by_agent) == ["filler"], "the part to be removed")
    assert not read(node, OWN)
    (seen_by_agent / "filler").unlink()
    wait_until(lambda: types(node, OWN), "the installation")
    assert (seen_by_agent / "lateen-cni").read_bytes() == LATEEN_CNI.read_bytes()


def test_chained_entry_is_put_back_once_and_last(node):
    write(node, "10-pods.conflist", PRIMARY | {"plugins": [{"type": "lateen-cni", "old": 1}, *PRIMARY["plugins"]]})
    (node.conf_dir / "10-pods.conflist").chmod(0o604)
    start(node, **CHAINED)
    assert (node.conf_dir / "10-pods.conflist").stat().st_mode & 0o777 == 0o604
    chained = read(node, "10-pods.conflist")
    assert types(node, "10-pods.conflist") == ["ptp", "portmap", "lateen-cni"] and "old" not in chained["plugins"][2]
    write(node, "10-pods.conflist", PRIMARY)
    wait_until(lambda: read(node, "10-pods.conflist") == chained, "the entry to come back")
    assert names(node.conf_dir) == ["10-pods.conflist"]


def test_what_another_writes_during_a_pass_is_not_undone(node):
    for n in range(100):  # They are read after the primary, and make each pass long.
        write(node, f"9{n}-other.conflist", PRIMARY)
    start(node, **CHAINED)
    config = read(node, "10-pods.conflist")
    for mtu in range(1000, 1500):
        config["plugins"][0]["mtu"] = mtu
        write(node, "10-pods.conflist", config)
    assert node.readiness() == "ready" and read(node, "10-pods.conflist") == config


def test_chained_mode_leaves_the_file_of_a_single_plugin_alone(node):
    write(node, "05-single.conf", single := {"cniVersion": "0.3.1", "name": "single", "type": "bridge"})
    start(node, **CHAINED)
    assert read(node, "05-single.conf") == single and types(node, OWN) == ["bridge", "lateen-cni"]


def test_chained_behind_multus(node):
    write(node, "00-multus.conf", {"name": "multus", "type": "multus"})
    start(node, **CHAINED, CNI_CONF_NAME="10-pods.conflist")
    assert types(node, "10-pods.conflist")[-1] == "lateen-cni"


def test_a_change_of_mode_leaves_one_entry(node):
    for variables, name in [({}, OWN), (CHAINED, "10-pods.conflist"), (MULTUS, "lateen-cni.conf"), ({}, OWN)]:
        start(node, **variables)
        assert [path.name for path in node.conf_dir.iterdir() if "lateen-cni" in path.read_text()] == [name]
        if variables == MULTUS:
            assert read(node, name).items() >= {"name": "lateen-cni", "type": "lateen-cni"}.items()
        node.stop_agent()
    assert read(node, "10-pods.conflist") == PRIMARY


def test_restart_rewrites_nothing_and_sweeps_what_a_killed_agent_left(node):
    start(node)
    files = [node.conf_dir / OWN, node.bin_dir / "lateen-cni"]
    before = [path.stat().st_mtime_ns for path in files]
    node.kill_agent()
    (node.bin_dir / "lateen-cni.tmp.a1B2c3").write_text("half")
    start(node)
    assert [path.stat().st_mtime_ns for path in files] == before and names(node.bin_dir) == ["lateen-cni"]


def test_agent_that_is_killed_while_copying_leaves_a_whole_program(node):
    program, whole = node.bin_dir / "lateen-cni", (b"older", LATEEN_CNI.read_bytes())
    for _ in range(5):
        program.write_bytes(whole[0])
        before = set(names(node.bin_dir))
        with subprocess.Popen([*node.prefix, LATEEN, *node.agent_arguments(), *node.install_flags()],
                              env=environment()) as agent:
            while agent.poll() is None and set(names(node.bin_dir)) <= before and program.stat().st_size == 5:
                pass
            agent.kill()
        assert program.read_bytes() in whole and len(names(node.bin_dir)) <= 2


def test_a_program_that_keeps_removing_the_file_is_reported(node):
    start(node)

    def remove_again():
        (node.conf_dir / OWN).unlink(missing_ok=True)
        return "another program keeps undoing" in node.readiness()

    wait_until(remove_again, "the agent to notice")
    await_readiness(node, "ready$")
