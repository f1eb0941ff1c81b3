"""The things that are compared. Each sets up a way from a pod on one node to a pod on another, in a sandbox of its own.

To add one, write a function of the same shape and list it in set_up_routes.
"""

import contextlib
import functools
import tempfile
from dataclasses import dataclass, field
from pathlib import Path
from typing import Callable

import pki
import streaming
from figures import BASELINE, Settings, istio_program, only_child
from harness import BUILD, Host, Pod, Sandbox, wait_until
from manifests import OUTSIDE, peer_authentication, pod

# A route carries each of these ports of the server's pod.
BULK_PORT, ECHO_PORT = PORTS = 5201, streaming.PORT

CIPHER = "TLS_AES_256_GCM_SHA384"  # Lateen's first choice.
HOP_OFFSET = 10000  # Between two relays, a port is this much higher.


@dataclass
class Route:
    client: Pod
    server: Pod
    host: str  # What the client dials.
    proxies: list[int] = field(default_factory=list)  # The processes whose CPU is charged to the subject.
    restart: Callable[[], list[int]] | None = None  # If its connections outlive that. Returns the new proxies.
    tunnelled: bool = False


def wait_for_listener(host: Host, port: int) -> None:
    wait_until(lambda: host.exec("ss", "-Htln", f"sport = :{port}").stdout, f"a listener on port {port}")


def direct(sandbox: Sandbox, workers: int) -> Route:
    sandbox.up(pod("client", "node1", labels=OUTSIDE), pod("server", "node2", labels=OUTSIDE))
    return Route(sandbox.pod("client"), server := sandbox.pod("server"), server.ip)


def meshed(sandbox: Sandbox, workers: int, proxy: Path | None = None, nodes: int = 2) -> Route:
    sandbox.env["ZTUNNEL_WORKER_THREADS"] = str(workers)
    # Under STRICT, traffic that missed the tunnel would fail, where it might otherwise look fast.
    sandbox.up(pod("client", "node1"), pod("server", f"node{nodes}"), peer_authentication("strict", "STRICT"),
               nodes=nodes, proxy=proxy)

    def proxies() -> list[int]:
        return [sandbox.pid("proxy", f"node{number + 1}") for number in range(nodes)]

    def restart() -> list[int]:
        sandbox.restart("proxy")
        return proxies()

    server = sandbox.pod("server")
    return Route(sandbox.pod("client"), server, server.ip, proxies(), None if proxy else restart, tunnelled=True)


def relayed(sandbox: Sandbox, workers: int) -> Route:
    route = direct(sandbox, workers)
    for port in PORTS:
        local, between = f"127.0.0.1:{port}", f"{route.host}:{port + HOP_OFFSET}"
        for host, own, target in (route.server, between, local), (route.client, local, between):
            parent = host.spawn(BUILD / "bench/lateen-relay", own, target, workers).pid
            wait_for_listener(host, int(own.partition(":")[2]))
            route.proxies.append(only_child(parent))
    route.host = "127.0.0.1"
    return route


def haproxy_with(buffer_size: int) -> Callable[[Sandbox, int], Route]:
    """One HAProxy in each pod, so that bytes make the same hops as with Lateen: loopback, the nodes, loopback."""
    def set_up(sandbox: Sandbox, workers: int) -> Route:
        route = direct(sandbox, workers)
        authority = pki.Authority()
        common = HAPROXY_COMMON.format(workers=workers, buffer_size=buffer_size, cipher=CIPHER)
        for host, section, offset in (route.server, HAPROXY_SERVER, HOP_OFFSET), (route.client, HAPROXY_CLIENT, 0):
            configuration = common + "".join(
                section.format(port=port, tls_port=port + HOP_OFFSET, server=route.host) for port in PORTS)
            route.proxies.append(start_haproxy(host, configuration, authority.issue(host.identity), PORTS[-1] + offset))
        route.host = "127.0.0.1"
        return route

    return set_up


HAPROXY_COMMON = """
global
    nbthread {workers}
    maxconn 256
    tune.bufsize {buffer_size}
    ssl-default-bind-options ssl-min-ver TLSv1.3
    ssl-default-server-options ssl-min-ver TLSv1.3
    ssl-default-bind-ciphersuites {cipher}
    ssl-default-server-ciphersuites {cipher}
defaults
    mode tcp
    timeout connect 10s
    timeout client 1m
    timeout server 1m
"""
HAPROXY_CLIENT = """
listen port-{port}
    bind 127.0.0.1:{port}
    server peer {server}:{tls_port} ssl crt own.pem ca-file root.pem verify required
"""
HAPROXY_SERVER = """
listen port-{port}
    bind {server}:{tls_port} ssl crt own.pem ca-file root.pem verify required
    server application 127.0.0.1:{port}
"""


def start_haproxy(host: Host, configuration: str, credentials: pki.Credentials, port: int) -> int:
    """Returns its process id, once it listens on `port`."""
    files = {"haproxy.cfg": configuration, "own.pem": credentials.certificate_and_key, "root.pem": credentials.roots}
    with tempfile.TemporaryDirectory() as directory:
        for name, text in files.items():
            Path(directory, name).write_text(text, encoding="utf-8")
        parent = host.spawn("haproxy", "-db", "-C", directory, "-f", "haproxy.cfg").pid
        wait_for_listener(host, port)
    return only_child(parent)


def set_up_routes(stack: contextlib.ExitStack, settings: Settings) -> dict[str, Route]:
    """They last as long as `stack`."""
    subjects: dict[str, Callable[[Sandbox, int], Route]] = {
        BASELINE: direct,
        "relay": relayed,
        "haproxy": haproxy_with(256 * 1024),
        "haproxy-16k": haproxy_with(16 * 1024),  # Its default.
    }
    ztunnel = istio_program("ztunnel")
    for name, build in settings.contenders(ztunnel):
        subjects[name] = functools.partial(meshed, proxy=None if build else ztunnel)
    routes = {}
    for name in filter(settings.wants, subjects):
        stack.callback((sandbox := Sandbox(settings.builds.get(name, BUILD))).down)
        routes[name] = subjects[name](sandbox, settings.workers)
    return routes
