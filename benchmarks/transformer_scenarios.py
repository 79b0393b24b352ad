"""Times transformers and recurrent models as they are served, with outputs checked.

python -m benchmarks.transformer_scenarios MODEL_DIRECTORY... [--only SCENARIO...] [--limit N]

sentences, batches    DistilBERT on the SST-2 sentences in file order: alone, and padded in 32s
distilgpt2, smollm2   greedy generation of 200 tokens with a cache, from the first call on
bert_512, whisper_encoder, dinov2   one dense batch with static shapes
lstm, gru             two bidirectional layers with random weights, dense and 90% sparse

The directories hold the files of `benchmarks.transformer_exports`, and distilbert.onnx with
distilbert_evaluation.npz from `benchmarks.models`. Engines alternate in short rounds.
"""

import argparse
import itertools
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from pathlib import Path

import numpy as np
import onnx
import onnx_ir as ir
from onnx import helper, numpy_helper

from benchmarks.interleaved import PAUSE_SECONDS
from billhook.evaluation.runners import open_runner
from billhook.graph.inputs import Feed, get_input_specs
from billhook.graph.loading import deserialize_model, load_model
from billhook.graph.masks import prune_by_magnitude

CORE_COUNT = 2
BATCH_SIZE = 32
TOKEN_COUNT = 200
ROUND_COUNT = 10
TOLERANCE = 1e-3
PROMPT = [464, 2106, 286, 14492, 6140, 351, 262, 4950]
ENGINES = ("billhook", "onnxruntime", "openvino")

type Runner = Callable[[Feed], list[np.ndarray]]
type Workload = Callable[[Runner], Iterator[np.ndarray]]


def find_file(options: argparse.Namespace, name: str) -> Path:
    """Return the file `name` from the first of the model directories that has it."""
    for directory in options.directories:
        if (directory / name).exists():
            return directory / name
    raise SystemExit(f"{name} is in none of {list(map(str, options.directories))}.")


def compare_engines(
    title: str,
    model: ir.Model,
    workload: Workload,
    call_count: int,
    engines: Sequence[str] = ENGINES,
    warmup_count: int = 0,
) -> None:
    """Run the first `call_count` calls of `workload` in each engine, and print the total times."""
    runners, load_seconds = {}, {}
    for engine in engines:
        start = time.perf_counter()
        runners[engine] = open_runner(model, engine, cores=CORE_COUNT)
        load_seconds[engine] = time.perf_counter() - start
        list(itertools.islice(workload(runners[engine]), warmup_count))
    calls = {engine: workload(runner) for engine, runner in runners.items()}
    seconds = {engine: [] for engine in engines}
    for indexes in np.array_split(range(call_count), min(ROUND_COUNT, call_count)):
        outputs = {engine: [] for engine in engines}
        for engine in engines:
            time.sleep(PAUSE_SECONDS)
            for _ in indexes:
                start = time.perf_counter()
                outputs[engine].append(next(calls[engine]))
                seconds[engine].append(time.perf_counter() - start)
        for actual, expected in zip(outputs["billhook"], outputs["onnxruntime"], strict=True):
            if (
                not (error := np.linalg.norm(actual - expected) / np.linalg.norm(expected))
                < TOLERANCE
            ):
                raise SystemExit(f"{title}: relative error {error:.2g}")
    print(title)
    for engine, times in seconds.items():
        print(
            f"  {engine:12} load {load_seconds[engine]:5.2f} s | total {sum(times):7.3f} s"
            f" ({sum(times) / sum(seconds['billhook']):.2f}x)"
            f" | median call {1000 * statistics.median(times):7.2f} ms",
            flush=True,
        )


def replay_feeds(feeds: Sequence[Feed], run: Runner) -> Iterator[np.ndarray]:
    """Yield the first output for each of `feeds`, over and over."""
    return (run(feed)[0] for feed in itertools.cycle(feeds))


def time_sentences(batch_size: int, options: argparse.Namespace) -> None:
    """Each batch is padded to its longest sentence. One batch warms each engine up."""
    samples = np.load(find_file(options, "distilbert_evaluation.npz"))
    input_ids, masks = samples["input_ids"][: options.limit], samples["attention_mask"]
    feeds = []
    for start in range(0, len(input_ids), batch_size):
        rows = slice(start, min(start + batch_size, len(input_ids)))
        length = masks[rows].sum(1).max()
        arrays = {"input_ids": input_ids, "attention_mask": masks}
        feeds.append({name: x[rows, :length].copy() for name, x in arrays.items()})
    title = f"{len(input_ids)} SST-2 sentences in batches of {batch_size}"
    model = load_model(find_file(options, "distilbert.onnx"))
    compare_engines(title, model, partial(replay_feeds, feeds), len(feeds), ENGINES[:2], 1)


def generate_tokens(model: ir.Model, run: Runner) -> Iterator[np.ndarray]:
    """Yield the logits of each token of a greedy continuation of `PROMPT`."""
    specs = {spec.name: spec for spec in get_input_specs(model)}
    cache = {
        name: np.zeros((1, spec.dims[1], 0, spec.dims[3]), np.float32)
        for name, spec in specs.items()
        if name.startswith("past_key_values")
    }
    input_ids = np.array([PROMPT])
    for length in itertools.count(len(PROMPT)):
        positions = np.arange(length)[None]
        feed = {"input_ids": input_ids, "attention_mask": np.ones_like(positions), **cache}
        if "position_ids" in specs:
            feed["position_ids"] = positions[:, -input_ids.shape[1] :]
        logits, *present = run(feed)
        cache, input_ids = dict(zip(cache, present, strict=True)), logits[:, -1:].argmax(-1)
        yield logits[0, -1]


def time_generation(name: str, options: argparse.Namespace) -> None:
    """No call warms the engines up, so the total includes all compilation after loading."""
    model, count = load_model(find_file(options, f"{name}.onnx")), options.limit or TOKEN_COUNT
    title = f"{name}, {count} tokens on the first pass"
    compare_engines(title, model, partial(generate_tokens, model), count, ENGINES[:2])


def time_static_model(name: str, options: argparse.Namespace) -> None:
    """Time one batch repeatedly."""
    path = find_file(options, f"{name}.onnx")
    workload = partial(replay_feeds, [dict(np.load(path.with_suffix(".npz")))])
    compare_engines(name, load_model(path), workload, options.limit or ROUND_COUNT, warmup_count=1)


def build_recurrent_model(op_type: str, size: int) -> ir.Model:
    """Return two bidirectional layers whose inputs and hidden states have `size` features."""
    rng, nodes = np.random.default_rng(0), []
    gate_size = size * {"GRU": 3, "LSTM": 4}[op_type]
    arrays = {"shape": np.array([0, 0, -1])}
    attributes = {"linear_before_reset": 1} if op_type == "GRU" else {}
    attributes |= {"direction": "bidirectional", "hidden_size": size}
    for i, input_size in enumerate([size, 2 * size]):
        for name, width in ((f"w{i}", input_size), (f"r{i}", size)):
            arrays[name] = rng.standard_normal((2, gate_size, width), np.float32) / width**0.5
        nodes += [
            helper.make_node(op_type, [f"x{i}", f"w{i}", f"r{i}"], [f"y{i}"], **attributes),
            helper.make_node("Transpose", [f"y{i}"], [f"t{i}"], perm=[0, 2, 1, 3]),
            helper.make_node("Reshape", [f"t{i}", "shape"], [f"x{i + 1}"]),
        ]
    inputs, outputs = (
        [helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, ["time", "batch", width])]
        for name, width in (("x0", size), ("x2", 2 * size))
    )
    initializers = [numpy_helper.from_array(array, name) for name, array in arrays.items()]
    graph = helper.make_graph(nodes, op_type, inputs, outputs, initializers)
    opsets = [helper.make_opsetid("", 17)]
    return deserialize_model(helper.make_model(graph, opset_imports=opsets, ir_version=8))


def time_recurrent_model(op_type: str, options: argparse.Namespace) -> None:
    """Time 100 steps with 256 features, for one sequence and for 16."""
    dense = build_recurrent_model(op_type, 256)
    for batch_size, sparsity in itertools.product((1, 16), (0, 0.9)):
        x = np.random.default_rng(0).standard_normal((100, batch_size, 256), np.float32)
        title = f"{op_type}, batch {batch_size}, {sparsity:.0%} sparse"
        model = prune_by_magnitude(dense, sparsity) if sparsity else dense
        call_count = options.limit or 3 * ROUND_COUNT
        compare_engines(
            title, model, partial(replay_feeds, [{"x0": x}]), call_count, warmup_count=1
        )


SCENARIOS: dict[str, Callable[[argparse.Namespace], None]] = {
    "sentences": partial(time_sentences, 1),
    "batches": partial(time_sentences, BATCH_SIZE),
    **{name: partial(time_generation, name) for name in ("distilgpt2", "smollm2")},
    **{
        name: partial(time_static_model, name) for name in ("bert_512", "whisper_encoder", "dinov2")
    },
    **{name.lower(): partial(time_recurrent_model, name) for name in ("LSTM", "GRU")},
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("directories", nargs="+", type=Path)
    parser.add_argument("--only", nargs="+", choices=SCENARIOS, default=list(SCENARIOS))
    parser.add_argument("--limit", type=int, help="the number of sentences, tokens or calls")
    arguments = parser.parse_args()
    for scenario in arguments.only:
        SCENARIOS[scenario](arguments)
