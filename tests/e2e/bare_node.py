"""One node with the real agent and plugin and nothing else: the test plays the API server, the runtime and the proxy.

The node and its pods are network namespaces in a user namespace of their own, joined by routed veth pairs.
"""

import contextlib
import fcntl
import itertools
import json
import os
import queue
import shutil
import socket
import subprocess
import threading
import types
import uuid
from pathlib import Path

from harness import LATEEN, LATEEN_CNI, PATIENCE, Host, Metrics, wait_until
from traffic import abort, accept, background, port_of
import manifests

REDIRECTION = "ambient.istio.io/redirection"
PROXY_MARK = 0x539
PROBE_SOURCES = {socket.AF_INET: "169.254.7.127", socket.AF_INET6: "fd16:9254:7127:1337:ffff:ffff:ffff:ffff"}


def environment(**more):
    return os.environ | {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"} | more


def call_plugin(command, config, plugin=LATEEN_CNI, **variables):
    """Returns the exit status, and what the plugin printed as JSON or None."""
    defaults = {"CNI_COMMAND": command, "CNI_CONTAINERID": "c1", "CNI_IFNAME": "eth0", "CNI_PATH": "/opt/cni/bin"}
    text = config if isinstance(config, str) else json.dumps(config)
    done = subprocess.run([plugin], env=environment(**defaults | variables), input=text, text=True,
                          stdout=subprocess.PIPE)
    return done.returncode, json.loads(done.stdout or "null")


class Store:
    """Writes the files that src/kube/directory/files.h describes."""

    def __init__(self, root):
        self.root = root
        (root / "changes").mkdir(parents=True)

    def get(self, manifest):
        return json.loads(self._path(manifest).read_text())

    def put(self, manifest, unseen=False):
        """With `unseen`, reads get the object but watches do not hear of it, as when they lag."""
        manifest["metadata"].setdefault("uid", str(uuid.uuid4()))
        with self.locked():
            self._commit(manifest, unseen=unseen)

    def change(self, manifest, edit, unseen=False):
        with self.locked():
            current = self.get(manifest)
            edit(current)
            self._commit(current, unseen=unseen)

    def delete(self, manifest):
        with self.locked():
            self._commit(manifest, deleted=True)

    @contextlib.contextmanager
    def locked(self):
        with open(self.root / "lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield
            fcntl.flock(lock, fcntl.LOCK_UN)

    def _path(self, manifest):
        metadata = manifest["metadata"]
        return self.root / f"{manifest['kind'].lower()}s" / metadata.get("namespace", "") / metadata["name"]

    def _write(self, path, value):
        path.parent.mkdir(parents=True, exist_ok=True)
        (self.root / "incoming").write_text(json.dumps(value))
        (self.root / "incoming").rename(path)

    def _commit(self, manifest, deleted=False, unseen=False):
        head = self.root / "revision"
        revision = 1 + (int(head.read_text()) if head.exists() else 0)
        manifest["metadata"]["resourceVersion"] = str(revision)
        if unseen:
            return self._write(self._path(manifest), manifest)
        self._write(self.root / "changes" / str(revision), [{"object": manifest, "deleted": deleted}])
        if deleted:
            self._path(manifest).unlink()
        else:
            self._write(self._path(manifest), manifest)
        self._write(head, revision)


class Network(Host):
    """A network namespace, which a process holds until `destroy`."""

    def __init__(self, *command):
        self._holder = subprocess.Popen([*command, "sh", "-c", "echo; exec cat"], stdin=subprocess.PIPE,
                                        stdout=subprocess.PIPE)
        assert self._holder.stdout.readline(), "cannot make a network namespace"
        self.pid = self._holder.pid
        self.path = f"/proc/{self.pid}/ns/net"
        self.inode = os.stat(self.path).st_ino
        self.prefix = ["nsenter", f"--target={self.pid}", "--user", "--net", "--preserve-credentials"]
        super().__init__(types.SimpleNamespace(env=None))

    def exec(self, *argv, check=True, **options):
        done = subprocess.run([*self.prefix, *argv], env=environment(), capture_output=True, text=True, **options)
        assert done.returncode == 0 or not check, done.stderr
        return done

    def _running(self, *argv, **options):
        """Only the socket maker is started this way, and it ends with its input."""
        return subprocess.Popen([*self.prefix, *argv], **options)

    def close(self):
        if self._channel:
            self._channel.close()
        super().close()

    def ip_batch(self, *lines):
        self.exec("ip", "-batch", "-", input="\n".join(lines) + "\n")

    def rules(self):
        return self.exec("nft", "list", "ruleset").stdout

    def destroy(self):
        self.close()
        self._holder.communicate()


class Pod(Network):
    def __init__(self, node, manifest, number):
        super().__init__(*node.prefix, "unshare", "--net")
        self.node, self.manifest, self.container = node, manifest, f"container{number}"
        self.uid = manifest["metadata"]["uid"]
        self.ips = {socket.AF_INET: f"10.77.{number}.2", socket.AF_INET6: f"fd77:{number}::2"}
        self.ip = self.ips[socket.AF_INET]
        self.gateway = f"10.77.{number}.1"  # The node's address on its link.
        no_dad = "echo 0 > /proc/sys/net/ipv6/conf/default/accept_dad"
        for side in node, self:
            side.exec("sh", "-c", no_dad)
        link = f"veth{number}"
        node.ip_batch(f"link add {link} up type veth peer name eth0 netns {self.pid}",
                      f"address add {self.gateway}/24 dev {link}", f"address add fd77:{number}::1/64 dev {link}")
        self.ip_batch("link set lo up", "link set eth0 up", f"address add {self.ip}/24 dev eth0",
                      f"address add fd77:{number}::2/64 dev eth0", f"route add default via {self.gateway}",
                      f"route add default via fd77:{number}::1")

    def cni(self, command, uid=None, **variables):
        metadata = self.manifest["metadata"]
        config = {"cniVersion": "1.0.0", "name": "test", "cni_agent_run_dir": str(self.node.run_dir),
                  "prevResult": {"ips": [{"address": f"{ip}/24"} for ip in self.ips.values()]}}
        args = "K8S_POD_NAMESPACE={namespace};K8S_POD_NAME={name};K8S_POD_UID=".format(**metadata) + (uid or self.uid)
        defaults = {"CNI_ARGS": args, "CNI_NETNS": self.path, "CNI_CONTAINERID": self.container}
        return call_plugin(command, config, self.node.plugin, **defaults | variables)

    def show_process(self, network=None, started=100):
        """Puts a process of this pod in the /proc of `Node.host_flags`, as cgroup v2 and systemd would have it."""
        metadata = self.manifest["metadata"]
        uid = metadata["annotations"].get("kubernetes.io/config.mirror", self.uid).replace("-", "_")
        process = self.node.show_process(network or self)
        (process / "cgroup").write_text(f"0::/kubepods.slice/kubepods-pod{uid}.slice/crio-{self.container}.scope\n")
        (process / "stat").write_text(f"7 (a) b) S {'0 ' * 18}{started} 0 0\n")
        return self

    def start_without_plugin(self):
        return self.show_process().publish()

    def publish(self):
        self.set_status(phase="Running", podIP=self.ip, podIPs=[{"ip": ip} for ip in self.ips.values()])
        return self

    def start(self):
        """As a kubelet does: the addresses are published once ADD has succeeded."""
        status, output = self.cni("ADD")
        assert status == 0, output
        return self.publish()

    def refusal(self, **options):
        """The message of an ADD that must fail."""
        status, output = self.cni("ADD", **options)
        assert status == 1, output
        return output["msg"]

    def set_status(self, **status):
        self.node.store.change(self.manifest, lambda pod: pod.update(status=status))

    def set_mode(self, mode, unseen=False):
        label = {"istio.io/dataplane-mode": mode}
        self.node.store.change(self.manifest, lambda pod: pod["metadata"]["labels"].update(label), unseen)

    def annotation(self):
        return self.node.store.get(self.manifest)["metadata"].get("annotations", {}).get(REDIRECTION)

    def await_annotation(self, value):
        wait_until(lambda: self.annotation() == value, f"the annotation to be {value}")

    def proxy_socket(self, family=socket.AF_INET, kind=socket.SOCK_STREAM):
        sock = self.open_socket(family, kind)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_MARK, PROXY_MARK)
        return sock

    def proxy_listener(self, port):
        sock = self.proxy_socket(socket.AF_INET6)
        sock.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        sock.bind(("::", port))
        sock.listen()
        return sock

    def deliver_from(self, ip):
        """Both ends of a connection that the proxy makes to the application in a client's name."""
        with self.listen(ip=self.ip) as application:
            delivery = self.proxy_socket()
            delivery.setsockopt(socket.SOL_IP, socket.IP_TRANSPARENT, 1)
            delivery.bind((ip, 0))
            delivery.connect(application.getsockname())
            return delivery, accept(application)


def is_captured(pod):
    """Whether a connection from the pod reaches the proxy's port rather than its destination."""
    with pod.proxy_listener(15001) as captured, pod.node.listen(ip="::") as direct:
        with pod.connect(pod.gateway, port_of(direct)) as client, accept(captured, direct) as end:
            abort(client)
            return port_of(end) == 15001


@contextlib.contextmanager
def never_bypassed(pod):
    """The pod keeps connecting to a port that is closed, unless the connection is captured."""
    def connect():
        while not ended.wait(0.002):
            with pod.connect(pod.gateway, 9) as client, accept(captured):
                abort(client)

    ended = threading.Event()
    with pod.proxy_listener(15001) as captured:
        connecting = background(connect)
        try:
            yield
        finally:
            ended.set()
        connecting.result()


def await_no_trace(pod):
    wait_until(lambda: pod.inode not in pod.node.namespaces_held(), "the agent to let go of the pod")
    assert pod.rules() == ""
    for version in "-4", "-6":
        assert "fwmark" not in pod.exec("ip", version, "rule").stdout
        assert "table 100" not in pod.exec("ip", version, "route", "show", "table", "all").stdout
    wait_until(lambda: pod.ip not in pod.node.rules(), "the pod to leave the node's rules")


def fields(message):
    """The fields of a protobuf message that has only short strings and messages."""
    found = {}
    while message:
        key, length = message[:2]
        assert key & 7 == 2 and length < 128
        found[key >> 3], message = message[2:2 + length], message[2 + length:]
    return found


class Proxy:
    """A ZDS client that acknowledges everything but the adds that `refusals` has texts for."""

    def __init__(self, path):
        self.pods = {}  # By UID: the namespace, name and account, and the inode of the network namespace.
        self.snapshot = []
        self.refusals = []
        self._synced = queue.SimpleQueue()
        self._socket = socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET)
        self._socket.settimeout(None)
        self._socket.connect(str(path))
        self._socket.send(b"\x08\x01")
        self._serving = background(self._serve)
        self._synced.get(timeout=PATIENCE)

    def close(self):
        with self._socket, contextlib.suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)
            self._serving.result(PATIENCE)

    def _serve(self):
        seen = []
        while (packet := socket.recv_fds(self._socket, 1024, 1))[0]:
            (kind, body), = fields(packet[0]).items()
            name, body, error = {1: "add", 2: "del", 3: "sent", 5: "keep"}[kind], fields(body), b""
            if name == "add":
                with open(packet[1][0]) as netns:
                    inode = os.fstat(netns.fileno()).st_ino
                info = fields(body[2])
                if self.refusals:
                    error = b"\x0a" + bytes([len(self.refusals[0])]) + self.refusals.pop(0).encode()
                else:
                    self.pods[body[1].decode()] = (info[2].decode(), info[1].decode(), info[3].decode(), inode)
            elif name == "del":
                self.pods.pop(body[2].decode(), None)
            self._socket.send(b"\x0a" + bytes([len(error)]) + error)
            if name == "sent":
                self.snapshot = sorted(seen)
                self._synced.put(None)
            elif name != "del":
                seen.append((name, body[1].decode()))


class Node(Network):
    def __init__(self, directory, many_users=False):
        """Only root can have more than one user in it."""
        super().__init__("unshare", "--user", "--net", *([] if many_users else ["--map-root-user"]))
        for name in ("uid_map", "gid_map") if many_users else ():
            Path(f"/proc/{self.pid}/{name}").write_text("0 0 65536")
        self.ip_batch("link set lo up")
        self.exec("sh", "-c", "cd /proc/sys/net; echo 1 > ipv4/ip_forward; echo 1 > ipv6/conf/all/forwarding")
        self.store = Store(directory / "store")
        self.run_dir = directory / "run"
        self.zds_socket = directory / "zds"
        self.bin_dir, self.conf_dir = directory / "bin", directory / "net.d"
        self.plugin = LATEEN_CNI  # What pods' starts run.
        self.host_root = directory / "host"
        self.agent = None
        self._numbers = itertools.count(1)
        self._owned = contextlib.ExitStack()
        self.namespaces = {name: manifests.namespace(name, meshed=name == "default") for name in ("default", "plain")}
        for namespace in self.namespaces.values():
            self.store.put(namespace)

    def agent_arguments(self):
        return ["agent", "--store", self.store.root, "--node", "node1", "--run-dir", self.run_dir,
                "--zds-socket", self.zds_socket]

    def start_agent(self, *flags, ready=True, **variables):
        def answers():
            assert self.agent.poll() is None, "the agent has exited"
            with contextlib.suppress(ConnectionRefusedError):
                return self.http(8000, "/readyz" if ready else "/healthz")[0] == 200

        self.agent = subprocess.Popen([*self.prefix, LATEEN, *self.agent_arguments(), *flags],
                                      env=environment(**variables))
        wait_until(answers, "the agent to be ready")

    def install_flags(self):
        for directory in self.bin_dir, self.conf_dir:
            directory.mkdir(exist_ok=True)
        return ["--install", "--plugin", LATEEN_CNI, "--cni-bin-dir", self.bin_dir, "--cni-conf-dir", self.conf_dir]

    def copy_plugin(self):
        self.bin_dir.mkdir(exist_ok=True)
        return shutil.copy(LATEEN_CNI, self.bin_dir)

    def host_flags(self):
        """The agent sees a /proc that has only PID 1 and what `show_process` adds."""
        self.show_process(self, pid=1)
        return ["--host-root", self.host_root]

    def show_process(self, network, pid=None):
        process = self.host_root / "proc" / str(pid or network.pid)
        if not process.exists():
            process.mkdir(parents=True)
            (process / "ns").symlink_to(f"/proc/{network.pid}/ns")
        return process

    def run_on_node(self, *argv, pods=()):
        """With a /proc that has a process in each of `pods`, and nothing else of this machine."""
        script = "".join(f"exec 3<{pod.path}; nsenter --net=/dev/fd/3 setsid -f sleep 60; " for pod in pods)
        return self.exec("unshare", "--pid", "--fork", "--mount", "sh", "-ec",
                         script + 'mount -t proc proc /proc; exec "$@"', "sh", *argv, check=False)

    def events(self, reason):
        found = (json.loads(path.read_text()) for path in self.store.root.glob("events/*/*"))
        return [event for event in found if event["reason"] == reason]

    def await_exit(self):
        agent, self.agent = self.agent, None
        return agent.wait(2 * PATIENCE)

    def readiness(self):
        return self.http(8000, "/readyz")[1].strip()

    def stop_agent(self):
        self.agent.terminate()
        assert self.await_exit() == 0

    def kill_agent(self):
        agent, self.agent = self.agent, None
        agent.kill()
        agent.wait()

    def connect_proxy(self):
        proxy = Proxy(self.zds_socket)
        self._owned.callback(proxy.close)
        return proxy

    def new_pod(self, name, annotations=None, unseen=False, node="node1", spec=None, **options):
        """An object and a network, for which the plugin has not been called."""
        manifest = manifests.pod(name, node=node, **options)
        manifest["metadata"]["annotations"] = annotations or {}
        manifest["spec"].update(spec or {})
        self.store.put(manifest, unseen)
        return self.new_network(manifest)

    def new_network(self, manifest):
        pod = Pod(self, manifest, next(self._numbers))
        self._owned.callback(pod.destroy)
        return pod

    def metrics(self):
        return Metrics(self.http(15014, "/metrics")[1])

    def namespaces_held(self):
        """The inodes of the network namespaces that the agent has open, but for the node's."""
        held = set()
        for fd in os.scandir(f"/proc/{self.agent.pid}/fd"):
            with contextlib.suppress(FileNotFoundError):
                if os.readlink(fd).startswith("net:"):
                    held.add(os.stat(fd).st_ino)
        return held - {self.inode}

    def destroy(self):
        with self._owned:
            self._owned.callback(super().destroy)
            if self.agent:
                self.stop_agent()
