"""Hooks that bound, observe and resume an optimization."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import onnx_ir as ir

from billhook.progress import Progress
from billhook.schemas.report import IntermediateResult, StopReason


@dataclass(frozen=True)
class SearchControl:
    """All hooks are optional.

    When `time_budget_minutes` has elapsed, `should_stop` returns true, or KeyboardInterrupt is
    raised, the search ends, and the best result so far is scored on the test samples.
    """

    time_budget_minutes: float | None = None
    checkpoint_directory: Path | None = None
    """Receives each finished stage. A later call with the same arguments resumes from it."""
    on_result: Callable[[IntermediateResult, ir.Model | None], None] = lambda result, model: None
    """Receives each prediction, without a model, and each new best result, with its model."""
    should_stop: Callable[[], bool] = lambda: False
    """Polled with each progress report."""


class SearchStoppedError(Exception):
    """Unwinds the search from a progress report."""

    def __init__(self, reason: StopReason) -> None:
        super().__init__(reason)
        self.reason = reason


def add_stop_checks(progress: Progress, control: SearchControl, start: float) -> Progress:
    """Return `progress` that raises `SearchStoppedError` when `control` ends the search.

    `start` is the `time.monotonic()` from which the time budget counts.
    """
    deadline = start + 60 * (control.time_budget_minutes or math.inf)

    def report_and_check(step: str, fraction: float) -> None:
        progress.report(step, fraction)
        if control.should_stop():
            raise SearchStoppedError("interrupt")
        if time.monotonic() > deadline:
            raise SearchStoppedError("time_budget")

    return replace(progress, report=report_and_check)
