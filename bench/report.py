"""Turns the rounds of a run into medians, spreads and ratios."""

import statistics
from typing import Any, Iterable

from measures import FIGURES, Figures

BASELINE = "direct"
OURS = "lateen"

# The most that the median ratio to a subject may be.
TARGETS = [
    ("bulk_proxy_cpu", "haproxy", 0.65),
    ("bulk_proxy_cpu", "haproxy-16k", 0.65),
    ("request_proxy_cpu", "haproxy", 0.45),
    ("request_proxy_cpu", "haproxy-16k", 0.45),
]

Round = dict[str, Figures]  # By subject.


def spread(values: Iterable[float]) -> dict[str, float]:
    ordered = sorted(values)
    return {"median": statistics.median(ordered), "min": ordered[0], "max": ordered[-1]} if ordered else {}


def values_of(name: str, figures: Round) -> dict[str, float]:
    """One figure in one round, for the subjects that have it."""
    if not (whole := FIGURES[name].less_direct):
        return {subject: own[name] for subject, own in figures.items() if name in own}
    wholes = values_of(whole, figures)
    baseline = wholes.pop(BASELINE, None)
    return {} if baseline is None else {subject: value - baseline for subject, value in wholes.items()}


def summarize(rounds: list[Round]) -> dict[str, Any]:
    """A ratio is taken within each round, where both subjects met the same conditions."""
    summary = {}
    for name, figure in FIGURES.items():
        by_round = [values_of(name, figures) for figures in rounds]
        if not (subjects := list(by_round[0])):
            continue
        rivals = [subject for subject in subjects if subject not in (OURS, BASELINE) and OURS in subjects]
        summary[name] = {
            "title": figure.title,
            "unit": figure.unit,
            "values": {subject: spread(values[subject] for values in by_round) for subject in subjects},
            "ratios": {rival: spread(values[OURS] / values[rival] for values in by_round if values[rival] > 0)
                       for rival in rivals},
        }
    return summary


def judge(summary: dict[str, Any]) -> list[dict[str, Any]]:
    """The targets that this run measured."""
    return [{"figure": name, "rival": rival, "most": most, "ratio": ratio["median"], "met": ratio["median"] <= most}
            for name, rival, most in TARGETS if (ratio := summary.get(name, {}).get("ratios", {}).get(rival))]


def verdict(target: dict[str, Any]) -> str:
    return (f"{'met' if target['met'] else 'MISSED':<7}{FIGURES[target['figure']].title}: "
            f"{target['ratio']:.3f} of {target['rival']}, and the target is {target['most']} or less")


def cell(figures: dict[str, float] | None) -> str:
    if not figures:
        return ""
    decimals = 2 if figures["median"] < 10 else 1 if figures["median"] < 100 else 0
    return "{median:.{0}f} ({min:.{0}f}-{max:.{0}f})".format(decimals, **figures)


def table(summary: dict[str, Any], subjects: list[str]) -> str:
    """In Markdown, lined up for a terminal."""
    rivals = [subject for subject in subjects if any(subject in entry["ratios"] for entry in summary.values())]
    rows = [["Median (least-most)", *subjects, *(f"{OURS} / {rival}" for rival in rivals)]]
    rows += [[f"{entry['title']}, {entry['unit']}", *(cell(entry["values"].get(subject)) for subject in subjects),
              *(cell(entry["ratios"].get(rival)) for rival in rivals)] for entry in summary.values()]
    widths = [max(map(len, column)) for column in zip(*rows)]
    rows.insert(1, ["-" * width for width in widths])
    return "\n".join("| " + " | ".join(map(str.ljust, row, widths)) + " |" for row in rows)
