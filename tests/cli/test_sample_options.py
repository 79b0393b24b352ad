import json

import click
import numpy as np
import pytest
from click.testing import CliRunner

from billhook.cli import sample_options as module
from billhook.cli.options import model_argument
from billhook.graph.loading import load_model
from tests.samples.models import (
    build_colour_model,
    build_sentiment_model,
    build_vector_model,
    write_colours,
    write_tokenizer,
)


@click.command()
@model_argument
@module.add_sample_options
def print_metrics(model_path, samples):
    model = load_model(model_path)
    click.echo(samples.resolve_metrics(model, samples.open(model, model_path)).settings.metrics)


def run_command(*arguments, **options):
    return CliRunner().invoke(print_metrics, list(map(str, arguments)), **options)


def test_image_settings_are_taken_and_shown(tmp_path):
    (tmp_path / "mine.json").write_text(json.dumps({"size": 99}))
    result = run_command(
        build_colour_model().save(tmp_path),
        *("--data", write_colours(tmp_path / "data"), "--preprocess", tmp_path / "mine.json"),
        *("--resize", "10", "--crop", "8x8", "--mean", "[0.1, 0.2, 0.3]"),
        *("--class-names", "red, green, blue", "--metric", "logits=Relative-Error"),
    )
    for part in ("6 samples", "shorter side to 10", "8 x 8", "0.1, 0.2, 0.3", "relative_error"):
        assert part in result.output


@pytest.mark.parametrize("beside_model", [True, False])
def test_the_tokenizer_is_named_or_is_beside_the_model(beside_model, tmp_path):
    (tmp_path / "model").mkdir()
    (tmp_path / "other").mkdir()
    directory = write_tokenizer(tmp_path / ("model" if beside_model else "other"))
    (tmp_path / "a.tsv").write_text("text\ngood\n")
    option = [] if beside_model else ["--tokenizer", directory]
    result = run_command(
        build_sentiment_model().save(tmp_path / "model"), "--data", tmp_path / "a.tsv", *option
    )
    assert result.exit_code == 0
    assert "tokenizer.json and truncated at 512" in result.output


def test_a_terminal_is_asked_about_an_ambiguous_output(tmp_path, monkeypatch):
    builder = build_vector_model(output="y")
    np.savez(tmp_path / "a.npz", **builder.generate_feed(20))
    arguments = builder.save(tmp_path), "--data", tmp_path / "a.npz"
    assert "could be logits, an embedding or a regression" in run_command(*arguments).output
    monkeypatch.setattr(module, "_is_interactive", lambda: True)
    assert "{'y': 'cosine'}" in run_command(*arguments, input="cosine\n").output
