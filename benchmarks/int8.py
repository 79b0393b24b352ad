"""The int8 models that ONNX Runtime's quantizer and OpenVINO's NNCF produce, as baselines.

Only their speed is compared, so they are calibrated on the random inputs that they are timed on.
"""

import os
from pathlib import Path

import numpy as np

from benchmarks.models import WORK_DIRECTORY, get_cached_file
from benchmarks.pruned import TOKEN_COUNTS, get_inputs_file, get_pruned_file


class SingleBatchReader:
    """The calibration data reader of ONNX Runtime, for one batch."""

    def __init__(self, feed: dict[str, np.ndarray]) -> None:
        self._batches = iter([feed])

    def get_next(self) -> dict[str, np.ndarray] | None:
        """Return the next batch, or None at the end."""
        return next(self._batches, None)


def get_onnxruntime_int8_file(name: str) -> Path:
    """Return model `name` quantized as the manual advises: dynamic for text, static for CNNs."""

    def quantize_model(path: Path) -> None:
        import billhook.ort  # noqa: F401  Disables telemetry.

        # isort: split
        from onnxruntime import quantization

        source = get_pruned_file(name, 0)
        if name in TOKEN_COUNTS:
            quantization.quantize_dynamic(source, path)
            return
        quantization.quant_pre_process(source, path, skip_symbolic_shape=True)
        reader = SingleBatchReader(dict(np.load(get_inputs_file(name))))
        quantization.quantize_static(
            path, path, reader, per_channel=True, activation_type=quantization.QuantType.QUInt8
        )

    return get_cached_file(f"pruned/{name}_onnxruntime_int8.onnx", quantize_model)


def get_openvino_int8_file(name: str) -> Path:
    """Return model `name` quantized by NNCF, in OpenVINO's own format."""
    path = WORK_DIRECTORY / "pruned" / f"{name}_nncf_int8.xml"
    if not path.exists():
        os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
        import nncf
        import openvino

        feed = dict(np.load(get_inputs_file(name)))
        model = openvino.Core().read_model(get_pruned_file(name, 0))
        model.reshape({input_name: list(array.shape) for input_name, array in feed.items()})
        model_type = nncf.ModelType.TRANSFORMER if name in TOKEN_COUNTS else None
        quantized = nncf.quantize(model, nncf.Dataset([feed]), model_type=model_type, subset_size=1)
        openvino.save_model(quantized, path, compress_to_fp16=False)
    return path
