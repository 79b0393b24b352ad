"""Builds small models with the interfaces of real exports, and their samples, in a directory."""

import json

import numpy as np
from PIL import Image

from tests.models.builder import ModelBuilder

SAMPLE_COUNT = 64
VOCABULARY_SIZE = 50


class CaseBuilder(ModelBuilder):
    """Weights are dense and random, with He initialization."""

    def __init__(self, directory):
        super().__init__()
        self.directory, self.rng, self.dtype = directory, np.random.default_rng(0), np.float32
        self.opsets, self.ir_version = {"": 17}, 10

    def declare_input(self, name, dims, dtype=np.float32):
        return self.add_input(name, [x if isinstance(x, int) else 1 for x in dims], dims, dtype)

    def name_output(self, value, name, dims, dtype=np.float32):
        next(node for node in self.graph.node if value in node.output).output[0] = name
        self.add_output(name, dims, dtype)

    def add_dense_weight(self, *shape, fan_in):
        return self.add_constant(self.rng.normal(0, (2 / fan_in) ** 0.5, shape), self.dtype)

    def add_mlp(self, value, input_size, output_size, bias=0):
        hidden = self.add_node(
            "MatMul", value, self.add_dense_weight(input_size, 64, fan_in=input_size)
        )
        weight = self.add_dense_weight(64, output_size, fan_in=64)
        value = self.add_node("MatMul", self.add_node("Relu", hidden), weight)
        return self.add_node("Add", value, self.add_constant([bias] * output_size, self.dtype))

    def add_cnn(self, value, channel_count, stride=1):
        weight = self.add_dense_weight(32, 3, 3, 3, fan_in=27)
        value = self.add_node("Conv", value, weight, pads=[1] * 4, strides=[stride] * 2)
        weight = self.add_dense_weight(channel_count, 32, 3, 3, fan_in=288)
        return self.add_node("Conv", self.add_node("Relu", value), weight, pads=[1] * 4)

    def add_embedding(self):
        token_ids = self.declare_input("input_ids", ["batch", "sequence"], np.int64)
        return self.add_node(
            "Gather", self.add_dense_weight(VOCABULARY_SIZE, 32, fan_in=2), token_ids
        )

    def add_reshape(self, value, *shape):
        return self.add_node("Reshape", value, self.add_ints(*shape))

    def add_vendor_node(self, op_type, *inputs, domain="com.microsoft", **attributes):
        self.opsets[domain] = 1
        return self.add_node(op_type, *inputs, domain=domain, **attributes)

    def draw_floats(self, *shape, count=SAMPLE_COUNT):
        return self.rng.standard_normal((count, *shape), np.float32)

    def draw_token_ids(self, count=SAMPLE_COUNT):
        return self.rng.integers(0, VOCABULARY_SIZE, (count, 8))

    def write_samples(self, file_name="samples.npz", /, **arrays):
        (self.directory / file_name).parent.mkdir(exist_ok=True)
        np.savez(self.directory / file_name, **arrays)

    def write_tokenizer(self):
        """Write a tokenizer for the words w0, w1 and so on, and return those words."""
        vocabulary = {f"w{index}": index for index in range(VOCABULARY_SIZE)}
        model = {"type": "WordLevel", "vocab": vocabulary, "unk_token": "w0"}
        tokenizer = {"pre_tokenizer": {"type": "Whitespace"}, "model": model}
        (self.directory / "tokenizer.json").write_text(json.dumps(tokenizer))
        return list(vocabulary)

    def write_table(self, file_name, header, row_template):
        """Write a tokenizer, and a table in which each %s of `row_template` is a random word."""
        words = self.rng.choice(self.write_tokenizer(), (SAMPLE_COUNT, row_template.count("%s")))
        rows = (row_template % tuple(row) + "\n" for row in words)
        (self.directory / file_name).write_text(header + "".join(rows))

    def write_image(self, file_name, pixels):
        (self.directory / file_name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels.astype(np.uint8)).save(self.directory / file_name)

    def build_decoder(self, past_length):
        hidden = self.add_embedding()
        past = self.declare_input("past_key_values.0.key", ["batch", 4, "past_length", 8])
        key = self.add_reshape(self.add_mlp(hidden, 32, 32), 0, 0, 4, 8)
        cache = self.add_node(
            "Concat", past, self.add_node("Transpose", key, perm=[0, 2, 1, 3]), axis=2
        )
        context = self.add_reshape(self.add_node("ReduceMean", cache, axes=[2]), 0, 1, 32)
        logits = self.add_mlp(self.add_node("Add", hidden, context), 32, VOCABULARY_SIZE)
        self.name_output(logits, "logits", ["batch", "sequence", VOCABULARY_SIZE])
        self.name_output(
            self.add_node("Identity", cache), "present.0.key", ["batch", 4, "total", 8]
        )
        self.write_samples(
            input_ids=self.draw_token_ids(), **{past: self.draw_floats(4, past_length, 8)}
        )

    def build_scorer(self, bias):
        pooled = self.add_node("ReduceMean", self.add_embedding(), axes=[1], keepdims=0)
        self.name_output(self.add_mlp(pooled, 32, 1, bias), "logits", ["batch", 1])
        self.write_samples(input_ids=self.draw_token_ids(1500))

    def build_segmenter(self, stride, labels):
        """Each of the first three class maps copies an input channel, so `labels` are predicted."""
        logits = self.add_cnn(self.declare_input("image", ["batch", 3, 16, 16]), 4, stride)
        self.name_output(logits, "logits", ["batch", 4, 16 // stride, 16 // stride])
        for tensor in self.graph.initializer:
            weight = np.frombuffer(tensor.raw_data, np.float32).reshape(tensor.dims).copy()
            weight[range(3), range(3), 1, 1] += 9
            tensor.raw_data = weight.tobytes()
        self.write_samples(image=np.stack([labels == x for x in range(3)], 1) * 1.0, labels=labels)

    def build_detector(self):
        """Return boxes [1, 4, 64] in pixels, and scores [1, 3, 64] between 0 and 1."""
        image = self.declare_input("images", [1, 3, 16, 16])
        offsets = self.add_reshape(self.add_cnn(image, 4, 2), 1, 4, 64)
        anchors = np.vstack([np.mgrid[:8, :8].reshape(2, 64) * 80 + 40, np.full((2, 64), 90)])
        logits = self.add_reshape(self.add_cnn(image, 3, 2), 1, 3, 64)
        scores = self.add_node("Sigmoid", self.add_node("Sub", logits, self.add_constant(3.5)))
        self.write_samples(images=self.draw_floats(3, 16, 16))
        return self.add_node("Add", offsets, self.add_constant(anchors)), scores
