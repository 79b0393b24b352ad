"""The int8 alternatives to Billhook, calibrated on the same samples, with their speed and drop.

They are ONNX Runtime's quantizer, run in ONNX Runtime and in OpenVINO, and NNCF in OpenVINO.
"""

import os
from dataclasses import dataclass
from pathlib import Path

import onnx_ir as ir

from benchmarks.interleaved import Contender
from billhook.evaluation.runners import Runner, open_runner
from billhook.graph.inputs import Shapes
from billhook.graph.saving import save_model
from billhook.optimizing.plain_int8 import quantize_plainly
from billhook.samples.dataset import Dataset

NNCF_SAMPLE_COUNT = 128


@dataclass(frozen=True)
class Int8Baseline:
    """A file to time at fixed shapes, and a runner that scores it at any shape."""

    contender: Contender
    run: Runner


def build_baselines(
    model: ir.Model, samples: Dataset, shapes: Shapes, directory: Path
) -> dict[str, Int8Baseline]:
    """Quantize `model` on `samples` with each tool, and write the files to `directory`."""
    directory.mkdir(parents=True, exist_ok=True)
    plain, plain_path = quantize_plainly(model, samples), directory / "onnxruntime_int8.onnx"
    save_model(plain, plain_path)
    baselines = {
        f"ONNX Runtime int8 in {engine}": Int8Baseline(
            Contender(engine, plain_path, tolerance=None), open_runner(plain, engine)
        )
        for engine in ("onnxruntime", "openvino")
    }
    [float_path] = save_model(model, directory / "float.onnx")
    return baselines | {"NNCF int8 in openvino": quantize_with_nncf(float_path, samples, shapes)}


def quantize_with_nncf(path: Path, samples: Dataset, shapes: Shapes) -> Int8Baseline:
    """Apply NNCF's defaults, with its transformer preset for text."""
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import nncf
    import openvino

    core = openvino.Core()
    model = core.read_model(path)
    names = [port.any_name for port in model.inputs]
    feeds = [
        {name: batch.inputs[name] for name in names}
        for batch in samples.subset(NNCF_SAMPLE_COUNT).batches(1)
    ]
    model_type = nncf.ModelType.TRANSFORMER if samples.batching.mask_input else None
    quantized = nncf.quantize(
        model, nncf.Dataset(feeds), model_type=model_type, subset_size=len(feeds)
    )
    compiled = core.compile_model(quantized, "CPU", {"INFERENCE_PRECISION_HINT": "f32"})
    quantized.reshape({name: list(shapes[name]) for name in names})
    static_path = path.with_name("nncf_int8.xml")
    openvino.save_model(quantized, static_path, compress_to_fp16=False)
    return Int8Baseline(
        Contender("openvino", static_path, tolerance=None),
        lambda feed: list(compiled({name: feed[name] for name in names}).to_tuple()),
    )
