"""A place to run a chart's container without a kubelet: namespaces that end with all that runs in them."""

import contextlib
import re
import subprocess
import tempfile
import uuid
from pathlib import Path
from typing import Any, Iterator

from figures import only_child
from harness import wait_until
from scale.api_server import HOST, PORT, SUBNET, ApiServer
from scale.charts import Container
from scale.population import SYSTEM

PATH = "/usr/sbin:/usr/bin:/sbin:/bin"
ADDRESS = f"{SUBNET}.200"
ACCOUNT_DIRECTORY = "/run/secrets/kubernetes.io/serviceaccount"
START_PATIENCE = 300
REST_SECONDS = 3  # Before memory is read.
ASK = "exec 3<>/dev/tcp/127.0.0.1/$0 && printf 'GET %s HTTP/1.0\r\n\r\n' $1 >&3 && head -n 1 <&3"


def memory_mib(pid: int, field: str = "VmRSS") -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path(f"/proc/{pid}/status").read_text(encoding="ascii"))[0]) / 1024


class Machine:
    def __init__(self, stack: contextlib.ExitStack, init: int):
        self._stack, self._init = stack, init
        self._enter = ["nsenter", f"--target={init}", "--mount", "--pid", "--net"]
        self.enter_network = ["nsenter", f"--target={init}", "--net"]

    def path(self, path: str) -> Path:
        """Say /run: /var/run is a link that would lead out of the machine."""
        return Path(f"/proc/{self._init}/root{path}")

    def write(self, path: str, text: str) -> None:
        self.path(path).parent.mkdir(parents=True, exist_ok=True)
        self.path(path).write_text(text, encoding="utf-8")

    def run(self, *argv: str, text: str = "", check: bool = True, **env: str) -> str:
        done = subprocess.run([*self._enter, *argv], input=text, capture_output=True, text=True,
                              env={"PATH": PATH, **env})
        if check and done.returncode != 0:
            raise RuntimeError(f"{' '.join(argv)}: {done.stdout}{done.stderr}")
        return done.stdout

    def answers(self, port: int, path: str) -> bool:
        return " 200 " in self.run("bash", "-c", ASK, str(port), path, check=False)

    def start(self, *argv: Any, ready: tuple[int, str], **env: str) -> int:
        """Returns its process id, once that port and path answer 200."""
        log = self._stack.enter_context(tempfile.TemporaryFile())
        parent = subprocess.Popen([*self._enter, *map(str, argv)], stdin=subprocess.DEVNULL, stdout=log, stderr=log,
                                  env={"PATH": PATH, **env})
        self._stack.callback(parent.wait)

        def is_ready() -> bool:
            if parent.poll() is not None:
                log.seek(0)
                raise RuntimeError(f"{argv[0]} has ended:\n{log.read().decode(errors='replace')[-3000:]}")
            return self.answers(*ready)

        wait_until(is_ready, f"{argv[0]} to be ready", START_PATIENCE)
        return only_child(parent.pid)

    def join(self, api: ApiServer) -> None:
        """Its only link leads to the API server."""
        link = f"b{uuid.uuid4().hex[:8]}"
        api.lab("run", "ip", "link", "add", link, "up", "master", "br0", "type", "veth", "peer", "name", "eth0",
                "address", "02:00:00:00:02:00", "netns", str(self._init))
        self.run("ip", "-batch", "-", text=f"link set eth0 up\naddress add {ADDRESS}/24 dev eth0\n")

    def start_container(self, api: ApiServer, program: Path, container: Container, *flags: str, **env: str) -> int:
        """The latest container has the machine's one service account."""
        files = {"token": api.token(SYSTEM, container.account), "namespace": SYSTEM,
                 "ca.crt": (api.pki / "ca.crt").read_text(encoding="ascii")}
        for name, text in files.items():
            self.write(f"{ACCOUNT_DIRECTORY}/{name}", text)
        env = {"KUBERNETES_SERVICE_HOST": HOST, "KUBERNETES_SERVICE_PORT": str(PORT), **container.env, **env}
        return self.start(program, *container.args, *flags, ready=container.readiness, **env)


@contextlib.contextmanager
def machine(*writable: Path) -> Iterator[Machine]:
    with contextlib.ExitStack() as stack:
        root = stack.enter_context(tempfile.TemporaryDirectory())
        with subprocess.Popen(["unshare", "--mount", "--pid", "--net", "--fork", "--kill-child",
                               Path(__file__).with_suffix(""), root, *writable], stdin=subprocess.PIPE,
                              stdout=subprocess.PIPE, env={"PATH": PATH}) as holder:
            if not holder.stdout or not holder.stdout.readline():
                raise RuntimeError("cannot make namespaces; this experiment needs root")
            yield Machine(stack, only_child(holder.pid))
