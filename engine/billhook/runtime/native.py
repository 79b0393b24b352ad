"""Runs a segment on generated kernels, and compiles a program whenever none fits the inputs."""

import logging
from collections.abc import Hashable
from dataclasses import dataclass

import numpy as np

from billhook.compiler.errors import NotATensorError, UnsupportedNodeError, UnsupportedShapeError
from billhook.compiler.lowering.lowerer import Lowerer
from billhook.compiler.partition import Segment
from billhook.compiler.segment_compiler import (
    CompiledSegment,
    DynamicAxes,
    SegmentCompiler,
    find_varying_axes,
)
from billhook.compiler.symbolic import Trace
from billhook.graph.inputs import Feed
from billhook.kernels.locking import run_with_compilation_lock
from billhook.kernels.thread_pool import ThreadPool
from billhook.runtime.context import Context
from billhook.runtime.program import BoundInputs, Program
from billhook.runtime.step_profile import StepDurations

# Programs share the weights and the workspace, so one takes well under a megabyte.
MAX_PROGRAMS = 256
MAX_REJECTED_SHAPES = 256

_logger = logging.getLogger("billhook.compiler")


@dataclass(frozen=True)
class _Variant:
    signature: object
    """The rank and type of each input."""
    program: Program
    constants: Feed


class NativeRunner:
    """The first program leaves `dynamic_axes` open. Later ones also any axis that has varied."""

    def __init__(
        self, segment: Segment, lowerer: Lowerer, context: Context, dynamic_axes: DynamicAxes
    ) -> None:
        self._compiler = SegmentCompiler(segment, lowerer, context.target, context.cores_per_stream)
        self._input_names, self._context = segment.inputs, context
        self._dynamic_axes = {name: set(dynamic_axes.get(name, ())) for name in segment.inputs}
        self._first_sizes: dict[str, tuple[int, ...]] | None = None
        # Replaced, never changed, so that runs read it without a lock.
        self._variants: tuple[_Variant, ...] = ()
        self._rejections: dict[Hashable, str] = {}

    @property
    def programs(self) -> list[Program]:
        return [variant.program for variant in self._variants]

    def prepare(self, feed: Feed) -> None:
        """Compile a program for the shapes in `feed`."""
        self._add_variant(self._select_inputs(feed), self._variants)

    def run(self, feed: Feed, durations: StepDurations | None) -> Feed:
        """Return the segment's outputs. No stream is held while a program is compiled."""
        inputs = self._select_inputs(feed)
        signature, bound = _get_signature(inputs), BoundInputs(list(inputs.values()))

        def run_first_match(thread_pool: ThreadPool) -> Feed | None:
            for variant in variants:
                if variant.signature == signature:
                    outputs = variant.program.try_run(bound, thread_pool, durations)
                    if outputs is not None:
                        for name, constant in variant.constants.items():
                            outputs[name] = constant.copy()
                        return outputs
            return None

        has_compiled = False
        while True:
            variants = self._variants
            if (outputs := self._context.run_on_stream(run_first_match)) is not None:
                return outputs
            if has_compiled:
                raise UnsupportedShapeError("The inputs fail the guards of their own program.")
            has_compiled = self._add_variant(inputs, variants)

    def _select_inputs(self, feed: Feed) -> Feed:
        inputs = {name: feed[name] for name in self._input_names}
        for array in inputs.values():
            if not isinstance(array, np.ndarray):
                raise NotATensorError
        return inputs

    def _add_variant(self, inputs: Feed, tried_variants: tuple[_Variant, ...]) -> bool:
        """Compile for `inputs` and return True, unless another thread just added a program."""
        sizes = self._compiler.list_sizes(inputs)
        key = tuple(sizes.values())

        def compile_variant() -> bool:
            if self._variants is not tried_variants:
                return False
            self._first_sizes = self._first_sizes or sizes
            for name, axes in find_varying_axes([self._first_sizes, sizes]).items():
                self._dynamic_axes[name] |= axes
            try:
                compiled = self._compile(inputs)
            except UnsupportedShapeError as error:
                if len(self._rejections) >= MAX_REJECTED_SHAPES:
                    self._rejections = {}
                self._rejections[key] = str(error)
                raise
            program = Program(compiled.image, self._context.target)
            variant = _Variant(_get_signature(inputs), program, compiled.constants)
            self._variants = (*self._variants, variant)[-MAX_PROGRAMS:]
            return True

        if (reason := self._rejections.get(key)) is not None:
            raise UnsupportedShapeError(reason)
        return run_with_compilation_lock(compile_variant)

    def _compile(self, inputs: Feed) -> CompiledSegment:
        """Retry with fixed sizes on failure: only then is a node or shape really unsupported."""
        if any(self._dynamic_axes.values()):
            try:
                return self._compiler.compile(Trace(inputs), self._dynamic_axes)
            except UnsupportedNodeError, UnsupportedShapeError:
                _logger.debug("Compiling with symbolic sizes failed.", exc_info=True)
        return self._compiler.compile(Trace(inputs), {})


def _get_signature(inputs: Feed) -> object:
    return [(array.ndim, array.dtype) for array in inputs.values()]
