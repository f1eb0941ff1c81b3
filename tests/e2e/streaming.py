"""Many connections that stream numbered bytes while short ones come and go: the `stream` load of bench/load."""

import contextlib
import json
import subprocess
from typing import Any, Iterator

from harness import BUILD, Host, wait_until

LOAD = BUILD / "bench/lateen-load"
PORT = 7000
MOST_SECONDS = 900


def start_echo(server: Host) -> None:
    server.spawn(LOAD, "serve", f"0.0.0.0:{PORT}")
    wait_until(lambda: server.exec("ss", "-Htln", f"sport = :{PORT}").stdout, "the echo server")


class Report(dict[str, Any]):
    def __init__(self, load: subprocess.Popen[str]):
        self._load = load

    def lap(self) -> Any:
        """The longest waits since the last lap, which the final report then leaves out."""
        assert self._load.stdin and self._load.stdout
        print(file=self._load.stdin, flush=True)
        assert (line := self._load.stdout.readline()).startswith("{"), line
        return json.loads(line)


@contextlib.contextmanager
def streaming(client: Host, ip: str, connections: int, interval_ms: int = 100,
              most_seconds: int = MOST_SECONDS) -> Iterator[Report]:
    """Fails on any reset, refusal, gap, duplicate or stall. What it yields holds the load's report afterwards."""
    load = client.spawn(LOAD, "stream", f"{ip}:{PORT}", connections, interval_ms, most_seconds * 1000,
                        stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert load.stdout
    assert (line := load.stdout.readline()) == "ready\n", line
    yield (report := Report(load))
    assert load.poll() is None, f"the load ended early: {load.stdout.read()}"
    output, _ = load.communicate()
    assert load.returncode == 0, output
    report.update(json.loads(output))
