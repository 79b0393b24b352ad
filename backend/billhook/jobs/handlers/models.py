"""Import, inspect and convert a model's own files."""

import shutil
from pathlib import Path

import onnx_ir as ir

from billhook.graph.hub import SCHEME, download_model
from billhook.graph.inspection import inspect_model
from billhook.graph.layer_detail import describe_layers
from billhook.graph.loading import load_model
from billhook.graph.parameter_names import restore_names
from billhook.graph.saving import save_model
from billhook.jobs.context import JobContext, Results
from billhook.jobs.protocol import COMPANION_DIRECTORY
from billhook.jobs.results import LAYER_PREFIX
from billhook.jobs.tasks import ExportTask, HubTask, InspectTask, Shapes
from billhook.progress import Progress
from billhook.store.external_data import find_external_data
from billhook.store.files import list_files, move_file

MODEL_FILE = "model.onnx"


def inspect_upload(context: JobContext) -> Results:
    """Describe an uploaded model, or summarize it again at new shapes."""
    model, shapes = context.load_model(), context.load_task(InspectTask).shapes
    if "shapes" in context.get_input(None).documents:  # Its weights and names are unchanged.
        return _summarize_model(model, shapes, context.progress)
    return _describe_model(model, shapes, context.progress)


def import_from_hub(context: JobContext) -> Results:
    """Download an ONNX file, or export a repository, with its companion files."""
    task = context.load_task(HubTask)
    if task.path is None:
        return _export_checkpoint(context, SCHEME + task.repository)
    context.progress("Downloading from Hugging Face")
    path = download_model(task.repository, task.path, context.output_directory)[0]
    shutil.rmtree(context.output_directory / ".cache", ignore_errors=True)  # Download metadata.
    return _describe_import(context, path)


def import_checkpoint(context: JobContext) -> Results:
    """Export an uploaded safetensors checkpoint."""
    assert context.spec.attachment
    return _export_checkpoint(context, context.files.get_directory(context.spec.attachment))


def _export_checkpoint(context: JobContext, source: str | Path) -> Results:
    from billhook.export.exporter import export_model

    summary = export_model(source, context.output_directory, context.progress.subrange(0, 0.8))
    return _describe_import(context, context.output_directory / summary.files[0])


def _describe_import(context: JobContext, model_path: Path) -> Results:
    """Move all but the model and its external data to the companion bundle, then describe it."""
    model_files = {model_path, *find_external_data(model_path)}
    for file in list_files(model_path.parent):
        if (path := model_path.parent / file.name) not in model_files:
            move_file(path, context.output_directory / COMPANION_DIRECTORY, file.name)
    return describe_model_file(model_path, {}, context.progress.subrange(0.8, 1))


def match_names(context: JobContext) -> Results:
    """Restore the parameter names with the help of an uploaded checkpoint."""
    (checkpoint,) = context.list_bundle_files(context.spec.attachment)
    return {"names": restore_names(context.load_model(), checkpoint)}


def convert_initializers(context: JobContext) -> Results:
    """Save a copy of a model with sparse or dense initializers."""
    task = context.load_task(ExportTask)
    path = context.output_directory / MODEL_FILE
    save_model(context.load_model(task.model_id, convert=False), path, sparse=task.sparse)
    shapes = context.merge_shapes(task.model_id, {})
    return describe_model_file(path, shapes, context.progress.subrange(0.5, 1))


def describe_model_file(path: Path, shapes: Shapes, progress: Progress) -> Results:
    """Return a model's documents. Loading it from `path` proves that the file is valid."""
    return _describe_model(load_model(path), shapes, progress)


def _describe_model(model: ir.Model, shapes: Shapes, progress: Progress) -> Results:
    results = _summarize_model(model, shapes, progress)
    results["names"] = restore_names(model)
    progress("Computing weight statistics", 0.6)
    return results | {LAYER_PREFIX + layer.id: layer for layer in describe_layers(model)}


def _summarize_model(model: ir.Model, shapes: Shapes, progress: Progress) -> Results:
    progress("Counting parameters and MACs", 0.2)
    return {"summary": inspect_model(model, shapes), "shapes": InspectTask(shapes)}
