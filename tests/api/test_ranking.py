from billhook.api.ranking import StoredResult, build_leaderboard
from billhook.planning.goal import Goal
from billhook.planning.plan import Plan
from billhook.schemas.quality import Interval, Quality
from billhook.schemas.report import Alternative, Latency, Measurement, Report


def make_quality(drop):
    original, changed = Interval(90, 88, 92), Interval(90 - drop, 88 - drop, 92 - drop)
    return Quality(
        "accuracy", "y", 300, original, changed, Interval(drop, drop - 0.3, drop + 0.3), None, 0
    )


def make_result(label, speedup, drop, cores=2, batch_size=1, dataset_id="d", goal=None):
    latencies = (Latency("original", "onnxruntime", 10, 0),)
    conditions = ("Zen", cores, {"x": (batch_size, 4)}, "billhook")
    measured = Measurement(
        *conditions, 10 / (speedup or 1), speedup, latencies, 0.5, 8, 4, make_quality(drop), None
    )
    baseline = Alternative("plain_int8", "onnxruntime", 8, speedup and 1.25, 2, make_quality(0.2))
    report = Report("met", "", Plan((), goal), measured, None, (), (), 1, alternatives=(baseline,))
    return StoredResult(label, label, 4, report, "original", "Original", 8, dataset_id, "Samples")


def get_recommendation(*results):
    (group,) = build_leaderboard(results).groups
    index = group.recommended_index
    return None if index is None else group.entries[index].label, group.reason


def test_only_results_under_equal_conditions_share_a_group():
    variants = ({}, {"cores": 1}, {"batch_size": 16}, {"dataset_id": "other"}, {})
    results = [
        make_result(str(index), 2 + index, 0, **changes) for index, changes in enumerate(variants)
    ]
    groups = build_leaderboard(results).groups
    assert [entry.label for entry in groups[0].entries] == ["4", "0", "Plain int8", "Original"]
    assert len(groups) == 4


def test_the_fastest_result_within_the_quality_limit_is_recommended():
    results = [make_result("Lossy", 5, 3), make_result("Good", 3, 0.9), make_result("Slow", 2, 0)]
    label, reason = get_recommendation(*results)
    assert label == "Good"
    assert '"Lossy" is faster (5.00 times), but its drop is 3.0' in reason
    assert "interval includes the limit" in reason
    tolerant = make_result("Tolerant", 4, 2, goal=Goal("max_drop", 3))
    assert get_recommendation(tolerant, *results)[0] == "Lossy"


def test_a_difference_within_timing_noise_does_not_outweigh_quality():
    assert get_recommendation(make_result("A", 3.05, 0.9), make_result("B", 3, 0.1))[0] == "B"


def test_a_slower_or_unreliably_timed_result_is_not_recommended():
    label, reason = get_recommendation(make_result("Slower", 0.7, 0))
    assert label == "Original"
    assert '"Plain int8" is faster' in reason
    assert get_recommendation(make_result("Busy", None, 0))[0] is None
