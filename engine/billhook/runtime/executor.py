"""Runs a model segment by segment, and partitions it again when the compiler rejects a node."""

from contextlib import suppress

import numpy as np
import onnx_ir as ir

from billhook.arrays import Array
from billhook.compiler.binding_time import analyze_binding_times
from billhook.compiler.errors import NotATensorError, UnsupportedNodeError, UnsupportedShapeError
from billhook.compiler.lowering.lowerer import Lowerer
from billhook.compiler.lowering.support import find_unsupported_nodes
from billhook.compiler.partition import NO_GEMM_REASON, Segment, partition_graph
from billhook.compiler.segment_compiler import DynamicAxes
from billhook.graph.inputs import Feed, get_input_specs
from billhook.kernels.locking import run_with_compilation_lock
from billhook.runtime.context import Context
from billhook.runtime.fallback import FallbackRunner
from billhook.runtime.generation_shapes import list_generation_feeds
from billhook.runtime.native import NativeRunner
from billhook.runtime.results import StepTime
from billhook.runtime.step_profile import StepDurations, summarize_step_times

# Each rejection costs another pass over the graph, and this many mean that little would be native.
MAX_REJECTED_NODES = 32

type _Runners = dict[Segment, NativeRunner | FallbackRunner]


class Executor:
    """The partition of `model` into segments, with a runner for each."""

    def __init__(self, model: ir.Model, context: Context) -> None:
        self._model, self._context = model, context
        self._binding_times = analyze_binding_times(model.graph)
        self._lowerer = Lowerer(model, self._binding_times, context.target)
        self._output_names = [str(value.name) for value in model.graph.outputs]
        self._dynamic_axes = _find_sequence_model_axes(model)
        self._reasons = find_unsupported_nodes(model, self._binding_times)
        self._rejection_count = 0
        self._runners = self._create_runners(self._reasons, {})
        self._fallback_runners: _Runners = {}
        self._prepare_declared_shapes()

    @property
    def runners(self) -> _Runners:
        """The current segments, in execution order."""
        return self._runners

    def run(self, feed: Feed, durations: StepDurations | None = None) -> list[Array]:
        """Return the outputs for a validated `feed`, and append each step's time to `durations`."""
        while True:
            try:
                return self._run_segments(self._runners, feed, durations)
            except UnsupportedNodeError as error:
                self._reject_node(error)
            except NotATensorError:
                self._reject_all_nodes("The model passes sequences or maps between its operators.")
            except UnsupportedShapeError as error:
                # ONNX Runtime either runs the model, or reports what is wrong with the inputs.
                if not self._fallback_runners:
                    self._fallback_runners = self._create_runners(
                        self._fill_reasons(str(error)), {}
                    )
                return self._run_segments(self._fallback_runners, feed, durations)

    def profile(self, feed: Feed, repeat_count: int) -> tuple[StepTime, ...]:
        """Return the time of each step in `repeat_count` runs, after one warm-up run."""
        self.run(feed)
        repeats: list[StepDurations] = [[] for _ in range(repeat_count)]
        for durations in repeats:
            self.run(feed, durations)
        return summarize_step_times(self._model, repeats)

    def get_fallback_reasons(self) -> dict[str, str]:
        """Return the reason for each node that ONNX Runtime runs, by name."""
        fallback_segments = (segment for segment in self._runners if not segment.native)
        names = (str(node.name) for segment in fallback_segments for node in segment.nodes)
        return {name: self._reasons.get(name, NO_GEMM_REASON) for name in names}

    def _run_segments(
        self, runners: _Runners, feed: Feed, durations: StepDurations | None
    ) -> list[Array]:
        values = dict(feed)
        for runner in runners.values():
            values |= runner.run(values, durations)
        return [
            values[name].copy() if name in feed else values[name] for name in self._output_names
        ]

    def _create_runners(self, reasons: dict[str, str], reusable: _Runners) -> _Runners:
        return {
            segment: reusable.get(segment)
            or (
                NativeRunner(segment, self._lowerer, self._context, self._dynamic_axes)
                if segment.native
                else FallbackRunner(self._model, segment, reasons, self._context)
            )
            for segment in partition_graph(self._model.graph, self._binding_times, reasons)
        }

    def _fill_reasons(self, default_reason: str) -> dict[str, str]:
        return {str(node.name): default_reason for node in self._model.graph} | self._reasons

    def _add_reasons(self, reasons: dict[str, str], reusable: _Runners) -> None:
        def partition_again() -> None:
            self._reasons = reasons | self._reasons
            self._runners = self._create_runners(self._reasons, reusable)

        run_with_compilation_lock(partition_again)

    def _reject_all_nodes(self, reason: str) -> None:
        self._add_reasons(self._fill_reasons(reason), {})

    def _reject_node(self, error: UnsupportedNodeError) -> None:
        self._rejection_count += 1
        self._add_reasons({error.node: str(error)}, self._runners)
        if self._rejection_count > MAX_REJECTED_NODES:
            self._reject_all_nodes(f"More than {MAX_REJECTED_NODES} nodes failed to compile.")

    def _prepare_declared_shapes(self) -> None:
        """Do now what needs no data, so that a model that cannot run is rejected here."""
        feed: Feed = {}
        specs = get_input_specs(self._model)
        for spec in specs:
            sizes = [size for size in spec.dims or () if isinstance(size, int)]
            if spec.dtype is not None and spec.dims is not None and len(sizes) == len(spec.dims):
                feed[spec.name] = np.broadcast_to(np.zeros((), spec.dtype), sizes)
        for example in list_generation_feeds(specs) or [feed]:
            self._prepare_first_segment(example)

    def _prepare_first_segment(self, feed: Feed) -> None:
        while True:
            segment, runner = next(iter(self._runners.items()))
            try:
                if not segment.native or feed.keys() >= set(segment.inputs):
                    with suppress(UnsupportedShapeError):
                        runner.prepare(feed)
                return
            except UnsupportedNodeError as error:
                self._reject_node(error)


def _find_sequence_model_axes(model: ir.Model) -> DynamicAxes:
    """Return all dynamic axes if the model takes token sequences, else none.

    Their length differs in almost every request. Other models usually see one shape, so their
    first program is specialized to it.
    """
    specs = get_input_specs(model)
    axes = {
        spec.name: {axis for axis, size in enumerate(spec.dims or ()) if not isinstance(size, int)}
        for spec in specs
    }
    token_inputs = [spec for spec in specs if spec.dtype is not None and spec.dtype.kind == "i"]
    return axes if any(axes[spec.name] - {0} for spec in token_inputs) else {}
