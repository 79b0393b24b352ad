"""Times one sparse layer against numpy's dense GEMM, on one core.

python -m benchmarks.kernel

The layer is timed as it runs inside a model, with packing its panels and storing its result. The
whole call also copies the input and the output. numpy is given the faster of its two layouts.
"""

import statistics
import time
from collections import defaultdict
from collections.abc import Callable

import numpy as np
import onnx_ir as ir
from onnx import TensorProto, helper, numpy_helper
from threadpoolctl import threadpool_info, threadpool_limits

from billhook.graph.loading import deserialize_model
from billhook.runtime import compile_model, cpu_architecture

ROW_COUNT, DEPTH, COLUMN_COUNT = 768, 3072, 128
ROUND_COUNT, REPEAT_COUNT = 7, 10


def build_matmul_model(weight: np.ndarray, column_count: int) -> ir.Model:
    """Return the model `weight @ x`, for an input `x` with `column_count` columns."""
    row_count, depth = weight.shape
    graph = helper.make_graph(
        [helper.make_node("MatMul", ["weight", "x"], ["y"])],
        "layer",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, [depth, column_count])],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, [row_count, column_count])],
        [numpy_helper.from_array(weight, "weight")],
    )
    return deserialize_model(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 14)]))


def time_calls(function: Callable[..., object], *arguments: object) -> list[float]:
    """Return the seconds of each of `REPEAT_COUNT` calls."""
    times = []
    for _ in range(REPEAT_COUNT):
        start = time.perf_counter()
        function(*arguments)
        times.append(time.perf_counter() - start)
    return times


def main() -> None:
    """Print one line for each sparsity."""
    rng = np.random.default_rng(0)
    dense = rng.standard_normal((ROW_COUNT, DEPTH), np.float32)
    x = rng.standard_normal((DEPTH, COLUMN_COUNT), np.float32)
    blas = threadpool_info()[0]
    print(f"{cpu_architecture()}; numpy with {blas['internal_api']} {blas.get('architecture')}")
    for sparsity in (0, 0.5, 0.7, 0.8, 0.9, 0.95):
        weight = dense * (rng.random(dense.shape) >= sparsity)
        engine = compile_model(build_matmul_model(weight, COLUMN_COUNT), num_cores=1)
        np.testing.assert_allclose(engine.run([x])[0], weight @ x, atol=2e-3)
        transposed = np.ascontiguousarray(x.T), np.ascontiguousarray(weight.T)
        times = defaultdict(list)
        for _ in range(ROUND_COUNT):
            steps = engine.profile([x], REPEAT_COUNT)
            times["layer"] += next(step for step in steps if step.layers).seconds
            times["call"] += time_calls(engine.run, [x])
            with threadpool_limits(1):
                times["numpy"] += time_calls(np.matmul, weight, x)
                times["transposed"] += time_calls(np.matmul, *transposed)
        layer_ms, call_ms, *baselines = (1000 * statistics.median(x) for x in times.values())
        numpy_ms = min(baselines)
        print(
            f"{sparsity:4.0%} sparse: numpy {numpy_ms:.3f} ms, the layer {layer_ms:.3f} ms "
            f"({numpy_ms / layer_ms:.2f}x), the call {call_ms:.3f} ms ({numpy_ms / call_ms:.2f}x)"
        )


if __name__ == "__main__":
    main()
