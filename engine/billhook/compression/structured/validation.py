"""Finds the dependency groups of a model, and validates each by running the sliced model."""

from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from billhook.compression.calibration.im2col import read_matrix, restore_stored_layout
from billhook.compression.eligibility import find_immutable_layers, find_oversized_layers
from billhook.compression.structured.dependency_groups import (
    DependencyGroup,
    find_dependency_groups,
)
from billhook.compression.structured.slice_weights import KeptUnits, remove_units
from billhook.errors import UserError
from billhook.graph.editing import with_weights
from billhook.graph.inputs import Feed, Shapes, generate_random_inputs, resolve_shapes
from billhook.graph.layers import Layer, find_layers
from billhook.graph.ort_session import make_unoptimized_options, open_session
from billhook.graph.random_noise import seed_random_operators
from billhook.graph.shape_trace import trace_model

_TOLERANCE = 1e-2


@dataclass(frozen=True)
class Structure:
    """The valid groups by consumer id, and why each other layer keeps its input units."""

    groups: dict[str, DependencyGroup]
    ungrouped: dict[str, str]


def find_structure(
    model: ir.Model, shapes: Shapes, layers: tuple[Layer, ...] | None = None
) -> Structure:
    """Find the groups among `layers`, by default all. `shapes` are any at which the model runs."""
    layers = find_layers(model) if layers is None else layers
    feeds = [generate_random_inputs(model, shapes)]
    trace = None
    # At batch size 1, an axis of heads cannot be distinguished from one of batch times heads.
    with suppress(UserError):
        pair = generate_random_inputs(model, resolve_shapes(model, shapes, batch_size=2))
        trace = trace_model(model, pair)
        feeds.append(pair)
    trace = trace or trace_model(model, feeds[0])
    groups, reasons = find_dependency_groups(model, layers, trace.shapes)
    reasons |= find_oversized_layers(layers) | find_immutable_layers(model, layers)
    candidates = [group for name, group in groups.items() if name not in reasons]
    for group in _find_invalid_groups(seed_random_operators(model), candidates, feeds):
        reasons[group.consumer.id] = "the graph depends on its width in a way that we cannot edit"
    return Structure({name: groups[name] for name in groups if name not in reasons}, reasons)


def _find_invalid_groups(
    model: ir.Model, groups: list[DependencyGroup], feeds: list[Feed]
) -> list[DependencyGroup]:
    if not groups or _is_removal_exact(model, groups, feeds):
        return []
    if len(groups) == 1:
        return groups
    halves = groups[: len(groups) // 2], groups[len(groups) // 2 :]
    return [group for half in halves for group in _find_invalid_groups(model, half, feeds)]


def _is_removal_exact(model: ir.Model, groups: list[DependencyGroup], feeds: list[Feed]) -> bool:
    """Whether slicing equals zero-masking. A graph can compute with its shapes, so it must run."""
    kept = [(group, np.arange(group.unit_count) % 8 != 0) for group in groups]
    try:
        expected, actual = (
            [output for feed in feeds for output in session.run(feed).values()]
            for variant in (_mask_units(model, kept), remove_units(model, kept))
            for session in [open_session(variant, options=make_unoptimized_options())]
        )
    except UserError:
        return False
    return all(map(_is_close, expected, actual, strict=True))


def _mask_units(model: ir.Model, kept: list[KeptUnits]) -> ir.Model:
    weights = {
        layer.id: restore_stored_layout(
            layer, read_matrix(model, layer) * group.compute_input_mask(layer, keep)
        )
        for group, keep in kept
        for layer in (group.consumer, *group.gates)
    }
    return with_weights(model, weights)


def _is_close(expected: np.ndarray, actual: np.ndarray) -> bool:
    if not isinstance(expected, np.ndarray) or expected.dtype.kind != "f":
        return True
    tolerance = _TOLERANCE * float(np.abs(np.nan_to_num(expected)).mean()) if expected.size else 0
    return actual.shape == expected.shape and np.allclose(
        actual, expected, _TOLERANCE, tolerance, equal_nan=True
    )
