"""Models with attention, control flow, recurrence and unusual inputs or outputs."""

import numpy as np
from onnx import helper

from tests.models.builder import ModelBuilder, make_value_info


def build_dynamic_attention(net: ModelBuilder) -> None:
    """Symbolic sequence, Reshape targets built from Shape, two MatMuls without a weight."""
    x = net.add_input("hidden", [2, 7, 32], ["batch", "sequence", 32])
    leading = net.add_node("Slice", net.add_node("Shape", x), net.add_ints(0), net.add_ints(2))
    split = net.add_node("Concat", leading, net.add_ints(4, 8), axis=0)

    def add_heads(name: str, perm: list[int]) -> str:
        projected = net.add_node("MatMul", x, net.add_weight(name, [32, 32], 2 * 7))
        return net.add_node("Transpose", net.add_node("Reshape", projected, split), perm=perm)

    scores = net.add_node(
        "MatMul", add_heads("query", [0, 2, 1, 3]), add_heads("key", [0, 2, 3, 1])
    )
    mixed = net.add_node(
        "MatMul", net.add_node("Softmax", scores, axis=-1), add_heads("value", [0, 2, 1, 3])
    )
    merged = net.add_node(
        "Reshape", net.add_node("Transpose", mixed, perm=[0, 2, 1, 3]), net.add_node("Shape", x)
    )
    net.add_output(
        net.add_node("MatMul", merged, net.add_weight("out", [32, 32], 2 * 7)),
        ["batch", "sequence", 32],
    )


def build_mixed_inputs(net: ModelBuilder) -> None:
    """Token ids, a bool mask and a rank-0 input. The lookup table is not prunable."""
    ids = net.add_input("ids", [2, 6], dtype=np.int64, bounds=(0, 19))
    mask = net.add_input("mask", [2, 6], dtype=np.bool_, bounds=(0, 1))
    gain = net.add_input("gain", [])
    x = net.add_node("Gather", net.add_parameter(20, 24), ids)
    x = net.add_node(
        "Where", net.add_node("Unsqueeze", mask, net.add_ints(2)), x, net.add_constant(0.0)
    )
    net.add_output(
        net.add_node(
            "Mul", net.add_node("MatMul", x, net.add_weight("proj", [24, 16], 2 * 6)), gain
        ),
        [2, 6, 16],
    )


def build_weight_on_left(net: ModelBuilder) -> None:
    """The weight is the left operand of a MatMul with a batched right operand."""
    w = net.add_weight("mix", [40, 24], 2 * 5)
    net.add_output(net.add_node("MatMul", w, net.add_input("x", [2, 24, 5])), [2, 40, 5])


def build_gemm_attributes(net: ModelBuilder) -> None:
    """Gemm with alpha, beta, transA and transB; with a row bias, a scalar bias and none."""
    x = net.add_input("x", [4, 20])
    x = net.add_node(
        "Gemm",
        x,
        net.add_weight("a", [30, 20], 4),
        net.add_parameter(1, 30),
        transB=1,
        alpha=0.5,
        beta=2.0,
    )
    x = net.add_node(
        "Gemm", net.add_node("Relu", x), net.add_weight("b", [30, 12], 4), net.add_constant(0.25)
    )
    x = net.add_node("Transpose", x, perm=[1, 0])
    net.add_output(net.add_node("Gemm", x, net.add_weight("c", [12, 7], 4), transA=1), [4, 7])


def build_if_branches(net: ModelBuilder) -> None:
    """Both branches capture an outer activation, and the one taken an outer weight too."""
    x = net.add_node("MatMul", net.add_input("x", [2, 16]), net.add_weight("stem", [16, 24], 2))
    flag = net.add_input("flag", [1], dtype=np.bool_, bounds=(1, 1))
    taken = helper.make_node("MatMul", [x, net.add_weight("branch", [24, 24], 2)], ["a"], "taken")
    other = helper.make_node("Neg", [x], ["b"], "other")
    then_branch = helper.make_graph([taken], "then", [], [make_value_info("a", [2, 24])])
    else_branch = helper.make_graph([other], "else", [], [make_value_info("b", [2, 24])])
    net.add_output(
        net.add_node("If", flag, then_branch=then_branch, else_branch=else_branch), [2, 24]
    )


def build_loop_body(net: ModelBuilder) -> None:
    """A Loop applies a captured weight three times, and all three count as MACs."""
    x = net.add_node("MatMul", net.add_input("x", [2, 16]), net.add_weight("stem", [16, 20], 2))
    nodes = [
        helper.make_node(
            "MatMul", ["state", net.add_weight("step", [20, 20], 3 * 2)], ["mixed"], "mix"
        ),
        helper.make_node("Tanh", ["mixed"], ["next"], "activate"),
        helper.make_node("Identity", ["condition"], ["next_condition"], "copy_condition"),
    ]
    counters = [make_value_info("i", [], np.int64), make_value_info("condition", [], np.bool_)]
    results = [make_value_info("next_condition", [], np.bool_), make_value_info("next", [2, 20])]
    body = helper.make_graph(nodes, "body", [*counters, make_value_info("state", [2, 20])], results)
    net.add_output(
        net.add_node(
            "Loop", net.add_constant(3, np.int64), net.add_constant(True, np.bool_), x, body=body
        ),
        [2, 20],
    )


def build_local_functions(net: ModelBuilder) -> None:
    """The only MatMul is inside a model-local function, called with two different weights."""
    net.opsets = {"": 15, "modules": 1}
    nodes = [helper.make_node("MatMul", ["a", "w"], ["p"]), helper.make_node("Relu", ["p"], ["y"])]
    opsets = [helper.make_opsetid("", 15)]
    net.functions.append(helper.make_function("modules", "Dense", ["a", "w"], ["y"], nodes, opsets))
    x = net.add_node(
        "Dense", net.add_input("x", [2, 16]), net.add_weight("first", [16, 32], 2), domain="modules"
    )
    net.add_output(
        net.add_node("Dense", x, net.add_weight("second", [32, 8], 2), domain="modules"), [2, 8]
    )


def build_lstm(net: ModelBuilder) -> None:
    """Time is the first axis and the LSTM's first output is omitted."""
    x = net.add_input("frames", [6, 2, 8], ["time", "batch", 8])
    inputs = [
        x,
        net.add_weight("w", [1, 64, 8], 6 * 2),
        net.add_weight("r", [1, 64, 16], 6 * 2),
        net.add_parameter(1, 128),
    ]
    net.graph.node.append(helper.make_node("LSTM", inputs, ["", "last"], "lstm", hidden_size=16))
    x = net.add_node("Squeeze", "last", net.add_ints(0))
    net.add_output(
        net.add_node("Gemm", x, net.add_weight("head", [5, 16], 2), net.add_parameter(5), transB=1),
        ["batch", 5],
    )


def build_contrib_operators(net: ModelBuilder) -> None:
    """Fused com.microsoft operators, opaque to ONNX shape inference, between two MatMuls."""
    net.opsets["com.microsoft"] = 1
    x = net.add_input("x", [1, 6, 16])
    y = net.add_node("MatMul", x, net.add_weight("up", [16, 48], 6))
    y = net.add_node("BiasGelu", y, net.add_parameter(48), domain="com.microsoft")
    y = net.add_node("MatMul", y, net.add_weight("down", [48, 16], 6))
    y = net.add_node(
        "SkipLayerNormalization",
        y,
        x,
        net.add_parameter(16),
        net.add_parameter(16),
        domain="com.microsoft",
    )
    net.add_output(y, [1, 6, 16])


def build_nothing_to_prune(net: ModelBuilder) -> None:
    """Preprocessing only: every total is zero, so every ratio divides by zero."""
    x = net.add_node("Sub", net.add_input("image", [1, 3, 8, 8]), net.add_parameter(1, 3, 1, 1))
    net.add_output(net.add_node("Div", x, net.add_parameter(1, 3, 1, 1)), [1, 3, 8, 8])


def build_several_outputs(net: ModelBuilder) -> None:
    """An intermediate activation and an int64 label are outputs, and one head is entirely zero."""
    features = net.add_node(
        "Relu",
        net.add_node("MatMul", net.add_input("x", [3, 16]), net.add_weight("stem", [16, 32], 3)),
    )
    logits = net.add_node("MatMul", features, net.add_weight("classes", [32, 5], 3))
    boxes = net.add_node(
        "Gemm", features, net.add_weight("boxes", [32, 4], 3, 1.0), net.add_parameter(4)
    )
    net.add_output(net.add_node("ArgMax", logits, axis=1, keepdims=0), [3], np.int64)
    net.add_output(logits, [3, 5])
    net.add_output(boxes, [3, 4])
    net.add_output(features, [3, 32])


MODELS = (
    build_dynamic_attention,
    build_mixed_inputs,
    build_weight_on_left,
    build_gemm_attributes,
    build_if_branches,
    build_loop_body,
    build_local_functions,
    build_lstm,
    build_contrib_operators,
    build_nothing_to_prune,
    build_several_outputs,
)
