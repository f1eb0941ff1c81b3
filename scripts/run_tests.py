#!/usr/bin/python3
"""Usage: run_tests.py BUILD_DIRECTORY [PYTEST_FLAG...]

Runs the cmocka programs and then pytest on that build, and closes with one line that counts the cases of both.
"""

import json
import os
import re
import subprocess
import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
TAP_CASE = re.compile(r"^(?:not )?ok \d+.*", re.MULTILINE)


def count_program(output: str, succeeded: bool) -> Counter[str]:
    """A program that crashes, leaks, times out or runs no case counts as one more failure."""
    counts = Counter("skipped" if "# SKIP" in line else "passed" if line.startswith("ok") else "failed"
                     for line in TAP_CASE.findall(output))
    if not counts["failed"] and (not succeeded or not counts.total()):
        counts["failed"] = 1
    return counts


def count_meson_log(log: Path) -> Counter[str]:
    programs = [json.loads(line) for line in log.read_text(encoding="utf-8").splitlines()]
    return sum((count_program(entry.get("stdout", ""), entry["result"] == "OK") for entry in programs), Counter())


def count_junit(report: Path) -> Counter[str]:
    """A case that is listed again for an error in its tear-down counts once."""
    tags: dict[tuple[str | None, str | None], set[str]] = {}
    for case in ElementTree.parse(report).iter("testcase"):
        tags.setdefault((case.get("classname"), case.get("name")), set()).update(child.tag for child in case)
    return Counter("failed" if found & {"failure", "error"} else "skipped" if "skipped" in found else "passed"
                   for found in tags.values())


def run_unit_tests(build: Path) -> Counter[str]:
    log = build / "meson-logs/testlog.json"
    log.unlink(missing_ok=True)
    command = ["meson", "test", "-C", str(build), "--no-rebuild", "--print-errorlogs", "--quiet"]
    status = subprocess.call(command, env=dict(os.environ, CMOCKA_MESSAGE_OUTPUT="TAP"))
    return at_least_one_failure_if(status != 0, count_meson_log(log) if log.exists() else Counter())


def run_pytest(build: Path, flags: list[str]) -> Counter[str]:
    report = build / "pytest.xml"
    report.unlink(missing_ok=True)
    # -qq leaves out pytest's own count, which would be mistaken for the total.
    command = [sys.executable, "-m", "pytest", "-qq", f"--junitxml={report}", *flags]
    status = subprocess.call(command, cwd=ROOT, env=dict(os.environ, LATEEN_BUILD=str(build)))
    return at_least_one_failure_if(status != 0, count_junit(report) if report.exists() else Counter())


def at_least_one_failure_if(went_wrong: bool, counts: Counter[str]) -> Counter[str]:
    return counts | Counter(failed=int(went_wrong))


def main(build: Path, pytest_flags: list[str]) -> int:
    counts = run_unit_tests(build) + run_pytest(build, pytest_flags)
    skipped = f", {counts['skipped']} skipped" if counts["skipped"] else ""
    print(f"{counts['passed']} passed, {counts['failed']} failed{skipped}")
    return 1 if counts["failed"] else 0


if __name__ == "__main__":
    sys.exit(main(Path(sys.argv[1]).resolve(), sys.argv[2:]) if len(sys.argv) > 1 else __doc__)
