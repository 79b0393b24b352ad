"""Extract a subgraph as a standalone model, with typed inputs and outputs."""

from collections.abc import Sequence

import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from billhook.errors import UserError
from billhook.graph.canonicalize import canonicalize_model
from billhook.graph.editing import extract_model, fix_input_shapes, index_values
from billhook.graph.inputs import Shapes, generate_random_inputs, resolve_shapes
from billhook.tools.rewrites import require_unchanged, run_unoptimized


def extract_subgraph(
    model: ir.Model, inputs: Sequence[str], outputs: Sequence[str], shapes: Shapes
) -> tuple[ir.Model, float]:
    """Return the subgraph, and its largest error against the same tensors of `model`.

    Empty `outputs` select the model's own. Inputs named in `shapes` become static.
    """
    outputs = outputs or [str(value.name) for value in model.graph.outputs]
    feed = generate_random_inputs(model, resolve_shapes(model, shapes))
    model = fix_input_shapes(model, shapes)
    ShapeInferencePass(check_type=False, strict_mode=False)(model)
    subgraph = extract_model(model, inputs, outputs)
    subgraph_inputs = [str(value.name) for value in subgraph.graph.inputs]
    for name in inputs:
        if name not in subgraph_inputs:
            raise UserError(f"The outputs do not depend on {name}, so it cannot be an input.")

    # Only the ancestors of the outputs run, so a valid subgraph of a broken model can be extracted.
    upstream = extract_model(model, [], [*subgraph_inputs, *outputs])
    [tensors] = run_unoptimized(upstream, [feed])
    is_static = all(
        value.shape is not None and value.shape.is_static() for value in model.graph.inputs
    )
    values = index_values(subgraph)
    for name, array in tensors.items():
        if hasattr(array, "dtype"):
            value = values[name]
            value.type = ir.TensorType(ir.DataType.from_numpy(array.dtype))
            if is_static:
                value.shape = ir.Shape(array.shape)
            elif value.shape is None:
                value.shape = ir.Shape([None] * array.ndim)
    canonicalize_model(subgraph)
    [actual] = run_unoptimized(subgraph, [tensors])
    return subgraph, require_unchanged({name: tensors[name] for name in outputs}, actual)
