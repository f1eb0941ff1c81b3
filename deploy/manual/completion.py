#!/usr/bin/python3
"""Usage: completion.py PROGRAM BASH_FILE ZSH_FILE

Writes the completion of `lateen` for both shells.
"""

import re
import shlex
import sys
from pathlib import Path

from commands import Command, Flag, read_command

HELP = Flag("--help", "-h", "", "Describe this command")


def bash_value(flag: Flag) -> str:
    return "@path" if flag.takes_path else " ".join(flag.choices)


def bash_case(command: Command) -> str:
    operands = "@path" if command.takes_paths else " ".join(command.choices)
    values = [f"[{spelling}]={shlex.quote(bash_value(flag))}"
              for flag in command.flags if flag.value for spelling in flag.spellings]
    return f"""\
        {shlex.quote(command.name)})
            commands={shlex.quote(" ".join(child.words[-1] for child in command.children))}
            operands={shlex.quote(operands)}
            flags={shlex.quote(" ".join(flag.name for flag in (*command.flags, HELP)))}
            values=({" ".join(values)})
            ;;
"""


def bash(root: Command) -> str:
    template = Path(__file__).with_name("lateen.bash").read_text(encoding="utf-8")
    return template.replace("        # @CASES@\n", "".join(map(bash_case, root.walk())))


def zsh_text(text: str) -> str:
    return re.sub(r"[][:\\$`]", r"\\\g<0>", text)


def zsh_flag(flag: Flag) -> list[str]:
    action = "_files" if flag.takes_path else f"({' '.join(flag.choices)})" if flag.choices else " "
    value = f":{zsh_text(flag.value)}:{action}" if flag.value else ""
    # Several flags may be repeated, and none is harmed by it.
    attach = {flag.letter: "+", flag.name: "="} if flag.value else {}
    return [f"*{spelling}{attach.get(spelling, '')}[{zsh_text(flag.help)}]{value}" for spelling in flag.spellings]


def zsh_operands(command: Command) -> list[str]:
    if command.takes_paths:
        return ["*:path:_files"]
    first = [f"1:what:({' '.join(command.choices)})"] if command.choices else []
    return [*first, "*:operand:()"]


def zsh_function_name(command: Command) -> str:
    return "_".join(["_lateen_command", *command.words[1:]])


def zsh_function(command: Command) -> str:
    if command.children:
        call = [f"_lateen_choose {zsh_function_name(command)}"]
        words = [f"{child.words[-1]}:{child.summary}" for child in command.children]
    else:
        call = ["_arguments -S"]
        words = [*(spec for flag in (*command.flags, HELP) for spec in zsh_flag(flag)), *zsh_operands(command)]
    body = " \\\n        ".join([*call, *map(shlex.quote, words)])
    return f"{zsh_function_name(command)}() {{\n    {body}\n}}\n\n"


def zsh(root: Command) -> str:
    template = Path(__file__).with_name("lateen.zsh").read_text(encoding="utf-8")
    return template.replace("# @FUNCTIONS@\n", "".join(map(zsh_function, root.walk())))


if __name__ == "__main__":
    if len(sys.argv) != 4:
        sys.exit(__doc__)
    lateen = read_command(Path(sys.argv[1]).resolve())
    Path(sys.argv[2]).write_text(bash(lateen), encoding="utf-8")
    Path(sys.argv[3]).write_text(zsh(lateen), encoding="utf-8")
