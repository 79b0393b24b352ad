import re
from dataclasses import replace
from html import escape

import pytest

from billhook.planning.goal import Goal
from billhook.planning.plan import LayerPlan, Plan, Prediction
from billhook.reporting.html import render_report
from billhook.schemas.changes import ChangedSample, Changes, DisplayedAnswer
from billhook.schemas.quality import Interval, Quality
from billhook.schemas.report import Alternative, Latency, Measurement, Report, SampleCounts, Trial


def make_report(text="name"):
    score, drop = Interval(91.1, 89.0, 92.8), Interval(0.4, -0.3, 1.2)
    quality = Quality("accuracy", text, 872, score, Interval(90.7, 88.6, 92.5), drop, 97.5, 0.01)
    measured = Measurement(
        cpu=text,
        cores=2,
        shapes={text: (1, 128)},
        runtime="billhook",
        latency_ms=17.0,
        speedup=4.0,
        latencies=(
            Latency("original", "onnxruntime", 68, 1),
            Latency("optimized", "billhook", 17, 1),
        ),
        sparsity=0.8,
        original_weight_bytes=4_000_000,
        weight_bytes=1_000_000,
        quality=quality,
        onnxruntime_quality=quality,
    )
    layers = LayerPlan(text, 0.8, "block4", "int8", weights=64, dense_ms=2, ms=1), LayerPlan("b", 0)
    plan = Plan(layers, Goal(), Prediction(0.8, 1000, 0.01, 0.5, 20.0, 3.4))
    trials = Trial(0.7, 3.0, 0.005, 0.1), Trial(0.8, 4.0, 0.01, 0.4)
    return Report("undecided", text, plan, measured, SampleCounts(9, 9, 872), trials, (text,), 60)


def test_the_report_shows_the_measured_values_to_scale():
    html = render_report(make_report(), "Title")
    for expected in ("Undecided", "4.00×", "90.7", "-0.30 to 1.20", "limit: 1", "Drop in ONNX"):  # noqa: RUF001
        assert expected in html
    assert '<rect class="time" width="25.00%"' in html
    assert not re.search(r"<script|src=|href=|url\(|@import", html)


@pytest.mark.parametrize("speedup", [3.4, None])
def test_without_a_measurement_nothing_is_called_measured(speedup):
    plan = Plan((LayerPlan("a", 0.8),), None, Prediction(0.8, 1000, 0.01, None, speedup, speedup))
    report = replace(make_report(), verdict="predicted", plan=plan, measured=None, trials=())
    html = render_report(report, "Title")
    assert ">predicted<" in html
    assert ">measured<" not in html
    assert ("3.40" in html) == bool(speedup)


def test_names_stay_text():
    name = "</title></style><img src=x>{{ 7 * 7 }}"
    html = render_report(make_report(name), name)
    assert "<img" not in html
    assert html.count(escape(name)) == 8


def test_unreliable_timings_show_no_speedup_and_the_warning_comes_first():
    report = make_report()
    measured = replace(report.measured, speedup=None, timing_problem="busy")
    alternative = Alternative("plain_int8", "onnxruntime", 30, None, 1000, measured.quality)
    report = replace(report, measured=measured, trials=(), alternatives=(alternative,))
    html = render_report(replace(report, warnings=("Not reliable.",)), "Title")
    assert "4.00" not in html
    assert html.index("Not reliable.") < html.index("Undecided") < html.index("Plain int8")


def test_samples_appear_only_on_request_and_stay_text():
    answers = DisplayedAnswer("positive"), DisplayedAnswer("negative")
    sample = ChangedSample("0", 0, *answers, text="<b>private</b>", image="https://example.com/a")
    changes = Changes("classification", "accuracy", True, 9, 1, (sample,), ())
    assert "What changed" not in render_report(make_report(), "Title")
    html = render_report(make_report(), "Title", changes)
    assert escape("<b>private</b>") in html
    assert "example.com" not in html
