"""Compile a model to a custom-operator library. It loads only the library that it has built."""

from billhook.deployment.compiler import MAX_SAMPLE_BATCHES, compile_to_directory
from billhook.deployment.snippets import get_usage_snippets
from billhook.jobs.context import JobContext, Results
from billhook.jobs.results import CompilationSummary
from billhook.jobs.tasks import CompileTask


def compile_model(context: JobContext) -> Results:
    """Write model.onnx, its library and its header. Samples supply the default shape ranges."""
    task = context.load_task(CompileTask)
    model = context.load_model(task.model_id)
    dataset, _ = context.open_compatible_dataset(task.dataset_id, task.model_id, model)
    batches = dataset.subset(MAX_SAMPLE_BATCHES).batches(1) if dataset else ()
    compiled = compile_to_directory(
        model,
        context.output_directory,
        shape_ranges={
            name: [(minimum, maximum) for minimum, maximum in axes]
            for name, axes in task.shapes.items()
        },
        samples=(batch.inputs for batch in batches),
        targets=task.targets,
        operating_system=task.operating_system,
        progress=context.progress,
    )
    summary = CompilationSummary(
        library_name=compiled.library_name,
        targets=compiled.targets,
        shapes={
            tensor.name: tuple(zip(tensor.min_shape, tensor.max_shape, strict=True))
            for tensor in compiled.inputs
        },
        is_fully_native=compiled.is_fully_native,
        verified_shape_count=compiled.verified_shape_count,
        snippets=get_usage_snippets(compiled.library_name),
        fallback_reasons=compiled.fallback_reasons,
    )
    return {"compilation": summary}
