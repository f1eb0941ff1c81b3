#!/usr/bin/python3
"""Usage: check_layers.py SOURCE_DIRECTORY

Checks that includes point down the layers only, so that roles stay replaceable and pure code stays free of I/O.
"""

import re
import sys
from pathlib import Path
from typing import Iterator

BASE = {"base", "proto"}  # proto/ is the generated code.
LIBRARIES = BASE | {"mesh", "hbone", "net"}
SHARED = LIBRARIES | {"kube", "translate"}
ROLES = {"control", "proxy", "agent", "plugin", "sandbox"}

# What each folder may include, beside itself.
ALLOWED: dict[str, set[str]] = {
    "cli": SHARED | ROLES,
    **{role: SHARED for role in ROLES},
    "translate": BASE | {"kube", "mesh"},
    "kube": LIBRARIES,
    "mesh": BASE,
    "hbone": BASE,
    "net": BASE,
    "base": set(),
}

INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)')


def violations(root: Path, path: Path) -> Iterator[str]:
    folder = path.relative_to(root).parts[0]
    if folder not in ALLOWED:
        yield f"{path}: is in no layer; add its folder to {Path(__file__).name}"
        return
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if not (match := INCLUDE.match(line)):
            continue
        quote, header = match.groups()
        parts = header.split("/")
        if quote == "<" and not (root / header).exists():
            continue
        if ".." in parts or parts[0] not in BASE | ALLOWED.keys():
            yield f'{path}:{number}: write {header} as "layer/module.h"'
        elif parts[0] != folder and parts[0] not in ALLOWED[folder]:
            yield f"{path}:{number}: {folder} may not include {header}"


def main(root: Path) -> int:
    sources = sorted(root.rglob("*.[ch]"))
    found = [text for path in sources for text in violations(root, path)] if sources else [f"{root}: has no sources"]
    for text in found:
        print(text, file=sys.stderr)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1])) if len(sys.argv) == 2 else __doc__)
