"""Drives subscribers.c, and measures what a change costs the control plane that they are connected to."""

import contextlib
import queue
import statistics
import subprocess
import tempfile
import threading
import time
from pathlib import Path
from typing import Callable, Iterator, Sequence

from figures import process_cpu_seconds
from harness import BUILD

PROGRAM = BUILD / "bench/lateen-subscribers"
PATIENCE = 300

Change = Callable[[], str]  # Makes a change, and returns the name of the xDS resource that it alters.


class Subscribers:
    def __init__(self, process: subprocess.Popen[str]):
        self._lines: queue.SimpleQueue[str] = queue.SimpleQueue()
        threading.Thread(target=self._read, args=(process,), daemon=True).start()
        self.resources, self.bytes = map(int, self._next()[1:])

    def arrival(self, *names: str) -> float:
        """Waits until these resources have reached every client, and returns when they did, as time.monotonic."""
        awaited = set(names)
        while awaited:
            name, nanoseconds = self._next()
            awaited.discard(name)
        return int(nanoseconds) / 1e9

    def _read(self, process: subprocess.Popen[str]) -> None:
        for line in process.stdout or ():
            self._lines.put(line)
        self._lines.put("")

    def _next(self) -> list[str]:
        if not (words := self._lines.get(timeout=PATIENCE).split()):
            raise RuntimeError(f"{PROGRAM.name} has ended")
        return words


@contextlib.contextmanager
def subscribed(enter: Sequence[str], roots: str, tokens: Sequence[str], least_resources: int,
               *mode: str) -> Iterator[Subscribers]:
    """A client for each token, to port 15012 in the network that the command `enter` leads to."""
    with tempfile.TemporaryDirectory() as directory:
        files = {Path(directory, "roots"): roots, Path(directory, "tokens"): "\n".join(tokens)}
        for path, text in files.items():
            path.write_text(text, encoding="ascii")
        with subprocess.Popen([*enter, str(PROGRAM), "15012", *map(str, files), *mode], stdin=subprocess.PIPE,
                              stdout=subprocess.PIPE, text=True) as process:
            try:
                subscribers = Subscribers(process)
                if subscribers.resources < least_resources:
                    raise RuntimeError(f"a client got {subscribers.resources} resources of {least_resources}")
                yield subscribers
            finally:
                process.kill()


def paced(changes: Sequence[Change], interval: float) -> Iterator[Change]:
    """Ends one interval after the last has begun."""
    start = time.monotonic()
    for index, change in enumerate(changes, 1):
        yield change
        time.sleep(max(0, start + index * interval - time.monotonic()))


def median_delays_ms(subscribers: Subscribers, changes: Sequence[Change], pause: float) -> tuple[float, float]:
    """Until the change has been made, and until the last client has it."""
    made, arrived = [], []
    for change in changes:
        start, name = time.monotonic(), change()
        made.append(time.monotonic() - start)
        arrived.append(subscribers.arrival(name) - start)
        time.sleep(pause)
    return statistics.median(made) * 1e3, statistics.median(arrived) * 1e3


def cpu_ms_for_each(pid: int, subscribers: Subscribers, changes: Sequence[Change], interval: float) -> float:
    """Each must alter another resource. Counts until all have arrived, and the clients have had time to say so."""
    before = process_cpu_seconds(pid)
    subscribers.arrival(*[change() for change in paced(changes, interval)])
    time.sleep(0.1)
    return (process_cpu_seconds(pid) - before) / len(changes) * 1e3
