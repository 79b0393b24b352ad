"""The parameters of each kind of job. Several of these are also the bodies of requests.

A field whose name ends in `_id` or `_ids` names items that the job reads: it waits for them and
gets their files. Tasks are stored, so a new field needs a default.
"""

import re
from dataclasses import dataclass, field, fields
from typing import ClassVar, Literal

from marshmallow.validate import Length

from billhook.deployment.description import OperatingSystem, TargetName
from billhook.errors import FieldError
from billhook.planning.goal import Goal
from billhook.planning.plan import Plan
from billhook.planning.target import OptimizationTarget
from billhook.schemas.benchmark import BenchmarkSettings
from billhook.schemas.comparison import CompareSettings
from billhook.store.files import validate_file_name

Shapes = dict[str, tuple[int, ...]]

_REPOSITORY = re.compile(r"\w[\w.-]{0,95}/\w[\w.-]{0,95}(@\w[\w.-]{0,95})?", re.ASCII)


@dataclass(frozen=True)
class Task:
    """The base class of job parameters."""

    job_kind: ClassVar[str]
    title_prefix: ClassVar[str]
    handler: ClassVar[str]
    """The module:function in `billhook.jobs.handlers`, which the server must not import."""
    is_local: ClassVar[bool] = False
    """It times nothing, so it has priority and runs on the server."""
    uses_network: ClassVar[bool] = False
    """Any failure may be transient."""
    can_finish_early: ClassVar[bool] = False

    def list_input_ids(self) -> list[str]:
        """Return the ids of the items that the job reads."""
        input_ids = []
        for name in (task_field.name for task_field in fields(self)):
            if name.endswith("_ids"):
                input_ids.extend(getattr(self, name))
            elif name.endswith("_id") and getattr(self, name):
                input_ids.append(getattr(self, name))
        return input_ids


@dataclass(frozen=True)
class NamedTask(Task):
    """A task whose request may name the new item."""

    name: str | None = field(default=None, metadata={"validate": Length(1, 200)})


@dataclass(frozen=True)
class InspectTask(Task):
    """Summarize the job's own model at these input shapes."""

    job_kind, title_prefix, handler = "model", "Read", "models:inspect_upload"
    is_local = True

    shapes: Shapes = field(default_factory=dict)


def validate_repository(name: str) -> str:
    """Return `name` if it has the form OWNER/NAME[@REVISION], so that it cannot be a URL."""
    if not _REPOSITORY.fullmatch(name):
        raise FieldError("repository", f"Expected OWNER/NAME as repository, got {name[:200]!r}.")
    return name


@dataclass(frozen=True)
class HubTask(Task):
    """Download the ONNX file at `path` or, without one, export the repository's safetensors."""

    job_kind, title_prefix, handler = "hub", "Import", "models:import_from_hub"
    is_local = uses_network = True

    repository: str
    path: str | None = None

    def __post_init__(self) -> None:
        validate_repository(self.repository)
        if self.path is not None and not validate_file_name(self.path).lower().endswith(".onnx"):
            raise FieldError("path", f"Expected the path of an .onnx file, got {self.path!r}.")


@dataclass(frozen=True)
class CheckpointTask(Task):
    """Export the safetensors checkpoint in the job's attachment to ONNX."""

    job_kind, title_prefix, handler = "checkpoint", "Export", "models:import_checkpoint"
    is_local = True


@dataclass(frozen=True)
class NamesTask(Task):
    """Match parameter names against the checkpoint in the job's attachment."""

    job_kind, title_prefix, handler = "names", "Match the names of", "models:match_names"
    is_local = True


@dataclass(frozen=True)
class ExportTask(Task):
    """Save a copy of a model with sparse or dense initializers."""

    job_kind, title_prefix, handler = "export", "Write", "models:convert_initializers"
    is_local = True

    model_id: str
    sparse: bool


@dataclass(frozen=True)
class DatasetTask(Task):
    """Validate the job's own dataset against a model."""

    job_kind, title_prefix, handler = "dataset", "Check", "datasets:validate_dataset"

    model_id: str


@dataclass(frozen=True)
class ProfileTask(OptimizationTarget, NamedTask):
    """Measure a speed profile, a loss profile or both."""

    job_kind, title_prefix, handler = "profile", "Profile:", "profiles:profile_model"

    kind: Literal["speed", "loss", "both"] = "both"
    model_id: str | None = None
    dataset_id: str | None = None
    worker: str | None = None


@dataclass(frozen=True)
class OptimizeTask(Task):
    """Build and measure a model for `goal`, or for the default goal of the samples."""

    job_kind, title_prefix, handler = "optimize", "Optimize:", "optimization:optimize_model"
    can_finish_early = True

    model_id: str
    dataset_id: str
    eval_dataset_id: str | None
    goal: Goal | None
    target: OptimizationTarget
    worker: str | None
    time_budget_minutes: float | None = None


@dataclass(frozen=True)
class ApplyTask(OptimizeTask):
    """Build exactly `plan` or, without one, search from the given profiles."""

    job_kind, title_prefix, handler = "apply", "Apply:", "optimization:apply_plan"
    can_finish_early = False

    speed_profile_id: str | None = None
    loss_profile_id: str | None = None
    plan: Plan | None = None


@dataclass(frozen=True)
class BenchmarkTask(BenchmarkSettings, NamedTask):
    """Time models on engines."""

    job_kind, title_prefix, handler = "benchmark", "Benchmark", "benchmarks:benchmark_models"

    model_ids: tuple[str, ...] = ()
    dataset_id: str | None = None
    """With samples, each model's quality is measured too, against the first model's."""
    worker: str | None = None


@dataclass(frozen=True)
class CheckTask(NamedTask):
    """Lint a model."""

    job_kind, title_prefix, handler = "check", "Check", "tools:run_check"

    model_id: str | None = None
    dataset_id: str | None = None
    shapes: Shapes = field(default_factory=dict)


@dataclass(frozen=True)
class CompareTask(CompareSettings, NamedTask):
    """Compare two models, or one on two engines."""

    job_kind, title_prefix, handler = "comparison", "Compare", "tools:run_comparison"

    model_a_id: str | None = None
    model_b_id: str | None = None
    dataset_id: str | None = None
    shapes: Shapes = field(default_factory=dict)


@dataclass(frozen=True)
class CompileSettings(NamedTask):
    """The request to compile a model. `shapes` has [minimum, maximum] for each axis."""

    shapes: dict[str, tuple[tuple[int, ...], ...]] = field(default_factory=dict)
    targets: tuple[TargetName, ...] = ()
    operating_system: OperatingSystem = "linux"
    dataset_id: str | None = None

    def __post_init__(self) -> None:
        for name, axes in self.shapes.items():
            for bounds in axes:
                if len(bounds) != 2 or not 0 <= bounds[0] <= bounds[1]:
                    raise FieldError(
                        "shapes",
                        f"Expected [minimum, maximum] for each axis of {name}, got {list(bounds)}.",
                    )


@dataclass(frozen=True, kw_only=True)
class CompileTask(CompileSettings):
    """Compile a model to a custom-operator library."""

    job_kind, title_prefix, handler = "compilation", "Compile", "compilations:compile_model"
    is_local = True

    model_id: str


TASKS: dict[str, type[Task]] = {
    task.job_kind: task
    for task in (
        *(InspectTask, HubTask, CheckpointTask, NamesTask, ExportTask, DatasetTask, ProfileTask),
        *(OptimizeTask, ApplyTask, BenchmarkTask, CheckTask, CompareTask, CompileTask),
    )
}
