"""The baseline that users would otherwise choose: int8 from ONNX Runtime's own quantizer."""

import logging
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import onnx
import onnx_ir as ir

from billhook.compression.calibration.dataset import choose_batch_size
from billhook.compression.quantization.opset import PER_CHANNEL_OPSET
from billhook.graph.inputs import get_output_specs
from billhook.graph.loading import deserialize_model
from billhook.graph.ort_session import translate_runtime_errors
from billhook.graph.saving import save_model
from billhook.samples.dataset import Dataset

_CALIBRATION_SAMPLES = 64


def select_plain_source(converted: ir.Model, stored: ir.Model) -> ir.Model:
    """Prefer the `stored` model, whose fused operators are faster, if it is plain float32."""
    is_half = any(
        value.dtype == ir.DataType.FLOAT16 for value in stored.graph.initializers.values()
    )
    has_same_outputs = get_output_specs(stored) == get_output_specs(converted)
    return stored if has_same_outputs and not is_half else converted


def quantize_plainly(model: ir.Model, samples: Dataset) -> ir.Model:
    """Quantize as ONNX Runtime's guide advises: a CNN statically, any other model dynamically.

    Weights have 7 bits, as 8 can saturate on CPUs without VNNI. Raises `UserError` on failure.
    """
    # After `billhook.ort`, which disables telemetry before ONNX Runtime loads.
    from onnxruntime import quantization

    with (
        tempfile.TemporaryDirectory(prefix="billhook-") as directory,
        _disable_logging(),
        translate_runtime_errors("quantize the model"),
    ):
        source, *external_data = save_model(model, Path(directory, "float.onnx"))
        output_path = Path(directory, "int8.onnx")
        options = {
            "per_channel": model.opset_imports[""] >= PER_CHANNEL_OPSET,
            "reduce_range": True,
            "use_external_data_format": bool(external_data),
        }
        if any(node.op_type == "Conv" for node in model.graph):
            batches = samples.subset(_CALIBRATION_SAMPLES).batches(choose_batch_size(samples))
            reader = SimpleNamespace(get_next=lambda: getattr(next(batches, None), "inputs", None))
            activation_type = quantization.QuantType.QUInt8
            quantization.quantize_static(
                source, output_path, reader, activation_type=activation_type, **options
            )
        else:
            quantization.quantize_dynamic(source, output_path, **options)
        return deserialize_model(onnx.load(output_path), convert=False)


@contextmanager
def _disable_logging() -> Iterator[None]:
    """The quantizer writes advice to the root logger."""
    previous = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        yield
    finally:
        logging.disable(previous)
