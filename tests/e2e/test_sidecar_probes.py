"""The status port: the kubelet's probes and Prometheus's scrapes reach an application that takes no plaintext."""

import contextlib
import http.client
import http.server
import json
import select
import socket
import ssl
import subprocess
import sys
import threading

import pytest

from harness import PATIENCE, ROOT, Metrics
from manifests import peer_authentication
from pki import Authority
from sidecar_node import metrics_of
from traffic import assert_refused

HTTP, HTTPS, GRPC, CLOSED, SILENT, STUCK = 8080, 8443, 9000, 9, 8090, 8091


def get(path, port=HTTP, **more):
    return {"httpGet": {"path": path, "port": port, **more}}


# A probe, and the status and the start of the body that the kubelet gets for it.
CASES = {
    "http": (get("/echo?a=b c"), 200, "/echo?a=b%20c"),
    "no-slash": (get("echo"), 200, "/echo"),
    "https": (get("/echo", HTTPS, scheme="HTTPS"), 200, "/echo"),
    "not-https": (get("/echo", scheme="HTTPS"), 500, ""),
    "failing": (get("/status/503"), 503, "sad"),
    "not-modified": (get("/status/304"), 200, ""),
    "hints": (get("/hints/200"), 200, "final"),
    "hints-over-tls": (get("/hints/200", HTTPS, scheme="HTTPS"), 200, "final"),
    "hints-then-failure": (get("/hints/503"), 503, "final"),
    "hints-that-point-nowhere": (get("/hints/302"), 200, "final"),
    "hints-alone": (get("/hints/"), 500, "no HTTP answer"),
    "switching-protocols": (get("/status/101"), 500, "answered 101"),
    "redirect": (get("/to//echo"), 200, "/echo"),
    "relative-redirect": (get("/to/../../echo/./a/?b"), 200, "/echo/a/?b"),
    "redirect-to-failure": (get("/to//status/503"), 503, "sad"),
    "redirect-to-tls": (get(f"/to/https://SELF:{HTTPS}/status/503"), 503, "sad"),
    "redirect-elsewhere": (get("/to/http://example.com/status/503"), 200, ""),
    "nine-redirects": (get("/hops/9"), 200, "/hops/0"),
    "ten-redirects": (get("/hops/10"), 500, "10 redirects"),
    "endless-body": (get("/endless"), 200, "xxxx"),
    "http-closed": (get("/", CLOSED), 500, "the connection failed"),
    "http-silent": (get("/", SILENT), 500, "no answer came in time"),
    "tcp": ({"tcpSocket": {"port": SILENT}}, 200, ""),
    "tcp-closed": ({"tcpSocket": {"port": CLOSED}}, 500, "refused"),
    "grpc": ({"grpc": {"port": GRPC}, "timeoutSeconds": 10}, 200, ""),
    "grpc-named": ({"grpc": {"port": GRPC, "service": "cart"}, "timeoutSeconds": 10}, 200, ""),
    "grpc-sick": ({"grpc": {"port": GRPC, "service": "sick"}, "timeoutSeconds": 10}, 500, "not SERVING"),
    "grpc-unknown": ({"grpc": {"port": GRPC, "service": "other"}, "timeoutSeconds": 10}, 500, "NOT_FOUND"),
    "grpc-closed": ({"grpc": {"port": CLOSED}}, 500, "UNAVAILABLE"),
    "grpc-silent": ({"grpc": {"port": SILENT}}, 500, "DEADLINE_EXCEEDED"),
}


class Application(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    exposition = "# TYPE orders_total counter\norders_total 7\nprocess_open_fds 3\n"

    def do_GET(self):
        _, kind, rest = (self.path + "/").split("/", 2)
        rest = rest[:-1]
        if kind == "status":
            self.reply(int(rest), "" if rest == "304" else "sad")
        elif kind == "hints":
            self.hint(rest)
        elif kind == "to":
            self.reply(302, "", Location=rest.replace("SELF", self.server.host))
        elif kind == "hops" and rest != "0":
            self.reply(307, "", Location=str(int(rest) - 1))
        elif kind == "own-metrics":
            self.reply(200 if self.exposition else 500, self.exposition)
        elif kind == "endless":
            self.reply(200, None, **{"Transfer-Encoding": "chunked"})
            with contextlib.suppress(OSError):
                for _ in range(100000):
                    self.wfile.write(b"400\r\n" + b"x" * 1024 + b"\r\n")
            self.close_connection = True
        else:
            self.reply(200, f"{self.path}\n{self.client_address[0]}\n{self.headers}")

    def hint(self, final_status):
        """Interim responses: one in pieces, and the others in one write with the final one."""
        self.wfile.write(b"HTTP/1.1 102 Processing\r\n")
        early = "HTTP/1.1 100 Continue\r\n\r\nHTTP/1.1 103 Early Hints\r\nLocation: /status/503\r\n\r\n"
        final = f"HTTP/1.1 {final_status} X\r\nContent-Length: 5\r\n\r\nfinal" if final_status else ""
        self.wfile.write(f"\r\n{early}{final}".encode())

    def reply(self, status, body, **headers):
        self.send_response(status)
        for name, value in {**headers, **({} if body is None else {"Content-Length": len(body)})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write((body or "").encode())

    def log_message(self, *_):
        pass


@contextlib.contextmanager
def serving(listener, host):
    server = http.server.ThreadingHTTPServer(("", 0), Application, bind_and_activate=False)
    server.socket.close()
    server.socket, server.host = listener, host
    threading.Thread(target=server.serve_forever, args=[0.02]).start()
    yield
    server.shutdown()


@pytest.fixture(scope="module", params=[socket.AF_INET, socket.AF_INET6], ids=["ipv4", "ipv6"])
def pod(sidecar_node, request, tmp_path_factory):
    probes = {f"/app-health/{name}/readyz": {"timeoutSeconds": 1 if "silent" in name else 10, **case[0]}
              for name, case in CASES.items()}
    probes |= {"/app-lifecycle/app/prestopz": get("/echo"), "/app-lifecycle/stuck/prestopz": get("/", STUCK)}
    (pem := tmp_path_factory.mktemp("tls") / "pem").write_text(Authority().issue("spiffe://a/b").certificate_and_key)
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.load_cert_chain(pem)
    with sidecar_node.scope(), contextlib.ExitStack() as stack:
        sidecar_node.apply(peer_authentication("strict", "STRICT"))
        pod = sidecar_node.new_injected_pod().start()
        pod.probed = pod.ips[request.param]
        pod.host = f"[{pod.probed}]" if ":" in pod.probed else pod.probed
        pod.variables = {"ISTIO_KUBE_APP_PROBERS": json.dumps(probes), "INSTANCE_IP": pod.probed,
                         "ISTIO_PROMETHEUS_ANNOTATIONS": json.dumps({"port": str(HTTP), "path": "/own-metrics"})}
        sidecar_node.start_sidecar(pod)
        stack.enter_context(serving(pod.listen(HTTP, "::"), pod.host))
        stack.enter_context(serving(stack.enter_context(tls.wrap_socket(pod.listen(HTTPS, "::"), True)), pod.host))
        pod.listen(SILENT, "::")
        grpc = pod.spawn(sys.executable, ROOT / "tests/e2e/health_server.py", str(GRPC), stdout=subprocess.PIPE)
        stack.callback(grpc.kill)
        grpc.stdout.readline()
        yield pod


def probe(pod, path, **headers):
    with contextlib.closing(http.client.HTTPConnection(pod.probed, 15020)) as connection:
        connection.sock = pod.node.connect(pod.probed, 15020)
        connection.request("GET", path, headers=headers)
        response = connection.getresponse()
        return response.status, response.read().decode()


def test_the_kubelet_could_not_probe_directly(pod):
    assert_refused(pod.node, pod.probed, HTTP)


@pytest.mark.parametrize("name", CASES)
def test_a_probe_ends_as_the_kubelets_own_would(pod, name):
    _, status, text = CASES[name]
    answer = probe(pod, f"/app-health/{name}/readyz")
    assert answer[0] == status and text in answer[1] and len(answer[1]) <= 10240, answer


def test_headers_are_forwarded_and_the_default_host_gets_its_port_back(pod):
    lines = probe(pod, "/app-lifecycle/app/prestopz", Token="a b")[1].splitlines()
    assert {"Token: a b", f"Host: {pod.host}:{HTTP}"} <= set(lines) and lines[1] in ("::ffff:127.0.0.6", "::6")
    for name in "http", "redirect":
        assert "Host: shop.example.com" in probe(pod, f"/app-health/{name}/readyz", Host="shop.example.com")[1]


def test_no_other_path_is_relayed(pod):
    assert probe(pod, "/app-health/other/readyz")[0] == 400


def test_metrics_are_merged_and_survive_the_applications_failure(pod, monkeypatch):
    merged = Metrics(probe(pod, "/stats/prometheus")[1])
    assert [merged.total(name) for name in ("orders_total", "lateen_build", "process_open_fds")] == [7, 1, 3]
    monkeypatch.setattr(Application, "exposition", "")
    assert Metrics(probe(pod, "/stats/prometheus")[1]).total("lateen_build") == 1
    assert metrics_of(pod).total("lateen_sidecar_relay_failures_total", kind="scrape") == 1


def test_hooks_that_wait_do_not_keep_probes_out(pod):
    with pod.listen(STUCK, "::"):
        callers = [pod.node.connect(pod.probed, 15020) for _ in range(140)]
        for caller in callers:
            caller.sendall(b"GET /app-lifecycle/stuck/prestopz HTTP/1.0\r\n\r\n")
        assert select.select(callers, [], [], PATIENCE)[0][0].recv(12, socket.MSG_PEEK).endswith(b"503")
        assert probe(pod, "/app-health/http/readyz")[0] == 200
    for caller in callers:
        caller.recv(12)


def test_probes_that_wait_are_limited(pod):
    callers = [pod.node.connect(pod.probed, 15020) for _ in range(140)]
    for caller in callers:
        caller.sendall(b"GET /app-health/http-silent/readyz HTTP/1.0\r\n\r\n")
    assert {caller.recv(12)[-3:] for caller in callers} == {b"500", b"503"}
