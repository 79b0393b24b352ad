"""Measures what skipping zero activations would gain on ResNet-50, with a real image, on one core.

python -m benchmarks.activation_sparsity

Two ways are measured for each convolution, against the kernel that the engine chooses:

- Skipping rows of a panel that are all zero. The gain is at most their fraction of the MACs.
- Swapping the operands of the sparse kernel: the im2col matrix is compressed, and the weights are
  dense. It is timed without and with the compression, which would have to run at each inference.
  The im2col copy and the transposition of the result are not counted.
"""

import statistics
import time

import numpy as np
import onnx

from benchmarks.kernel import build_matmul_model
from benchmarks.models import get_model_path, get_samples_path
from benchmarks.pruned import get_pruned_file
from billhook.arrays import round_up
from billhook.compiler.packed_weights import PackedWeights
from billhook.graph.loading import deserialize_model
from billhook.graph.ort_session import open_session
from billhook.kernels.target import get_host_target
from billhook.kernels.tiling import MAX_CHUNK_ROWS, choose_dense_tiling
from billhook.runtime import compile_model

REPEAT_COUNT = 5


def collect_im2col_matrices(feed: dict[str, np.ndarray]) -> dict[str, tuple[np.ndarray, int]]:
    """Return, by Conv node, its im2col matrix [pixels, channels * taps] and its output count."""
    proto = onnx.load(get_model_path("resnet50"))
    shapes = {tensor.name: tensor.dims for tensor in proto.graph.initializer}
    nodes = [node for node in proto.graph.node if node.op_type == "Conv"][1:]
    for name in {node.input[0] for node in nodes}:
        proto.graph.output.add(name=name)
    activations, matrices = open_session(deserialize_model(proto)).run(feed), {}
    for node in nodes:
        output_count, _, size, _ = shapes[node.input[1]]
        stride = onnx.helper.get_node_attr_value(node, "strides")[0]
        padded = np.pad(activations[node.input[0]][0], [(0, 0), *[(size // 2,) * 2] * 2])
        windows = np.lib.stride_tricks.sliding_window_view(padded, (size, size), (1, 2))
        windows = windows[:, ::stride, ::stride].transpose(1, 2, 0, 3, 4)
        matrix = windows.reshape(-1, len(padded) * size * size)
        matrices[node.name] = np.ascontiguousarray(matrix), output_count
    return matrices


def time_swapped_gemm(matrix: np.ndarray, output_count: int) -> tuple[float, float]:
    """Return the seconds of the GEMM with `matrix` as its sparse operand, and of compressing it."""
    engine = compile_model(build_matmul_model(matrix, output_count), num_cores=1)
    weights = np.ones((matrix.shape[1], output_count), np.float32)
    step = next(step for step in engine.profile([weights], REPEAT_COUNT) if step.layers)
    packed = PackedWeights(matrix[None], get_host_target())
    row_count = packed.sparse_estimate.tiling.row_count
    start = time.perf_counter()
    packed.get_sparse(min(round_up(len(matrix), row_count), MAX_CHUNK_ROWS))
    return statistics.median(step.seconds), time.perf_counter() - start


def compute_zero_row_fraction(matrix: np.ndarray) -> float:
    """Return the fraction of the panel rows that hold only zeros."""
    width = choose_dense_tiling(get_host_target()).column_count
    return 1 - np.logical_or.reduceat(matrix != 0, np.arange(0, len(matrix), width)).mean()


def main() -> None:
    """Print the fractions of zeros, and the speed-up if each layer took its faster kernel."""
    feed = {"input": np.load(get_samples_path("resnet50", "evaluation"))["input"][:1]}
    layers = collect_im2col_matrices(feed)
    macs = [matrix.size * output_count for matrix, output_count in layers.values()]
    zeros = np.average([np.mean(matrix == 0) for matrix, _ in layers.values()], weights=macs)
    rows = np.average([compute_zero_row_fraction(x) for x, _ in layers.values()], weights=macs)
    print(f"Of the MACs, {zeros:.0%} have a zero activation and {rows:.1%} a zero panel row")
    swapped = {name: time_swapped_gemm(*layer) for name, layer in layers.items()}
    for sparsity in (0, 0.7, 0.9):
        engine = compile_model(get_pruned_file("resnet50", sparsity), 1, num_cores=1)
        totals = np.zeros(3)
        for step in engine.profile(feed, REPEAT_COUNT):
            seconds = statistics.median(step.seconds)
            gemm, compression = swapped.get(step.name, (seconds, 0))
            totals += seconds, min(seconds, gemm), min(seconds, gemm + compression)
        print(
            f"{sparsity:4.0%} sparse weights: {1000 * totals[0]:.1f} ms; "
            f"{totals[0] / totals[1]:.2f}x for the GEMM, {totals[0] / totals[2]:.2f}x in all"
        )


if __name__ == "__main__":
    main()
