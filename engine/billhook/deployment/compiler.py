"""Compiles a model to a directory that stock ONNX Runtime, or a C program, runs."""

import itertools
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import onnx_ir as ir

from billhook.deployment.c_api import define_c_api, render_header
from billhook.deployment.custom_operators import define_custom_operators
from billhook.deployment.description import (
    HEADER_NAME,
    LIBRARY_NAMES,
    MODEL_NAME,
    CompiledModel,
    OperatingSystem,
)
from billhook.deployment.library_data import add_segment_record
from billhook.deployment.library_module import LibraryModule
from billhook.deployment.library_runtime import define_runtime
from billhook.deployment.linker import link_library, require_linker
from billhook.deployment.onnx_model import build_onnx_model, get_operator_domain
from billhook.deployment.platforms import Platform, choose_platform
from billhook.deployment.segments import CompiledSegments, ModelCompiler
from billhook.deployment.shape_ranges import InputSpace, ShapeRanges, build_input_space
from billhook.deployment.system_functions import define_system_functions
from billhook.deployment.verification import verify_compiled_model
from billhook.graph.inputs import Feed, generate_random_inputs
from billhook.graph.saving import save_model
from billhook.hardware import count_available_cores
from billhook.progress import SILENT, Progress
from billhook.runtime.context import validate_count

MAX_SAMPLE_BATCHES = 64
VERIFIED_SAMPLE_COUNT = 3
VERIFIED_PROBE_COUNT = 5


def compile_to_directory(
    model: ir.Model,
    output_directory: Path,
    *,
    shape_ranges: ShapeRanges | None = None,
    samples: Iterable[Feed] = (),
    targets: Sequence[str] = (),
    operating_system: OperatingSystem = "linux",
    core_count: int | None = None,
    progress: Progress = SILENT,
) -> CompiledModel:
    """Write model.onnx, the library and model.h into `output_directory`, or nothing at all.

    Sizes that `shape_ranges` leaves open come from `samples` or from defaults. `targets` are
    instruction sets, by default all of this machine's architecture. Work is divided for
    `core_count` cores, by default this machine's, though any number can run it. If this machine
    can run the library, it is loaded into this process and compared with `model`.
    """
    validate_count("core_count", core_count)
    platform = choose_platform(targets, operating_system)
    require_linker()
    thread_count = core_count or count_available_cores()
    batches = list(itertools.islice(samples, MAX_SAMPLE_BATCHES))
    space = build_input_space(model, shape_ranges or {}, batches)
    compiler = ModelCompiler(model, space, platform, thread_count)
    compiled = compiler.compile_segments(progress.subrange(0, 0.4))
    space = compiled.space
    library, domain = _build_library(compiled, platform, thread_count)
    compiled_model = build_onnx_model(model, compiled, domain)
    inputs = tuple(map(space.describe_input, space.specs))
    output_names = tuple(str(value.name) for value in model.graph.outputs)
    library_name, verified_count = LIBRARY_NAMES[operating_system], 0
    output_directory.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=output_directory, prefix=".compiling-") as name:
        staging = Path(name)
        link_library(library, staging / library_name, progress.subrange(0.4, 0.85))
        if platform.runs_on_host:
            progress("Checking against the original", 0.85)
            feeds = _generate_feeds(model, space, batches)
            path = staging / library_name
            verified_count = verify_compiled_model(model, compiled_model, path, feeds)
        paths = save_model(compiled_model, staging / MODEL_NAME)
        (staging / HEADER_NAME).write_text(render_header(inputs, output_names), "utf-8")
        file_names = (*(path.name for path in paths), library_name, HEADER_NAME)
        for file_name in file_names:
            (staging / file_name).replace(output_directory / file_name)
    return CompiledModel(
        file_names,
        library_name,
        inputs,
        output_names,
        platform.target_names,
        operating_system,
        compiled.is_fully_native,
        compiled.fallback_reasons,
        verified_count,
    )


def _build_library(
    compiled: CompiledSegments, platform: Platform, thread_count: int
) -> tuple[LibraryModule, str]:
    """Return the library's module, and the domain of its operators."""
    library, segments = LibraryModule(platform), list(compiled.segments.values())
    records = [add_segment_record(library, segment) for segment in segments]
    domain = get_operator_domain(library.compute_digest())
    define_system_functions(library)
    define_runtime(library, segments)
    define_custom_operators(library, domain, records, thread_count)
    define_c_api(library, records[0] if compiled.is_fully_native else None, thread_count)
    return library, domain


def _generate_feeds(model: ir.Model, space: InputSpace, batches: list[Feed]) -> Iterator[Feed]:
    """Yield some of the samples that are within the ranges, then random inputs at other shapes."""

    def is_in_range(feed: Feed) -> bool:
        return all(
            space.ranges[index].low <= size <= space.ranges[index].high
            for name, indexes in space.axes.items()
            for index, size in zip(indexes, np.shape(feed[name]), strict=True)
        )

    yield from itertools.islice(filter(is_in_range, batches), VERIFIED_SAMPLE_COUNT)
    for point in space.draw_probes(VERIFIED_PROBE_COUNT):
        yield generate_random_inputs(model, space.get_shapes(point))
