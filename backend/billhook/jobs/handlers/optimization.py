"""Build an optimized model, for a goal or from a saved plan, and measure it."""

from dataclasses import replace

from billhook.errors import UserError
from billhook.evaluation.provenance import record_sample_hashes
from billhook.graph.saving import save_model
from billhook.jobs.context import JobContext, Results
from billhook.jobs.handlers.models import MODEL_FILE, describe_model_file
from billhook.jobs.results import UsedSamples, summarize_report
from billhook.jobs.tasks import ApplyTask, OptimizeTask
from billhook.optimizing.control import SearchControl
from billhook.optimizing.optimize import optimize
from billhook.optimizing.requests import find_tolerance_outputs, get_default_goal
from billhook.planning.plan import Plan
from billhook.planning.profiles import LossProfile, SpeedProfile
from billhook.samples.splits import select_benchmark_shapes, split_samples
from billhook.schemas.dataset_summary import DatasetSummary


def optimize_model(context: JobContext) -> Results:
    """Profile, plan, apply and measure in one job."""
    return _run_optimization(context, context.load_task(OptimizeTask))


def apply_plan(context: JobContext) -> Results:
    """Build a saved plan, with the profiles that it was made from."""
    task = context.load_task(ApplyTask)
    return _run_optimization(context, task, task.speed_profile_id, task.loss_profile_id, task.plan)


def _run_optimization(
    context: JobContext,
    task: OptimizeTask,
    speed_id: str | None = None,
    loss_id: str | None = None,
    plan: Plan | None = None,
) -> Results:
    summary = context.load_document(task.dataset_id, "samples", DatasetSummary)
    assert summary
    goal = task.goal or get_default_goal(True, find_tolerance_outputs(summary.metrics))
    model = context.load_model(task.model_id)
    dataset = context.open_dataset(task.dataset_id, task.model_id, model)
    eval_id = task.eval_dataset_id
    splits = split_samples(
        dataset, context.open_dataset(eval_id, task.model_id, model) if eval_id else None
    )
    profiled = context.load_document(loss_id, "used_samples", UsedSamples) if loss_id else None
    profiled_hashes = profiled.hashes if profiled else ()
    splits = replace(splits, test=splits.test.exclude_hashes(profiled_hashes))
    if not len(splits.test):
        raise UserError(
            "Every test sample was used by the plan's loss profile. Choose another test dataset."
        )
    shapes = context.merge_shapes(task.model_id, task.target.shapes)
    result = optimize(
        model,
        goal,
        splits,
        replace(task.target, shapes=select_benchmark_shapes(model, splits.calibration, shapes)),
        speed=context.load_document(speed_id, "speed", SpeedProfile) if speed_id else None,
        loss=context.load_document(loss_id, "loss", LossProfile) if loss_id else None,
        memory_bytes=context.memory_budget,
        progress=context.progress.subrange(0, 0.95),
        plan=plan,
        control=SearchControl(
            time_budget_minutes=task.time_budget_minutes,
            checkpoint_directory=context.create_checkpoint_directory(),
            on_result=lambda intermediate, _: context.report_intermediate(intermediate),
            should_stop=context.is_finish_requested,
        ),
    )
    report = result.report
    assert result.model is not None and report.measured is not None  # There were samples.
    path = context.output_directory / MODEL_FILE
    save_model(record_sample_hashes(result.model, profiled_hashes), path)
    results = describe_model_file(path, report.measured.shapes, context.progress.subrange(0.95, 1))
    results |= {"report": report, "outcome": summarize_report(report)}
    if result.changes:
        results["changes"] = result.changes
    return results
