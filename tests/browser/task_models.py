"""Tiny models with their samples, as lists of (relative name, content) pairs to upload."""

import io
import json

import numpy as np
from PIL import Image
from tokenizers import Tokenizer, models, pre_tokenizers, processors

from tests.models.builder import ModelBuilder

# In channel order, which is not alphabetical.
CLASS_NAMES = ("red", "green", "blue")
HIDDEN_SIZE = 24
CELL_SIZE = 8


def serialize_model(builder):
    return builder.build_proto().SerializeToString()


def encode_image(pixels, image_format="PNG"):
    Image.fromarray(pixels.astype(np.uint8)).save(buffer := io.BytesIO(), image_format)
    return buffer.getvalue()


def encode_arrays(**arrays):
    np.savez(buffer := io.BytesIO(), **arrays)
    return buffer.getvalue()


def encode_image_config(side):
    config = {
        "image_processor_type": "ViTImageProcessor",
        "size": {"height": side, "width": side},
        "do_normalize": False,
    }
    return "preprocessor_config.json", json.dumps(config).encode()


def build_one_layer_model(width, input_size=8):
    builder = ModelBuilder()
    x = builder.add_input("x", [1, input_size])
    builder.add_output(builder.add_node("MatMul", x, builder.add_weight("w", [input_size, width])))
    return serialize_model(builder)


def add_channel_scores(builder, side):
    """Add an image input and two convolutions that score each channel of each 8x8 cell."""
    rng = np.random.default_rng(0)
    selector = np.eye(3)[np.arange(HIDDEN_SIZE) % 3]
    kernel_shape = (HIDDEN_SIZE, 3, CELL_SIZE, CELL_SIZE)
    stem = selector[:, :, None, None] * rng.uniform(0.5, 1.5, kernel_shape)
    stem = (stem + rng.normal(0, 0.05, kernel_shape)) / CELL_SIZE**2
    head = (selector.T * rng.uniform(1, 2, HIDDEN_SIZE) + 0.01)[:, :, None, None]
    image = builder.add_input("image", [1, 3, side, side], ["batch", 3, side, side])
    stem_weight = builder.add_constant(stem, name="stem.weight")
    hidden = builder.add_node("Conv", image, stem_weight, strides=[CELL_SIZE] * 2)
    head_weights = builder.add_constant(head, name="head.weight"), builder.add_constant([-6] * 3)
    return builder.add_node("Conv", builder.add_node("Relu", hidden), *head_weights)


def build_classifier_files(image_format="PNG"):
    """A classifier of the dominant colour, with 48 images in class directories."""
    builder = ModelBuilder("colours")
    pooled = builder.add_node("GlobalAveragePool", add_channel_scores(builder, 16))
    builder.add_output(builder.add_node("Flatten", pooled, out="logits"), ["batch", 3])
    rng = np.random.default_rng(0)
    images = [
        (
            f"images/{name}/{name}{index}.{image_format.lower()}",
            encode_image(rng.integers(0, 120, (16, 16, 3)) + 100 * np.eye(3)[label], image_format),
        )
        for label, name in enumerate(CLASS_NAMES)
        for index in range(16)
    ]
    class_list = ("classes.txt", "\n".join(CLASS_NAMES).encode())
    return [
        ("colours.onnx", serialize_model(builder)),
        encode_image_config(16),
        class_list,
        *images,
    ]


def build_detector_files():
    """A YOLO-style head of shape [batch, 4 + 3, 64] that finds coloured cells, with 40 images."""
    side, grid_size = 64, 8
    builder = ModelBuilder("cells")
    scores = builder.add_node("Sigmoid", add_channel_scores(builder, side))
    scores = builder.add_node("Reshape", scores, builder.add_ints(0, 3, grid_size**2))
    center_y, center_x = (np.indices((grid_size, grid_size)).reshape(2, -1) + 0.5) * CELL_SIZE
    anchors = np.stack([center_x, center_y, *np.full((2, grid_size**2), CELL_SIZE)])
    offsets = builder.add_node("ReduceMax", scores, axes=[1])
    boxes = builder.add_node("Add", offsets, builder.add_constant(anchors[None] - 1))
    head = builder.add_node("Concat", boxes, scores, axis=1, out="output0")
    builder.add_output(head, ["batch", 7, grid_size**2])

    rng = np.random.default_rng(0)
    files = [("cells.onnx", serialize_model(builder))]
    for index in range(40):
        cells = np.zeros((grid_size**2, 3))
        cells[rng.choice(len(cells), 3, replace=False), rng.integers(0, 3, 3)] = 200
        pixels = cells.reshape(grid_size, grid_size, 3).repeat(CELL_SIZE, 0).repeat(CELL_SIZE, 1)
        files.append((f"images/{index}.png", encode_image(pixels + rng.integers(0, 40, 3))))
    return files


def build_embedder_files():
    """A mean-pooled text embedder with its tokenizer, and 120 sentences in a text file."""
    rng = np.random.default_rng(0)
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", *(f"word{index}" for index in range(60))]
    tokenizer = Tokenizer(models.WordLevel({word: i for i, word in enumerate(words)}, "[UNK]"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.post_processor = processors.BertProcessing(("[SEP]", 3), ("[CLS]", 2))

    builder = ModelBuilder("embedder")
    ids, mask = (
        builder.add_input(name, [1, 8], ["batch", "sequence"], np.int64)
        for name in ("input_ids", "attention_mask")
    )
    hidden = builder.add_node(
        "Gather", builder.add_constant(rng.normal(size=(len(words), 32))), ids
    )
    for name in ("first.weight", "second.weight"):
        weight = builder.add_weight(name, [32, 32], sparsity=0)
        hidden = builder.add_node("Tanh", builder.add_node("MatMul", hidden, weight))
    mask = builder.add_node("Unsqueeze", builder.add_node("Cast", mask, to=1), builder.add_ints(2))
    masked = builder.add_node("Mul", hidden, mask)
    pooled = builder.add_node("ReduceSum", masked, builder.add_ints(1), keepdims=0)
    norm = builder.add_node("ReduceL2", pooled, axes=[1])
    embedding = builder.add_node("Div", pooled, norm, out="sentence_embedding")
    builder.add_output(embedding, ["batch", 32])

    sentences = (" ".join(rng.choice(words[4:], rng.integers(3, 9))) for _ in range(120))
    return [
        ("embedder.onnx", serialize_model(builder)),
        ("tokenizer.json", tokenizer.to_str().encode()),
        ("sentences.txt", "\n".join(sentences).encode()),
    ]
