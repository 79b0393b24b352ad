"""The `billhook inspect` command."""

from collections.abc import Sequence
from pathlib import Path

import click

from billhook.cli.options import json_option, model_argument, shape_option
from billhook.cli.output import print_default_shapes, print_json, print_note, print_table
from billhook.graph.inputs import Shapes
from billhook.graph.inspection import inspect_model
from billhook.graph.loading import load_model
from billhook.schemas.model_summary import ModelSummary


@click.command("inspect")
@model_argument
@shape_option
@click.option("--nodes", "with_nodes", is_flag=True, help="List every node, not only the layers.")
@json_option
def command(model_path: Path, shapes: Shapes, with_nodes: bool, as_json: bool) -> None:
    """Show a model's inputs, outputs and prunable layers, with their MACs and sparsity."""
    summary = inspect_model(load_model(model_path, allow_missing_data=True), shapes)
    if as_json:
        print_json(summary)
    else:
        _print_ports(summary)
        (_print_nodes if with_nodes else _print_layers)(summary)
        _print_skipped_weights(summary)
        _print_totals(summary)
    for note in filter(None, (*summary.conversions, summary.dynamic_quantization)):
        print_note(note)
    print_default_shapes(summary.notes)
    if summary.problem:
        print_note(f"The model did not run, so shapes and MACs may be missing. {summary.problem}")


def _format_shape(sizes: Sequence[int | str] | None) -> str:
    return "unknown" if sizes is None else f"[{', '.join(map(str, sizes))}]"


def _print_ports(summary: ModelSummary) -> None:
    opsets = ", ".join(f"{domain} {version}" for domain, version in summary.opsets.items())
    click.echo(f"Made by {summary.producer or 'an unnamed exporter'}; opsets {opsets}\n")
    rows = [
        (
            role,
            port.name,
            port.dtype or "other",
            _format_shape(port.declared),
            _format_shape(port.shape),
        )
        for role, ports in [("Input", summary.inputs), ("Output", summary.outputs)]
        for port in ports
    ]
    print_table(["", "Name", "Type", "Declared", "Counted at"], rows, labels=5)
    click.echo()


def _print_layers(summary: ModelSummary) -> None:
    rows = [
        (
            layer.id,
            layer.op_type,
            _format_shape(layer.shape),
            f"{layer.elements:,}",
            f"{layer.macs:,}",
            f"{layer.sparsity:.1%}" if layer.has_data else "unknown",
        )
        for layer in summary.layers
    ]
    print_table(["Layer", "Operator", "Shape", "Weights", "MACs", "Sparsity"], rows, labels=3)


def _print_nodes(summary: ModelSummary) -> None:
    rows = [
        (
            node.name,
            node.op_type,
            " ".join(_format_shape(tensor.shape) for tensor in node.inputs),
            " ".join(f"{tensor.name} {_format_shape(tensor.shape)}" for tensor in node.outputs),
            f"{node.parameters:,}",
            f"{node.macs:,}",
            "" if node.sparsity is None else f"{node.sparsity:.1%}",
        )
        for node in summary.nodes
    ]
    headers = ["Node", "Operator", "Inputs", "Outputs", "Parameters", "MACs", "Sparsity"]
    print_table(headers, rows, labels=4)


def _print_skipped_weights(summary: ModelSummary) -> None:
    rows = [
        (
            weight.id,
            _format_shape(weight.shape),
            weight.reason,
            f"{weight.elements:,}",
            f"{weight.macs:,}",
        )
        for weight in summary.skipped_weights
    ]
    if rows:
        click.echo()
        print_table(["Not prunable", "Shape", "Reason", "Weights", "MACs"], rows, labels=3)


def _print_totals(summary: ModelSummary) -> None:
    totals = summary.totals
    has_data = all(layer.has_data for layer in summary.layers)
    zeros = f"{totals.sparsity:.1%} zero" if has_data else "sparsity unknown"
    nonzero_macs = f" ({totals.nonzero_macs:,} with non-zeros)" if has_data else ""
    click.echo(
        f"\nNodes       {totals.nodes:,}\n"
        f"Parameters  {totals.parameters:,} ({totals.weight_bytes / 1e6:,.1f} MB)\n"
        f"Prunable    {totals.prunable_elements:,} in {totals.prunable_tensors:,} layers, "
        f"{zeros}\n"
        f"Unprunable  {totals.skipped_elements:,} in {len(summary.skipped_weights):,} weights, "
        f"with {totals.skipped_macs:,} MACs\n"
        f"MACs        {totals.macs:,} with weights{nonzero_macs}, "
        f"{totals.activation_macs:,} between activations"
    )
