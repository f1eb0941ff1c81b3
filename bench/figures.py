"""What an experiment is given, and what it gives back. experiments.py lists them; report.py does the rest.

    FIGURES = {"idle_memory": Figure("Memory at rest", "MiB", Target(must=0.5, aim=0.3))}

    def run(settings: Settings) -> list[Round]:
        subjects = settings.contenders(istio=istio_program("ztunnel"))
        return [{subject.name: {"idle_memory": measure(subject)} for subject in in_turn(subjects, index)}
                for index in range(settings.rounds(3))]
"""

import os
import sys
import time
from pathlib import Path
from typing import Callable, NamedTuple, Sequence, TypeVar

from harness import wait_until

OURS = "lateen"  # The build that is held to the targets.
ISTIO = "istio"
BASELINE = "direct"

Figures = dict[str, float]
Round = dict[str, Figures]  # By subject. A subject leaves out the figures that do not apply to it.
T = TypeVar("T")


class Target(NamedTuple):
    """The most that the median ratio to `rival` may be. With no rival, the most that the figure itself may be."""

    must: float
    aim: float | None = None
    rival: str | None = ISTIO


class Figure:
    def __init__(self, title: str, unit: str, *targets: Target, less_direct: str = ""):
        self.title, self.unit, self.targets = title, unit, targets
        self.less_direct = less_direct  # If set, this is that figure less its value for direct traffic in the round.


class Contender(NamedTuple):
    name: str
    build: Path | None  # The directory with lateen and lateen-cni. None for Istio.


class Settings(NamedTuple):
    builds: dict[str, Path]  # Lateen's, by subject.
    only_subjects: list[str]  # Empty for all.
    only_loads: list[str]  # Likewise.
    given_rounds: int | None
    seconds: int
    workers: int
    congestion: str
    scale: float  # Of each experiment's size, for a quick try.

    def rounds(self, default: int) -> int:
        return self.given_rounds or default

    def scaled(self, count: int) -> int:
        return max(1, round(count * self.scale))

    def wants(self, subject: str) -> bool:
        return not self.only_subjects or subject in self.only_subjects

    def contenders(self, istio: object = None) -> list[Contender]:
        """Each build of Lateen, and Istio if `istio` is true."""
        everyone = [Contender(*build) for build in self.builds.items()] + ([Contender(ISTIO, None)] if istio else [])
        return [contender for contender in everyone if self.wants(contender.name)]


class Experiment(NamedTuple):
    figures: dict[str, Figure]
    run: Callable[[Settings], list[Round]]  # No rounds if it cannot run here, which it says.


def progress(text: str) -> None:
    print(text, file=sys.stderr)


def istio_program(name: str) -> Path | None:
    variable = "LATEEN_ZTUNNEL" if name == "ztunnel" else "LATEEN_ISTIO_BIN"
    if not (value := os.environ.get(variable)):
        progress(f"Istio's {name}: skipped, as {variable} is not set")
        return None
    return Path(value).resolve() if name == "ztunnel" else Path(value, name).resolve()


def in_turn(subjects: Sequence[T], round_index: int) -> list[T]:
    """The subjects take turns at going first, so that a drift of the machine favours none."""
    first = round_index % max(len(subjects), 1)
    return [*subjects[first:], *subjects[:first]]


def process_cpu_seconds(pid: int) -> float:
    """User and system time of all its threads, from the clock that clock_getcpuclockid(3) would name."""
    return time.clock_gettime(~pid << 3 | 2)


def only_child(pid: int) -> int:
    path = Path(f"/proc/{pid}/task/{pid}/children")
    return int(wait_until(lambda: path.read_text(encoding="ascii"), f"the child of process {pid}"))
