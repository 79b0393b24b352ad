"""Random graphs with odd sizes, empty rows and all-zero weights."""

import math

import numpy as np
import onnx

from tests.models.builder import ModelBuilder

SIZES = (1, 2, 3, 5, 7, 12, 17, 33, 49, 70)


class RandomGraph:
    """A chain of random operators. Residual connections reuse earlier tensors."""

    def __init__(self, seed, identity_first=False):
        self.net, self.rng = ModelBuilder(f"random{seed}"), np.random.default_rng(seed)
        self.net.opsets[""] = 18
        spatial = [
            self.draw_choice(SIZES[: 9 - 2 * n])
            for n in range(self.draw_choice([0, 1, 1, 2, 2, 2, 3]))
        ]
        self.shape = [self.draw_choice([1, 1, 2, 3]), self.draw_choice(SIZES), *spatial]
        self.x = self.net.add_input("x", self.shape)
        if identity_first:
            self.apply_operator("MatMul", self.net.add_constant(np.eye(self.shape[-1])))
        self.previous_tensors = []
        generators = [self.add_conv] * 3 + [self.add_matmul] * 2 + [self.add_activation] * 2
        generators += [
            self.add_conv_transpose,
            self.add_pool,
            self.add_broadcast,
            self.add_residual,
            self.add_normalization,
        ]
        generators += [
            self.add_reduction,
            self.add_transpose,
            self.add_reshape,
            self.add_slice,
            self.add_concat,
            self.add_pad,
        ]
        generators += [self.add_gather, self.add_resize, self.add_attention]
        for _ in range(self.draw_choice(range(2, 9))):
            if math.prod(self.shape) < 100_000 or not self.previous_tensors:
                self.previous_tensors.append((self.x, list(self.shape)))
                self.draw_choice(generators)()
        self.net.add_output(self.net.add_node("Identity", self.x))
        self.net.add_output(self.net.add_node("Neg", self.draw_choice(self.previous_tensors)[0]))

    def draw_choice(self, choices):
        return choices[self.rng.integers(len(choices))]

    def draw_axis(self):
        return self.draw_choice(range(len(self.shape)))

    def apply_operator(self, op_type, *inputs, **attributes):
        self.x = self.net.add_node(op_type, self.x, *inputs, **attributes)

    def add_random_weight(self, *shape, fan_in=1):
        values = self.rng.standard_normal(shape) / math.sqrt(fan_in)
        values *= self.rng.random(shape) >= self.draw_choice([0, 0, 0.5, 0.7, 0.9, 0.9, 0.98, 1])
        values[self.rng.random(shape[0]) < 0.15] = 0
        return self.net.add_constant(values)

    def draw_window(self, dilations):
        sizes = self.shape[2:]
        kernel, strides = (
            [self.draw_choice(choices) for _ in sizes]
            for choices in ([1, 2, 3, 3, 5], [1, 1, 2, 3])
        )
        dilations = [self.draw_choice(dilations) for _ in sizes]
        receptive_fields = [(k - 1) * d + 1 for k, d in zip(kernel, dilations, strict=True)]
        pads = [self.draw_choice(range(k)) for k in kernel * 2]
        spans = [
            n + pads[i] + pads[i + len(sizes)] - receptive_fields[i] for i, n in enumerate(sizes)
        ]
        attributes = {"kernel_shape": kernel, "strides": strides, "pads": pads}
        outputs = [n // stride + 1 for n, stride in zip(spans, strides, strict=True)]
        return attributes, dilations, receptive_fields, outputs

    def draw_channels(self):
        groups = self.draw_choice([1, 1, *(n for n in range(1, 71) if self.shape[1] % n == 0)])
        return groups, self.shape[1] // groups, self.draw_choice(SIZES if groups < 4 else [1, 1, 2])

    def add_conv(self):
        attributes, dilations, _, outputs = self.draw_window([1, 1, 2])
        if outputs and min(outputs) > 0:
            groups, input_count, row_count = self.draw_channels()
            shape = (groups * row_count, input_count, *attributes["kernel_shape"])
            weights = (
                self.add_random_weight(*shape, fan_in=math.prod(shape[1:])),
                self.add_random_weight(groups * row_count),
            )
            self.apply_operator("Conv", *weights, group=groups, dilations=dilations, **attributes)
            self.shape = [self.shape[0], groups * row_count, *outputs]

    def add_conv_transpose(self):
        attributes, dilations, receptive_fields, _ = self.draw_window([1, 1, 2])
        sizes, pads = self.shape[2:], attributes["pads"]
        outputs = [
            (n - 1) * attributes["strides"][i]
            + receptive_fields[i]
            - pads[i]
            - pads[i + len(sizes)]
            for i, n in enumerate(sizes)
        ]
        if outputs and min(outputs) > 0 and math.prod(outputs) < 3000:
            groups, input_count, row_count = self.draw_channels()
            weight = self.add_random_weight(
                self.shape[1], row_count, *attributes["kernel_shape"], fan_in=input_count
            )
            bias = self.add_random_weight(groups * row_count)
            self.apply_operator(
                "ConvTranspose", weight, bias, group=groups, dilations=dilations, **attributes
            )
            self.shape = [self.shape[0], groups * row_count, *outputs]

    def add_pool(self):
        attributes, _, _, outputs = self.draw_window([1])
        if outputs and min(outputs) > 0:
            if self.draw_choice([True, False]):
                self.apply_operator("MaxPool", **attributes)
            else:
                self.apply_operator(
                    "AveragePool", count_include_pad=self.draw_choice([0, 1]), **attributes
                )
            self.shape[2:] = outputs

    def add_matmul(self):
        outputs = self.draw_choice(
            (*SIZES, 150, 300) if math.prod(self.shape[:-1]) < 500 else SIZES[:5]
        )
        self.apply_operator(
            "MatMul", self.add_random_weight(self.shape[-1], outputs, fan_in=self.shape[-1])
        )
        self.shape[-1] = outputs

    def add_attention(self):
        if self.shape[-2] < 200:
            order = [*range(len(self.shape) - 2), len(self.shape) - 1, len(self.shape) - 2]
            values = self.net.add_node("Tanh", self.x)
            scores = self.net.add_node(
                "MatMul", values, self.net.add_node("Transpose", values, perm=order)
            )
            self.x = self.net.add_node("MatMul", self.net.add_node("Softmax", scores), self.x)

    def add_activation(self):
        self.apply_operator(
            self.draw_choice(["Relu", "Relu", "Sigmoid", "Erf", "HardSwish", "Softplus", "Abs"])
        )

    def add_broadcast(self):
        shape = [self.draw_choice([1, size]) for size in self.shape[self.draw_axis() :]]
        self.apply_operator(self.draw_choice(["Add", "Mul"]), self.add_random_weight(*shape))

    def add_residual(self):
        self.apply_operator(
            "Add",
            self.draw_choice(
                [name for name, shape in self.previous_tensors if shape == self.shape]
            ),
        )

    def add_normalization(self):
        if self.draw_choice([True, False]):
            self.apply_operator("Softmax", axis=self.draw_axis())
        else:
            axis = self.draw_axis()
            self.apply_operator(
                "LayerNormalization",
                self.add_random_weight(*self.shape[axis:]),
                axis=axis,
                epsilon=0.1,
            )

    def add_reduction(self):
        axes = sorted({self.draw_axis(), self.draw_axis()})
        reduced = self.net.add_node(
            self.draw_choice(["ReduceMean", "ReduceMax"]), self.x, self.net.add_ints(*axes)
        )
        if self.draw_choice([True, False]):
            self.apply_operator("Sub", reduced)
        else:
            self.x = reduced
            self.shape = [1 if axis in axes else size for axis, size in enumerate(self.shape)]

    def add_transpose(self):
        order = self.rng.permutation(len(self.shape)).tolist()
        self.apply_operator("Transpose", perm=order)
        self.shape = [self.shape[axis] for axis in order]

    def add_reshape(self):
        if len(self.shape) > 2:
            axis = self.draw_choice(range(len(self.shape) - 1))
            self.shape[axis : axis + 2] = [self.shape[axis] * self.shape[axis + 1]]
            self.apply_operator("Reshape", self.net.add_ints(*self.shape))

    def add_slice(self):
        axis, step = self.draw_axis(), self.draw_choice([1, 1, 2, -1])
        start, stop = self.draw_choice(range(self.shape[axis])), 10**9 * step
        self.apply_operator("Slice", *(self.net.add_ints(n) for n in (start, stop, axis, step)))
        self.shape[axis] = len(range(self.shape[axis])[start:stop:step])

    def add_concat(self):
        axis = self.draw_axis()
        self.apply_operator("Concat", self.net.add_node("Neg", self.x), axis=axis)
        self.shape[axis] *= 2

    def add_pad(self):
        pads = [self.draw_choice([0, 0, 1, 2]) for _ in self.shape * 2]
        self.apply_operator(
            "Pad", self.net.add_ints(*pads), mode=self.draw_choice(["constant", "edge"])
        )
        self.shape = [n + pads[i] + pads[i + len(self.shape)] for i, n in enumerate(self.shape)]

    def add_gather(self):
        axis, count = self.draw_axis(), self.draw_choice(SIZES[:7])
        indexes = self.rng.integers(-self.shape[axis], self.shape[axis], count)
        self.apply_operator("Gather", self.net.add_ints(*indexes), axis=axis)
        self.shape[axis] = count

    def add_resize(self):
        if len(self.shape) == 4:
            self.shape[2:] = [2 * size for size in self.shape[2:]]
            self.apply_operator(
                "Resize",
                "",
                self.net.add_constant([1, 1, 2, 2]),
                mode=self.draw_choice(["nearest", "linear"]),
            )


class RandomQuantizedGraph(RandomGraph):
    """QDQ GEMMs between data movements. All scales are powers of two, so the results are exact."""

    def __init__(self, seed):
        self.net, self.rng = ModelBuilder(f"quantized{seed}"), np.random.default_rng(seed)
        self.net.opsets[""] = 18
        spatial = [self.draw_choice([2, 4, 5, 8]) for _ in range(self.draw_choice([0, 1, 2, 2]))]
        self.shape = [self.draw_choice([1, 2, 3, 4]), self.draw_choice([3, 4, 8, 16]), *spatial]
        self.x = self.net.add_input("x", self.shape)
        movements = [self.flatten, self.add_transpose, self.add_reshape, self.add_slice]
        for _ in range(3):
            if math.prod(self.shape) < 100_000:
                parameters = (
                    self.net.add_constant(1 / 16),
                    self.net.add_constant(self.draw_choice([0, 100]), np.uint8),
                )
                self.apply_operator("QuantizeLinear", *parameters)
                self.apply_operator("DequantizeLinear", *parameters)
                self.draw_choice([self.add_conv, self.add_matmul])()
                self.draw_choice([*movements, self.add_pad, lambda: None])()
        self.net.add_output(self.net.add_node("Identity", self.x))

    def flatten(self):
        self.apply_operator("Flatten")
        self.shape = [self.shape[0], math.prod(self.shape[1:])]

    def add_random_weight(self, *shape, fan_in=1):
        is_kept = self.rng.random(shape) >= self.draw_choice([0, 0.5, 0.9])
        integers = self.net.add_constant(self.rng.integers(-16, 17, shape) * is_kept, np.int8)
        return self.net.add_node("DequantizeLinear", integers, self.net.add_constant(1 / 64))


def build_discrete_graph(seed):
    """Return a builder whose outputs are discontinuous functions of arithmetic on integers."""
    net, rng = ModelBuilder(f"discrete{seed}"), np.random.default_rng(seed)
    net.opsets[""] = 18
    x, y = (net.add_input(name, [41, 70], bounds=(0, 3000)) for name in "xy")

    def add_integer():
        return net.add_constant(rng.integers(1, 64))

    for operator in ("Floor", "Ceil", "Round", "Cast", "Equal", "Less", "GreaterOrEqual"):
        value = net.add_node(rng.choice(["Add", "Sub", "Max"]), x, rng.choice([y, add_integer()]))
        if rng.random() < 0.3:
            value = net.add_node("ReduceMean", value, net.add_ints(rng.integers(2)))
        divisor = add_integer()
        value = net.add_node("Div", value, divisor)
        if rng.random() < 0.5:
            value = net.add_node("Mul", value, rng.choice([divisor, add_integer()]))
            value = net.add_node(rng.choice(["Add", "Sub"]), value, rng.choice([x, add_integer()]))
        if operator == "Cast":
            net.add_output(net.add_node("Cast", value, to=onnx.TensorProto.INT32), dtype=np.int32)
        elif operator in ("Floor", "Ceil", "Round"):
            net.add_output(net.add_node(operator, value))
        else:
            net.add_output(net.add_node(operator, value, net.add_node("Round", value)), dtype=bool)
    return net
