"""The tile kernels compile for CPUs other than the host."""

from dataclasses import replace

import numpy as np
import pytest

from billhook.kernels.depthwise import DepthwiseTile
from billhook.kernels.depthwise_image import ImageWindowTile
from billhook.kernels.gemm import GemmTile
from billhook.kernels.jit import compile_kernel
from billhook.kernels.target import CpuTarget
from billhook.kernels.tiling import choose_dense_tiling, choose_sparse_tiling
from billhook.kernels.weight_format import FLOAT32, INT8X4

AVX512 = {"64bit", "ssse3", "avx2", "fma", "avx512f", "avx512bw", "avx512vl"}
TARGETS = {
    "neon": CpuTarget("aarch64-unknown-linux-gnu", "generic", frozenset({"neon"})),
    "dotprod": CpuTarget("aarch64-unknown-linux-gnu", "generic", frozenset({"neon", "dotprod"})),
    "avx512": CpuTarget("x86_64-unknown-linux-gnu", "x86-64", frozenset(AVX512)),
    "vnni": CpuTarget("x86_64-unknown-linux-gnu", "x86-64", frozenset({*AVX512, "avx512vnni"})),
}
ELF_MACHINES = {"aarch64": 183, "x86_64": 62}


@pytest.mark.parametrize("target", TARGETS.values(), ids=TARGETS)
def test_tile_kernels_compile(target):
    dense, sparse = choose_dense_tiling(target), choose_sparse_tiling(target)
    runs = replace(sparse, row_count=1, run_length=4)
    kernels = [
        GemmTile(dense, 4, 1, False, FLOAT32),
        GemmTile(sparse, 4, 2, True, FLOAT32),
        GemmTile(dense, 4, 1, False, INT8X4, dot_column_count=1),
        GemmTile(runs if target.accumulates_in_int16 else sparse, 4, 1, True, INT8X4),
        GemmTile(replace(runs, is_unstructured=True), 4, 1, True, INT8X4),
        DepthwiseTile(dense, 4, 1, "weighted"),
        ImageWindowTile("weighted", 3, 2, 1, 2, 7, target.lane_count),
    ]
    for kernel in kernels:
        code = compile_kernel(kernel, target)
        assert (code[:4], code[18]) == (b"\x7fELF", ELF_MACHINES[target.triple.split("-")[0]])


@pytest.mark.parametrize(("name", "is_expected"), [("neon", False), ("dotprod", True)])
def test_int8_uses_the_dot_product_instruction_of_arm(name, is_expected):
    kernel = GemmTile(choose_dense_tiling(TARGETS[name]), 4, 1, False, INT8X4)
    code = compile_kernel(kernel, TARGETS[name])
    instructions = np.frombuffer(code[: len(code) // 4 * 4], "<u4")
    by_vector, by_element = instructions & 0xFFE0FC00, instructions & 0xFFC0F400
    assert ((by_vector == 0x4E809400) | (by_element == 0x4F80E000)).any() == is_expected
