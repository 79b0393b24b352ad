"""Copy a model with other weights, shapes or nodes. Copies share its arrays, so they are cheap."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from difflib import get_close_matches

import numpy as np
import onnx_ir as ir
from numpy.typing import DTypeLike

from billhook.errors import UserError
from billhook.graph.inputs import find_sample_axes, get_determined_shapes
from billhook.graph.subgraphs import get_nested_nodes


def with_weights(model: ir.Model, weights: Mapping[str, np.ndarray]) -> ir.Model:
    """Return a copy with the named initializers replaced. Each keeps its type, not its shape."""
    copy = model.clone()
    for name, array in weights.items():
        value = copy.graph.initializers[name]
        assert value.dtype is not None
        value.const_value = ir.Tensor(np.asarray(array, value.dtype.numpy(), order="C"), name=name)
        value.shape = ir.Shape(array.shape)
    return copy


def replace_input_shapes(
    model: ir.Model, shapes: Mapping[str, Sequence[int | str | None]]
) -> ir.Model:
    """Return a copy that declares `shapes` for those inputs. The outputs keep only their rank."""
    copy = model.clone()
    for value in copy.graph.inputs:
        if value.name in shapes:
            value.shape = ir.Shape(shapes[str(value.name)])
    for value in copy.graph.outputs:
        if value.producer() is not None and value.shape is not None:
            value.shape = ir.Shape([None] * len(value.shape))
    return copy


def fix_input_shapes(model: ir.Model, shapes: Mapping[str, Sequence[int]]) -> ir.Model:
    """Return a copy in which `shapes`, and the shapes that their symbols determine, are static."""
    if not shapes:
        return model.clone()
    return replace_input_shapes(model, get_determined_shapes(model, shapes))


def replace_batch_size(
    model: ir.Model, shapes: Mapping[str, Sequence[int | str | None]], batch_size: int | str
) -> ir.Model:
    """Return a copy that declares `shapes`, with the size or symbol `batch_size` as the batch."""
    axes = find_sample_axes(model)
    if not axes:
        raise UserError(f"Cannot set the batch size to {batch_size}: no input has a batch axis.")
    return replace_input_shapes(
        model,
        {
            name: [
                batch_size if axis == axes.get(name) else size for axis, size in enumerate(shape)
            ]
            for name, shape in shapes.items()
        },
    )


def add_outputs(model: ir.Model, names: Iterable[str]) -> ir.Model:
    """Return a copy that also outputs the intermediate tensors `names`."""
    copy = model.clone()
    if names := list(names):
        values = index_values(copy)
        for name in names:
            if not values[name].is_graph_output():
                copy.graph.outputs.append(values[name])
    return copy


def index_values(model: ir.Model) -> dict[str, ir.Value]:
    """Return the inputs, initializers and node outputs of the main graph by name."""
    return dict(ir.convenience.create_value_mapping(model.graph, include_subgraphs=False))


def find_intermediate_tensors(model: ir.Model) -> dict[str, ir.Node]:
    """Return the producer of each main-graph tensor that depends on an input, in graph order."""
    dependent_values = set(model.graph.inputs)
    producers: dict[str, ir.Node] = {}
    for node in model.graph:
        if not dependent_values.isdisjoint(get_node_inputs(node)):
            dependent_values.update(node.outputs)
            # An output without consumers may be optional, and exposing it would add computation.
            used = (value for value in node.outputs if value.uses() or value.is_graph_output())
            producers |= {value.name: node for value in used if value.name}
    return producers


def get_node_inputs(node: ir.Node) -> Iterator[ir.Value]:
    """Yield the inputs of `node`, and the values of its graph that its subgraphs capture."""
    yield from (value for value in node.inputs if value is not None)
    for nested_node in get_nested_nodes(node):
        for value in nested_node.inputs:
            if value is not None and value.graph is node.graph:
                yield value


def extract_model(
    model: ir.Model,
    inputs: Sequence[str],
    outputs: Sequence[str],
    dtypes: Mapping[str, DTypeLike] | None = None,
    values: Mapping[str, ir.Value] | None = None,
) -> ir.Model:
    """Return the nodes that compute `outputs` from `inputs`, as a model.

    Its inputs are those of `inputs` and of the model's own that it needs. An intermediate tensor
    can be an input only if its type is known, from the graph or from `dtypes`. With `values` from
    `index_values(model)`, the cost depends only on the size of the subgraph.
    """
    values = values or index_values(model)
    for name in (*inputs, *outputs):
        if name not in values:
            suggestion = _suggest_tensor(model, name, list(values))
            raise UserError(f"The model has no tensor {name}.{suggestion}")
    boundary = {values[name] for name in inputs}
    results = [values[name] for name in dict.fromkeys(outputs)]
    nodes = find_ancestor_nodes(results, boundary)
    required = dict.fromkeys(
        [*(value for node in nodes for value in get_node_inputs(node)), *results]
    )
    # A node with several outputs may produce a boundary tensor as well.
    for node in nodes:
        for value in node.outputs:
            required.pop(value, None)
    candidates = dict.fromkeys([*(values[name] for name in inputs), *model.graph.inputs])
    graph = ir.GraphView(
        [value for value in candidates if value in required],
        results,
        nodes=nodes,
        initializers=[
            value for value in required if value.is_initializer() and value not in boundary
        ],
        opset_imports=model.opset_imports,
        name=model.graph.name,
    ).clone()
    for value in graph.inputs:
        value.const_value = None
        if dtypes and value.name in dtypes:
            value.type = ir.TensorType(ir.DataType.from_numpy(np.dtype(dtypes[str(value.name)])))
    return ir.Model(graph, ir_version=model.ir_version, producer_name="billhook")


def find_ancestor_nodes(results: Sequence[ir.Value], boundary: set[ir.Value]) -> list[ir.Node]:
    """Return the nodes that compute `results` from `boundary`, in topological order."""

    def get_producers(values: Iterable[ir.Value]) -> Iterator[ir.Node]:
        return (node for value in values if value not in boundary and (node := value.producer()))

    # An iterative depth-first search: graphs are deeper than Python's recursion limit.
    nodes: dict[ir.Node, None] = {}
    stack: list[tuple[ir.Node | None, Iterator[ir.Node]]] = [(None, get_producers(results))]
    while stack:
        node, producers = stack[-1]
        if (producer := next(producers, None)) is None:
            stack.pop()
            if node is not None:
                nodes[node] = None
        elif producer not in nodes:
            stack.append((producer, get_producers(get_node_inputs(producer))))
    return list(nodes)


def _suggest_tensor(model: ir.Model, name: str, tensor_names: list[str]) -> str:
    for node in model.graph:
        if node.name == name and node.outputs:
            return f" {name} is a node; its output is {node.outputs[0].name}."
    matches = get_close_matches(name, tensor_names, n=1)
    return f" Did you mean {matches[0]}?" if matches else ""
