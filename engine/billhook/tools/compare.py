"""Run two models, or one model on two engines, and find the first tensor that diverges."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from billhook.errors import UserError
from billhook.graph.editing import add_outputs, find_intermediate_tensors
from billhook.graph.inputs import Feed
from billhook.graph.layers import find_layers, read_weight
from billhook.progress import SILENT, Progress
from billhook.schemas.comparison import EVERY_OUTPUT, CompareSettings, Comparison, Difference
from billhook.tools.engine_runner import EngineRunner, Tensors
from billhook.tools.error_statistics import ErrorAccumulator

Errors = dict[str, ErrorAccumulator]
"""By the tensor's name on side A."""


def compare_models(
    model_a: ir.Model,
    model_b: ir.Model,
    feeds: Sequence[Feed],
    settings: CompareSettings,
    progress: Progress = SILENT,
) -> Comparison:
    """Compare on `feeds`, A's inputs. Inputs and outputs are paired by name, or else in order."""
    graph_a, graph_b = model_a.graph, model_b.graph
    input_pairs = _pair_names("inputs", _get_names(graph_a.inputs), _get_names(graph_b.inputs))
    output_pairs = _pair_names("outputs", _get_names(graph_a.outputs), _get_names(graph_b.outputs))
    _validate_tolerance_names(settings, list(output_pairs))

    def measure_errors(
        a: ir.Model, b: ir.Model, pairs: dict[str, str], is_intermediate: bool
    ) -> Errors:
        step = "Comparing the layers" if is_intermediate else "Comparing the outputs"
        step_progress = progress.subrange(0.3, 1) if is_intermediate else progress.subrange(0, 0.3)
        step_progress(step)
        run_a, run_b = EngineRunner(a, settings.engine_a), EngineRunner(b, settings.engine_b)
        errors = {name: make_accumulator(settings, name, is_intermediate) for name in pairs}
        for feed in step_progress.track(step, feeds):
            tensors_a, tensors_b = run_a(feed), run_b(_rename_inputs(feed, input_pairs))
            for name_a, name_b in pairs.items():
                errors[name_a].add(tensors_a[name_a], tensors_b[name_b])
        return errors

    # The unmodified models decide the result: exposing intermediate tensors prevents fusions.
    output_errors = measure_errors(model_a, model_b, output_pairs, is_intermediate=False)
    layer_errors: Errors = {}
    notes = []
    if settings.layers:
        tensors_b = find_intermediate_tensors(model_b)
        pairs = {
            name: output_pairs.get(name, name)
            for name in find_intermediate_tensors(model_a)
            if name in tensors_b or name in output_pairs
        }
        exposed = add_outputs(model_a, pairs), add_outputs(model_b, pairs.values())
        try:
            layer_errors = measure_errors(*exposed, pairs, is_intermediate=True)
        except UserError as error:
            notes.append(f"The layers could not be compared. {error}")
        if pairs.keys() <= output_pairs.keys() and len(tensors_b) > len(output_pairs):
            notes.append("No intermediate tensors have equal names, so only outputs are compared.")
    if (
        not all(errors.matches for errors in output_errors.values())
        and settings.engine_a != settings.engine_b
        and any(layer.quantized for layer in find_layers(model_a))
    ):
        notes.append(
            "The model is quantized, and engines round such models differently. "
            "Allow a few quantization steps in the tolerance, or compare scores on samples."
        )
    comparison = _build_comparison(
        model_a, settings, len(feeds), output_errors, layer_errors, notes
    )
    return replace(comparison, changed_weights=_find_changed_weights(model_a, model_b))


def run_outputs(model: ir.Model, engine: str, feeds: Sequence[Feed]) -> list[Tensors]:
    """Return the outputs of `model` on `engine` for each of `feeds`."""
    return list(map(EngineRunner(model, engine), feeds))


def compare_with_saved(
    saved: Sequence[Tensors], model: ir.Model, feeds: Sequence[Feed], settings: CompareSettings
) -> Comparison:
    """Compare the `saved` outputs, as side A, with `model` on `settings.engine_b`."""
    if len(saved) != len(feeds):
        raise UserError(f"The saved outputs have {len(saved)} runs, but the inputs {len(feeds)}.")
    pairs = _pair_names("outputs", _get_names(model.graph.outputs), list(saved[0]))
    _validate_tolerance_names(settings, list(pairs))
    errors = {name: make_accumulator(settings, name, is_intermediate=False) for name in pairs}
    for expected, actual in zip(saved, run_outputs(model, settings.engine_b, feeds), strict=True):
        for name, saved_name in pairs.items():
            errors[name].add(expected[saved_name], actual[name])
    return _build_comparison(model, settings, len(feeds), errors, {}, [])


def make_accumulator(
    settings: CompareSettings, name: str, is_intermediate: bool
) -> ErrorAccumulator:
    """Return an empty accumulator with the tolerances that `settings` give the tensor `name`."""
    atol = settings.atol.get(name, settings.atol.get(EVERY_OUTPUT))
    rtol = settings.rtol.get(name, settings.rtol.get(EVERY_OUTPUT))
    return ErrorAccumulator(atol, rtol, is_intermediate)


def _find_changed_weights(model_a: ir.Model, model_b: ir.Model) -> tuple[str, ...]:
    return tuple(
        layer.id
        for layer in find_layers(model_a)
        if layer.id in model_b.graph.initializers
        and not np.array_equal(read_weight(model_a, layer.id), read_weight(model_b, layer.id))
    )


def _get_names(values: Sequence[ir.Value]) -> list[str]:
    return [str(value.name) for value in values]


def _rename_inputs(feed: Feed, names: Mapping[str, str]) -> Feed:
    return {names.get(name, name): array for name, array in feed.items()}


def _pair_names(role: str, names_a: Sequence[str], names_b: Sequence[str]) -> dict[str, str]:
    if len(names_a) != len(names_b):
        raise UserError(
            f"The two sides have different {role}: {', '.join(names_a)} against "
            f"{', '.join(names_b)}. Extract subgraphs with the same {role} first."
        )
    unpaired = iter(name for name in names_b if name not in names_a)
    return {name: name if name in names_b else next(unpaired) for name in names_a}


def _validate_tolerance_names(settings: CompareSettings, outputs: Sequence[str]) -> None:
    for name in (*settings.atol, *settings.rtol):
        if name not in (*outputs, EVERY_OUTPUT):
            raise UserError(f"A tolerance names {name}, but the outputs are {', '.join(outputs)}.")


def _build_comparison(
    model: ir.Model,
    settings: CompareSettings,
    run_count: int,
    output_errors: Errors,
    layer_errors: Errors,
    notes: Sequence[str],
) -> Comparison:
    producers = find_intermediate_tensors(model)
    weights = {use.node: layer.id for layer in find_layers(model) for use in layer.uses}

    def build_difference(name: str, errors: ErrorAccumulator) -> Difference:
        node = producers.get(name)
        return Difference(
            tensor=name,
            node=node.name if node else None,
            op_type=node.op_type if node else None,
            layer=weights.get(str(node.name)) if node else None,
            matches=errors.matches,
            max_absolute_error=errors.max_error,
            relative_error=errors.relative_error,
            mismatched_share=errors.mismatch_count / max(1, errors.element_count),
            atol=errors.atol or 0.0,
            rtol=errors.rtol or 0.0,
            problem=errors.problem,
        )

    outputs = tuple(build_difference(*item) for item in output_errors.items())
    layers = tuple(build_difference(*item) for item in layer_errors.items())
    return Comparison(
        matches=all(output.matches for output in outputs),
        engine_a=settings.engine_a,
        engine_b=settings.engine_b,
        runs=run_count,
        outputs=outputs,
        layers=layers,
        first_divergence=next((layer for layer in layers if not layer.matches), None),
        notes=tuple(notes),
    )
