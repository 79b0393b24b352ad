"""The rules of `check` that run the model."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import onnx_ir as ir

from billhook.errors import UserError
from billhook.graph.conversions.pipeline import convert_model
from billhook.graph.editing import find_intermediate_tensors, get_node_inputs
from billhook.graph.inputs import (
    Feed,
    Shapes,
    generate_random_inputs,
    get_batch_size,
    get_input_specs,
    resolve_shapes,
)
from billhook.graph.loading import describe_non_finite_values
from billhook.graph.ort_session import RunError, Session, make_unoptimized_options, open_session
from billhook.progress import Progress
from billhook.runtime import fallback_reasons
from billhook.schemas.check import Finding


def check_runs(
    model: ir.Model, shapes: Shapes, feeds: Sequence[Feed], progress: Progress
) -> Iterator[Finding]:
    """Run `model` on `feeds`, or else on random inputs of `shapes`, and apply the rules."""
    progress("Running the model")
    try:
        session = open_session(
            model,
            extra_outputs=list(find_intermediate_tensors(model)),
            options=make_unoptimized_options(),
        )
        if feeds:
            findings = (
                finding
                for feed in feeds
                for finding in _find_non_finite(model, session.run_with_timeout(feed))
            )
            yield from {finding.node: finding for finding in findings}.values()
        else:
            yield from _find_non_finite_on_random_inputs(
                model, session, generate_random_inputs(model, shapes)
            )
    except UserError as error:
        remedy = "Export the model again, with standard operators."
        if isinstance(error, RunError):
            remedy = "If the inputs are at fault, specify other shapes or samples."
        yield Finding(
            "does-not-run", "error", str(error), remedy, _find_node_in_message(model, error)
        )
        return
    del session
    progress("Trying another batch size", 0.4)
    yield from _find_fixed_batch(model, shapes)
    progress("Looking for operators that fall back", 0.7)
    converted = model.clone()
    convert_model(converted)
    for node, reason in fallback_reasons(converted, shapes).items():
        message = f"It will run in ONNX Runtime, not in Billhook's engine: {reason}"
        remedy = "It is correct there, but gains nothing from pruning. Replace it if it is slow."
        yield Finding("fallback", "info", f"{message.rstrip('.')}.", remedy, node)


def _find_node_in_message(model: ir.Model, error: UserError) -> str | None:
    forms = ("'{}'", '("{}"', "({})")
    names = (str(node.name) for node in model.graph.all_nodes())
    return next((name for name in names for form in forms if form.format(name) in str(error)), None)


def _find_non_finite(model: ir.Model, tensors: Feed) -> Iterator[Finding]:
    """Find the nodes that produce NaN or infinity from inputs that have none."""
    faults = {
        name: describe_non_finite_values(array)
        for name, array in tensors.items()
        if isinstance(array, np.ndarray)
    }
    for name, value in model.graph.initializers.items():
        assert value.const_value is not None
        faults[name] = describe_non_finite_values(value.const_value.numpy())
    reaches_output = any(faults.get(str(value.name)) for value in model.graph.outputs)
    for node in model.graph:
        input_faults = {faults.get(str(value.name)) for value in get_node_inputs(node)}
        for value in node.outputs:
            fault = faults.get(str(value.name))
            if fault and not input_faults & {fault, "NaN"}:
                yield Finding(
                    "non-finite-activation",
                    "error" if reaches_output else "warning",
                    f"This {node.op_type} is the first to produce {fault}.",
                    "Keep its input in range, for instance with a Clip or a small epsilon.",
                    node.name,
                    value.name,
                )
                break


def _find_non_finite_on_random_inputs(
    model: ir.Model, session: Session, feed: Feed
) -> Iterator[Finding]:
    """Random inputs may be out of range, so an error must also occur on inputs in [0.1, 0.9]."""
    findings = list(_find_non_finite(model, session.run_with_timeout(feed)))
    if not findings:
        return
    clipped_feed = {
        name: np.asarray(np.clip(abs(array), 0.1, 0.9)) if array.dtype.kind == "f" else array
        for name, array in feed.items()
    }
    confirmed_nodes = {
        finding.node for finding in _find_non_finite(model, session.run_with_timeout(clipped_feed))
    }
    for finding in findings:
        if finding.node in confirmed_nodes:
            yield finding
        else:
            message = f"{finding.message} It did so on random inputs; check it with real samples."
            yield replace(finding, severity="warning", message=message)


def _find_fixed_batch(model: ir.Model, shapes: Shapes) -> Iterator[Finding]:
    if all(spec.batch_axis is None for spec in get_input_specs(model)):
        return
    batch_size = get_batch_size(model, shapes)
    other_size = 2 if batch_size == 1 else 1
    session = open_session(model, options=make_unoptimized_options())
    remedy = (
        "Run `billhook sanitize --batch-size batch` to remove the size from its Reshapes, "
        f"or `--batch-size {batch_size}` to declare it."
    )
    try:
        other_outputs = session.run_with_timeout(
            generate_random_inputs(model, resolve_shapes(model, shapes, other_size))
        )
    except UserError as error:
        message = (
            f"The batch axis is declared as dynamic, but a batch of {other_size} fails. {error}"
        )
        yield Finding("fixed-batch", "error", message, remedy, _find_node_in_message(model, error))
        return
    outputs = session.run_with_timeout(generate_random_inputs(model, shapes))
    for value in model.graph.outputs:
        before, after = outputs[str(value.name)], other_outputs[str(value.name)]
        if not isinstance(before, np.ndarray) or not before.ndim or before.shape == after.shape:
            continue
        has_batch_axis = (batch_size, other_size) in zip(before.shape, after.shape, strict=False)
        if not has_batch_axis and len(before) == batch_size:
            message = (
                f"At a batch of {other_size} the output has the shape {list(after.shape)}, "
                "so the samples are merged."
            )
            producer = value.producer()
            node = producer.name if producer else None
            yield Finding("fixed-batch", "warning", message, remedy, node, value.name)
