from figures import Figure, Target
from report import judge, summarize, table, verdict

FIGURES = {
    "cpu": Figure("CPU", "s", Target(0.65, rival="haproxy"), Target(0.7, 0.5)),
    "trip": Figure("Round trip", "us"),
    "added": Figure("Added round trip", "us", less_direct="trip"),
    "pause": Figure("Pause", "ms", Target(100, rival=None)),
}


def summary_of(name, builds=("lateen",), **subjects):
    rounds = [{subject: {name: value} for subject, value in zip(subjects, values)}
              for values in zip(*subjects.values())]
    return summarize(FIGURES, rounds, builds)


def test_ratios_are_taken_within_a_round():
    summary = summary_of("cpu", haproxy=[2, 4, 10], lateen=[1, 3, 2])
    assert list(summary) == ["cpu"]
    assert summary["cpu"]["values"]["lateen"] == {"median": 2, "min": 1, "max": 3}
    assert summary["cpu"]["ratios"] == {"lateen": {"haproxy": {"median": 0.5, "min": 0.2, "max": 0.75}}}
    assert [[cell.strip() for cell in row.split("|")[1:-1]] for row in table(summary).splitlines()[2:]] == [
        ["CPU, s", "haproxy", "4.00 (2.00-10.00)", "0.50 (0.20-0.75)"], ["", "lateen", "2.00 (1.00-3.00)", ""]]


def test_each_build_is_compared_with_the_rivals_alone():
    ratios = summary_of("cpu", builds=("lateen", "other"), istio=[4], lateen=[1], other=[2])["cpu"]["ratios"]
    assert {build: {rival: ratio["median"] for rival, ratio in own.items()} for build, own in ratios.items()} == {
        "lateen": {"istio": 0.25}, "other": {"istio": 0.5}}


def test_added_time_is_over_direct_traffic_in_the_same_round():
    added = summary_of("trip", direct=[10, 30], haproxy=[50, 70], lateen=[30, 40])["added"]
    assert added["values"] == {"haproxy": {"median": 40, "min": 40, "max": 40},
                               "lateen": {"median": 15, "min": 10, "max": 20}}
    assert added["ratios"]["lateen"]["haproxy"]["median"] == 0.375


def test_nothing_is_added_without_direct_traffic():
    assert list(summary_of("trip", lateen=[30])) == ["trip"]


def test_only_measured_targets_are_judged():
    assert judge(FIGURES, summary_of("cpu", lateen=[1])) == []
    assert list(map(verdict, judge(FIGURES, summary_of("cpu", haproxy=[1], istio=[2], lateen=[0.7])))) == [
        "MISSED CPU: 0.700 of haproxy, and the target is 0.65 or less",
        "met    CPU: 0.350 of istio, and the target is 0.7 or less (the aim is 0.5)"]


def test_a_target_with_no_rival_is_on_the_figure_itself():
    assert list(map(verdict, judge(FIGURES, summary_of("pause", lateen=[150])))) == [
        "MISSED Pause: 150.000 ms, and the target is 100 or less"]
