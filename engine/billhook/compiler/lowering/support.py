"""Selects each node's lowering, and finds the nodes that fall back for any input shape."""

from collections.abc import Mapping
from functools import cache
from importlib import import_module
from pkgutil import iter_modules

import onnx
import onnx_ir as ir

from billhook.compiler import lowering as lowering_package
from billhook.compiler.binding_time import BindingTime
from billhook.compiler.errors import UnsupportedNodeError
from billhook.compiler.lowering.registry import LOWERINGS, Lowering, describe_non_constant
from billhook.compiler.ops import describe_unsupported_type
from billhook.graph.operators import get_operator_name
from billhook.kernels.expression import STORED_TYPES

# Earlier opsets have other broadcasting rules.
MIN_OPSET = 7

_TYPE_CHANGING_OPERATORS = (
    "Shape",
    "Size",
    "Equal",
    "Less",
    "Greater",
    "ArgMax",
    "ArgMin",
    "DequantizeLinear",
)


@cache
def load_lowerings() -> dict[str, Lowering]:
    """Import the modules of this package, and return the lowerings that they register."""
    for module in iter_modules(lowering_package.__path__):
        import_module(f"{lowering_package.__name__}.{module.name}")
    return LOWERINGS


def find_lowering(node: ir.Node, opset_imports: Mapping[str, int]) -> Lowering:
    """Return the lowering that implements `node` at the model's opset.

    Raise `UnsupportedNodeError` for an unknown operator, operator version or attribute.
    """
    name, opset = get_operator_name(node), opset_imports.get(node.domain, 0)
    if (lowering := load_lowerings().get(name)) is None:
        raise UnsupportedNodeError(f"The engine does not compile {name}.")
    max_opset = onnx.defs.onnx_opset_version()
    if node.domain:
        version = opset
    elif not MIN_OPSET <= opset <= max_opset:
        raise UnsupportedNodeError(
            f"{name}: opset {opset} is unsupported, expected {MIN_OPSET} to {max_opset}."
        )
    elif not onnx.defs.has(name):
        version = 1  # ONNX Runtime defines a few operators in the default domain.
    elif not onnx.defs.has(name, opset):
        raise UnsupportedNodeError(f"{name}: the operator is not defined in opset {opset}.")
    else:
        version, attribute_names = _get_signature(name, opset)
        if unknown := sorted(node.attributes.keys() - attribute_names):
            raise UnsupportedNodeError(f"{name}: opset {opset} defines no attributes {unknown}.")
    if version > lowering.max_version:
        raise UnsupportedNodeError(
            f"{name}: version {version} is unsupported, expected at most {lowering.max_version}."
        )
    return lowering


@cache
def _get_signature(op_type: str, opset: int) -> tuple[int, set[str]]:
    schema = onnx.defs.get_schema(op_type, opset)
    return schema.since_version, set(schema.attributes)


def find_unsupported_nodes(
    model: ir.Model, binding_times: Mapping[ir.Value, BindingTime]
) -> dict[str, str]:
    """Return the fallback reason of each data-dependent node that cannot be lowered, by name."""
    unsupported_types, reasons = _propagate_unsupported_types(model.graph), {}
    for node in model.graph:
        if all(binding_times[value] < BindingTime.DATA_DEPENDENT for value in node.outputs):
            continue
        try:
            lowering = find_lowering(node, model.opset_imports)
            for index, value in enumerate(node.inputs):
                is_variable = value and binding_times[value] == BindingTime.DATA_DEPENDENT
                if value and is_variable and index in lowering.constant_inputs:
                    raise UnsupportedNodeError(describe_non_constant(node, value))
            for value in (*node.inputs, *node.outputs):
                if value in unsupported_types:
                    type_name = str(unsupported_types[value]).lower()
                    raise UnsupportedNodeError(describe_unsupported_type(type_name))
        except UnsupportedNodeError as error:
            reasons[str(node.name)] = str(error)
    return reasons


def _propagate_unsupported_types(graph: ir.Graph) -> dict[ir.Value | None, ir.DataType | None]:
    """Assume that operators preserve their input type. Lowering rejects what this misses."""
    sources = (*graph.inputs, *graph.initializers.values())
    unsupported: dict[ir.Value | None, ir.DataType | None] = {
        value: value.dtype for value in sources if not _is_supported_type(value.dtype)
    }
    for node in graph:
        types = [unsupported[value] for value in node.inputs if value in unsupported]
        if node.op_type == "Cast":
            requested = (dtype for dtype in ir.DataType if dtype == node.attributes.get_int("to"))
            types = [dtype for dtype in requested if not _is_supported_type(dtype)]
        if types and node.op_type not in _TYPE_CHANGING_OPERATORS:
            unsupported |= dict.fromkeys(node.outputs, types[0])
    return unsupported


def _is_supported_type(dtype: ir.DataType | None) -> bool:
    return dtype not in (None, ir.DataType.UNDEFINED) and dtype.numpy().name in STORED_TYPES
