"""Turns the rounds of an experiment into medians, spreads and ratios."""

import statistics
from typing import Any, Collection, Iterable

from figures import BASELINE, OURS, Figure, Round


def spread(values: Iterable[float]) -> dict[str, float]:
    ordered = sorted(values)
    return {"median": statistics.median(ordered), "min": ordered[0], "max": ordered[-1]} if ordered else {}


def values_of(name: str, figure: Figure, figures: Round) -> dict[str, float]:
    """One figure in one round, for the subjects that have it."""
    source = figure.less_direct or name
    values = {subject: own[source] for subject, own in figures.items() if source in own}
    if not figure.less_direct:
        return values
    baseline = values.pop(BASELINE, None)
    return {} if baseline is None else {subject: value - baseline for subject, value in values.items()}


def summarize(figures: dict[str, Figure], rounds: list[Round], builds: Collection[str] = (OURS,)) -> dict[str, Any]:
    """The ratio of a build to a rival is taken within each round, where both met the same conditions."""
    summary = {}
    for name, figure in figures.items():
        by_round = [values_of(name, figure, each) for each in rounds]
        if not (subjects := list(dict.fromkeys(subject for values in by_round for subject in values))):
            continue
        rivals = [subject for subject in subjects if subject not in (*builds, BASELINE)]
        summary[name] = {
            "title": figure.title,
            "unit": figure.unit,
            "values": {subject: spread(values[subject] for values in by_round if subject in values)
                       for subject in subjects},
            "ratios": {build: {rival: spread(values[build] / values[rival] for values in by_round
                                             if build in values and values.get(rival, 0) > 0) for rival in rivals}
                       for build in builds if build in subjects and rivals},
        }
    return summary


def judge(figures: dict[str, Figure], summary: dict[str, Any]) -> list[dict[str, Any]]:
    """The targets that this run measured."""
    judged = []
    for name, entry in summary.items():
        for target in figures[name].targets:
            found = entry["ratios"].get(OURS, {}).get(target.rival) if target.rival else entry["values"].get(OURS)
            if found:
                judged.append({"figure": name, "title": entry["title"], "unit": entry["unit"], **target._asdict(),
                               **found, "met": found["median"] <= target.must})
    return judged


def verdict(target: dict[str, Any]) -> str:
    unit = f"of {target['rival']}" if target["rival"] else target["unit"]
    aim = f" (the aim is {target['aim']})" if target["aim"] else ""
    return (f"{'met' if target['met'] else 'MISSED':<7}{target['title']}: {target['median']:.3f} {unit}, "
            f"and the target is {target['must']} or less{aim}")


def cell(figures: dict[str, float] | None) -> str:
    if not figures:
        return ""
    decimals = 3 if figures["median"] < 0.1 else 2 if figures["median"] < 10 else 1 if figures["median"] < 100 else 0
    return "{median:.{0}f} ({min:.{0}f}-{max:.{0}f})".format(decimals, **figures)


def table(summary: dict[str, Any]) -> str:
    """In Markdown, lined up for a terminal."""
    builds = list(dict.fromkeys(build for entry in summary.values() for build in entry["ratios"]))
    rows = [["Figure", "Subject", "Median (least-most)", *(f"{build} / subject" for build in builds)]]
    for entry in summary.values():
        for index, (subject, values) in enumerate(entry["values"].items()):
            ratios = [cell(entry["ratios"].get(build, {}).get(subject)) for build in builds]
            rows.append(["" if index else f"{entry['title']}, {entry['unit']}", subject, cell(values), *ratios])
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
