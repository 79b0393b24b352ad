"""Lowerings of the activation functions that are composed of several primitives."""

import math

from billhook.compiler.ir import Tensor
from billhook.compiler.lowering.registry import NodeContext, register_lowering
from billhook.compiler.ops import add, apply_elementwise, clip, div, is_less, mul, select, sub


@register_lowering("Relu", max_version=14)
def lower_relu(context: NodeContext) -> Tensor:
    """Lower to `max(x, 0)`."""
    return apply_elementwise("max", context[0], 0)


@register_lowering("LeakyRelu", "PRelu", max_version=16)
def lower_leaky_relu(context: NodeContext) -> Tensor:
    """Scale negative values by `alpha`, or by PRelu's slope input."""
    x, slope = context[0], context.get_optional_input(1) or context.get_attribute("alpha", 0.01)
    return select(is_less(x, 0), mul(x, slope), x)


@register_lowering("Elu", max_version=22)
def lower_elu(context: NodeContext) -> Tensor:
    """Lower to `alpha * (exp(x) - 1)` for negative `x`."""
    return _apply_elu(context[0], context[0], context.get_attribute("alpha", 1))


@register_lowering("Celu", max_version=28)
def lower_celu(context: NodeContext) -> Tensor:
    """Lower to `alpha * (exp(x / alpha) - 1)` for negative `x`."""
    alpha = context.get_attribute("alpha", 1)
    return _apply_elu(context[0], div(context[0], alpha), alpha)


@register_lowering("Selu", max_version=22)
def lower_selu(context: NodeContext) -> Tensor:
    """Lower to `gamma * Elu(x)`."""
    elu = _apply_elu(context[0], context[0], context.get_attribute("alpha", 1.67326319))
    return mul(elu, context.get_attribute("gamma", 1.05070102))


def _apply_elu(x: Tensor, exponent: Tensor, alpha: float) -> Tensor:
    return select(is_less(x, 0), mul(sub(apply_elementwise("exp", exponent), 1), alpha), x)


@register_lowering("HardSigmoid", "HardSwish", max_version=22)
def lower_hard_sigmoid(context: NodeContext) -> Tensor:
    """Lower to `clip(alpha * x + beta, 0, 1)`. HardSwish multiplies that by `x`."""
    x, is_swish = context[0], context.node.op_type == "HardSwish"
    alpha = context.get_attribute("alpha", 1 / 6 if is_swish else 0.2)
    gate = clip(add(mul(x, alpha), context.get_attribute("beta", 0.5)), 0, 1)
    return mul(x, gate) if is_swish else gate


@register_lowering("Swish", max_version=24)
def lower_swish(context: NodeContext) -> Tensor:
    """Lower to `x * sigmoid(alpha * x)`."""
    x = context[0]
    return mul(x, apply_elementwise("sigmoid", mul(x, context.get_attribute("alpha", 1))))


@register_lowering("Softplus", "Mish", max_version=22)
def lower_softplus(context: NodeContext) -> Tensor:
    """Lower to `max(x, 0) + log1p(exp(-|x|))`. Mish is `x * tanh(Softplus(x))`."""
    x = context[0]
    decay = apply_elementwise("exp", apply_elementwise("neg", apply_elementwise("abs", x)))
    softplus = add(apply_elementwise("max", x, 0), apply_elementwise("log1p", decay))
    if context.node.op_type == "Mish":
        return mul(x, apply_elementwise("tanh", softplus))
    return softplus


@register_lowering("Softsign", max_version=22)
def lower_softsign(context: NodeContext) -> Tensor:
    """Lower to `x / (|x| + 1)`."""
    return div(context[0], add(apply_elementwise("abs", context[0]), 1))


@register_lowering("com.microsoft.Gelu", "com.microsoft.BiasGelu", max_version=1)
@register_lowering("Gelu", max_version=20)
def lower_gelu(context: NodeContext) -> Tensor:
    """Lower GELU to erf, or to its tanh approximation. BiasGelu first adds its bias."""
    x = add(context[0], context[1]) if context.has_input(1) else context[0]
    if context.require_attribute("approximate", "none", "tanh") == "tanh":
        scale = math.sqrt(2 / math.pi)
        erf = apply_elementwise("tanh", mul(x, add(mul(mul(x, x), 0.044715 * scale), scale)))
    else:
        erf = apply_elementwise("erf", mul(x, math.sqrt(0.5)))
    return mul(x, add(mul(erf, 0.5), 0.5))
