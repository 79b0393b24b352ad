"""The register tile of a GEMM microkernel."""

from collections.abc import Iterable, Iterator, Mapping

from llvmlite import ir

from billhook.kernels.ir_builder import Function, Variable
from billhook.kernels.values import VOID, Value, make_vector_type
from billhook.kernels.weight_format import LANE_BYTES, WeightFormat


class AccumulatorTile:
    """`vector_count` accumulators for each of the rows at `row_addresses`, held in registers.

    They start at zero or, if `resume` is true at run time, at the values in memory.
    """

    def __init__(
        self,
        f: Function,
        weight_format: WeightFormat,
        row_addresses: list[Value],
        vector_count: int,
        resume: Value,
    ) -> None:
        self._f, self._format, self._row_addresses = f, weight_format, row_addresses
        self._vector_type = make_vector_type(weight_format.element, f.target.lane_count)
        self._offsets = [index * f.target.lane_count * LANE_BYTES for index in range(vector_count)]
        _clobber_vector_registers(f)
        zero = f.make_constant(self._vector_type, 0)
        self._rows = [[Variable(zero) for _ in self._offsets] for _ in row_addresses]
        with f.if_then(resume):
            for row, address in zip(self._rows, row_addresses, strict=True):
                for accumulator, stored in zip(row, self.load_row(address), strict=True):
                    accumulator.value = stored

    def load_row(self, address: Value) -> Iterator[Value]:
        """Lazily load the vectors of the panel row or accumulator row at `address`."""
        return (self._f.load(self._vector_type, address + offset) for offset in self._offsets)

    def add_outer_product(self, inputs: Iterable[Value], weights: Iterable[Value]) -> None:
        """Add `weights[row] * inputs[vector]` to each accumulator.

        Only the shorter of the two lists is live in registers at once.
        """
        if len(self._rows) >= len(self._offsets):
            inputs = list(inputs)
            for row_index, weight in enumerate(weights):
                self.add_scaled_row(row_index, inputs, weight)
            return
        self.add_scaled_rows(inputs, dict(enumerate(weights)))

    def add_scaled_rows(self, inputs: Iterable[Value], weights: Mapping[int, Value]) -> None:
        """Add `weights[row] * inputs` to each of those rows, with one input live at a time."""
        for index, x in enumerate(inputs):
            for row_index, weight in weights.items():
                accumulator = self._rows[row_index][index]
                accumulator.value = self._format.multiply_add(self._f, accumulator.value, x, weight)

    def add_scaled_row(self, row_index: int, inputs: Iterable[Value], weight: Value) -> None:
        """Add `weight * inputs` to one row."""
        for accumulator, x in zip(self._rows[row_index], inputs, strict=True):
            accumulator.value = self._format.multiply_add(self._f, accumulator.value, x, weight)

    def add_row(self, row_index: int, addends: Iterable[Value]) -> None:
        """Add `addends` to one row."""
        for accumulator, addend in zip(self._rows[row_index], addends, strict=True):
            accumulator.value += addend

    def store_rows(self) -> None:
        """Write all accumulators to memory."""
        for row, address in zip(self._rows, self._row_addresses, strict=True):
            for accumulator, offset in zip(row, self._offsets, strict=True):
                self._f.store(accumulator.value, address + offset)
        _clobber_vector_registers(self._f)


def _clobber_vector_registers(f: Function) -> None:
    """Keep the enclosing loops' invariants out of the registers, all of which the tile needs.

    LLVM would otherwise spill accumulators in the innermost loop.
    """
    if f.target.register_count == 16:
        constraints = ",".join(f"~{{xmm{index}}}" for index in range(16))
        f.builder.asm(ir.FunctionType(VOID, []), "", constraints, [], side_effect=True)
