#!/usr/bin/python3
"""Usage: embed_chart.py CHART_DIRECTORY OUTPUT DEPFILE

Writes the chart's files as the C array of src/cli/install/chart.h.
"""

import json
import sys
from pathlib import Path


def main(chart: Path, output: Path, depfile: Path) -> None:
    entries = sorted(chart.rglob("*"))
    lines = ['#include "cli/install/chart.h"', "const struct chart_file chart_files[] = {"]
    for path in filter(Path.is_file, entries):
        content = path.read_bytes()
        lines.append(f"    {{{json.dumps(str(path.relative_to(chart)))}, {len(content)}, "
                     f"(const uint8_t[]){{{','.join(map(str, content + bytes(1)))}}}}},")
    output.write_text("\n".join([*lines, "    {0},", "};", ""]), encoding="ascii")
    # With the directories, so that a new file is noticed.
    inputs = " ".join(str(path).replace(" ", "\\ ") for path in (chart, *entries))
    depfile.write_text(f"{output}: {inputs}\n", encoding="utf-8")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
