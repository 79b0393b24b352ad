"""Compiles one native segment to a program image, for the JIT and for compiled libraries."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from billhook.arrays import Array
from billhook.compiler import ops
from billhook.compiler.image import ProgramImage
from billhook.compiler.ir import Input, Tensor
from billhook.compiler.lowering.lowerer import Lowerer
from billhook.compiler.partition import Segment
from billhook.compiler.pipeline import compile_tensors
from billhook.compiler.symbolic import Trace
from billhook.compiler.symbolic_inputs import declare_input_shapes, read_input_elements
from billhook.kernels.expression import STORED_TYPES
from billhook.kernels.locking import run_with_compilation_lock
from billhook.kernels.target import CpuTarget

type DynamicAxes = Mapping[str, Collection[int]]
"""For each input, the axes whose size a program should leave open."""

MAX_RANK = 8


@dataclass(frozen=True)
class CompiledSegment:
    """A program, and the outputs that it does not compute."""

    image: ProgramImage
    constants: dict[str, Array]
    """The outputs that kernels cannot write: empty ones, and those of other types."""


@dataclass(frozen=True)
class SegmentCompiler:
    """Compiles `segment` for `thread_count` threads of `target`."""

    segment: Segment
    lowerer: Lowerer
    target: CpuTarget
    thread_count: int

    def compile(self, trace: Trace, dynamic_axes: DynamicAxes) -> CompiledSegment:
        """Compile for the example inputs of `trace`, and all others that pass its guards.

        Raises `UnsupportedNodeError` or `UnsupportedShapeError`.
        """
        return run_with_compilation_lock(lambda: self._compile_traced(trace, dynamic_axes))

    def _compile_traced(self, trace: Trace, dynamic_axes: DynamicAxes) -> CompiledSegment:
        size_names = self.select_size_inputs(trace.example_inputs)
        with trace.activate():
            tensor_axes = {name: x for name, x in dynamic_axes.items() if name not in size_names}
            inputs = {}
            for name, shape in declare_input_shapes(tensor_axes).items():
                if name in size_names:
                    sizes = read_input_elements(name, dynamic_axes.get(name, ()))
                    inputs[name] = ops.reshape(ops.make_sizes(sizes), shape)
                else:
                    dtype = trace.example_inputs[name].dtype.name
                    inputs[name] = Tensor(Input(name), (), shape, dtype)
            outputs = self.lowerer.lower(self.segment, inputs)
            constants = {
                name: x.value
                for name, x in outputs.items()
                if x.value is not None and (x.dtype not in STORED_TYPES or not x.size)
            }
            computed = {name: x for name, x in outputs.items() if name not in constants}
            image = compile_tensors(computed, self.target, self.thread_count)
        return CompiledSegment(image, constants)

    def select_size_inputs(self, inputs: Mapping[str, Array]) -> set[str]:
        """Return the inputs that hold a shape from an earlier segment.

        The compiler reads their elements, and their "dynamic axes" are element indexes.
        """
        return {
            name
            for name in self.lowerer.select_shape_dependent(inputs)
            if inputs[name].dtype == np.int64 and inputs[name].ndim <= 1
            if inputs[name].size <= MAX_RANK
        }

    def list_sizes(self, inputs: Mapping[str, Array]) -> dict[str, tuple[int, ...]]:
        """Return what a program's guards can depend on: each input's shape, or its elements."""
        size_names = self.select_size_inputs(inputs)
        return {
            name: tuple(array.ravel().tolist()) if name in size_names else array.shape
            for name, array in inputs.items()
        }


def find_varying_axes(cases: Sequence[Mapping[str, Sequence[int]]]) -> dict[str, set[int]]:
    """Return, for each input, the positions at which the sizes in `cases` differ."""
    return {
        name: {
            axis
            for axis, sizes in enumerate(zip(*(case[name] for case in cases), strict=False))
            if len(set(sizes)) > 1
        }
        for name in cases[0]
    }
