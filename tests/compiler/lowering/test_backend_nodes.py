"""ONNX's backend node tests. Each case with supported types must run natively, or be listed."""

import re
import warnings
from collections import defaultdict
from functools import cache

import numpy as np
import onnx
import pytest
from onnx import numpy_helper
from onnx.backend.test.case.node import collect_testcases

from billhook.compiler.lowering.support import MIN_OPSET, load_lowerings
from billhook.errors import UserError
from billhook.graph.loading import deserialize_model
from billhook.graph.ort_session import open_session
from billhook.kernels.expression import STORED_TYPES
from tests.runtime.reference import compile_for_target

OPERATORS = sorted(name for name in load_lowerings() if onnx.defs.has(name))
# Each of ONNX's cases for these has an unsupported type. See `test_casts` and `test_einsum`.
OPERATORS_WITHOUT_NATIVE_CASES = ("Cast", "CastLike", "Einsum")
# Inputs that are initializers in exported models, but graph inputs in the node tests.
INITIALIZER_INPUTS = {
    "ConvTranspose": (1, 2),
    "Gemm": (1,),
    "QLinearMatMul": (1, 2, 3, 4, 5),
    "ConvInteger": (2,),
}
# By operator, a pattern for the names of the cases that fall back despite supported types.
EXPECTED_FALLBACKS = {
    "AveragePool": "dilations_same|dilations.*count_include_pad_is_1_ceil_mode_is_True",
    "BatchNormalization": "training",
    "ConvTranspose": "autopad_same|kernel_shape|output_shape",
    "DequantizeLinear": "blocked",
    "Dropout": "mask|training",
    "LSTM": "peepholes",
    "MaxPool": "uint8|argmax",
    "Mod": "float",
    "Pad": "negative_pad_(axes|reflect|wrap)",
    "Pow": "pow$|bcast_array|example|types",
    "QuantizeLinear": "blocked",
    "Resize": "cubic|antialias|symmetric|not_larger|not_smaller|tf_crop",
}


@cache
def group_cases_by_operator():
    cases = defaultdict(list)
    with warnings.catch_warnings(action="ignore"):
        for case in collect_testcases(None):
            inputs, outputs = case.data_sets[0]
            has_arrays = all(isinstance(x, np.ndarray | np.generic) for x in (*inputs, *outputs))
            if len(case.model.graph.node) == 1 and has_arrays:
                cases[case.model.graph.node[0].op_type].append(case)
    return cases


def build_model_and_feed(case):
    proto = onnx.ModelProto()
    proto.CopyFrom(case.model)
    node, inputs = proto.graph.node[0], zip(proto.graph.input, case.data_sets[0][0], strict=True)
    proto.opset_import[0].version = max(proto.opset_import[0].version, MIN_OPSET)
    feed = {value.name: np.asarray(array) for value, array in inputs}
    constant_inputs = load_lowerings()[node.op_type].constant_inputs
    for index, name in enumerate(node.input):
        if index in (*constant_inputs, *INITIALIZER_INPUTS.get(node.op_type, ())) and name in feed:
            proto.graph.initializer.append(numpy_helper.from_array(feed.pop(name), name))
    return deserialize_model(proto), feed


def must_run_natively(operator, case):
    arrays = [array for arrays in case.data_sets[0] for array in arrays]
    is_supported = all(array.dtype.name in STORED_TYPES and array.size for array in arrays)
    return is_supported and not re.search(EXPECTED_FALLBACKS.get(operator, "^$"), case.name)


@pytest.mark.parametrize("operator", OPERATORS)
@pytest.mark.slow
def test_node_cases(operator):
    native_cases, cases = set(), group_cases_by_operator()[operator]
    for case in cases:
        model, feed = build_model_and_feed(case)
        try:
            engine = compile_for_target(model)
            actual_outputs = engine.run(feed)
        except UserError:
            with pytest.raises(UserError):  # Only if ONNX Runtime rejects it too.
                open_session(model).run(feed)
            continue
        expected_outputs = case.data_sets[0][1]
        if all(step.native for step in engine.profile(feed, 1)):
            native_cases.add(case.name)
        elif "training" in case.name:  # Its result is random.
            continue
        else:
            expected_outputs = open_session(model).run(feed).values()
        for actual, expected in zip(actual_outputs, expected_outputs, strict=True):
            assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype), case.name
            if actual.dtype.kind == "f":
                np.testing.assert_allclose(
                    actual, expected, case.rtol, case.atol, err_msg=case.name
                )
            else:
                np.testing.assert_array_equal(actual, expected, case.name)
    required_cases = {case.name for case in cases if must_run_natively(operator, case)}
    assert required_cases <= native_cases
    assert native_cases or operator in OPERATORS_WITHOUT_NATIVE_CASES
