"""Simplify a model, and verify on random inputs that its outputs are unchanged."""

from dataclasses import dataclass, field

import onnx_ir as ir
from onnx_ir.passes import common as passes

from billhook.graph.canonicalize import canonicalize_model
from billhook.graph.editing import fix_input_shapes, replace_batch_size
from billhook.graph.inputs import (
    Shapes,
    generate_random_inputs,
    get_batch_size,
    get_input_specs,
    resolve_shapes,
)
from billhook.tools.constant_folding import fold_constants
from billhook.tools.dynamic_batch import make_reshapes_dynamic, verify_batched_outputs
from billhook.tools.rewrites import require_unchanged, run_unoptimized

ANY_BATCH = "any_batch"


@dataclass(frozen=True)
class SanitizeSettings:
    """The rewrites to apply, and whether to verify the result."""

    shapes: Shapes = field(default_factory=dict)
    """These inputs become static."""
    batch_size: int | str | None = None
    """A size, or a symbol that makes the batch axis dynamic."""
    fold: bool = True
    check: bool = True


def sanitize_model(model: ir.Model, settings: SanitizeSettings) -> tuple[ir.Model, float | None]:
    """Return the new model, and its largest error if it was checked."""
    shapes = resolve_shapes(model, settings.shapes)
    original = fix_input_shapes(model, settings.shapes)
    result, had_static_batch = original.clone(), False
    if settings.batch_size is not None:
        specs = get_input_specs(original)
        declared = {spec.name: spec.dims for spec in specs if spec.dims is not None}
        # Folding shows which Reshapes are constant, but must not hard-code the old size.
        result = _simplify_model(replace_batch_size(result, declared, ANY_BATCH), settings)
        has_new_reshapes = make_reshapes_dynamic(result, shapes)
        had_static_batch = has_new_reshapes or all(spec.batch_axis is None for spec in specs)
        result = replace_batch_size(result, declared, settings.batch_size)
    result = _simplify_model(result, settings)
    if not settings.check:
        return result, None

    # A dynamic batch axis is verified at size 2, which exposes cross-batch dependencies.
    shapes = resolve_shapes(result, batch_size=2 if isinstance(settings.batch_size, str) else None)
    if had_static_batch:
        return result, verify_batched_outputs(original, result, get_batch_size(result, shapes))
    feeds = [generate_random_inputs(result, shapes)]
    [before], [after] = run_unoptimized(original, feeds), run_unoptimized(result, feeds)
    return result, require_unchanged(before, after)


def _simplify_model(model: ir.Model, settings: SanitizeSettings) -> ir.Model:
    if settings.fold:
        fold_constants(model)
    passes.RemoveUnusedNodesPass()(model)
    passes.ShapeInferencePass(check_type=False, strict_mode=False)(model)
    canonicalize_model(model)
    return model
