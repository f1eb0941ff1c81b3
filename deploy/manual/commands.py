"""Reads a program's commands and flags from its --help, so that man pages and completion cannot drift from it."""

from __future__ import annotations

import re
import subprocess
from dataclasses import dataclass
from pathlib import Path
from typing import Iterator

FLAG_LINE = re.compile(r" +(?:(-\w), )?(--[\w-]+)(?: (\S+))?  +(\S.*)")
PATH_NAMES = {"PATH", "FILE", "DIR", "BINARY"}
# How a flag's help lists its values: "text or json; for connections, also dot", "Sort by: age, name (default) or size".
CHOICES = re.compile(r"(?:[^:]+: )?(\w+(?:, \w+)*) or (\w+)(?:; for \w+, also (\w+))?")


@dataclass(frozen=True)
class Flag:
    name: str
    letter: str
    value: str
    help: str

    @property
    def spellings(self) -> list[str]:
        return [spelling for spelling in (self.letter, self.name) if spelling]

    @property
    def takes_path(self) -> bool:
        return self.value in PATH_NAMES

    @property
    def choices(self) -> list[str]:
        found = CHOICES.fullmatch(re.sub(r" \(.*?\)", "", self.help))
        return [*found[1].split(", "), *filter(None, found.groups()[1:])] if found and self.value else []


@dataclass(frozen=True)
class Command:
    words: tuple[str, ...]
    summary: str
    arguments: str
    description: str
    example: list[str]
    flags: list[Flag]
    children: list[Command]

    @property
    def name(self) -> str:
        return " ".join(self.words)

    @property
    def choices(self) -> list[str]:
        """The words that its first operand can be."""
        found = re.match(r"\[?([a-z]+(?:\|[a-z]+)+)", self.arguments.removeprefix("[FLAGS] "))
        return found[1].split("|") if found else []

    @property
    def takes_paths(self) -> bool:
        return "PATH" in self.arguments

    def walk(self) -> Iterator[Command]:
        yield self
        for child in self.children:
            yield from child.walk()


def read_flag(line: str) -> Flag:
    found = FLAG_LINE.fullmatch(line)
    if not found:
        raise ValueError(f"this line of help is no flag: {line!r}")
    letter, name, value, text = found.groups(default="")
    return Flag(name, letter, value, text)


def read_command(program: Path, words: tuple[str, ...] = ("lateen",), summary: str = "") -> Command:
    text = subprocess.run([program, *words[1:], "--help"], stdout=subprocess.PIPE, encoding="utf-8", check=True).stdout
    usage, body = text.split("\n\n", 1)
    description = re.split(r"^(?:Commands|Flags|Example):$", body, flags=re.MULTILINE)[0].strip()

    def section(title: str) -> list[str]:
        found = re.search(rf"^{title}:\n((?:  .*\n)+)", body, re.MULTILINE)
        return found[1].splitlines() if found else []

    children = [line.split(maxsplit=1) for line in section("Commands")]
    return Command(
        words=words,
        summary=summary,
        arguments=usage.removeprefix(f"Usage: {' '.join(words)}").strip(),
        description=description,
        example=[line.removeprefix("  ") for line in section("Example")],
        flags=[read_flag(line) for line in section("Flags")],
        children=[read_command(program, (*words, name), about) for name, about in children])
