"""Applies one plan to a model."""

import onnx_ir as ir

from billhook.compression.calibration.importance import UNIFORM, Importance
from billhook.compression.calibration.resources import open_compute_resources
from billhook.compression.capabilities import LayerCapabilities, find_capabilities
from billhook.compression.compressor import Compressor
from billhook.graph.inputs import Shapes
from billhook.planning.plan import Plan
from billhook.planning.profiles import Runtime
from billhook.progress import SILENT, Progress
from billhook.samples.dataset import Dataset
from billhook.samples.spill_cache import DEFAULT_MEMORY_BYTES


def apply_plan(
    model: ir.Model,
    plan: Plan,
    samples: Dataset,
    memory_bytes: int = DEFAULT_MEMORY_BYTES,
    progress: Progress = SILENT,
    runtime: Runtime = "billhook",
    importance: Importance = UNIFORM,
) -> ir.Model:
    """Return a copy of `model`, compressed as planned, with its weights fitted to `samples`.

    `importance` must have been measured on the same samples. To apply several plans, use a
    `Compressor`.
    """
    capabilities = find_plan_capabilities(model, plan, samples.input_shapes())
    with open_compute_resources(memory_bytes) as resources:
        return Compressor(capabilities, samples, resources, importance, runtime).fit(plan, progress)


def find_plan_capabilities(model: ir.Model, plan: Plan, shapes: Shapes) -> LayerCapabilities:
    """Analyse `model` for only the methods that `plan` uses."""
    removes_units = any(layer.unit_sparsity for layer in plan.layers)
    int8 = any(layer.precision == "int8" for layer in plan.layers)
    return find_capabilities(model, "auto" if removes_units else "unstructured", int8, shapes)
