"""Print the exit status of each debugging command on the old classifiers in onnx's test data.

python -m benchmarks.old_exports [NAME...]    (such as resnet50; default: all nine)
"""

import sys
import tempfile
import time
from pathlib import Path

import onnx
from click.testing import CliRunner

from billhook.cli.main import main as billhook_command

MODEL_DIRECTORY = Path(onnx.__file__).parent / "backend/test/data/light"


def run_commands(path: Path, last_tensor: str) -> dict[str, int]:
    """Return the exit status of each command on the model at `path`."""
    with tempfile.TemporaryDirectory() as directory:
        commands = [
            ["inspect"],
            ["check"],
            ["compare", "--runs", "1"],
            ["benchmark", "--seconds", "0.01"],
            ["sanitize", "--out", f"{directory}/sanitized.onnx"],
            ["extract", "--output", last_tensor, "--out", f"{directory}/extracted.onnx"],
        ]
        return {
            command[0]: CliRunner().invoke(billhook_command, [*command, str(path)]).exit_code
            for command in commands
        }


def main() -> None:
    paths = [MODEL_DIRECTORY / f"light_{name}.onnx" for name in sys.argv[1:]]
    for path in paths or sorted(MODEL_DIRECTORY.glob("*.onnx")):
        proto, start = onnx.load(path), time.perf_counter()
        statuses = run_commands(path, proto.graph.node[-1].input[0])
        seconds = time.perf_counter() - start
        print(f"{path.stem:20} opset {proto.opset_import[0].version} {statuses} {seconds:.0f} s")


if __name__ == "__main__":
    main()
