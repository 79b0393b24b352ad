"""Times the engine against ONNX Runtime, OpenVINO and DeepSparse, with outputs checked.

python -m benchmarks.engine_comparison [SUITE...] [--only MODEL...] [--rounds N] [--prepare]

zoo, untuned      dense and 70% sparse, against the faster of dense ONNX Runtime and OpenVINO
batch1, batch16   70% and 90% sparse, against DeepSparse on the same files
long              the same for BERT-base at 512 tokens
int8              dense int8, against the faster of ONNX Runtime's and OpenVINO's own int8

DeepSparse is installed into the work directory on first use, which needs micromamba and x86 Linux.
"""

import argparse
import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from benchmarks.int8 import get_onnxruntime_int8_file, get_openvino_int8_file
from benchmarks.interleaved import Contender, InterleavedTimer, load_reference_output
from benchmarks.pruned import get_inputs_file, get_pruned_file
from billhook.runtime import cpu_architecture

# An activation that is rounded the other way changes those of later layers: scaling the input
# by 1 + 1e-6 moves ONNX Runtime's own output for the int8 MobileNetV3 by 0.13.
INT8_TOLERANCE = 0.2


@dataclass(frozen=True)
class Case:
    """One row of a table. Each of our contenders is compared with the fastest of the others."""

    title: str
    inputs_path: Path
    contenders: dict[str, Contender]


def build_dense_baseline_cases(name: str) -> Iterator[Case]:
    """Yield model `name`, dense and at 70% sparsity, beside dense ONNX Runtime and OpenVINO."""
    dense_path = get_pruned_file(name, 0)
    contenders = {
        "dense": Contender("billhook", dense_path),
        "70% sparse": Contender("billhook", get_pruned_file(name, 0.7)),
        "ONNX Runtime": Contender("onnxruntime", dense_path),
        "OpenVINO": Contender("openvino", dense_path),
    }
    yield Case(name, get_inputs_file(name), contenders)


def build_deepsparse_cases(batch_size: int, name: str) -> Iterator[Case]:
    """Yield model `name` at 70% and 90% sparsity, beside DeepSparse."""
    for sparsity in (0.7, 0.9):
        path = get_pruned_file(name, sparsity)
        contenders = {
            "sparse": Contender("billhook", path),
            "DeepSparse": Contender("deepsparse", path),
        }
        yield Case(f"{name} {sparsity:.0%}", get_inputs_file(name, batch_size), contenders)


def build_int8_cases(name: str) -> Iterator[Case]:
    """Yield model `name` in dense int8, each runtime with the model of its own quantizer."""
    contenders = {
        "int8": Contender("billhook", get_pruned_file(name, 0, "int8"), INT8_TOLERANCE),
        "ONNX Runtime": Contender("onnxruntime", get_onnxruntime_int8_file(name), None),
        "OpenVINO": Contender("openvino", get_openvino_int8_file(name), None),
    }
    yield Case(name, get_inputs_file(name), contenders)


_ZOO = ["resnet18", "mobilenetv3", "efficientnet", "convnext", "detector"]
_ZOO += ["minilm_16", "reranker_512", "mpnet_128"]
_DEEPSPARSE_MODELS = ["resnet50", "distilbert", "minilm"]
SUITES: dict[str, tuple[Callable[[str], Iterator[Case]], list[str]]] = {
    "zoo": (build_dense_baseline_cases, _ZOO),
    "untuned": (build_dense_baseline_cases, ["densenet", "regnet", "unet"]),
    "batch1": (partial(build_deepsparse_cases, 1), _DEEPSPARSE_MODELS),
    "batch16": (partial(build_deepsparse_cases, 16), _DEEPSPARSE_MODELS),
    "long": (partial(build_deepsparse_cases, 1), ["bert"]),
    "int8": (build_int8_cases, ["resnet50", "distilbert", "mobilenetv3"]),
}


def print_table(timer: InterleavedTimer, cases: list[Case]) -> None:
    """Time `cases`; print a row for each, then the geometric mean and minimum of the speed-ups."""
    speedups = defaultdict(list)
    for case in cases:
        times = timer.time_contenders(case.contenders, case.inputs_path)
        ours = [label for label in times if case.contenders[label].engine == "billhook"]
        baseline = min(times[label] for label in times if label not in ours)
        for label in ours:
            speedups[label].append(baseline / times[label])
        cells = (
            f"{label} {ms:7.2f} ms" + (f" ({baseline / ms:.2f}x)" if label in ours else "")
            for label, ms in times.items()
        )
        print(f"{case.title:15}", *cells, sep=" | ", flush=True)
    for label, values in speedups.items():
        mean = statistics.geometric_mean(values)
        print(f"{label}: geometric mean {mean:.2f}x, minimum {min(values):.2f}x")


def main() -> None:
    """Run the suites that the command line selects."""
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("suites", nargs="*", choices=SUITES)
    parser.add_argument("--only", nargs="+", metavar="MODEL", help="skip all other models")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument("--cores", type=int, default=2)
    parser.add_argument("--prepare", action="store_true", help="create the files; time nothing")
    options = parser.parse_args()
    print(f"{cpu_architecture()}; {options.cores} cores")
    with InterleavedTimer(options.cores, options.rounds) as timer:
        for suite in options.suites or SUITES:
            build_cases, names = SUITES[suite]
            names = [name for name in names if name in (options.only or names)]
            cases = [case for name in names for case in build_cases(name)]
            for case in cases:
                for contender in case.contenders.values():
                    if contender.tolerance is not None:
                        load_reference_output(contender.path, case.inputs_path)
            if cases and not options.prepare:
                print(f"\n{suite}")
                print_table(timer, cases)


if __name__ == "__main__":
    main()
