"""Real shells, on a terminal, complete what is typed with the package's scripts."""

import os
import pty
import re
import select
import subprocess

import pytest

from harness import PATIENCE

SHELLS = {
    "bash": (["bash", "--norc", "--noprofile"], "source {}/share/bash-completion/completions/lateen"),
    "zsh": (["zsh", "-f"], "unsetopt beep auto_list; fpath+=({}/share/zsh/vendor-completions); autoload compinit; "
                           "compinit -u -D"),
}


@pytest.fixture(scope="module", params=SHELLS)
def complete(request, unpacked, tmp_path_factory):
    """Types a line, and returns the arguments that `lateen` got."""
    def type_line(line):
        os.write(terminal, f"{line}\n".encode())
        seen = ""
        while not (found := re.search(r"<<(.*)>>", seen)):
            assert select.select([terminal], [], [], PATIENCE)[0], seen
            seen += os.read(terminal, 4096).decode(errors="replace")
        return found[1]

    argv, load = SHELLS[request.param]
    home = tmp_path_factory.mktemp("home")
    (home / "manifest.yaml").touch()
    terminal, theirs = pty.openpty()
    with subprocess.Popen(["setsid", "--ctty", *argv], stdin=theirs, stdout=theirs, stderr=theirs, cwd=home,
                          env={"PATH": os.environ["PATH"], "HOME": home, "TERM": "xterm"}) as shell:
        try:
            type_line(f"{load.format(unpacked)}; lateen() {{ echo \"<\"\"<$*>\"\">\"; }}; lateen")
            yield type_line
        finally:
            shell.kill()
            os.close(terminal)
            os.close(theirs)


@pytest.mark.parametrize("typed, completed", [
    ("sa\tu\t--no\t", "sandbox up --nodes"),
    ("remo\t", "remote-secret"),
    ("debug rep\t", "debug report"),
    ("sandbox restart --node node1 pr\t", "sandbox restart --node node1 proxy"),
    ("get -n shop wo\t", "get -n shop workloads"),
    ("get workloads wo\t", "get workloads wo"),
    ("why shop/cart db:80 --sa\t", "why shop/cart db:80 --sandbox"),
    ("get connections -o d\t", "get connections -o dot"),
    ("get connections --output=j\t", "get connections --output=json"),
    ("analyze --failure-threshold W\t", "analyze --failure-threshold Warning"),
    ("inject --capture c\t --native a\t", "inject --capture cni --native always"),
    ("why -f man\t", "why -f manifest.yaml"),
    ("why --filename=man\t", "why --filename=manifest.yaml"),
    ("analyze man\t", "analyze manifest.yaml"),
    ("get -n man\t", "get -n man"),
    ("sandbox down --no\t", "sandbox down --no"),
    ("version --h\t", "version --help"),
])
def test_completion(complete, typed, completed):
    assert complete(f"lateen {typed}").removesuffix("=") == completed
