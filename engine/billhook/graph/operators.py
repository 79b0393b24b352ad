"""Groups of ONNX operators, and access to a node's constant inputs."""

import numpy as np
import onnx_ir as ir

RECURRENT_OPERATORS = ("LSTM", "GRU", "RNN")

ELEMENTWISE_OPERATORS = frozenset(
    """
    Abs Add And BatchNormalization Cast Ceil Clip DequantizeLinear Div Dropout Elu Equal Erf Exp
    Floor Gelu Greater HardSigmoid HardSwish Identity InstanceNormalization LeakyRelu Less Log Max
    Min Mish Mul Neg Not Or Pow PRelu QuantizeLinear Reciprocal Relu Round Selu Sigmoid Softplus
    Sqrt Sub Sum Tanh Where
    """.split()  # noqa: SIM905
)
"""Their output has the axes of their inputs, up to broadcasting."""


def get_input(node: ir.Node, operand: int) -> ir.Value | None:
    """Return input number `operand` of `node`, or None if it is omitted."""
    return node.inputs[operand] if operand < len(node.inputs) else None


def get_constant(node: ir.Node, operand: int) -> np.ndarray | None:
    """Return the value of input number `operand` of `node`, if it is an initializer."""
    value = get_input(node, operand)
    return None if value is None or value.const_value is None else value.const_value.numpy()


def get_constant_shape(node: ir.Node, operand: int) -> tuple[int, ...] | None:
    """Return the shape of input number `operand`, if it is an initializer or its dequantization."""
    value = get_input(node, operand)
    while value is not None and (producer := value.producer()):
        if producer.op_type not in ("Identity", "Cast", "DequantizeLinear", "QuantizeLinear"):
            return None
        value = get_input(producer, 0)
    if value is None or value.const_value is None:
        return None
    return tuple(value.const_value.shape.numpy())


def get_operator_name(node: ir.Node) -> str:
    """Return the node's operator type, prefixed with its domain unless that is ONNX's own."""
    return f"{node.domain}.{node.op_type}" if node.domain else node.op_type
