"""Tiny text models with the configuration files that pipelines read."""

import json

import numpy as np

from tests.models.builder import ModelBuilder
from tests.samples.models import WORDS, write_tokenizer

EMBEDDINGS = np.random.default_rng(0).normal(size=(len(WORDS), 32)).astype(np.float32)


def save_text_model(builder, directory, **config):
    (directory / "config.json").write_text(json.dumps(config))
    return builder.save(write_tokenizer(directory))


def build_embedder():
    """The embedding is the sum of the real tokens' rows of EMBEDDINGS."""
    builder = ModelBuilder("embedder")
    ids = builder.add_input("input_ids", [1, 4], ["batch", "tokens"], np.int64)
    mask = builder.add_input("attention_mask", [1, 4], ["batch", "tokens"], np.int64)
    weights = builder.add_node(
        "Unsqueeze", builder.add_node("Cast", mask, to=1), builder.add_ints(2)
    )
    rows = builder.add_node("Gather", builder.add_constant(EMBEDDINGS), ids)
    rows = builder.add_node("Mul", rows, weights)
    pooled = builder.add_node(
        "ReduceSum", rows, builder.add_ints(1), keepdims=0, out="sentence_embedding"
    )
    builder.add_output(pooled, ["batch", 32])
    return builder


def embed_text(text):
    return EMBEDDINGS[[WORDS.index(word) for word in ("[CLS]", *text.split(), "[SEP]")]].sum(0)


def build_counting_decoder():
    """The next token's id is the number of tokens so far, which only the cache reveals."""
    builder, size = ModelBuilder("decoder"), len(WORDS)
    ids = builder.add_input("input_ids", [1, 2], ["batch", "tokens"], np.int64)
    past = builder.add_input("past_key_values.0.key", [1, 1, 0, 1], ["batch", 1, "past", 1])
    ones = builder.add_node("Gather", builder.add_constant(np.ones((size, 1))), ids)
    present = builder.add_node(
        "Concat",
        past,
        builder.add_node("Unsqueeze", ones, builder.add_ints(1)),
        axis=2,
        out="present.0.key",
    )
    count = builder.add_node(
        "Mul", builder.add_node("ReduceSum", present, builder.add_ints(2), keepdims=0), ones
    )
    distance = builder.add_node(
        "Abs", builder.add_node("Sub", count, builder.add_constant(np.arange(size) * 1.0))
    )
    builder.add_output(builder.add_node("Neg", distance, out="logits"), ["batch", "tokens", size])
    builder.add_output(present, ["batch", 1, "total", 1])
    return builder
