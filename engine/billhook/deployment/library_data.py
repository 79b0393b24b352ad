"""The records that describe a library's segments, programs and tensors."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from billhook.compiler.image import ProgramImage
from billhook.deployment.description import TargetName, TensorRange
from billhook.deployment.library_module import LibraryModule, Symbol
from billhook.kernels.target import CpuTarget

MAX_NAME_LENGTH = 200


@dataclass(frozen=True)
class LibrarySegment:
    """A native segment, with programs that together cover the ranges of its inputs."""

    inputs: tuple[TensorRange, ...]
    outputs: tuple[TensorRange, ...]
    images: dict[TargetName, list[ProgramImage]]


class TensorRecord[T](NamedTuple):
    """`billhook_tensor_info` in the header."""

    name: T
    element_type: T
    element_bytes: T
    rank: T
    min_shape: T
    max_shape: T


class ProgramRecord[T](NamedTuple):
    image: T
    symbols: T
    index_errors: T
    """For each step, the message for an index out of range."""


class ProgramList[T](NamedTuple):
    program_count: T
    programs: T


class SegmentRecord[T](NamedTuple):
    """Its first four fields are `billhook_description` in the header."""

    input_count: T
    inputs: T
    output_count: T
    outputs: T
    input_errors: T
    """For each input, the start of the message for a wrong type or shape."""
    program_lists: T
    """A ProgramList for each target."""


def add_segment_record(library: LibraryModule, segment: LibrarySegment) -> Symbol:
    """Add `segment` with its programs, kernels and weights. Return its SegmentRecord."""
    program_lists: list[Symbol | int] = []
    for name, target in library.platform.targets.items():
        images = segment.images[name]
        words = [word for image in images for word in _build_program_record(library, image, target)]
        program_lists += ProgramList[Symbol | int](len(images), library.add_record(words))
    input_errors = (
        f"The input {x.name[:MAX_NAME_LENGTH]} must be {x.dtype} (element type "
        f"{get_element_type(x.dtype)}) of shape {x.format_shape()}, got "
        for x in segment.inputs
    )
    return library.add_record(
        SegmentRecord[Symbol | int](
            len(segment.inputs),
            _add_tensor_records(library, segment.inputs),
            len(segment.outputs),
            _add_tensor_records(library, segment.outputs),
            library.add_record(map(library.add_text, input_errors)),
            library.add_record(program_lists),
        )
    )


def get_element_type(dtype: str) -> int:
    """Return the number of the numpy type `dtype` in ONNX's TensorProto.DataType."""
    return int(ir.DataType.from_numpy(np.dtype(dtype)))


def _build_program_record(
    library: LibraryModule, image: ProgramImage, target: CpuTarget
) -> ProgramRecord[Symbol]:
    symbols = [
        library.add_array(x) if isinstance(x, np.ndarray) else library.add_kernel(x, target)
        for x in image.symbols
    ]
    index_errors = (library.add_text(step.describe_index_error()) for step in image.steps)
    return ProgramRecord(
        library.add_array(image.data), library.add_record(symbols), library.add_record(index_errors)
    )


def _add_tensor_records(library: LibraryModule, tensors: Sequence[TensorRange]) -> Symbol:
    records = [
        TensorRecord[Symbol | int](
            library.add_text(tensor.name),
            get_element_type(tensor.dtype),
            np.dtype(tensor.dtype).itemsize,
            len(tensor.min_shape),
            library.add_record(tensor.min_shape),
            library.add_record(tensor.max_shape),
        )
        for tensor in tensors
    ]
    return library.add_record(word for record in records for word in record)
