"""Run a graph of any size in ONNX Runtime, without writing it to disk."""

import re
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import onnx_ir as ir

from billhook import limits
from billhook.arrays import Array
from billhook.errors import LimitError, UserError
from billhook.graph.editing import add_outputs
from billhook.graph.random_noise import fix_random_noise
from billhook.ort import make_session_options, onnxruntime

Run = Callable[[dict[str, Array]], Sequence[Array]]
"""A model as a function from inputs by name to outputs in graph order."""

CPU_PROVIDER = "CPUExecutionProvider"
NO_OPTIMIZATION = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
READ_WEIGHTS_IN_PLACE = "session.use_external_initializer_file_buffers_directly"

# Shape inference reads small tensors, such as a Reshape's target, from the graph itself.
MAX_INLINE_BYTES = 4096


class RunError(UserError):
    """The model loads, but fails on these inputs."""


class Session:
    """An ONNX Runtime session whose failures are UserErrors."""

    def __init__(self, native: onnxruntime.InferenceSession) -> None:
        self.native = native
        self.input_names: list[str] = [entry.name for entry in native.get_inputs()]
        self.output_names: list[str] = [entry.name for entry in native.get_outputs()]

    def run(
        self,
        feed: Mapping[str, np.ndarray],
        outputs: Sequence[str] | None = None,
        options: onnxruntime.RunOptions | None = None,
    ) -> dict[str, np.ndarray]:
        """Return the named `outputs`, or all. Entries of `feed` that are not inputs are ignored."""
        names = self.output_names if outputs is None else list(outputs)
        inputs = {name: feed[name] for name in self.input_names if name in feed}
        with translate_runtime_errors("run the model", RunError):
            return dict(zip(names, self.native.run(names, inputs, options), strict=True))

    def run_with_timeout(self, feed: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Run a model that may never terminate, for at most `limits.MAX_TRIAL_SECONDS`."""
        options = onnxruntime.RunOptions()
        timer = threading.Timer(limits.MAX_TRIAL_SECONDS, setattr, (options, "terminate", True))
        timer.start()
        try:
            return self.run(feed, options=options)
        except RunError as error:
            if not options.terminate:
                raise
            raise LimitError(
                f"One run of the model takes over {limits.MAX_TRIAL_SECONDS} s, which is the limit."
            ) from error
        finally:
            timer.cancel()


def open_session(
    model: ir.Model,
    cores: int = 0,
    extra_outputs: Sequence[str] = (),
    *,
    options: onnxruntime.SessionOptions | None = None,
    provider: str = CPU_PROVIDER,
    fixed_noise: bool = True,
) -> Session:
    """Open `model` on `cores` threads (0 for all), with the intermediate tensors `extra_outputs`.

    `options` replace `cores`, and cannot be reused. With `fixed_noise`, random operators give the
    same values in every run and session; inference for users must disable it.
    """
    model = add_outputs(fix_random_noise(model) if fixed_noise else model, extra_outputs)
    options = options or make_session_options(cores)
    # Passing the weights separately from the graph avoids two copies and protobuf's 2 GB limit.
    buffers = _detach_weights(model)
    if buffers:
        sizes = [buffer.nbytes for buffer in buffers.values()]
        options.add_external_initializers_from_files_in_memory(
            list(buffers), list(buffers.values()), sizes
        )
    with translate_runtime_errors("load the model"):
        content = ir.serde.serialize_model(model).SerializeToString()
        native = onnxruntime.InferenceSession(content, options, [provider], enable_fallback=False)
    if options.graph_optimization_level == NO_OPTIMIZATION:
        native.weight_buffers = buffers  # It reads them in place, so they must outlive it.
    return Session(native)


def make_unoptimized_options(cores: int = 0) -> onnxruntime.SessionOptions:
    """Return options under which each node runs as written, and no weight is copied or packed."""
    options = make_session_options(cores)
    options.graph_optimization_level = NO_OPTIMIZATION
    options.add_session_config_entry("session.disable_prepacking", "1")
    options.add_session_config_entry(READ_WEIGHTS_IN_PLACE, "1")
    return options


@contextmanager
def translate_runtime_errors(
    action: str, error_type: type[UserError] = UserError
) -> Iterator[None]:
    """Raise `error_type`, naming `action`, for any failure of ONNX Runtime in the block."""
    try:
        yield
    except Exception as error:  # Its exceptions have no other common base class.
        raise error_type(f"ONNX Runtime cannot {action}: {_simplify_message(error)}") from error


def _simplify_message(error: Exception) -> str:
    """Remove the status code, and the C++ file and signature that precede the cause."""
    message = re.sub(r"\[ONNXRuntimeError\] : \d+ : \w+ : ", "", str(error))
    message = re.sub(
        r"\S+\.(?:cc|h):\d+ .*?\)>?(?: const)?(?: \[with .*?\])? (?![&*,)])", "", message
    )
    failed_node = (
        r"Non-zero status code returned while running (\w+) node. Name:('.*?') Status Message:"
    )
    message = re.sub(failed_node, r"The \1 node \2 failed:", message)
    return " ".join(message.split())[:1000]


def _detach_weights(model: ir.Model) -> dict[str, Any]:
    """Make each large initializer external, and return the contents of the in-memory files."""
    buffers = {}
    for index, value in enumerate(model.graph.initializers.values()):
        tensor = value.const_value
        if tensor is None or tensor.dtype == ir.DataType.STRING:
            continue
        if tensor.nbytes <= MAX_INLINE_BYTES:
            continue
        location = f"weight{index}"
        if tensor.dtype.bitwidth < 8:
            buffers[location] = np.frombuffer(tensor.tobytes(), np.uint8)
        else:
            buffers[location] = np.ascontiguousarray(tensor.numpy()).reshape(-1).view(np.uint8)
        shape = ir.Shape(tensor.shape.numpy())
        value.const_value = ir.ExternalTensor(
            location, 0, tensor.nbytes, tensor.dtype, shape=shape, name=str(value.name)
        )
    return buffers


def make_session_runner(session: Session) -> Run:
    """Wrap `session` as a function that returns the outputs in graph order."""
    return lambda inputs: list(session.run(inputs).values())


def make_reference_runner(model: ir.Model) -> Run:
    """Run `model` without graph optimization: fast to open, and suited to a few batches."""
    return make_session_runner(open_session(model, options=make_unoptimized_options()))
