#!/usr/bin/python3
"""Usage: man_pages.py PROGRAM DIRECTORY

Writes a man page for each command of `lateen`. A command's page holds its subcommands.
"""

import os
import re
import shutil
import subprocess
import sys
import time
from pathlib import Path

from commands import Command, Flag, read_command

# What the front page has beside the help.
FRONT_SECTIONS = r""".SH ENVIRONMENT
.TP
.B KUBECONFIG
The cluster that a command works on, as for kubectl.
.TP
.B LATEEN_SANDBOX
The name of the sandbox, so that several can run at once.
.SH EXIT STATUS
0 is success, 1 a negative answer or a failure, and 2 bad usage or bad input.
.SH FILES
These are under the prefix of the installation, such as /usr.
.TP
.I share/doc/lateen
The manual, which starts at README.md.
.TP
.I share/lateen/chart
The Helm chart. The program carries a copy of its own.
.TP
.I share/lateen/examples
Manifests to try in a sandbox, and a demo."""


def escape(text: str) -> str:
    text = text.replace("\\", r"\e").replace("-", r"\-").replace("'", r"\(aq").replace("`", r"\(ga")
    return re.sub(r"^\.", r"\\&.", text, flags=re.MULTILINE)


def page_name(command: Command) -> str:
    return "-".join(command.words)


def synopsis(command: Command) -> list[str]:
    return [f".B {escape(command.name)}", *filter(None, [escape(command.arguments)])]


def flag_entry(flag: Flag) -> list[str]:
    spellings = ", ".join(rf"\fB{escape(spelling)}\fR" for spelling in flag.spellings)
    return [".TP", spellings + (rf" \fI{escape(flag.value)}\fR" if flag.value else ""), escape(flag.help)]


def flags(command: Command) -> list[str]:
    return [line for flag in command.flags for line in flag_entry(flag)]


def description(command: Command) -> str:
    return escape(command.description).replace("\n\n", "\n.PP\n")


def example(command: Command) -> list[str]:
    return [".EX", *map(escape, command.example), ".EE"]


def subcommand(command: Command) -> list[str]:
    return [f".SS {escape(command.words[-1])}", *synopsis(command), ".PP", description(command), *flags(command), ".PP",
            *example(command)]


def heading(command: Command, summary: str, footer: str) -> list[str]:
    name = escape(page_name(command))
    return [f".TH {name.upper()} 1 {footer}", ".SH NAME", rf"{name} \- {escape(summary)}", ".SH SYNOPSIS",
            *synopsis(command), ".SH DESCRIPTION", description(command)]


def command_page(command: Command, footer: str) -> list[str]:
    lines = heading(command, command.summary[0].lower() + command.summary[1:], footer)
    if command.flags:
        lines += [".SH OPTIONS", *flags(command)]
    if command.children:
        lines += [".SH COMMANDS", *(line for child in command.children for line in subcommand(child))]
    return [*lines, ".SH EXAMPLES", *example(command), ".SH SEE ALSO", ".BR lateen (1)"]


def front_page(root: Command, footer: str) -> list[str]:
    lines = [*heading(root, "an Istio-compatible ambient service mesh", footer), ".SH COMMANDS"]
    for child in root.children:
        lines += [".TP", f".BR {escape(page_name(child))} (1)", escape(child.summary)]
    return [*lines, FRONT_SECTIONS, ".SH EXAMPLES", *example(root), ".SH SEE ALSO", r".BR lateen\-cni (1)"]


def main(program: Path, directory: Path) -> None:
    version = subprocess.run([program, "version"], stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout.strip()
    day = time.strftime("%Y-%m-%d", time.gmtime(float(os.environ.get("SOURCE_DATE_EPOCH", time.time()))))
    footer = f'{day} "{version}" "Lateen Manual"'
    root = read_command(program)
    pages = {"lateen": front_page(root, footer)}
    pages |= {page_name(command): command_page(command, footer) for command in root.children}
    shutil.rmtree(directory, ignore_errors=True)
    directory.mkdir()
    for name, lines in pages.items():
        (directory / f"{name}.1").write_text("\n".join([*lines, ""]), encoding="utf-8")
    plugin = Path(__file__).with_name("lateen-cni.1").read_text(encoding="utf-8")
    (directory / "lateen-cni.1").write_text(plugin.replace("@FOOTER@", footer), encoding="utf-8")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(Path(sys.argv[1]).resolve(), Path(sys.argv[2]))
