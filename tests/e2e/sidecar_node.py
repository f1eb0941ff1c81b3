"""A bare node with the real control plane and agent, whose pods have real sidecars. The test plays the kubelet."""

import contextlib
import itertools
import json
import subprocess

import manifests
from bare_node import Node, environment
from harness import LATEEN, PATIENCE, Metrics, lateen, wait_until

PROXY_ID = 1337
STATUS = "sidecar.istio.io/status"
TRAFFIC = "traffic.sidecar.istio.io/"
MODE = "sidecar.istio.io/interceptionMode"


def injected_spec(variables=None, **proxy):
    """As much of an injected pod as the node reads."""
    env = [{"name": name, "value": value} for name, value in (variables or {}).items()]
    return {"initContainers": [{"name": "istio-validation", "image": "lateen"},
                               {"name": "istio-proxy", "image": "lateen", "args": ["proxy", "sidecar"], "env": env,
                                **proxy}]}


def spawn_as(pod, *args, uid=PROXY_ID, gid=PROXY_ID, program=LATEEN, variables=None, **options):
    """Through a descriptor, since that user may not be able to reach the file."""
    with open(program) as file:
        argv = [*pod.prefix, "setpriv", f"--reuid={uid}", f"--regid={gid}", "--clear-groups",
                f"/proc/self/fd/{file.fileno()}", *args]
        # That user cannot write reports where the others do, so they go to stderr and show in the exit code.
        env = environment(ASAN_OPTIONS="", UBSAN_OPTIONS="abort_on_error=1", TSAN_OPTIONS="", **variables or {})
        return subprocess.Popen(argv, pass_fds=[file.fileno()], cwd="/", env=env, **options)


def run_as(pod, *args, **options):
    with spawn_as(pod, *args, stderr=subprocess.PIPE, text=True, **options) as process:
        return process.communicate()[1], process.returncode


def answer_of(pod, port, path):
    with contextlib.suppress(ConnectionError):
        return pod.http(port, path)


class SidecarNode(Node):
    def __init__(self, directory, build=LATEEN.parent):
        super().__init__(directory, many_users=True)
        self.program = build / "lateen"
        self._names = itertools.count()
        self._scope = self._owned
        self.control = None

    def start(self):
        self.control = subprocess.Popen([*self.prefix, self.program, "control", "--store", self.store.root,
                                         "--monitoring-address=127.0.0.1:15114", "--webhook-address="])
        self.store.put(manifests.namespace("istio-system", meshed=False))
        self.start_agent()
        wait_until(lambda: answer_of(self, 15114, "/ready") == (200, "ready\n"), "the control plane")
        published = self.store.root / "configmaps/default/istio-ca-root-cert"
        wait_until(published.exists, "the root certificate")
        self.roots = json.loads(published.read_text())["data"]["root-cert.pem"]
        return self

    def close(self):
        if control := vars(self).pop("control", None):
            control.terminate()
            self.destroy()
            assert control.wait(PATIENCE) == 0
        super().close()

    @contextlib.contextmanager
    def scope(self):
        with contextlib.ExitStack() as self._scope:
            yield
            self.release()

    def apply(self, *objects):
        for item in objects:
            self.store.put(item)
            self._scope.callback(self.store.delete, item)

    def new_injected_pod(self, annotations=None, variables=None, name=None, account="default", **proxy):
        """The plugin has not been called, and nothing runs."""
        pod = self.new_pod(name or f"pod{next(self._names)}", {STATUS: "{}", **(annotations or {})}, account=account,
                           labels={"networking.istio.io/tunnel": "http"}, spec=injected_spec(variables, **proxy))
        pod.name, pod.variables = pod.manifest["metadata"]["name"], variables or {}
        self._scope.callback(self.store.delete, pod.manifest)
        self._scope.callback(pod.release)
        return pod

    def start_sidecar(self, pod, ready=True, program=None, **options):
        account = pod.manifest["spec"]["serviceAccountName"]
        if not (self.store.root / "serviceaccounts/default" / account).exists():
            self.store.put({"apiVersion": "v1", "kind": "ServiceAccount",
                            "metadata": {"namespace": "default", "name": account}})
        token = lateen(self.store.root, "token", "default", pod.name, "istio-ca", program=LATEEN.parent / "store-tool")
        control = f"{pod.gateway}:15012"
        variables = {"POD_NAMESPACE": "default", "POD_NAME": pod.name, "SERVICE_ACCOUNT": account,
                     "NODE_NAME": "node1", "INSTANCE_IP": pod.ip, "AUTH_TOKEN": token.stdout,
                     **{f"{part}_ADDRESS": control for part in ("XDS", "CA")},
                     **{f"{part}_ROOT_CA": self.roots for part in ("XDS", "CA")},
                     **{f"ALT_{part}_HOSTNAME": "istiod.istio-system.svc" for part in ("XDS", "CA")}, **pod.variables}
        pod.sidecar = spawn_as(pod, "proxy", "sidecar", variables=variables, program=program or self.program, **options)
        self._scope.callback(self._stop_sidecar, pod)
        wait_until(lambda: (answer := answer_of(pod, 15021, "/healthz/ready")) and (answer[0] == 200 or not ready),
                   f"the sidecar of {pod.name}")
        return pod

    def running_pod(self, *args, **options):
        return self.start_sidecar(self.new_injected_pod(*args, **options).start())

    def await_knowledge(self, pod, *texts):
        wait_until(lambda: all(text in pod.http(15000, "/config_dump")[1] for text in texts), f"{texts} to arrive")

    def _stop_sidecar(self, pod):
        pod.release()
        if pod.sidecar.poll() is None:
            pod.http(15000, "/quitquitquit", "POST")
        assert pod.sidecar.wait(PATIENCE) == 0
        pod.release()


def metrics_of(pod, path="/metrics"):
    return Metrics(pod.http(15020, path)[1])
