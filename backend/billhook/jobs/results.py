"""The documents that an item can hold. None of their modules loads LLVM or ONNX Runtime."""

from dataclasses import dataclass, field
from typing import Literal, get_args

from billhook.graph.parameter_names import ParameterNames
from billhook.hardware import CpuArchitecture
from billhook.jobs.tasks import (
    BenchmarkTask,
    CheckTask,
    CompareTask,
    CompileTask,
    InspectTask,
    ProfileTask,
    Shapes,
)
from billhook.planning.profiles import LossProfile, Runtime, SpeedProfile
from billhook.schemas.benchmark import Benchmark, EngineInfo
from billhook.schemas.changes import Changes
from billhook.schemas.check import CheckReport
from billhook.schemas.comparison import Comparison
from billhook.schemas.dataset_summary import DatasetSummary
from billhook.schemas.model_summary import LayerDetail, ModelSummary
from billhook.schemas.report import Report, Verdict
from billhook.schemas.sample_settings import SampleSettings
from billhook.store.kinds import ItemKind

Origin = Literal["upload", "hub", "plan", "export"]
ORIGINS = get_args(Origin)


@dataclass(frozen=True)
class ModelOrigin:
    """How a model was created. An optimized model has the origin "plan" and its datasets' ids."""

    origin: Origin
    parent_id: str | None = None
    plan_id: str | None = None
    dataset_id: str | None = None
    eval_dataset_id: str | None = None


@dataclass(frozen=True)
class ResultSummary:
    """The main measurements of an optimized model's report, and their conditions."""

    verdict: Verdict
    runtime: Runtime
    speedup: float | None
    """None if the timings were not reliable."""
    latency_ms: float
    sparsity: float
    quality_drop: float
    cpu: str
    cores: int
    shapes: Shapes


@dataclass(frozen=True)
class BestResultSummary(ResultSummary):
    """The summary of a project's best result."""

    model_id: str
    model_name: str


def summarize_report(report: Report) -> ResultSummary | None:
    """Return the summary of `report`, or None if nothing was measured."""
    if (measured := report.measured) is None:
        return None
    return ResultSummary(
        verdict=report.verdict,
        runtime=measured.runtime,
        speedup=measured.speedup,
        latency_ms=measured.latency_ms,
        sparsity=measured.sparsity,
        quality_drop=measured.quality.drop.value,
        cpu=measured.cpu,
        cores=measured.cores,
        shapes=measured.shapes,
    )


@dataclass(frozen=True)
class UsedSamples:
    """The hashes of the samples that a loss profile was measured on. No score may use them."""

    hashes: tuple[str, ...]


@dataclass(frozen=True)
class NameCorrections:
    """The parameter names that the user gave for a model, by layer id."""

    names: dict[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class CompilationSummary:
    """A compiled model. `shapes` has the [minimum, maximum] of each input axis; -1 is unbounded."""

    library_name: str
    targets: tuple[str, ...]
    shapes: dict[str, tuple[tuple[int, ...], ...]]
    is_fully_native: bool
    """Whether the library's C ABI can run it without ONNX Runtime."""
    verified_shape_count: int
    """At how many shapes it matched the original. 0 if the server cannot run its targets."""
    snippets: dict[str, str]
    """The code that runs it, by language."""
    fallback_reasons: dict[str, str]
    """Why each remaining standard ONNX node was not compiled."""


@dataclass(frozen=True)
class MachineDescription:
    """The CPU and the installed engines of the server's machine."""

    cpu: CpuArchitecture
    engines: tuple[EngineInfo, ...]


OPTION_CLASSES: dict[str, type] = {
    ItemKind.MODEL: ModelOrigin,
    ItemKind.DATASET: SampleSettings,
    ItemKind.PROFILE: ProfileTask,
    ItemKind.BENCHMARK: BenchmarkTask,
    ItemKind.CHECK: CheckTask,
    ItemKind.COMPARISON: CompareTask,
    ItemKind.COMPILATION: CompileTask,
}

LAYER_PREFIX = "layer:"
"""Each layer's detail is a separate document, since the web UI requests one at a time."""

_DOCUMENT_CLASSES: dict[str, type] = {
    "summary": ModelSummary,
    "shapes": InspectTask,
    "names": ParameterNames,
    "name_corrections": NameCorrections,
    "report": Report,
    "changes": Changes,
    "used_samples": UsedSamples,
    "samples": DatasetSummary,
    "speed": SpeedProfile,
    "loss": LossProfile,
    "benchmark": Benchmark,
    "check": CheckReport,
    "comparison": Comparison,
    "compilation": CompilationSummary,
}


def get_document_class(name: str) -> type | None:
    """Return the dataclass of the documents called `name`, or None if there is none."""
    return LayerDetail if name.startswith(LAYER_PREFIX) else _DOCUMENT_CLASSES.get(name)
