"""The attention, recurrence and scan kernels compile for the targets that this CPU cannot run."""

import pytest

from billhook.kernels.attention import AttentionKernel
from billhook.kernels.attention_tile import HeadSignature
from billhook.kernels.expression import Operand, Term
from billhook.kernels.jit import compile_kernel
from billhook.kernels.recurrence import RecurrenceKernel
from billhook.kernels.recurrent_weights import supports_sparse_weights
from billhook.kernels.scan import TopKKernel
from tests.kernels.test_cross_compilation import TARGETS

BIASED_SCORES = (
    Term("load", "float32"),
    Term("load", "float32", operand=0),
    Term("add", "float32", (0, 1)),
)


@pytest.mark.parametrize("name", ["neon", "avx512"])
def test_kernels_compile(name):
    target, bias = TARGETS[name], Operand("float32", "contiguous")
    signature = HeadSignature(64, 64, 0.125, BIASED_SCORES, (bias,), False, True, True)
    kernels = [
        AttentionKernel(2, signature, has_packed_queries=True, has_packed_keys=True),
        AttentionKernel(2, signature, False, False, is_single_query=True),
        RecurrenceKernel("gru", "bidirectional", 50, supports_sparse_weights(target)),
        TopKKernel("float32", selects_largest=True),
    ]
    for kernel in kernels:
        assert compile_kernel(kernel, target).startswith(b"\x7fELF")
