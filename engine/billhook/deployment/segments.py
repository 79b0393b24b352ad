"""Partitions a model and compiles each native segment for all targets and input ranges."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from billhook.arrays import Array
from billhook.compiler.binding_time import BindingTime, analyze_binding_times
from billhook.compiler.errors import UnsupportedNodeError
from billhook.compiler.image import ProgramImage
from billhook.compiler.lowering.lowerer import Lowerer
from billhook.compiler.lowering.support import find_unsupported_nodes
from billhook.compiler.partition import NO_GEMM_REASON, Segment, partition_graph
from billhook.compiler.segment_compiler import SegmentCompiler
from billhook.deployment.coverage import (
    collect_observed_cases,
    cover_cases,
    enumerate_grid_cases,
    find_admitted_cases,
)
from billhook.deployment.description import TensorRange
from billhook.deployment.library_data import LibrarySegment
from billhook.deployment.platforms import Platform
from billhook.deployment.shape_ranges import InputSpace
from billhook.errors import UserError
from billhook.graph.editing import index_values
from billhook.graph.inputs import Feed, generate_random_inputs
from billhook.graph.ort_session import RunError, make_unoptimized_options, open_session
from billhook.kernels.expression import STORED_TYPES
from billhook.progress import Progress
from billhook.runtime.executor import MAX_REJECTED_NODES

PROBE_COUNT = 32


@dataclass(frozen=True)
class CompiledSegments:
    """The native part of a model, and the input sizes that it serves."""

    space: InputSpace
    segments: dict[Segment, LibrarySegment]
    fallback_reasons: dict[str, str]
    is_fully_native: bool
    """If so, the only segment has the model's inputs and outputs, in the model's order."""


class ModelCompiler:
    """Compiles the native segments of `model` for `thread_count` threads of `platform`."""

    def __init__(
        self, model: ir.Model, space: InputSpace, platform: Platform, thread_count: int
    ) -> None:
        self._model, self._space, self._thread_count = model, space, thread_count
        self._binding_times = analyze_binding_times(model.graph)
        self._values = index_values(model)
        self._targets = platform.targets
        self._lowerers = {
            name: Lowerer(model, self._binding_times, x) for name, x in self._targets.items()
        }
        self._compiled: dict[Segment, LibrarySegment] = {}

    def compile_segments(self, progress: Progress) -> CompiledSegments:
        """Partition again whenever the compiler rejects a node, as the engine does."""
        reasons = find_unsupported_nodes(self._model, self._binding_times)
        for _ in range(MAX_REJECTED_NODES):
            try:
                return self._compile_partition(reasons, progress)
            except UnsupportedNodeError as error:
                reasons[error.node] = str(error)
        raise UserError(_describe_no_native_work(reasons))

    def _compile_partition(self, reasons: dict[str, str], progress: Progress) -> CompiledSegments:
        partition = partition_graph(self._model.graph, self._binding_times, reasons)
        native = [self._drop_constant_outputs(x) for x in partition if x.native and x.nodes]
        names = (str(node.name) for x in partition if not x.native for node in x.nodes)
        fallback_reasons = {name: reasons.get(name, NO_GEMM_REASON) for name in names}
        if not native:
            raise UserError(_describe_no_native_work(reasons))
        is_fully_native = not fallback_reasons and self._has_plain_interface(partition[0])
        if is_fully_native:
            outputs = tuple(str(value.name) for value in self._model.graph.outputs)
            native = [replace(native[0], inputs=tuple(self._space.axes), outputs=outputs)]
        probes = self._observe_intermediates(native)
        for segment in progress.track("Compiling", native):
            if segment not in self._compiled:
                self._compiled[segment] = self._compile_segment(segment, probes)
        segments = {segment: self._compiled[segment] for segment in native}
        return CompiledSegments(self._space, segments, fallback_reasons, is_fully_native)

    def _drop_constant_outputs(self, segment: Segment) -> Segment:
        times = {name: self._binding_times[self._values[name]] for name in segment.outputs}
        outputs = tuple(name for name in times if times[name] != BindingTime.CONSTANT)
        return replace(segment, outputs=outputs)

    def _has_plain_interface(self, segment: Segment) -> bool:
        """Return whether one operator can take all inputs and produce all outputs."""
        graph = self._model.graph
        dtypes = [spec.dtype for spec in self._space.specs]
        dtypes += [x.dtype.numpy() for x in graph.outputs if x.dtype is not None]
        has_stored_types = all(x is not None and x.name in STORED_TYPES for x in dtypes)
        return has_stored_types and sorted(segment.outputs) == sorted(
            str(x.name) for x in graph.outputs
        )

    def _observe_intermediates(self, segments: Sequence[Segment]) -> list[Feed]:
        """Run the original at many shapes, for the shapes and types that segments exchange."""
        names = dict.fromkeys(x for s in segments for x in s.inputs if x not in self._space.axes)
        if not names:
            return []
        options = make_unoptimized_options()
        session = open_session(self._model, extra_outputs=list(names), options=options)
        probes = []
        for point in self._space.draw_probes(PROBE_COUNT):
            feed = generate_random_inputs(self._model, self._space.get_shapes(point))
            with suppress(RunError):  # Not all points in the ranges are valid for the model.
                values = feed | session.run_with_timeout(feed)
                probes.append({name: _drop_data(name, values[name]) for name in (*feed, *names)})
        if not probes:
            raise UserError("The model fails on random inputs at all shapes that were tried.")
        return probes

    def _compile_segment(self, segment: Segment, probes: Sequence[Feed]) -> LibrarySegment:
        images = {}
        for name, target in self._targets.items():
            compiler = SegmentCompiler(segment, self._lowerers[name], target, self._thread_count)
            if self._space.axes.keys() >= set(segment.inputs):
                images[name] = self._cover_input_space(compiler)
            else:
                cases = collect_observed_cases(compiler, probes)
                images[name] = list(cover_cases(compiler, cases).values())
        declared = {spec.name: self._space.describe_input(spec) for spec in self._space.specs}
        inputs = tuple(
            declared.get(name)
            or _describe_tensor(name, probes[0][name].dtype.name, [None] * probes[0][name].ndim)
            for name in segment.inputs
        )
        all_images = [image for target_images in images.values() for image in target_images]
        return LibrarySegment(inputs, _describe_outputs(all_images), images)

    def _cover_input_space(self, compiler: SegmentCompiler) -> list[ProgramImage]:
        space, names = self._space, compiler.segment.inputs
        images = cover_cases(compiler, enumerate_grid_cases(space, names, *space.draw_grid()))

        def is_valid(points: Array) -> Array:
            cases = enumerate_grid_cases(space, names, points)
            return find_admitted_cases(images, cases, np.arange(len(points)))

        self._space = space.narrow_ranges(is_valid)
        return list(images.values())


def _drop_data(name: str, value: object) -> Array:
    """Return an array of the same shape and type. Small ones may be sizes, so they keep theirs."""
    if not isinstance(value, np.ndarray):
        raise UserError(f"The value {name} is a sequence or a map, expected a tensor.")
    return value if value.size <= 64 else np.broadcast_to(np.zeros((), value.dtype), value.shape)


def _describe_tensor(name: str, dtype: str, shape: Sequence[int | None]) -> TensorRange:
    max_shape = tuple(-1 if size is None else size for size in shape)
    return TensorRange(name, dtype, tuple(size or 0 for size in shape), max_shape)


def _describe_outputs(images: Sequence[ProgramImage]) -> tuple[TensorRange, ...]:
    ranges = []
    for variants in zip(*(image.outputs for image in images), strict=True):
        name, dtype, _ = variants[0]
        if len({len(variant.shape) for variant in variants}) > 1:
            raise UserError(f"The rank of {name} depends on the input sizes. Give fixed sizes.")
        axes = zip(*(variant.shape for variant in variants), strict=True)
        shape = [sizes[0] if len(set(sizes)) == 1 else None for sizes in axes]
        ranges.append(_describe_tensor(name, dtype, shape))
    return tuple(ranges)


def _describe_no_native_work(reasons: Mapping[str, str]) -> str:
    summary = " ".join(list(dict.fromkeys(reasons.values()))[:3])
    return f"No part of the model runs natively, so compiling gains nothing. {summary}".strip()
