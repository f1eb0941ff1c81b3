"""Measures Lateen beside Istio and other rivals. docs/benchmarks.md gives the method."""

import argparse
import json
import os
import platform
import re
import signal
import subprocess
from pathlib import Path
from typing import Any, Callable

import chart
from experiments import EXPERIMENTS
from figures import OURS, Settings, progress
from harness import BUILD, lateen
from measures import LOADS
from report import judge, summarize, table, verdict


def count_up_to(most: int) -> Callable[[str], int]:
    def count(text: str) -> int:
        if not 1 <= int(text) <= most:
            raise argparse.ArgumentTypeError(f"must be from 1 to {most}")
        return int(text)

    return count


def named_build(text: str) -> tuple[str, Path]:
    name, _, directory = text.partition("=")
    if not Path(directory, "lateen").is_file():
        raise argparse.ArgumentTypeError("must be NAME=DIRECTORY, of a directory with lateen in it")
    return name, Path(directory).resolve()


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter)
    parser.add_argument("--experiments", nargs="+", choices=EXPERIMENTS, default=["data-path"], help="what to run")
    parser.add_argument("--all", action="store_const", dest="experiments", const=list(EXPERIMENTS), help="run each")
    parser.add_argument("--builds", nargs="+", type=named_build, default=[(OURS, BUILD)], metavar="NAME=DIRECTORY",
                        help=f"builds of Lateen to measure; the one named {OURS} is held to the targets")
    parser.add_argument("--subjects", nargs="+", default=[], help="measure only these")
    parser.add_argument("--loads", nargs="+", choices=LOADS, default=[], help="in data-path, send only these")
    parser.add_argument("--rounds", type=count_up_to(100), help="in place of each experiment's own number")
    parser.add_argument("--percent", type=count_up_to(100), default=100, help="of each experiment's full size")
    parser.add_argument("--seconds", type=count_up_to(600), default=3, help="length of one run of a load")
    parser.add_argument("--workers", type=count_up_to(64), default=2, help="threads in each proxy")
    parser.add_argument("--congestion", default="reno", help="TCP congestion control in every pod")
    parser.add_argument("--json", type=Path, default=BUILD / "bench.json", help="where to write every figure")
    parser.add_argument("--add", action="store_true", help="keep the other experiments that the JSON file holds")
    return parser.parse_args()


def describe_machine() -> dict[str, Any]:
    model = re.search(r"^model name\s*: (.*)", Path("/proc/cpuinfo").read_text(encoding="utf-8"), re.MULTILINE)
    versions = [subprocess.getoutput(command).partition("\n")[0]
                for command in ("haproxy -v", "iperf3 --version", "openssl version")]
    return {
        "cpu": model[1] if model else platform.machine(),
        "cores": len(os.sched_getaffinity(0)),
        "kernel": platform.release(),
        "versions": [lateen("version").stdout.strip(), *versions],
    }


def save(results: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(results, indent=1) + "\n", encoding="utf-8")
    progress(f"Every figure is in {path}")
    if picture := chart.draw([target for each in results["experiments"].values() for target in each["targets"]]):
        path.with_suffix(".svg").write_text(picture, encoding="utf-8")
        progress(f"The chart is in {path.with_suffix('.svg')}")


def main() -> None:
    options = parse_arguments()
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that the sandboxes are taken down.
    settings = Settings(dict(options.builds), options.subjects, options.loads, options.rounds, options.seconds,
                        options.workers, options.congestion, options.percent / 100)
    recorded = {name: getattr(options, name) for name in ("seconds", "workers", "congestion", "percent")}
    results: dict[str, Any] = {"machine": describe_machine(), "experiments": {}}
    if options.add and options.json.exists():
        results["experiments"] = json.loads(options.json.read_text(encoding="utf-8"))["experiments"]
    for name in options.experiments:
        figures, run = EXPERIMENTS[name]
        conditions: dict[str, Any] = {"settings": recorded, "load_before": os.getloadavg()[0]}
        if not (summary := summarize(figures, rounds := run(settings), settings.builds)):
            progress(f"{name}: nothing was measured")
            continue
        targets = judge(figures, summary)
        print(table(summary), "", *map(verdict, targets), "", sep="\n", flush=True)
        results["experiments"][name] = {**conditions, "summary": summary, "targets": targets, "rounds": rounds}
        save(results, options.json)


if __name__ == "__main__":
    main()
