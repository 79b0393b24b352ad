"""`billhook benchmark`"""

from pathlib import Path
from typing import get_args

import click

from billhook.cli.options import IntegerList, ModelPath, json_option, shape_option
from billhook.cli.output import (
    open_progress_bar,
    print_default_shapes,
    print_json,
    print_note,
    print_table,
)
from billhook.cli.sample_options import SampleOptions, add_sample_options
from billhook.evaluation.benchmark import run_benchmark
from billhook.graph.inputs import Shapes
from billhook.graph.loading import load_model
from billhook.schemas.benchmark import Benchmark, BenchmarkSettings, Scenario


@click.command("benchmark")
@click.argument("model_paths", metavar="MODEL...", type=ModelPath(), nargs=-1, required=True)
@shape_option
@click.option(
    "--engine",
    "engines",
    multiple=True,
    default=BenchmarkSettings.engines,
    show_default=True,
    help="billhook, onnxruntime, onnxruntime:PROVIDER or openvino. Repeat it for several.",
)
@click.option("--batch-size", "batch_sizes", type=IntegerList(), multiple=True, help="Batch sizes.")
@click.option("--cores", type=IntegerList(), multiple=True, help="Core counts.  [default: all]")
@click.option(
    "--seconds", default=BenchmarkSettings.seconds, show_default=True, help="Time for each case."
)
@click.option(
    "--scenario",
    type=click.Choice(get_args(Scenario)),
    default=BenchmarkSettings.scenario,
    show_default=True,
    help="sync runs one batch at a time on all cores. async runs several streams concurrently.",
)
@click.option("--streams", type=int, help="Streams for --scenario async.  [default: one per core]")
@json_option
@add_sample_options
def command(
    model_paths: tuple[Path, ...],
    shapes: Shapes,
    engines: tuple[str, ...],
    batch_sizes: tuple[tuple[int, ...], ...],
    cores: tuple[tuple[int, ...], ...],
    seconds: float,
    scenario: Scenario,
    streams: int | None,
    as_json: bool,
    samples: SampleOptions,
) -> None:
    """Time each model on each engine, at each batch size and core count.

    With --data, also measure each model's quality against the first one's.
    """
    settings = BenchmarkSettings(
        engines, sum(batch_sizes, ()), sum(cores, ()), shapes, seconds, scenario, streams
    )
    models = {str(path): load_model(path) for path in model_paths}
    dataset = samples.open(models[str(model_paths[0])], model_paths[0]) if samples.data else None
    with open_progress_bar() as progress:
        benchmark = run_benchmark(models, settings, progress, dataset)
    if as_json:
        print_json(benchmark)
    else:
        _print_timings(benchmark)
        if benchmark.scores:
            _print_scores(benchmark)
    print_default_shapes(benchmark.notes)
    for case in benchmark.timings:
        if case.warning:
            print_note(f"{case.model} on {case.engine} at batch {case.batch_size}: {case.warning}")
    failed = [case for case in benchmark.timings if case.problem]
    for case in failed:
        print_note(f"{case.model} on {case.engine} at batch {case.batch_size}: {case.problem}")
    if failed:
        raise SystemExit(1)


def _print_timings(benchmark: Benchmark) -> None:
    rows = [
        (
            case.model,
            case.engine,
            str(case.batch_size),
            str(case.cores),
            str(case.streams),
            *(f"{ms:,.3f}" for ms in (latency.median_ms, latency.p90_ms, latency.p99_ms)),
            f"{case.items_per_second:,.1f}",
        )
        for case in benchmark.timings
        if (latency := case.latency)
    ]
    click.echo(f"Measured on {benchmark.cpu}\n")
    headers = ["Model", "Engine", "Batch", "Cores", "Streams"]
    print_table([*headers, "Median ms", "p90 ms", "p99 ms", "Items/s"], rows, labels=2)


def _print_scores(benchmark: Benchmark) -> None:
    rows = [
        (
            score.model,
            score.engine,
            score.quality.measure_name,
            str(score.quality.changed),
            str(score.quality.deciding_drop),
        )
        for score in benchmark.scores
    ]
    click.echo(f"\nMeasured on {benchmark.scores[0].quality.samples:,} samples\n")
    print_table(["Model", "Engine", "Measure", "Score", "Drop from the first"], rows, labels=3)
