from report import judge, summarize, table, verdict


def rounds_of(name, **subjects):
    return [{subject: {name: value} for subject, value in zip(subjects, values)} for values in zip(*subjects.values())]


def test_ratios_are_taken_within_a_round():
    summary = summarize(rounds_of("bulk_proxy_cpu", haproxy=[2, 4, 10], lateen=[1, 3, 2]))
    assert list(summary) == ["bulk_proxy_cpu"]
    assert summary["bulk_proxy_cpu"]["values"]["lateen"] == {"median": 2, "min": 1, "max": 3}
    assert summary["bulk_proxy_cpu"]["ratios"] == {"haproxy": {"median": 0.5, "min": 0.2, "max": 0.75}}
    assert [cell.strip() for cell in table(summary, ["direct", "haproxy", "lateen"]).splitlines()[2].split("|")] == [
        "", "Proxy CPU per GB, s", "", "4.00 (2.00-10.00)", "2.00 (1.00-3.00)", "0.50 (0.20-0.75)", ""]


def test_added_time_is_over_direct_traffic_in_the_same_round():
    added = summarize(rounds_of("round_trip_median", direct=[10, 30], haproxy=[50, 70], lateen=[30, 40]))[
        "added_round_trip_median"]
    assert added["values"] == {"haproxy": {"median": 40, "min": 40, "max": 40},
                               "lateen": {"median": 15, "min": 10, "max": 20}}
    assert added["ratios"]["haproxy"]["median"] == 0.375


def test_nothing_is_added_without_direct_traffic():
    assert list(summarize(rounds_of("round_trip_median", lateen=[30]))) == ["round_trip_median"]


def test_only_measured_targets_are_judged():
    targets = judge(summarize(rounds_of("bulk_proxy_cpu", **{"haproxy": [1], "haproxy-16k": [2], "lateen": [0.7]})))
    assert list(map(verdict, targets)) == [
        "MISSED Proxy CPU per GB: 0.700 of haproxy, and the target is 0.65 or less",
        "met    Proxy CPU per GB: 0.350 of haproxy-16k, and the target is 0.65 or less"]
