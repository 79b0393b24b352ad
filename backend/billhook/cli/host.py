"""`billhook host`: serve models over HTTP."""

import json
from pathlib import Path

import click

from billhook.cli.options import ModelPath, cores_option, json_option, shape_option
from billhook.graph.inputs import Shapes, get_input_specs
from billhook.graph.loading import load_model
from billhook.inference_server.app import InferenceApp
from billhook.inference_server.batching import BatchingPolicy
from billhook.inference_server.metrics import ServerMetrics
from billhook.inference_server.model import HostedModel
from billhook.pipelines.pipeline import Pipeline, resolve_task
from billhook.runtime import Context
from billhook.schemas.sample_settings import PRESETS, SampleSettings
from billhook.store.data_directory import load_token, prepare_data_directory
from billhook.web.server import HttpServer


@click.command("host")
@click.argument("model_paths", metavar="MODEL...", type=ModelPath(), nargs=-1, required=True)
@click.option(
    "--name",
    "names",
    multiple=True,
    help="A model's name in URLs, once for each MODEL.  [default: the file's, without .onnx]",
)
@click.option(
    "--task",
    "tasks",
    multiple=True,
    help="A model's pipeline task, once for each MODEL.  [default: detected]",
)
@click.option(
    "--preprocess",
    "presets",
    type=click.Choice(list(PRESETS)),
    multiple=True,
    help="Image preprocessing, once for each MODEL.  [default: from preprocessor_config.json]",
)
@click.option(
    "--config-directory",
    "config_directories",
    type=click.Path(exists=True, file_okay=False, path_type=Path),
    multiple=True,
    help="The tokenizer and configurations, once for each MODEL.  [default: beside the model]",
)
@click.option("--host", default="127.0.0.1", show_default=True, help="The address to listen on.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--allow-host", multiple=True, help="Another name that clients use for this machine.")
@click.option(
    "--home",
    "data_directory",
    type=click.Path(file_okay=False, path_type=Path),
    help="The directory with the inference token, as for `serve`.",
)
@click.option(
    "--streams",
    "stream_count",
    type=click.IntRange(min=1),
    default=1,
    show_default=True,
    help="The number of batches that run concurrently, each on its share of the cores.",
)
@click.option(
    "--max-batch-size",
    type=click.IntRange(min=1),
    default=BatchingPolicy.max_batch_size,
    show_default=True,
    help="Merge concurrent requests up to this many samples. 1 disables merging.",
)
@click.option(
    "--max-delay-ms",
    type=click.FloatRange(0, 10_000),
    default=BatchingPolicy.max_delay_ms,
    show_default=True,
    help="The maximum time for which a request waits for others to merge with.",
)
@cores_option
@shape_option
@json_option
def command(
    model_paths: tuple[Path, ...],
    names: tuple[str, ...],
    tasks: tuple[str, ...],
    presets: tuple[str, ...],
    config_directories: tuple[Path, ...],
    host: str,
    port: int,
    allow_host: tuple[str, ...],
    data_directory: Path | None,
    stream_count: int,
    max_batch_size: int,
    max_delay_ms: float,
    cores: int | None,
    shapes: Shapes,
    as_json: bool,
) -> None:
    """Serve models over HTTP: tensors (KServe v2), pipelines, and OpenAI-compatible embeddings."""
    for flag, values in (
        ("--name", names),
        ("--task", tasks),
        ("--preprocess", presets),
        ("--config-directory", config_directories),
    ):
        if len(values) not in (0, len(model_paths)):
            raise click.UsageError(
                f"Expected {flag} once for each of {len(model_paths)} models, got {len(values)}."
            )
    names = names or tuple(path.stem for path in model_paths)
    if len(set(names)) != len(names):
        raise click.UsageError(f"Expected distinct names, got {', '.join(names)}. Give --name.")
    token = load_token(
        prepare_data_directory(data_directory), "inference-token", "BILLHOOK_INFERENCE_TOKEN"
    )
    context, metrics = Context(cores, stream_count, None), ServerMetrics()
    policy = BatchingPolicy(max_batch_size, max_delay_ms)
    loaded = [load_model(path) for path in model_paths]
    input_names = [{spec.name for spec in get_input_specs(model)} for model in loaded]
    if unknown := set(shapes).difference(*input_names):
        raise click.BadParameter(f"No model has an input {min(unknown)}.", param_hint="--shape")
    models = [
        HostedModel(
            name,
            model,
            {key: shape for key, shape in shapes.items() if key in inputs},
            context,
            policy,
            metrics.batch_sizes.labels(name).observe,
            SampleSettings(
                preset=presets[index] if presets else None,
                task=resolve_task(tasks[index]) if tasks else None,
            ),
            [config_directories[index] if config_directories else model_paths[index].parent],
        )
        for index, (name, model, inputs) in enumerate(zip(names, loaded, input_names, strict=True))
    ]
    server = HttpServer(InferenceApp(models, metrics, token, [host, *allow_host]), host, port)
    if as_json:
        click.echo(
            json.dumps({"url": server.url, "name": names[0], "names": names, "token": token})
        )
    else:
        for model in models:
            pipeline = model.pipeline
            mode = f"tensors and {pipeline.task}" if isinstance(pipeline, Pipeline) else "tensors"
            click.echo(f"Serving {server.url}/v2/models/{model.name} ({mode})")
        click.echo(f"Send the header 'Authorization: Bearer {token}'. Stop with Ctrl-C.")
    server.run()
