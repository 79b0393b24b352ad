import subprocess
import sys

import pytest

from billhook.errors import FieldError
from billhook.optimizing.requests import get_default_goal, resolve_target, validate_request
from billhook.planning.goal import Goal
from billhook.planning.target import OptimizationTarget


def test_the_default_goal_depends_on_the_samples():
    assert get_default_goal(has_samples=True) == Goal("max_drop", 1)
    assert get_default_goal(has_samples=False) == Goal("sparsity", 0.8)
    with pytest.raises(FieldError, match=r"boxes.*no default tolerance"):
        get_default_goal(has_samples=True, tolerance_outputs=["boxes"])


@pytest.mark.parametrize(
    ("goal", "options", "expected"),
    [
        (Goal(), {}, ("billhook", "auto", True)),
        (Goal("speedup", 2), {"int8": False}, ("billhook", "auto", False)),
        (Goal(), {"pattern": "structured"}, ("onnxruntime", "structured", True)),
        (Goal("sparsity", 0.8), {}, ("billhook", "unstructured", False)),
        (Goal("sparsity", 0.8), {"pattern": "auto"}, ("billhook", "unstructured", False)),
        (Goal("sparsity", 0.8), {"int8": True}, ("billhook", "block4", True)),
    ],
)
def test_the_goal_selects_the_default_methods(goal, options, expected):
    target = resolve_target(goal, OptimizationTarget(**options))
    assert (target.runtime, target.pattern, target.int8) == expected


@pytest.mark.parametrize(
    ("options", "arguments", "field"),
    [
        ({"cores": 64}, {"available_cores": 2}, "cores"),
        ({"shapes": {"x": (1,)}}, {"input_dimensions": {"x": ("batch", 8)}}, "shapes"),
        ({"shapes": {"y": (1,)}}, {"input_dimensions": {"x": None}}, "shapes"),
        ({"runtime": "onnxruntime", "pattern": "unstructured", "int8": False}, {}, "pattern"),
        ({}, {"time_budget_minutes": float("nan")}, "time_budget_minutes"),
        ({}, {"has_samples": False}, "goal.kind"),
    ],
)
def test_errors_name_their_field(options, arguments, field):
    with pytest.raises(FieldError) as error:
        validate_request(Goal(), OptimizationTarget(**options), **{"has_samples": True} | arguments)
    assert error.value.field == field


def test_the_module_imports_no_runtime():
    code = "import sys, billhook.optimizing.requests; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert {"llvmlite", "onnxruntime"}.isdisjoint(modules)
