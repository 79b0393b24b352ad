"""The failures that `reduce` preserves: two engines disagree, or a user's command fails."""

import subprocess
import tempfile
from collections.abc import Collection, Sequence
from contextlib import suppress
from pathlib import Path

import onnx_ir as ir
import psutil

from billhook.errors import UserError
from billhook.graph.inputs import Feed
from billhook.graph.saving import save_model
from billhook.schemas.comparison import CompareSettings
from billhook.tools.compare import make_accumulator
from billhook.tools.engine_runner import EngineRunner
from billhook.tools.reduce import Failure, FailureTest
from billhook.tools.tensor_io import save_runs

MODEL_PLACEHOLDER, INPUTS_PLACEHOLDER = "{model}", "{inputs}"
MAX_DETAIL_LENGTH = 500


def make_engine_test(settings: CompareSettings, output_names: Collection[str]) -> FailureTest:
    """Return a test that fails if one engine raises an error, or if their outputs differ.

    Tensors other than the original model's `output_names` get an intermediate tensor's tolerance.
    """

    def find_failure(model: ir.Model, feed: Feed) -> Failure | None:
        outputs = []
        for engine in (settings.engine_a, settings.engine_b):
            try:
                outputs.append(EngineRunner(model, engine)(feed))
            except UserError as error:
                return Failure(f"{engine} raises an error", str(error))
        for name, expected in outputs[0].items():
            errors = make_accumulator(settings, name, is_intermediate=name not in output_names)
            errors.add(expected, outputs[1][name])
            if not errors.matches:
                return Failure(
                    f"{settings.engine_a} and {settings.engine_b} disagree",
                    f"Output {name}: {errors.describe_mismatch()}",
                )
        return None

    return find_failure


def make_command_test(arguments: Sequence[str], timeout_seconds: float) -> FailureTest:
    """Return a test that fails if the command `arguments` times out or has a non-zero status.

    `{model}` and `{inputs}` in an argument are replaced by the paths of an .onnx and an .npz file.
    Without `{model}`, its path is appended. No shell is involved.
    """
    if not any(MODEL_PLACEHOLDER in argument for argument in arguments):
        arguments = [*arguments, MODEL_PLACEHOLDER]

    def find_failure(model: ir.Model, feed: Feed) -> Failure | None:
        with tempfile.TemporaryDirectory(prefix="billhook-reduce-") as directory:
            model_path, inputs_path = Path(directory, "model.onnx"), Path(directory, "inputs.npz")
            save_model(model, model_path)
            save_runs([feed], inputs_path)
            command = [
                argument.replace(MODEL_PLACEHOLDER, str(model_path)).replace(
                    INPUTS_PLACEHOLDER, str(inputs_path)
                )
                for argument in arguments
            ]
            return _run_command(command, timeout_seconds)

    return find_failure


def _run_command(command: Sequence[str], timeout_seconds: float) -> Failure | None:
    with (
        tempfile.TemporaryFile() as log,
        subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=log, stderr=log) as process,
    ):
        try:
            status = process.wait(timeout_seconds)
        except subprocess.TimeoutExpired:
            for child in psutil.Process(process.pid).children(recursive=True):
                with suppress(psutil.NoSuchProcess):
                    child.kill()
            process.kill()
            return Failure(f"the command runs for more than {timeout_seconds:g} s")
        log.seek(max(0, log.tell() - MAX_DETAIL_LENGTH))
        last_line = log.read().decode(errors="replace").strip().rpartition("\n")[2]
    return Failure(f"the command exits with status {status}", last_line) if status else None
