"""What a sidecar adds to its pod's memory, once it has carried a connection each way and is idle again."""

import contextlib
import os
import re
import tempfile
import time
from pathlib import Path
from typing import Any

import sidecar_node
from figures import Figure, Figures, Round, Settings, Target, progress
from harness import receive
from scale.machine import REST_SECONDS, memory_mib

# The target is just under 5 MB.
FIGURES = {
    "sidecar_private": Figure("Idle sidecar's private memory", "MiB", Target(4.75, rival=None)),
    "sidecar_resident": Figure("The same with the pages that it shares", "MiB"),
}


def private_mib(pid: int) -> float:
    """With another sidecar running, as on any node that has two, the program's clean pages count as shared."""
    rollup = Path(f"/proc/{pid}/smaps_rollup").read_text(encoding="ascii")
    return sum(map(int, re.findall(r"Private_(?:Clean|Dirty):\s*(\d+)", rollup))) / 1024


def measure(build: Path) -> Figures:
    new_node: Any = sidecar_node.SidecarNode
    with tempfile.TemporaryDirectory() as directory, contextlib.closing(new_node(Path(directory), build)) as node:
        with node.start().scope():
            pods = [node.running_pod(), node.running_pod()]
            node.await_knowledge(pods[0], pods[1].ip)
            for client, server in pods, pods[::-1]:
                with server.listen(80) as listener, client.connect(server.ip, 80) as near:
                    near.sendall(bytes(1 << 16))
                    with listener.accept()[0] as far:
                        assert len(receive(far, 1 << 16)) == 1 << 16
            time.sleep(REST_SECONDS)
            pid = pods[0].sidecar.pid
            return {"sidecar_private": private_mib(pid), "sidecar_resident": memory_mib(pid)}


def run(settings: Settings) -> list[Round]:
    if os.geteuid() != 0:
        progress("idle-sidecar: skipped, as it needs root")
        return []
    return [{name: measure(build) for name, build in settings.builds.items()} for _ in range(settings.rounds(3))]
