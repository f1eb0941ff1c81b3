"""Fixtures, and the watch for sanitizer reports. harness.py shows how to write a test."""

import contextlib
import os
import shutil
import socket
import tempfile
import types
from pathlib import Path

import pytest

from bare_node import Node
from harness import BUILD, PATIENCE, Sandbox
from manifests import OUTSIDE
from scripted_api import ScriptedApi
from sidecar_node import SidecarNode

LOG_LINES_SHOWN = 40

sandboxes = []
reports_key = pytest.StashKey[Path]()


def pytest_configure(config):
    socket.setdefaulttimeout(PATIENCE)  # For the sockets that accept() returns.
    # With no flags, a command looks for a cluster, and must never find that of whoever runs the tests.
    os.environ["KUBECONFIG"] = "/nonexistent/kubeconfig"
    for name in ("KUBERNETES_SERVICE_HOST", "HTTPS_PROXY", "https_proxy", "NO_PROXY", "no_proxy"):
        os.environ.pop(name, None)
    reports = config.stash[reports_key] = Path(tempfile.mkdtemp(prefix="lateen-sanitizers-"))
    config.add_cleanup(lambda: shutil.rmtree(reports))
    # Beside ASan, GCC's UBSan ignores log_path. It aborts instead, and ASan reports the abort with its stack.
    os.environ["ASAN_OPTIONS"] = f"log_path={reports}/report:log_exe_name=1:handle_abort=1"
    os.environ["UBSAN_OPTIONS"] = f"log_path={reports}/report:print_stacktrace=1:abort_on_error=1"
    os.environ["TSAN_OPTIONS"] = f"log_path={reports}/report:log_exe_name=1:atexit_sleep_ms=0"


def take_sanitizer_reports(config):
    texts = []
    for path in sorted(config.stash[reports_key].iterdir()):
        texts.append(f"{path.name}:\n{path.read_text(errors='replace')}")
        path.unlink()
    return "\n".join(texts)


def role_logs(sandbox):
    with contextlib.suppress(AssertionError):  # It may not be up.
        nodes = [node["name"] for node in sandbox.status()["nodes"]]
        for role, node in [("control", None)] + [(role, node) for node in nodes for role in ("agent", "proxy")]:
            lines = sandbox.logs(role, node).splitlines()[-LOG_LINES_SHOWN:]
            yield f"Log of {role}" + (f" on {node}" if node else ""), "\n".join(lines)


@pytest.hookimpl(hookwrapper=True)
def pytest_runtest_makereport(item):
    """Runs after set-up, test and tear-down alike, so that a leak found at a role's exit fails a test too."""
    report = (yield).get_result()
    if found := take_sanitizer_reports(item.config):
        if not report.failed:
            report.outcome, report.longrepr = "failed", "A sanitizer reported an error"
        report.longrepr = f"{report.longrepr}\n\n{found}"
    if report.failed:
        for sandbox in sandboxes:
            report.sections.extend(role_logs(sandbox))


def sandbox_that_cleans_up():
    sandboxes.append(sandbox := Sandbox())
    yield sandbox
    sandboxes.remove(sandbox)
    sandbox.down()


@pytest.fixture
def sandbox():
    """Not yet up."""
    yield from sandbox_that_cleans_up()


@pytest.fixture(scope="module")
def module_sandbox():
    """Not yet up, and shared by a module's tests. Sockets and spawned programs still last for one test only."""
    yield from sandbox_that_cleans_up()


@pytest.fixture
def idle_node(tmp_path_factory):
    """A bare node whose agent has not been started."""
    node = Node(tmp_path_factory.mktemp("node"))
    yield node
    node.destroy()


@pytest.fixture(scope="module")
def sidecar_node(tmp_path_factory):
    if os.geteuid() != 0:
        pytest.skip("a sidecar runs as another user than its application, which only root can arrange")
    with contextlib.closing(SidecarNode(tmp_path_factory.mktemp("node"))) as node:
        yield node.start()


@pytest.fixture
def sidecars(sidecar_node):
    """That node, whose pods and policies last for this test."""
    with sidecar_node.scope():
        yield sidecar_node


@pytest.fixture
def node(idle_node):
    idle_node.start_agent()
    return idle_node


@pytest.fixture
def proxy(node):
    return node.connect_proxy()


@pytest.fixture
def pod(node, proxy):
    return node.new_pod("web", account="shop").start()


@pytest.fixture
def stranger(node):
    return node.new_pod("stranger", labels=OUTSIDE).start()


@pytest.fixture(autouse=True)
def release_sockets_and_programs():
    yield
    for sandbox in sandboxes:
        sandbox.release()


@pytest.fixture(scope="session")
def samples():
    """The directory of Istio's own manifests, which are not part of this project."""
    if not os.environ.get("LATEEN_SAMPLES"):
        pytest.skip("LATEEN_SAMPLES is not set")
    return Path(os.environ["LATEEN_SAMPLES"]).resolve() / "istio"


@pytest.fixture
def clock(tmp_path):
    """The wall clock of the programs that get its `variables`. `put_ahead` takes the hours from the true time."""
    if not (library := BUILD / "libclock-step.so").exists():
        pytest.skip("this build has no libclock-step.so; configure it with -Dtests=true")
    (step := tmp_path / "clock-step").touch()
    variables = {"LD_PRELOAD": str(library), "CLOCK_STEP_FILE": str(step),
                 "ASAN_OPTIONS": os.environ["ASAN_OPTIONS"] + ":verify_asan_link_order=0"}
    return types.SimpleNamespace(variables=variables, put_ahead=lambda hours: os.truncate(step, int(hours * 3600)))


@pytest.fixture
def api(tmp_path):
    with ScriptedApi(tmp_path) as server:
        yield server
