"""Measures Lateen beside other ways from one pod to another. docs/performance.md gives the method."""

import argparse
import contextlib
import json
import os
import platform
import re
import signal
import subprocess
import sys
from pathlib import Path
from typing import Any, Callable

from harness import BUILD, Sandbox, lateen
from measures import LOADS, start_servers, use_congestion_control
from report import Round, judge, summarize, table, verdict
from subjects import SUBJECTS, Route


def count_up_to(most: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not 1 <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be from 1 to {most}")
        return int(text)

    return count


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--subjects", nargs="+", choices=SUBJECTS, default=list(SUBJECTS), help="what to compare")
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=list(LOADS), help="what to send")
    parser.add_argument("--rounds", type=count_up_to(100), default=5, help="runs of each load on each subject")
    parser.add_argument("--seconds", type=count_up_to(600), default=3, help="length of one run")
    parser.add_argument("--workers", type=count_up_to(64), default=2, help="threads in each proxy")
    parser.add_argument("--congestion", default="reno", help="TCP congestion control in every pod")
    parser.add_argument("--json", type=Path, default=BUILD / "bench.json", help="where to write every figure")
    return parser.parse_args()


def describe_machine() -> dict[str, Any]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(encoding="utf-8"), re.MULTILINE)
    versions = [subprocess.getoutput(command).partition("\n")[0]
                for command in ("haproxy -v", "iperf3 --version", "openssl version")]
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "kernel": platform.release(),
        "load_before": os.getloadavg()[0],
        "versions": [lateen("version").stdout.strip(), *versions],
    }


def run_round(index: int, routes: dict[str, Route], options: argparse.Namespace) -> Round:
    """The subjects take turns at going first, so that a drift of the machine favours none."""
    figures: Round = {subject: {} for subject in routes}
    subjects = list(routes)
    first = index % len(subjects)
    for load in options.loads:
        print(f"round {index + 1} of {options.rounds}: {load}", file=sys.stderr)
        for subject in subjects[first:] + subjects[:first]:
            figures[subject] |= LOADS[load](routes[subject], options.seconds)
    return figures


def main() -> None:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the sandboxes are taken down.
    if "ztunnel" not in SUBJECTS:
        print("ztunnel: skipped, as LATEEN_ZTUNNEL is not set", file=sys.stderr)
    machine = describe_machine()
    routes = {}
    with contextlib.ExitStack() as stack:
        for subject in dict.fromkeys(options.subjects):
            stack.callback((sandbox := Sandbox()).down)
            routes[subject] = SUBJECTS[subject](sandbox, options.workers)
            use_congestion_control(routes[subject], options.congestion)
            start_servers(routes[subject])
        rounds = [run_round(index, routes, options) for index in range(options.rounds)]

    summary = summarize(rounds)
    targets = judge(summary)
    print(table(summary, list(routes)), "", *map(verdict, targets), sep="\n")
    settings = {"seconds": options.seconds, "workers": options.workers, "congestion": options.congestion}
    results = {"machine": machine, "settings": settings, "summary": summary, "targets": targets, "rounds": rounds}
    options.json.write_text(json.dumps(results, indent=2) + "\n", encoding="utf-8")
    print(f"Every figure is in {options.json}", file=sys.stderr)


if __name__ == "__main__":
    main()
