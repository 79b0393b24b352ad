"""Per-step analysis of a model's time and sparsity in the engine."""

import statistics
from contextlib import suppress
from typing import Any

import numpy as np
import onnx_ir as ir

from billhook.errors import UserError
from billhook.graph.inputs import Feed, get_input_specs
from billhook.graph.inspection import inspect_model
from billhook.graph.layers import find_layers
from billhook.graph.masks import prune_by_magnitude
from billhook.graph.ort_session import make_unoptimized_options, open_session
from billhook.runtime.context import Scheduler
from billhook.runtime.engine import Engine, ModelSource, load_model_source
from billhook.runtime.input_validation import (
    Inputs,
    InputShapes,
    declare_input_sizes,
    validate_feed,
)


def fallback_reasons(model: ModelSource, input_shapes: InputShapes | None = None) -> dict[str, str]:
    """Return, for each node that would run in ONNX Runtime, why."""
    engine = Engine(model, input_shapes=input_shapes)
    with suppress(UserError):  # Not every model accepts random inputs.
        engine.run(engine.generate_random_inputs())
    return engine.fallback_reasons


def analyze_model(
    model: ModelSource,
    inp: Inputs,
    batch_size: int | None = None,
    num_cores: int | None = None,
    num_iterations: int = 20,
    num_warmup_iterations: int = 5,
    *,
    imposed_as: float | None = None,
    imposed_ks: float | None = None,
    scheduler: Scheduler | str | None = None,
    input_shapes: InputShapes | None = None,
) -> dict[str, Any]:
    """Return each step's time in milliseconds, FLOPs and sparsities, under `layer_info`.

    `imposed_ks` first prunes each layer by magnitude to that sparsity, to show what it would gain.
    `imposed_as` shifts the input of each Relu until that fraction of its outputs is zero on `inp`.
    """
    for name, fraction in (("imposed_as", imposed_as), ("imposed_ks", imposed_ks)):
        if fraction is not None and not 0 <= fraction < 1:
            raise UserError(f"{name} must be in [0, 1), got {fraction}.")
    loaded = declare_input_sizes(load_model_source(model), batch_size, input_shapes)
    if imposed_ks is not None:
        loaded = prune_by_magnitude(loaded, imposed_ks)
    feed = validate_feed(get_input_specs(loaded), inp)
    if imposed_as is not None:
        loaded = _impose_activation_sparsity(loaded, feed, imposed_as)
    engine = Engine(loaded, batch_size, num_cores, scheduler=scheduler)
    results = engine.benchmark(inp, num_iterations, num_warmup_iterations)
    steps = engine.profile(inp, num_iterations)
    summary = inspect_model(loaded, {name: array.shape for name, array in feed.items()})
    nodes = {node.name: node for node in summary.nodes}
    activation_sparsities = _measure_activation_sparsities(loaded, feed)
    total_seconds = sum(sum(step.seconds) for step in steps) or 1
    layers = []
    for step in steps:
        gemm_nodes = [nodes[name] for name in step.nodes if nodes[name].macs]
        sparsity = gemm_nodes[0].sparsity if gemm_nodes else None
        layers.append(
            {
                "name": step.name,
                "op_type": step.op_type,
                "nodes": list(step.nodes),
                "kernel": step.kernel,
                "native": step.native,
                "fallback_reason": step.reason,
                "average_run_time_in_ms": 1000 * statistics.fmean(step.seconds),
                "flops": sum(2 * node.macs for node in gemm_nodes),
                "required_flops": sum(
                    round(2 * n.macs * (1 - (n.sparsity or 0))) for n in gemm_nodes
                ),
                "kernel_sparsity": sparsity,
                "activation_sparsity": activation_sparsities.get(step.name),
            }
        )
    return {
        "average_total_time": results.ms_per_batch,
        "items_per_second": results.items_per_second,
        "iteration_times": [1000 * seconds for seconds in results.batch_times],
        "num_threads": engine.num_cores,
        "native_share": 1
        - sum(sum(step.seconds) for step in steps if not step.native) / total_seconds,
        "layer_info": layers,
    }


def _impose_activation_sparsity(model: ir.Model, feed: Feed, sparsity: float) -> ir.Model:
    """Return a copy in which each Relu zeroes about `sparsity` of its outputs on `feed`."""
    model = model.clone()
    thresholds: dict[str, ir.Value] = {}
    for relu in [node for node in model.graph if node.op_type == "Relu"]:
        x, name = relu.inputs[0], f"{relu.name}_threshold"
        assert x is not None
        threshold = ir.val(name, const_value=ir.tensor(np.float32(0), name=name))
        model.graph.register_initializer(threshold)
        shift = ir.node("Sub", [x, threshold], name=f"{relu.name}_shift")
        model.graph.insert_before(relu, shift)
        relu.replace_input_with(0, shift.outputs[0])
        thresholds[str(x.name)] = threshold
    # Each threshold changes the inputs of later ones, so they are fitted in topological order.
    for name, threshold in thresholds.items():
        extra_outputs = [name] * (name not in feed)
        session = open_session(
            model, extra_outputs=extra_outputs, options=make_unoptimized_options()
        )
        values = (feed | session.run(feed))[name]
        quantile = np.quantile(values, sparsity).astype(np.float32)
        threshold.const_value = ir.tensor(quantile, name=threshold.name)
    return model


def _measure_activation_sparsities(model: ir.Model, feed: Feed) -> dict[str, float]:
    """Return the fraction of zeros in the input of each GEMM node."""
    uses = [use for layer in find_layers(model) for use in layer.uses if not use.nested]
    intermediates = [use.activation for use in uses if use.activation not in feed]
    values = feed | open_session(model, extra_outputs=intermediates).run(feed)
    return {use.node: float(np.mean(values[use.activation] == 0)) for use in uses}
