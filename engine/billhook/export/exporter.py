"""Export a Hugging Face checkpoint to a directory with model.onnx and its companion files."""

import importlib
import logging
import os
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path

from billhook.errors import UserError
from billhook.export.checkpoint import PretrainedCheckpoint, open_checkpoint
from billhook.export.definition import ExportDefinition
from billhook.graph.inputs import get_input_specs, get_output_specs
from billhook.graph.loading import get_root_cause
from billhook.graph.saving import save_model
from billhook.progress import SILENT, Progress
from billhook.schemas.export import ExportSummary

REQUIRED_MODULES = ("torch", "transformers", "sentence_transformers", "timm")
INSTALL_COMMAND = 'pip install "billhook[export]"'


def require_export_extra() -> None:
    """Raise a UserError with the install command unless the extra `export` is installed."""
    if missing := [name for name in REQUIRED_MODULES if find_spec(name) is None]:
        raise UserError(
            f"Exporting to ONNX needs {', '.join(missing)}. Install the extra: {INSTALL_COMMAND}"
        )


def export_model(
    source: str | Path, output_directory: Path, progress: Progress = SILENT
) -> ExportSummary:
    """Export `source`, a directory or hf://OWNER/REPO[@REVISION], to `output_directory`.

    Each graph is compared with PyTorch at shapes other than the traced one before anything is
    written. No existing file is replaced, and neither pickles nor remote code are loaded.
    """
    require_export_extra()
    progress("Reading the checkpoint")
    return export_checkpoint(open_checkpoint(source), output_directory, progress.subrange(0.1, 1))


def export_checkpoint(
    checkpoint: PretrainedCheckpoint, output_directory: Path, progress: Progress = SILENT
) -> ExportSummary:
    """Export an opened `checkpoint`. See `export_model`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output_directory, prefix=".exporting-") as temporary:
        with _isolate_libraries(checkpoint):
            summary = _write_files(checkpoint, Path(temporary), progress)
        if existing := [name for name in summary.files if (output_directory / name).exists()]:
            raise UserError(
                f"{output_directory} already has {', '.join(existing)}. Choose another directory."
            )
        for name in reversed(summary.files):
            Path(temporary, name).rename(output_directory / name)
    return summary


def _write_files(
    checkpoint: PretrainedCheckpoint, directory: Path, progress: Progress
) -> ExportSummary:
    progress("Loading the model in PyTorch")
    from billhook.export.torch_export import convert_graph, measure_export_error

    adapter = importlib.import_module(
        f"billhook.export.{checkpoint.library.replace('-', '_')}_models"
    )
    definition: ExportDefinition = adapter.define_export(checkpoint)
    models, errors, paths = [], [], []
    for index, graph in enumerate(definition.graphs):
        fraction = 0.8 / len(definition.graphs)
        graph_progress = progress.subrange(0.2 + index * fraction, 0.2 + (index + 1) * fraction)
        graph_progress(f"Converting {graph.file_name}")
        models.append(convert_graph(graph))
        graph_progress(f"Comparing {graph.file_name} with PyTorch", 0.8)
        errors.append(measure_export_error(models[-1], graph))
        paths += save_model(models[-1], directory / graph.file_name)
    definition.write_companions(directory)
    paths += sorted(set(directory.iterdir()) - set(paths))
    return ExportSummary(
        source=checkpoint.name,
        library=checkpoint.library,
        architecture=definition.architecture,
        files=tuple(path.name for path in paths),
        inputs={spec.name: spec.describe_shape() for spec in get_input_specs(models[0])},
        outputs={spec.name: spec.describe_shape() for spec in get_output_specs(models[0])},
        max_relative_error=max(errors),
        notes=tuple(definition.notes),
    )


@contextmanager
def _isolate_libraries(checkpoint: PretrainedCheckpoint) -> Iterator[None]:
    """Silence the libraries' logs and warnings, and raise their failures as UserErrors."""
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    disabled_level = logging.root.manager.disable
    logging.disable(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            import transformers

            transformers.logging.disable_progress_bar()
            yield
    except UserError, MemoryError:
        raise
    except Exception as error:  # Model code and torch.export raise exceptions of any type.
        raise UserError(f"Cannot export {checkpoint.name}: {get_root_cause(error)}") from error
    finally:
        logging.disable(disabled_level)
