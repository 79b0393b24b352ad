"""Make random operators deterministic, so that two models can be compared."""

import zlib

import numpy as np
import onnx_ir as ir
from onnx_ir.passes.common import ShapeInferencePass

from billhook.graph.rewriter import GraphRewriter, NodeExpander

RANDOM_OPERATORS = (
    "Bernoulli",
    "Multinomial",
    "RandomNormal",
    "RandomNormalLike",
    "RandomUniform",
    "RandomUniformLike",
)
NOISE_PERIOD = 65_521
"""A prime, so that the noise does not repeat along an axis of a usual size."""

MIN_OPSET = 11
"""The first with Range and Mod."""


def seed_random_operators(model: ir.Model) -> ir.Model:
    """Return a copy whose random operators are seeded by their order, whatever their names."""
    copy = model.clone()
    for index, node in enumerate(_find_random_nodes(copy)):
        if "seed" not in node.attributes:
            node.attributes.add(ir.AttrFloat32("seed", index + 1.0))
    return copy


def fix_random_noise(model: ir.Model) -> ir.Model:
    """Return `model`, or a copy in which each random operator reads a constant table of noise.

    A seeded operator still advances its generator with every run. The table makes an element's
    noise depend only on the node's seed or name and on the element's flat index, so it is the
    same in every run, session, engine and extracted subgraph. Multinomial, and the operators of
    opsets before `MIN_OPSET`, only get a seed.
    """
    if not _find_random_nodes(model):
        return model
    copy = model.clone()
    if any(value and not value.dtype for node in _find_random_nodes(copy) for value in node.inputs):
        ShapeInferencePass(check_type=False, strict_mode=False)(copy)  # For the type of the noise.
    rewriter = GraphRewriter(copy)
    for node in _find_random_nodes(copy):
        seed = zlib.crc32(str(node.attributes.get_float("seed") or node.name).encode())
        if node.op_type == "Multinomial" or copy.opset_imports[""] < MIN_OPSET:
            node.attributes.add(ir.AttrFloat32("seed", seed % NOISE_PERIOD))
        else:
            rewriter.replace_node(node, [_expand_noise(NodeExpander(rewriter, node), seed)])
    return copy


def _find_random_nodes(model: ir.Model) -> list[ir.Node]:
    nodes = model.graph.all_nodes()
    return [node for node in nodes if node.op_type in RANDOM_OPERATORS and node.domain == ""]


def _expand_noise(expander: NodeExpander, seed: int) -> ir.Value:
    node, emit = expander.node, expander.emit
    generator, get_float = np.random.default_rng(seed), node.attributes.get_float
    if "Normal" in node.op_type:
        table = generator.normal(get_float("mean", 0.0), get_float("scale", 1.0), NOISE_PERIOD)
    else:
        table = generator.uniform(get_float("low", 0.0), get_float("high", 1.0), NOISE_PERIOD)
    template = node.inputs[0] if node.inputs else None
    if template is None:
        sizes = np.array(node.attributes.get_ints("shape", ()), np.int64)
        shape, count = expander.make_constant(sizes), expander.make_constant(sizes.prod())
    else:
        shape, count = emit("Shape", template), emit("Size", template)
    indices = emit("Mod", emit("Range", 0, count, 1), NOISE_PERIOD)
    indices = emit("Reshape", indices, shape, **({"allowzero": 1} if expander.opset >= 14 else {}))
    noise = emit("Gather", table.astype(np.float32), indices)
    if node.op_type == "Bernoulli":
        noise = emit("Less", noise, emit("Cast", template, to=ir.DataType.FLOAT))
    dtype = node.attributes.get_int("dtype") or (template and template.dtype)
    return emit("Cast", noise, to=int(dtype or ir.DataType.FLOAT))
