"""Sends the loads of measures.py along the routes of subjects.py, all of which stay up for the whole run."""

import contextlib

from figures import Figure, Round, Settings, Target, in_turn, progress
from measures import BULK_STREAMS, CONNECTIONS, LOADS, RESTARTS, STREAMS, start_servers, set_up_tcp
from subjects import set_up_routes

FIGURES = {
    "bulk_proxy_cpu": Figure("Proxy CPU per GB, one stream", "s", Target(0.7, 0.5), Target(0.65, rival="haproxy"),
                             Target(0.65, rival="haproxy-16k")),
    "bulk_machine_cpu": Figure("Machine CPU per GB", "s"),
    "bulk_rate": Figure("Throughput, one stream", "GB/s"),
    "streams_proxy_cpu": Figure(f"Proxy CPU per GB, {BULK_STREAMS} streams", "s", Target(0.7, 0.5)),
    "streams_rate": Figure(f"Throughput, {BULK_STREAMS} streams", "GB/s"),
    "request_proxy_cpu": Figure(f"Proxy CPU per request, {CONNECTIONS} connections", "us", Target(0.55, 0.33),
                                Target(0.45, rival="haproxy"), Target(0.45, rival="haproxy-16k")),
    "request_machine_cpu": Figure("Machine CPU per request", "us"),
    "request_rate": Figure("Requests", "1000/s"),
    "round_trip_median": Figure("Round trip, one connection, median", "us"),
    "round_trip_p99": Figure("Round trip, p99", "us"),
    "added_round_trip_median": Figure("Added round trip, median", "us", Target(0.9), less_direct="round_trip_median"),
    "added_round_trip_p99": Figure("Added round trip, p99", "us", Target(0.9), less_direct="round_trip_p99"),
    "connection_proxy_cpu": Figure("Proxy CPU per new connection on a warm tunnel", "us", Target(0.9, 0.6)),
    "calm_pause": Figure(f"Longest wait for an echo, {STREAMS} connections", "ms"),
    "restart_pause": Figure(f"The same through {RESTARTS} restarts of each proxy", "ms", Target(100, rival=None)),
    "restart_open": Figure("Longest wait of a new connection meanwhile", "ms"),
    "busy_restart_pause": Figure("Longest wait for an echo through restarts, at the faster pace", "ms"),
    "busy_restart_open": Figure("Longest wait of a new connection, at the faster pace", "ms"),
}


def run(settings: Settings) -> list[Round]:
    with contextlib.ExitStack() as stack:
        routes = set_up_routes(stack, settings)
        for route in routes.values():
            set_up_tcp(route, settings.congestion)
            start_servers(route)
        rounds: list[Round] = [{subject: {} for subject in routes} for _ in range(settings.rounds(5))]
        for index, figures in enumerate(rounds):
            for load in settings.only_loads or LOADS:
                progress(f"round {index + 1} of {len(rounds)}: {load}")
                for subject in in_turn(list(routes), index):
                    figures[subject] |= LOADS[load](routes[subject], settings.seconds)
    return rounds
