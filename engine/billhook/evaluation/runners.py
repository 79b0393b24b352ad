"""A common interface for running a model on any installed engine."""

import importlib.metadata
import importlib.util
import os
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np
import onnx_ir as ir

from billhook.errors import UserError
from billhook.graph.inputs import Shapes
from billhook.graph.ort_session import CPU_PROVIDER, open_session
from billhook.graph.saving import save_model
from billhook.ort import onnxruntime
from billhook.schemas.benchmark import EngineInfo

Runner = Callable[[Mapping[str, np.ndarray]], list[np.ndarray]]
"""Maps the inputs, by name, to the outputs in graph order."""

# It sends the inputs to a cloud service.
REMOTE_PROVIDER = "AzureExecutionProvider"


def list_available_engines() -> tuple[EngineInfo, ...]:
    """Return the installed engines that run on this machine."""
    engines = [
        EngineInfo("billhook", importlib.metadata.version("billhook")),
        EngineInfo("onnxruntime", onnxruntime.__version__),
    ]
    engines += [
        EngineInfo(f"onnxruntime:{provider}", onnxruntime.__version__)
        for provider in onnxruntime.get_available_providers()
        if provider not in (CPU_PROVIDER, REMOTE_PROVIDER)
    ]
    if importlib.util.find_spec("openvino"):
        engines.append(EngineInfo("openvino", importlib.metadata.version("openvino")))
    return tuple(engines)


def find_engine(name: str) -> EngineInfo:
    """Return the installed engine with this case-insensitive `name`."""
    engines = {engine.name.lower(): engine for engine in list_available_engines()}
    key = name.lower().removesuffix(f":{CPU_PROVIDER.lower()}")
    if key in engines:
        return engines[key]
    if key == "openvino":
        raise UserError("OpenVINO is not installed. Install Billhook with the extra [openvino].")
    names = ", ".join(engine.name for engine in engines.values())
    raise UserError(f"There is no engine {name} here. Choose among: {names}.")


def open_runner(
    model: ir.Model, engine: str, shapes: Shapes | None = None, cores: int | None = None
) -> Runner:
    """Load `model` with the defaults of `engine`. Pass `shapes` if the inputs will not vary."""
    return open_stream_runners(model, engine, shapes, cores, stream_count=1)[0]


def open_stream_runners(
    model: ir.Model, engine: str, shapes: Shapes | None, cores: int | None, stream_count: int
) -> list[Runner]:
    """Return `stream_count` runners that divide `cores` and may be called concurrently."""
    name, _, provider = find_engine(engine).name.partition(":")
    if name == "billhook":
        return [_open_billhook(model, shapes, cores, stream_count)] * stream_count
    if name == "openvino":
        return _open_openvino(model, shapes, cores, stream_count)
    thread_count = (cores or 0) // stream_count
    return [
        _open_onnxruntime(model, provider or CPU_PROVIDER, thread_count)
        for _ in range(stream_count)
    ]


def _open_billhook(
    model: ir.Model, shapes: Shapes | None, cores: int | None, stream_count: int
) -> Runner:
    from billhook.runtime import compile_model

    scheduler = "multi_stream" if stream_count > 1 else None
    return compile_model(model, None, cores, stream_count, scheduler, shapes).run


def _open_onnxruntime(model: ir.Model, provider: str, thread_count: int) -> Runner:
    # A fair timing compares with its defaults, spinning threads included.
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = thread_count
    options.log_severity_level = 4
    session = open_session(model, options=options, provider=provider)
    return lambda feed: list(session.run(feed).values())


def _open_openvino(
    model: ir.Model, shapes: Shapes | None, cores: int | None, stream_count: int
) -> list[Runner]:
    os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"
    import openvino

    settings = {
        "INFERENCE_PRECISION_HINT": "f32",  # On some CPUs, its default is bfloat16.
        "INFERENCE_NUM_THREADS": cores or 0,
        "NUM_STREAMS": str(stream_count),
    }
    core = openvino.Core()
    try:
        with tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as directory:
            network = core.read_model(save_model(model, Path(directory, "model.onnx"))[0])
            # It drops unused inputs.
            names = [name for port in network.inputs for name in port.names]
            if shapes:
                network.reshape({name: list(shapes[name]) for name in names if name in shapes})
            compiled = core.compile_model(network, "CPU", settings)
            requests = [compiled.create_infer_request() for _ in range(stream_count)]
    except Exception as error:  # Its front end raises exceptions with no other common base class.
        raise _translate_openvino_error("load", error) from error

    def run_request(stream: int, feed: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        inputs = {name: feed[name] for name in names if name in feed}
        try:
            requests[stream].infer(inputs, share_outputs=True)
        except RuntimeError as error:
            raise _translate_openvino_error("run", error) from error
        return [np.array(tensor.data) for tensor in requests[stream].output_tensors]

    return [partial(run_request, stream) for stream in range(stream_count)]


def _translate_openvino_error(action: str, error: Exception) -> UserError:
    lines = [line for line in str(error).splitlines() if not line.startswith("Exception from")]
    return UserError(f"OpenVINO cannot {action} the model: {' '.join(lines).strip()[:1000]}")
