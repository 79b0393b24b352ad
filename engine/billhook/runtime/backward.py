"""Backpropagation on the engine's kernels, from a model's outputs to each layer's output."""

from collections.abc import Mapping
from functools import lru_cache

import numpy as np
import onnx_ir as ir

from billhook.compiler import ops
from billhook.compiler.autodiff import build_gradients
from billhook.compiler.binding_time import analyze_binding_times
from billhook.compiler.errors import UnsupportedNodeError, UnsupportedShapeError
from billhook.compiler.ir import Input, Shape, Tensor, WeightGemm, sort_topologically
from billhook.compiler.lowering.lowerer import Lowerer
from billhook.compiler.lowering.support import find_unsupported_nodes
from billhook.compiler.partition import partition_graph
from billhook.compiler.pipeline import compile_tensors
from billhook.compiler.symbolic import Trace
from billhook.compiler.symbolic_inputs import declare_input_shapes
from billhook.graph.inputs import Feed
from billhook.kernels.locking import run_with_compilation_lock
from billhook.runtime.context import Context
from billhook.runtime.program import BoundInputs, Program

type _Signature = tuple[tuple[str, Shape, str], ...]

_SEED_PREFIX = "gradient of "


class BackwardPass:
    """Computes gradients for `model`, with a program for each set of input shapes."""

    def __init__(self, model: ir.Model) -> None:
        binding_times = analyze_binding_times(model.graph)
        self._context = Context(scheduler=None)
        self._lowerer = Lowerer(model, binding_times, self._context.target)
        unsupported_nodes = find_unsupported_nodes(model, binding_times)
        self._segments = partition_graph(model.graph, binding_times, unsupported_nodes)
        self._get_program = lru_cache(maxsize=4)(self._compile)

    def run(self, feed: Feed, seeds: Feed) -> Feed:
        """From `seeds`, the gradients of some outputs, return that of each GEMM with weights.

        They are keyed by node, with the channels last. A model that is not fully native has none.
        """
        inputs = feed | {_SEED_PREFIX + name: seed for name, seed in seeds.items()}
        signature = tuple((name, x.shape, x.dtype.name) for name, x in inputs.items())
        program = run_with_compilation_lock(lambda: self._get_program(signature))
        if program is None:
            return {}
        bound = BoundInputs(list(inputs.values()))
        return self._context.run_on_stream(lambda pool: program.try_run(bound, pool, None)) or {}

    def _compile(self, signature: _Signature) -> Program | None:
        segment, *other_segments = self._segments
        if other_segments or not segment.native:
            return None
        inputs = {name: Tensor(Input(name), (), shape, dtype) for name, shape, dtype in signature}
        examples = {name: np.broadcast_to(0, shape) for name, shape, _ in signature}
        target, thread_count = self._context.target, self._context.cores_per_stream
        try:
            with Trace(examples).activate():
                declare_input_shapes({})
                outputs = self._lowerer.lower(
                    segment, {name: inputs[name] for name in segment.inputs}
                )
                seeds = {
                    output: inputs[_SEED_PREFIX + name]
                    for name, output in outputs.items()
                    if _SEED_PREFIX + name in inputs
                }
                if gradients := _build_layer_gradients(seeds):
                    return Program(compile_tensors(gradients, target, thread_count), target)
        except UnsupportedNodeError, UnsupportedShapeError:
            pass
        return None


def _build_layer_gradients(seeds: Mapping[Tensor, Tensor]) -> dict[str, Tensor]:
    channel_axes = {
        x: x.op.axis
        for x in sort_topologically(seeds)
        if isinstance(x.op, WeightGemm) and x.dtype == "float32"
    }
    return {
        str(x.node.name): ops.transpose(gradient, sorted(range(x.rank), key=channel_axes[x].__eq__))
        for x, gradient in build_gradients(seeds, channel_axes).items()
        if x.node is not None
    }
