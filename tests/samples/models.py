"""Tiny models and files for the tests of samples."""

import numpy as np
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from tests.models.builder import ModelBuilder

WORDS = ("[PAD]", "[UNK]", "[CLS]", "[SEP]", "good", "bad", "film", ",", '"', "café")
COLOURS = {"blue": (0, 0, 255), "green": (0, 255, 0), "red": (255, 0, 0)}


def build_vector_model(batch="batch", output="logits"):
    """Its class is the position of the largest of four inputs."""
    builder = ModelBuilder("vectors")
    x = builder.add_input("x", [1, 4], [batch, 4])
    builder.add_output(
        builder.add_node("MatMul", x, builder.add_constant(4 * np.eye(4)), out=output), [batch, 4]
    )
    return builder


def generate_vectors(count, seed=0):
    x = np.random.default_rng(seed).standard_normal((count, 4)).astype(np.float32)
    return {"x": x, "labels": x.argmax(axis=1)}


def build_colour_model(shape=("batch", 3, 8, 8)):
    """Its classes are blue, green and red."""
    builder = ModelBuilder("colours")
    channels_first = shape[1] == 3
    means = builder.add_node(
        "ReduceMean",
        builder.add_input("image", [1, *shape[1:]], shape),
        axes=[2, 3] if channels_first else [1, 2],
        keepdims=0,
    )
    builder.add_output(
        builder.add_node("MatMul", means, builder.add_constant(np.eye(3)[::-1]), out="logits"),
        ["batch", 3],
    )
    return builder


def write_colours(directory, count=2):
    for name, colour in COLOURS.items():
        (directory / name).mkdir(parents=True)
        for index in range(count):
            Image.new("RGB", (20, 12), colour).save(directory / name / f"{name}{index}.png")
    return directory


def build_sentiment_model(masked=True, length="sequence"):
    """Counts 'bad' (class 0) against 'good' (class 1). Unless `masked`, padding counts as bad."""
    builder = ModelBuilder("sentiment")
    ids = builder.add_input("input_ids", [1, 4], ["batch", length], np.int64)
    mask = builder.add_input("attention_mask", [1, 4], ["batch", length], np.int64)
    table = np.zeros((len(WORDS), 2))
    table[[WORDS.index("bad"), WORDS.index("good"), 0], [0, 1, 0]] = 1
    scores = builder.add_node("Gather", builder.add_constant(table), ids)
    if masked:
        weights = builder.add_node(
            "Unsqueeze", builder.add_node("Cast", mask, to=1), builder.add_ints(2)
        )
        scores = builder.add_node("Mul", scores, weights)
    builder.add_output(
        builder.add_node("ReduceSum", scores, builder.add_ints(1), keepdims=0, out="logits"),
        ["batch", 2],
    )
    return builder


def write_tokenizer(directory):
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(WORDS)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))
    tokenizer.save(str(directory / "tokenizer.json"))
    return directory


def read_samples(dataset):
    return dataset.source.read(dataset.positions.tolist())


def read_labels(dataset):
    return [sample.label.item() for sample in read_samples(dataset)]


def stack_input(dataset, name):
    return np.concatenate([sample.inputs[name] for sample in read_samples(dataset)])
