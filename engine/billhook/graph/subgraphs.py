"""Traverse the subgraphs of If, Loop and Scan nodes."""

from collections.abc import Iterator

import onnx_ir as ir


def get_subgraphs(node: ir.Node) -> list[ir.Graph]:
    """Return the graphs in the attributes of `node`."""
    subgraphs = []
    for attribute in node.attributes.values():
        if attribute.type == ir.AttributeType.GRAPH:
            subgraphs.append(attribute.as_graph())
        elif attribute.type == ir.AttributeType.GRAPHS:
            subgraphs += attribute.as_graphs()
    return subgraphs


def get_nested_nodes(node: ir.Node) -> Iterator[ir.Node]:
    """Yield the nodes in the subgraphs of `node`, at any depth."""
    for graph in get_subgraphs(node):
        yield from graph.all_nodes()
