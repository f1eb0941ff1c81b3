"""Drives the real binaries, from $LATEEN_BUILD (default build/), for the end-to-end tests and the benchmark.

    from manifests import pod, policy, service

    def test_greeting(sandbox):                 # Or module_sandbox, which a module's tests share.
        sandbox.up(pod("client", node="node1"), pod("server", node="node2"), service("server", 80))
        listener = sandbox.pod("server").listen(80)
        client = sandbox.pod("client").connect("server", 80)    # Plain sockets, made in the pod's namespace.
        client.sendall(b"hello")
        assert receive(listener.accept()[0], 5) == b"hello"
        sandbox.apply(policy("nobody"))         # Dictionaries, YAML text or a Path.
        assert sandbox.lateen("why", "--sandbox", "default/client", "server:80", check=False).returncode == 1

conftest.py fails a test when any process reports to a sanitizer, and shows the roles' logs when a test fails.
"""

from __future__ import annotations

import contextlib
import functools
import http.client
import ipaddress
import itertools
import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
import uuid
from pathlib import Path
from typing import Any, Callable, Iterator, NamedTuple, TypeVar

import yaml

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ.get("LATEEN_BUILD", ROOT / "build")).resolve()
LATEEN = BUILD / "lateen"
LATEEN_CNI = BUILD / "lateen-cni"

# Seconds for anything that should happen at once. It is long because only a failing test waits for it.
PATIENCE = 20.0

_UNUSED_PORTS = itertools.count(20000)  # Below those that the kernel picks.

Manifest = dict[str, Any] | str | Path
T = TypeVar("T")


def wait_until(condition: Callable[[], T | None], what: str = "the condition", timeout: float = PATIENCE) -> T:
    """Returns the first true result of `condition`."""
    deadline = time.monotonic() + timeout
    pause = 0.01
    while not (result := condition()):
        if time.monotonic() > deadline:
            raise AssertionError(f"gave up after {timeout:g} s of waiting for {what}")
        time.sleep(pause)
        pause = min(pause * 2, 0.2)
    return result


@contextlib.contextmanager
def stopped(pid: int) -> Iterator[None]:
    os.kill(pid, signal.SIGSTOP)
    try:
        wait_until(lambda: ") T " in Path(f"/proc/{pid}/stat").read_text(encoding="utf-8"), "the process to stop")
        yield
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, signal.SIGCONT)


def lateen(*args: object, check: bool = True, program: Path = LATEEN,
           **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs the command and captures its output. `options` are those of subprocess.run."""
    argv = [str(arg) for arg in (program, *args)]
    if "input" not in options:
        options.setdefault("stdin", subprocess.DEVNULL)
    result = subprocess.run(argv, capture_output=True, encoding="utf-8", errors="replace", **options)
    if check and result.returncode != 0:
        raise AssertionError(f"{' '.join(argv)} exited with {result.returncode}:\n{result.stdout}{result.stderr}")
    return result


def receive(sock: socket.socket, count: int) -> bytes:
    """Reads `count` bytes, or fewer if the stream ends first."""
    data = bytearray()
    while len(data) < count and (chunk := sock.recv(min(count - len(data), 1 << 18))):
        data += chunk
    return bytes(data)


def receive_all(sock: socket.socket) -> bytes:
    return receive(sock, sys.maxsize)


class Sample(NamedTuple):
    name: str
    labels: dict[str, str]
    value: float


class Metrics(list[Sample]):
    """One scrape."""

    def __init__(self, text: str):
        for name, labels, value in re.findall(r"^(\w+)(?:\{(.*)\})? (\S+)$", text, re.MULTILINE):
            self.append(Sample(name, dict(re.findall(r'(\w+)="((?:[^"\\]|\\.)*)"', labels)), float(value)))

    def select(self, name: str, /, **labels: str) -> list[Sample]:
        return [sample for sample in self if sample.name == name and labels.items() <= sample.labels.items()]

    def total(self, name: str, /, **labels: str) -> float:
        return sum(sample.value for sample in self.select(name, **labels))


class Host:
    """A pod or a node. Its sockets time out after PATIENCE; they and its programs last until `release`."""

    def __init__(self, sandbox: Sandbox, *target: str):
        self._command = ["sandbox", "exec", *target, "--"]
        self._env = sandbox.env
        self._held = contextlib.ExitStack()
        self._maker = contextlib.ExitStack()
        self._channel: socket.socket | None = None

    def exec(self, *argv: object, **options: Any) -> subprocess.CompletedProcess[str]:
        """Runs a program here to its end. The options are those of `lateen`."""
        return lateen(*self._command, *argv, env=self._env, **options)

    def spawn(self, *argv: object, **options: Any) -> subprocess.Popen[Any]:
        """Starts a program here. The options are those of subprocess.Popen."""
        return self._held.enter_context(self._running(*argv, **options))

    def open_socket(self, family: int = socket.AF_INET, kind: int = socket.SOCK_STREAM,
                    protocol: int = 0) -> socket.socket:
        _, (fd,) = self._ask(socket=[family, kind, protocol])
        sock = self._held.enter_context(socket.socket(fileno=fd))
        sock.settimeout(PATIENCE)
        return sock

    def resolve(self, name: str, family: int = socket.AF_UNSPEC) -> list[str]:
        """Looks a name up as a program here would."""
        return list(self._ask(resolve=name, family=family)[0]["ips"])

    def listen(self, port: int = 0, ip: str = "0.0.0.0") -> socket.socket:
        sock = self.open_socket(_family_of(ip))
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind((ip, port))
        sock.listen(socket.SOMAXCONN)
        return sock

    def connect(self, host: str, port: int, keep_port: bool = False) -> socket.socket:
        """With `keep_port`, the proxy is sure to see the client's own port. Capture gives every connection the same
        destination, so the kernel renumbers one whose port an earlier one had, and it may pick a port twice."""
        ip = host if _is_ip(host) else self.resolve(host)[0]
        sock = self.open_socket(_family_of(ip))
        if keep_port:
            sock.bind(("", next(_UNUSED_PORTS)))
        sock.connect((ip, port))
        return sock

    def http(self, port: int, path: str, method: str = "GET", host: str = "127.0.0.1") -> tuple[int, str]:
        """Makes one request from here, and returns the status and the body."""
        with contextlib.closing(http.client.HTTPConnection(host, port)) as connection:
            connection.sock = self.connect(host, port)
            connection.request(method, path)
            response = connection.getresponse()
            return response.status, response.read().decode()

    def release(self) -> None:
        self._held.close()

    def close(self) -> None:
        self.release()
        self._maker.close()
        self._channel = None

    @contextlib.contextmanager
    def _running(self, *argv: object, **options: Any) -> Iterator[subprocess.Popen[Any]]:
        options.setdefault("stdin", subprocess.DEVNULL)
        with subprocess.Popen([str(arg) for arg in (LATEEN, *self._command, *argv)], env=self._env, **options) as child:
            try:
                yield child
            finally:
                child.terminate()
                with contextlib.suppress(subprocess.TimeoutExpired):
                    child.wait(PATIENCE)
                child.kill()

    def _ask(self, **request: object) -> tuple[Any, list[int]]:
        if not self._channel:
            self._channel, theirs = socket.socketpair(socket.AF_UNIX, socket.SOCK_SEQPACKET)
            self._maker.enter_context(self._channel)
            with theirs:
                program = Path(__file__).with_name("socket_maker.py")
                self._maker.enter_context(self._running(sys.executable, "-IS", program, stdin=theirs))
        self._channel.send(json.dumps(request).encode())
        message, fds, _, _ = socket.recv_fds(self._channel, 1 << 16, 1)
        assert message, f"lateen {' '.join(self._command)} ended early"
        reply = json.loads(message)
        if "error" in reply:
            raise OSError(*reply["error"])
        return reply, fds


class Pod(Host):
    def __init__(self, sandbox: Sandbox, status: dict[str, Any]):
        super().__init__(sandbox, f"{status['namespace']}/{status['name']}")
        self.namespace: str = status["namespace"]
        self.name: str = status["name"]
        self.node: str = status["node"]
        self.ips: list[str] = status["ips"]
        self.ip = self.ips[0]
        self.identity = f"spiffe://cluster.local/ns/{self.namespace}/sa/{status['serviceAccount']}"


class Sandbox:
    """A sandbox with a name of its own. Pods are named "namespace/name", or just "name" in `default`."""

    def __init__(self, build: Path = BUILD) -> None:
        self.program = build / "lateen"
        self.name = f"test-{uuid.uuid4().hex[:8]}"
        self.env = dict(os.environ, LATEEN_SANDBOX=self.name)  # The roles inherit what is here at `up`.
        self._pods: dict[str, Pod] = {}
        self._nodes: dict[str, Host] = {}

    def lateen(self, *args: object, **options: Any) -> subprocess.CompletedProcess[str]:
        return lateen(*args, program=self.program, env=self.env, **options)

    def up(self, *manifests: Manifest, nodes: int = 2, dual_stack: bool = False, proxy: Path | None = None,
           check: bool = True) -> subprocess.CompletedProcess[str]:
        flags = ["--nodes", nodes] + (["--dual-stack"] if dual_stack else []) + (["--proxy", proxy] if proxy else [])
        return self._with_manifests(["up", *flags], manifests, check)

    def apply(self, *manifests: Manifest, check: bool = True) -> subprocess.CompletedProcess[str]:
        return self._with_manifests(["apply"], manifests, check)

    def delete(self, *manifests: Manifest, check: bool = True) -> subprocess.CompletedProcess[str]:
        return self._with_manifests(["delete"], manifests, check)

    def down(self) -> None:
        for host in self._hosts():
            host.close()
        self._pods, self._nodes = {}, {}
        self.lateen("sandbox", "down")

    def status(self) -> Any:
        return json.loads(self.lateen("sandbox", "status", "-o", "json").stdout)

    def pid(self, role: str, node: str = "node1") -> int:
        status = self.status()
        holder = status if role == "control" else next(entry for entry in status["nodes"] if entry["name"] == node)
        return int(holder[role]["pid"])

    def logs(self, role: str, node: str | None = None) -> str:
        return self.lateen("sandbox", "logs", role, *(["--node", node] if node else [])).stdout

    def restart(self, role: str, node: str | None = None) -> None:
        self.lateen("sandbox", "restart", role, *(["--node", node] if node else []))

    def metrics(self, node: str) -> Metrics:
        """Scrapes that node's proxy."""
        status, body = self.node(node).http(15020, "/metrics")
        assert status == 200, body
        return Metrics(body)

    def node(self, name: str) -> Host:
        if name not in self._nodes:
            self._nodes[name] = Host(self, "--node", name)
        return self._nodes[name]

    def pods(self, name: str = "") -> list[Pod]:
        """The pod of that name, or else those of that workload; with no name, all."""
        pods = self._known_pods
        if not name:
            return list(pods.values())
        key = name if "/" in name else f"default/{name}"
        return [pods[key]] if key in pods else [pods[other] for other in sorted(pods) if other.startswith(f"{key}-")]

    def pod(self, name: str) -> Pod:
        found = self.pods(name)
        assert found, f"there is no pod {name} among {sorted(self._pods)}"
        return found[0]

    def refresh(self) -> None:
        """Has the pods read again. `up`, `apply` and `delete` do this themselves."""
        vars(self).pop("_known_pods", None)

    def exec(self, pod: str, *argv: object, **options: Any) -> subprocess.CompletedProcess[str]:
        return self.pod(pod).exec(*argv, **options)

    def spawn(self, pod: str, *argv: object, **options: Any) -> subprocess.Popen[Any]:
        return self.pod(pod).spawn(*argv, **options)

    def release(self) -> None:
        """Closes the sockets and ends the programs of every pod and node."""
        for host in self._hosts():
            host.release()

    def _hosts(self) -> list[Host]:
        return [*self._pods.values(), *self._nodes.values()]

    @functools.cached_property
    def _known_pods(self) -> dict[str, Pod]:
        """Read again after each change. A pod that is still there keeps its object, and so its sockets."""
        current = {f"{entry['namespace']}/{entry['name']}": entry for entry in self.status()["pods"] if entry["ips"]}
        for key, pod in list(self._pods.items()):
            if key not in current or current[key]["ips"] != pod.ips:
                self._pods.pop(key).close()
        self._pods.update({key: Pod(self, entry) for key, entry in current.items() if key not in self._pods})
        return self._pods

    def _with_manifests(self, command: list[object], manifests: tuple[Manifest, ...],
                        check: bool) -> subprocess.CompletedProcess[str]:
        files = [item for item in manifests if isinstance(item, Path)]
        documents = [item if isinstance(item, str) else yaml.safe_dump(item) for item in manifests if item not in files]
        flags = [part for file in files for part in ("-f", file)]
        if documents:
            flags += ["-f", "-"]
        result = self.lateen("sandbox", *command, *flags, input="\n---\n".join(documents), check=check)
        self.refresh()
        if command[0] == "delete" and result.returncode == 0:
            self.pods()  # A deleted pod's helper would keep its namespace alive.
        return result


def _is_ip(text: str) -> bool:
    try:
        ipaddress.ip_address(text)
    except ValueError:
        return False
    return True


def _family_of(ip: str) -> int:
    return socket.AF_INET6 if ":" in ip else socket.AF_INET
