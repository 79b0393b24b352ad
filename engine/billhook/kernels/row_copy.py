"""A strided copy that reads nothing outside its rows, so its source needs no padding."""

from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from billhook.kernels.ir_builder import ArgumentReader, Function
from billhook.kernels.values import Value


class RowCopyArguments[T](NamedTuple):
    """The argument record. Strides are in bytes."""

    source: T
    source_stride: T
    destination: T
    destination_stride: T
    row_bytes: T


@dataclass(frozen=True)
class RowCopyKernel:
    """Each work unit copies one row."""

    argument_count: ClassVar[int] = 3

    def emit(self, f: Function) -> None:
        """Emit the body of `f(argument_record, unit_index, scratch)`."""
        record, row, _ = f.arguments
        copy: RowCopyArguments[Value] = ArgumentReader(f, record).read_fields(RowCopyArguments)
        destination = copy.destination + row * copy.destination_stride
        f.copy_memory(destination, copy.source + row * copy.source_stride, copy.row_bytes)
