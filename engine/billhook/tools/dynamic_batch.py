"""Remove the batch size that an export hard-coded in a graph."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from billhook.arrays import ceil_divide
from billhook.errors import UserError
from billhook.graph.canonicalize import make_unique_name
from billhook.graph.editing import find_intermediate_tensors
from billhook.graph.inputs import (
    Shapes,
    find_sample_axes,
    generate_random_inputs,
    get_batch_size,
    resolve_shapes,
)
from billhook.graph.shape_trace import trace_model
from billhook.tools.rewrites import require_unchanged, run_unoptimized


def make_reshapes_dynamic(model: ir.Model, shapes: Shapes) -> bool:
    """Make each Reshape with a constant first size derive that size from its input.

    `shapes` are input shapes at which `model` runs. Return whether anything changed.
    """
    batch_size = get_batch_size(model, shapes)
    tensor_shapes = trace_model(model, generate_random_inputs(model, shapes)).shapes
    is_modified = False
    for node in find_intermediate_tensors(model).values():
        if node.op_type != "Reshape" or len(node.inputs) != 2:
            continue
        source, target = node.inputs
        if source is None or target is None or target.const_value is None:
            continue
        first, *rest = target.const_value.numpy().tolist() or [0]
        if first <= 0 or (0 in rest and node.attributes.get_int("allowzero")):
            continue
        if first == batch_size and tensor_shapes.get(str(source.name), ())[:1] == (batch_size,):
            sizes = [0, *rest]
        elif -1 not in rest:
            sizes = [-1, *rest]  # The batch times another size, such as the token or head count.
        else:
            continue
        name = make_unique_name(f"{node.name}_any_batch", model.graph.initializers)
        new_target = ir.val(name, const_value=ir.tensor(sizes, ir.DataType.INT64))
        model.graph.register_initializer(new_target)
        node.replace_input_with(1, new_target)
        node.attributes.pop("allowzero", None)
        is_modified = True
    return is_modified


def verify_batched_outputs(original: ir.Model, result: ir.Model, sample_count: int) -> float:
    """Compare `result` on one batch of `sample_count` with `original` on its own batch size.

    Return the largest error, or raise a UserError if an output differs.
    """
    shapes = resolve_shapes(original)
    axes = find_sample_axes(original)
    batch_count = ceil_divide(sample_count, get_batch_size(original, shapes))
    first = generate_random_inputs(original, shapes)
    random_feeds = (generate_random_inputs(original, shapes, seed) for seed in range(batch_count))
    feeds = [first | {name: random_feed[name] for name in axes} for random_feed in random_feeds]
    feed = first | {
        name: _concatenate_batches([batch[name] for batch in feeds], axis, sample_count)
        for name, axis in axes.items()
    }
    batch_outputs = run_unoptimized(original, feeds)
    try:
        [actual] = run_unoptimized(result, [feed])
    except UserError as error:
        raise UserError(f"The batch size is hard-coded in the graph. {error}") from error
    expected = {}
    for name, output in batch_outputs[0].items():
        sizes = zip(np.shape(output), np.shape(actual[name]), strict=False)
        batch_axes = [axis for axis, (before, after) in enumerate(sizes) if before != after]
        arrays = [outputs[name] for outputs in batch_outputs]
        expected[name] = (
            _concatenate_batches(arrays, batch_axes[0], sample_count) if batch_axes else output
        )
    return require_unchanged(expected, actual)


def _concatenate_batches(arrays: Sequence[np.ndarray], axis: int, sample_count: int) -> np.ndarray:
    joined = np.concatenate(arrays, axis)
    return joined.take(range(min(sample_count, joined.shape[axis])), axis)
