"""Converts a program's raw step durations to the `StepTime` records that users see."""

from collections import defaultdict
from collections.abc import Sequence

import onnx_ir as ir

from billhook.compiler.step_metadata import StepMetadata
from billhook.errors import UserError
from billhook.graph.layers import RECURRENT_WEIGHT_OPERANDS, WeightUse, find_layers
from billhook.graph.subgraphs import get_nested_nodes
from billhook.runtime.results import StepTime

type StepDurations = list[tuple[StepMetadata, float]]
"""The seconds of each step of one run."""


def summarize_step_times(model: ir.Model, repeats: Sequence[StepDurations]) -> tuple[StepTime, ...]:
    """Return a `StepTime` for each step, from its durations in each of `repeats`."""
    native_seconds = [seconds for run in repeats for step, seconds in run if step.reason is None]
    if native_seconds and not any(native_seconds):
        raise UserError(
            f"All {len(native_seconds)} step times are 0: this CPU's cycle counter does not "
            "advance, so layers cannot be timed. Profile on another machine."
        )
    uses: dict[str, list[tuple[str, WeightUse]]] = defaultdict(list)
    for layer in find_layers(model):
        for use in layer.uses:
            uses[use.node].append((layer.id, use))
    steps = []
    for timings in zip(*repeats, strict=True):
        metadata = timings[0][0]
        names = tuple(str(node.name) for node in metadata.nodes)
        all_names = [
            str(x.name) for node in metadata.nodes for x in (node, *get_nested_nodes(node))
        ]
        layer_ids = (
            layer_id
            for name in all_names
            for layer_id, use in uses[name]
            if _is_multiplied_in(use, metadata)
        )
        steps.append(
            StepTime(
                name=names[0] if names else metadata.kernel,
                op_type=metadata.nodes[0].op_type if names else metadata.kernel.capitalize(),
                nodes=names,
                layers=tuple(dict.fromkeys(layer_ids)),
                native=metadata.reason is None,
                reason=metadata.reason,
                kernel=metadata.kernel,
                seconds=tuple(seconds for _, seconds in timings),
            )
        )
    return tuple(steps)


def _is_multiplied_in(use: WeightUse, step: StepMetadata) -> bool:
    """A native recurrent node multiplies by W in a GEMM step, and by R in its time loop."""
    if not use.is_recurrent or step.reason is not None:
        return True
    return use.operand == RECURRENT_WEIGHT_OPERANDS[step.kernel.endswith("recurrent")]
