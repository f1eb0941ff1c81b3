"""The loads that need many tunnels, and so a mesh of their own."""

import contextlib

from figures import Experiment, Figure, Figures, Round, Settings, Target, in_turn, istio_program, progress
from harness import BUILD, Sandbox, wait_until
from manifests import pod
from measures import CpuMeter, ask, set_up_tcp, visiting
from streaming import start_echo
from subjects import Route, meshed

PAIRS = 64
TUNNELS = 300


def meshes(stack: contextlib.ExitStack, settings: Settings, **variables: str) -> dict[str, tuple[Sandbox, Route]]:
    ztunnel = istio_program("ztunnel")
    made = {}
    for name, build in settings.contenders(ztunnel):
        stack.callback((sandbox := Sandbox(build or BUILD)).down)
        sandbox.env |= variables
        made[name] = sandbox, meshed(sandbox, settings.workers, None if build else ztunnel)
    return made


def add_pairs(sandbox: Sandbox, first: Route, settings: Settings) -> list[Route]:
    numbers = range(1, settings.scaled(PAIRS))
    if numbers:
        sandbox.apply(*(pod(f"{end}{number}", node, account=f"{end}{number}") for number in numbers
                        for end, node in (("client", "node1"), ("server", "node2"))))
    routes = [first] + [Route(sandbox.pod(f"client{number}"), server := sandbox.pod(f"server{number}"), server.ip,
                              first.proxies) for number in numbers]
    for route in routes:
        set_up_tcp(route, settings.congestion)
        start_echo(route.server)
    return routes


def ask_in_pairs(routes: list[Route], seconds: int) -> Figures:
    reports, meter = ask(routes, 1, seconds)
    return meter.per("pair_request", sum(report["requests"] for report in reports) / 1e6)


def run_pairs(settings: Settings) -> list[Round]:
    with contextlib.ExitStack() as stack:
        routes = {name: add_pairs(*mesh, settings) for name, mesh in meshes(stack, settings).items()}
        progress("pod pairs")
        rounds = [{name: ask_in_pairs(routes[name], settings.seconds) for name in in_turn(list(routes), index)}
                  for index in range(settings.rounds(5))]
    return rounds


def count_tunnels(route: Route) -> int:
    return len(route.server.exec("ss", "-Htn", "state", "established", "sport = :15008").stdout.splitlines())


def open_tunnels(route: Route, count: int) -> Figures:
    wait_until(lambda: count_tunnels(route) == 0, "the last round's tunnels to close")
    with visiting(route, count, "keep") as visit:
        meter = CpuMeter(route)
        visit()
        figures = meter.per("tunnel", count / 1e6)
        if (opened := count_tunnels(route)) != count:
            raise RuntimeError(f"{count} connections took {opened} tunnels")
    return figures


def run_new_tunnels(settings: Settings) -> list[Round]:
    with contextlib.ExitStack() as stack:
        made = meshes(stack, settings, POOL_MAX_STREAMS_PER_CONNECTION="1", POOL_UNUSED_RELEASE_TIMEOUT="1s")
        routes = {name: route for name, (_, route) in made.items()}
        for route in routes.values():
            set_up_tcp(route, settings.congestion)
            start_echo(route.server)
            open_tunnels(route, 1)  # The certificates have come by its end.
        progress("new tunnels")
        rounds = [{name: open_tunnels(routes[name], settings.scaled(TUNNELS)) for name in in_turn(list(routes), index)}
                  for index in range(settings.rounds(5))]
    return rounds


POD_PAIRS = Experiment({
    "pair_request_proxy_cpu": Figure(f"Proxy CPU per request, {PAIRS} pod pairs", "us", Target(0.85, 0.6)),
}, run_pairs)

NEW_TUNNELS = Experiment({
    "tunnel_proxy_cpu": Figure("Proxy CPU per new tunnel", "us", Target(1.5, 1.0)),
}, run_new_tunnels)
