"""A command that cannot write its output fails, and says so unless its reader has simply gone."""

import os
import subprocess

from harness import LATEEN


def version_into(output):
    """SIGPIPE stays ignored, as it is in the commands that talk to a server."""
    result = subprocess.run([LATEEN, "version"], stdout=output, stderr=subprocess.PIPE, text=True,
                            restore_signals=False)
    return result.returncode, result.stderr


def test_a_full_disk_is_reported():
    with open("/dev/full", "wb") as full:
        status, complaint = version_into(full)
    assert status == 1 and "write the output: No space left" in complaint


def test_a_closed_pipe_is_not():
    reader, writer = os.pipe()
    os.close(reader)
    with open(writer, "wb") as pipe:
        assert version_into(pipe) == (1, "")
