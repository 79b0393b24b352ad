"""The numeric formats of GEMM weights: storage type, block, packing, load and multiply-add."""

import math
from dataclasses import dataclass

import numpy as np

from billhook.arrays import Array, round_up
from billhook.kernels.ir_builder import Function
from billhook.kernels.target import CpuTarget
from billhook.kernels.values import F32, I8, I16, I32, Type, Value, make_vector_type

LANE_BYTES = 4
"""The size of a vector lane: one accumulator, or one block of weights or of activations."""


@dataclass(frozen=True)
class WeightFormat:
    """How the weights of `block_size` consecutive input channels are stored in one lane.

    Activations have the same blocks. With int8 weights they are uint8.
    """

    name: str
    weight_dtype: str
    storage_dtype: str
    """The type of a whole lane, and of the accumulators."""
    block_size: int

    @property
    def is_integer(self) -> bool:
        """Whether the accumulators are int32."""
        return self.storage_dtype == "int32"

    @property
    def element(self) -> Type:
        """The LLVM type of `storage_dtype`."""
        return I32 if self.is_integer else F32

    def pack_filters(self, filters: Array, group_count: int) -> Array:
        """Map [outputs, channels per group, *kernel] to lanes of shape [groups, rows, depth].

        The depth index is `channel block * taps + tap`. The last block is padded with zeros.
        """
        output_count, channel_count = filters.shape[:2]
        if self.block_size > 1:
            shape = (output_count, -1, self.block_size, tap_count := math.prod(filters.shape[2:]))
            padded_count = round_up(channel_count, self.block_size)
            padded = np.zeros((output_count, padded_count, tap_count), self.weight_dtype)
            padded[:, :channel_count] = filters.reshape(output_count, channel_count, -1)
            filters = np.ascontiguousarray(padded.reshape(shape).mT).view(self.storage_dtype)
        return filters.reshape(group_count, output_count // group_count, -1)

    def get_input_offset(self, target: CpuTarget) -> int:
        """Return what the kernels subtract from each input: Arm multiplies only equal signs."""
        return 128 if self.is_integer and not target.is_x86 else 0

    def load_broadcast(self, f: Function, address: Value) -> Value:
        """Load the block at `address` into every lane of a vector."""
        return f.load(self.element, address).broadcast(f.target.lane_count)

    def multiply_add(self, f: Function, accumulator: Value, inputs: Value, weights: Value) -> Value:
        """Return `accumulator` plus the dot product of each lane's blocks. Nothing saturates."""
        if not self.is_integer:
            return accumulator + inputs * weights
        lane_count = f.target.lane_count
        if self.weight_dtype == "int16":
            x, w = (
                factor.reinterpret(make_vector_type(I16, 2 * lane_count))
                for factor in (inputs, weights)
            )
            return accumulator + multiply_add_int16_pairs(f, x, w)
        byte_vector = make_vector_type(I8, self.block_size * lane_count)
        x, w = inputs.reinterpret(byte_vector), weights.reinterpret(byte_vector)
        if f.target.has_vnni:
            name = f"x86.avx512.vpdpbusd.{32 * lane_count}"
            return f.call_intrinsic(name, accumulator.type, accumulator, x, w)
        if f.target.is_x86:
            # vpmaddubsw would need fewer instructions, but it saturates at 16 bits.
            x, w = (factor.reinterpret(make_vector_type(I16, 2 * lane_count)) for factor in (x, w))
            even = multiply_add_int16_pairs(f, x & 0xFF, w << 8 >> 8)
            return accumulator + (even + multiply_add_int16_pairs(f, (x >> 8) & 0xFF, w >> 8))
        if "dotprod" in f.target.features:
            return f.call_intrinsic(
                "aarch64.neon.sdot.v4i32.v16i8", accumulator.type, accumulator, x, w
            )
        products = x.convert(I32) * w.convert(I32)
        columns = (range(byte, products.lane_count, 4) for byte in range(4))
        return sum(map(products.shuffle, columns), accumulator)


FLOAT32 = WeightFormat("float32", "float32", "float32", 1)
INT8X4 = WeightFormat("int8x4", "int8", "int32", 4)
INT16X2 = WeightFormat("int16x2", "int16", "int32", 2)
"""The Winograd planes of int8 weights and inputs, on x86."""


def get_weight_format(matrix: Array) -> WeightFormat:
    """Return the format whose `pack_filters` produced `matrix`."""
    return {FLOAT32.storage_dtype: FLOAT32, INT8X4.storage_dtype: INT8X4}[matrix.dtype.name]


def multiply_add_int16_pairs(f: Function, left: Value, right: Value) -> Value:
    """Emit x86's `pmaddwd`: multiply int16 lanes, and add adjacent products into int32."""
    lane_count = f.target.lane_count
    name = {16: "avx512.pmaddw.d.512", 8: "avx2.pmadd.wd", 4: "sse2.pmadd.wd"}[lane_count]
    return f.call_intrinsic(f"x86.{name}", make_vector_type(I32, lane_count), left, right)
