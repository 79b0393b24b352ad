"""Time the small commands, from start to exit.

python -m benchmarks.command_times [MODEL...]    (default: resnet50)
"""

import statistics
import sys
import tempfile
from pathlib import Path

from benchmarks.commands import run_command
from benchmarks.models import get_model_path


def print_timing(label: str, repeat_count: int, *arguments: object) -> None:
    runs = [run_command(*arguments) for _ in range(repeat_count)]
    seconds = statistics.median(run.seconds for run in runs)
    print(f"{label:24} {seconds:6.2f} s {runs[0].peak_megabytes:6.0f} MB  status {runs[0].status}")


def main() -> None:
    print_timing("--help", 5, "--help")
    for name in sys.argv[1:] or ["resnet50"]:
        path = get_model_path(name)
        print_timing(f"inspect {name}", 3, "inspect", path)
        print_timing(f"check {name}", 1, "check", path)
        print_timing(f"compare {name}", 1, "compare", path)
        with tempfile.TemporaryDirectory() as directory:
            print_timing(
                f"sanitize {name}", 1, "sanitize", path, "-o", Path(directory, "clean.onnx")
            )


if __name__ == "__main__":
    main()
