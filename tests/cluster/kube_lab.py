"""The cluster that lab/kube-lab makes, whose nodes and pods a test can reach into."""

import contextlib
import ctypes
import os
import socket
import subprocess
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import yaml

import harness
from cluster import Cluster, run
from harness import BUILD, ROOT

KUBE_LAB = ROOT / "tests/cluster/lab/kube-lab"
UNPACKED = Path(os.environ.get("KUBE_LAB_HOME") or "/var/cache/kube-lab") / "unpacked"
CLONE_NEWNET = 0x40000000
REPORTS = "/var/log/sanitizers"

libc = ctypes.CDLL(None, use_errno=True)


def command_for(lab):
    """With None, the lab is that of $KUBE_LAB_NAME."""
    return ("env", f"KUBE_LAB_NAME={lab}", KUBE_LAB) if lab else (KUBE_LAB,)


def kube_lab(*args, lab=None, **options):
    return run(*command_for(lab), *args, **options)


@contextlib.contextmanager
def running_lab(*flags, lab=None):
    """A lab that is up already is used, and left up."""
    os.environ.setdefault("KUBE_LAB_NAME", f"test-{uuid.uuid4().hex[:8]}")
    with contextlib.ExitStack() as stack:
        if kube_lab("kubeconfig", lab=lab, check=False).returncode != 0:
            stack.callback(kube_lab, "down", lab=lab)
            flags = flags or os.environ.get("KUBE_LAB_FLAGS", "--dual-stack").split()
            result = kube_lab("up", *flags, lab=lab, check=False)
            if result.returncode != 0:
                pytest.exit(result.stderr)
        yield


def load_compiled_image(root, lab):
    archive = root / "build/lateen-image.tar"
    version = yaml.safe_load((root / "deploy/chart/Chart.yaml").read_text())["appVersion"]
    tag = f"compiled-{int(os.path.getmtime(archive))}"
    kube_lab("load", archive, lab=lab)
    for node in Path(kube_lab("kubeconfig", lab=lab).stdout.strip()).parents[1].glob("node*"):
        kube_lab("exec", node.name, "ctr", "-n", "k8s.io", "images", "tag", "--force", f"localhost/lateen:{version}",
                 f"localhost/lateen:{tag}", lab=lab)
    return {"repository": "localhost/lateen", "tag": tag}


def load_image(root, build, lab=None):
    """Gives the chart's value `image`. Each build has its own tag, so that a lab that is used again gets new pods."""
    if os.environ.get("LATEEN_COMPILED_IMAGE"):
        return load_compiled_image(root, lab)
    tag = f"test-{int(max(os.path.getmtime(build / name) for name in ('lateen', 'lateen-cni')))}"
    with tempfile.TemporaryDirectory() as work:
        run(root / "deploy/image/make-archive", f"localhost/lateen:{tag}", f"{work}/image.tar", "--from", build)
        kube_lab("load", f"{work}/image.tar", lab=lab)
    return {"repository": "localhost/lateen", "tag": tag}


def socket_in(netns, *args):
    """A socket belongs to the namespace of the thread that made it."""
    def make():
        with open(netns) as file:
            if libc.setns(file.fileno(), CLONE_NEWNET) != 0:
                raise OSError(ctypes.get_errno(), f"cannot enter {netns}")
        return socket.socket(*args)

    with ThreadPoolExecutor(1) as thread:
        return thread.submit(make).result()


def family_of(ip):
    return socket.AF_INET6 if ":" in ip else socket.AF_INET


class Place(harness.Host):
    """A network namespace, with the `listen`, `connect` and `http` of the end-to-end tests. Give them addresses, not
    names. Its sockets last until the test ends."""

    def __init__(self, held, netns, ips):
        self._held, self._netns, self.ips, self.ip = held, netns, ips, ips[0]

    def open_socket(self, family=socket.AF_INET, kind=socket.SOCK_STREAM, protocol=0):
        sock = self._held.enter_context(socket_in(self._netns, family, kind, protocol))
        sock.settimeout(harness.PATIENCE)
        return sock

    def exec(self, *argv, **options):
        """Runs a program of this machine with that network, such as nft."""
        return run("nsenter", f"--net={self._netns}", *argv, **options)

    def spawn(self, *argv, **options):
        """Starts one, which lasts until the test ends."""
        argv = ["nsenter", f"--net={self._netns}", *map(str, argv)]
        child = self._held.enter_context(subprocess.Popen(argv, **options))
        self._held.callback(child.kill)
        return child


class Node(Place):
    """As it is in this boot."""

    def __init__(self, held, name, pid, ips, lab):
        super().__init__(held, f"/proc/{pid}/ns/net", ips)
        self.name, self._pid, self._lab = name, pid, lab

    def exec(self, *argv, **options):
        """Runs a program of this machine as a process of the node."""
        return kube_lab("exec", self.name, *argv, lab=self._lab, **options)

    def path(self, path):
        """The node's file, as this process reaches it. Say /run: /var/run is a link that would lead out of the node."""
        return Path(f"/proc/{self._pid}/root{path}")


class Lab(Cluster):
    """The lab of that name or of $KUBE_LAB_NAME, which is up. It runs an image of $LATEEN_BUILD."""

    def __init__(self, name=None):
        self.name = name
        self.state = Path(kube_lab("kubeconfig", lab=name).stdout.strip()).parents[1]
        self._sockets = contextlib.ExitStack()
        # A report outlives its pod. Beside ASan, GCC's UBSan ignores log_path, so it aborts and ASan reports that.
        reporting = {
            "env": {"ASAN_OPTIONS": f"log_path={REPORTS}/report:log_exe_name=1:handle_abort=1",
                    "UBSAN_OPTIONS": "print_stacktrace=1:abort_on_error=1"},
            "volumes": [{"name": "reports", "hostPath": {"path": REPORTS}}],
            "volumeMounts": [{"name": "reports", "mountPath": REPORTS}],
        }
        image = load_image(ROOT, BUILD, name) if any(self.state.glob("node*")) else {}  # test_store.py needs no nodes.
        values = {"image": image, **dict.fromkeys(("control", "agent", "proxy"), reporting)}
        super().__init__(values, prefix=(*command_for(name), "run"))
        for node in self.nodes:
            self.node(node).exec("install", "-d", "-m", "1777", REPORTS)

    def node(self, name):
        pid, _ = (self.state / name / "pid").read_text().split()
        shown = run("nsenter", "-t", pid, "-n", "ip", "-brief", "address", "show", "eth0", "scope", "global")
        ips = [cidr.partition("/")[0] for cidr in shown.stdout.split()[2:]]
        return Node(self._sockets, name, pid, ips, self.name)

    def inside(self, pod):
        """The pod's network."""
        for netns in self.node(pod.node).path("/run/netns").iterdir():
            with contextlib.suppress(OSError), socket_in(netns, family_of(pod.ip)) as probe:
                probe.bind((pod.ip, 0))
                return Place(self._sockets, netns, pod.ips)
        raise AssertionError(f"no namespace on {pod.node} has the address of {pod.name}")

    def stop(self, host, *program):
        """Kills one of Kubernetes' programs, such as ("control", "kube-apiserver"), or else the whole node."""
        kube_lab("stop", host, *program, lab=self.name)

    def start(self, host, *program):
        kube_lab("start", host, *program, lab=self.name)

    def set_proxy_mode(self, mode):
        kube_lab("proxy-mode", mode, lab=self.name)

    def take_sanitizer_reports(self):
        texts = []
        for path in sorted(self.state.glob(f"node*{REPORTS}/*")):
            texts.append(f"{path}:\n{path.read_text(errors='replace')}")
            path.unlink()
        return "\n".join(texts)

    def release(self):
        self._sockets.close()
