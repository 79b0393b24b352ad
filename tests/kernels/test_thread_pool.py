import numpy as np

from billhook.kernels.jit import compile_kernel
from billhook.kernels.target import CpuTarget
from billhook.kernels.thread_pool import MainThreadKernel

MRS_CNTVCT_EL0 = 0xD53BE040
REGISTER_BITS = 0x1F


def test_steps_are_timed_with_the_virtual_counter_on_arm():
    target = CpuTarget("aarch64-unknown-linux-gnu", "neoverse-n1", frozenset({"neon"}))
    code = compile_kernel(MainThreadKernel(), target)
    instructions = np.frombuffer(code, "<u4", len(code) // 4)
    assert ((instructions | REGISTER_BITS) == MRS_CNTVCT_EL0 | REGISTER_BITS).any()
