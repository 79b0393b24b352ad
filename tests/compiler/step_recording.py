"""Access to the steps that the compiler schedules."""

from billhook.compiler import pipeline
from billhook.compiler.schedule.steps import Step


def record_gemm_steps(monkeypatch):
    """Return a list that receives the GEMM steps of each program compiled from now on."""
    steps = []

    def record_steps(schedule):
        steps.extend(x for x in schedule.steps if isinstance(x, Step) and x.kernel.has_gemm)
        return schedule

    monkeypatch.setattr(pipeline, "STEP_PASSES", (*pipeline.STEP_PASSES, record_steps))
    return steps
