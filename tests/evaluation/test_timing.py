"""The rounds run on a simulated clock, so that no test depends on a real timing."""

from types import SimpleNamespace

import pytest

from billhook.evaluation import timing
from billhook.evaluation.timing import TimedCase, time_interleaved


class SimulatedMachine:
    """While `is_busy(now)`, another process takes a core, and the first case is 3 times slower."""

    def __init__(self, monkeypatch, is_busy, reports_load=True):
        self.now, self.foreign_seconds, self.is_busy = 0.0, 0.0, is_busy
        monkeypatch.setattr(timing, "time", SimpleNamespace(perf_counter=lambda: self.now))
        monkeypatch.setattr(timing.psutil, "cpu_count", lambda: 2)
        monkeypatch.setattr(
            timing, "_read_foreign_cpu_seconds", lambda: self.foreign_seconds * reports_load
        )

    def advance(self, seconds, slowdown):
        if self.is_busy(self.now):
            seconds *= slowdown
            self.foreign_seconds += seconds
        self.now += seconds

    def time_cases(self):
        cases = [lambda: self.advance(0.004, 3), lambda: self.advance(0.001, 1)]
        return time_interleaved([TimedCase(run, spins=False) for run in cases], 2, retry_seconds=2)


@pytest.mark.parametrize("busy_seconds", [0, 0.1, 1])
def test_rounds_are_repeated_until_the_load_is_over(busy_seconds, monkeypatch):
    times = SimulatedMachine(monkeypatch, lambda now: now < busy_seconds).time_cases()
    assert times.problem is None
    assert times.ms == pytest.approx((4, 1))


def test_a_steady_load_is_reported_although_the_rounds_agree(monkeypatch):
    assert "other processes" in SimulatedMachine(monkeypatch, lambda now: True).time_cases().problem


def test_rounds_that_disagree_are_reported_although_no_load_is_visible(monkeypatch):
    machine = SimulatedMachine(monkeypatch, lambda now: False, reports_load=False)
    cases = [
        lambda: machine.advance(0.004 * 2 ** (4 * machine.now), 1),
        lambda: machine.advance(0.001, 1),
    ]
    times = time_interleaved([TimedCase(run, spins=False) for run in cases], 2, retry_seconds=1)
    assert "disagree" in times.problem


def test_transient_noise_on_an_idle_machine_is_retried_for_longer(monkeypatch):
    machine = SimulatedMachine(monkeypatch, lambda now: False)
    runs = [
        lambda: machine.advance(0.004 * 2 ** (4 * max(1 - machine.now, 0)), 1),
        lambda: machine.advance(0.001, 1),
    ]
    cases = [TimedCase(run, spins=False) for run in runs]
    times = time_interleaved(cases, 2, retry_seconds=0, idle_retry_seconds=10)
    assert times.problem is None
    assert times.ms == pytest.approx((4, 1))
