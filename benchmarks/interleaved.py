"""Times models in several engines in interleaved rounds, and checks their outputs.

Each engine has its own process. Rounds are short, so that all engines see the same machine load.
"""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from benchmarks.models import WORK_DIRECTORY

# ONNX Runtime's threads spin for about 40 ms after a run.
PAUSE_SECONDS = 0.05
ROUND_SECONDS = 0.12
ENVIRONMENTS = {
    "deepsparse": ("python=3.11", "deepsparse==1.8.0", "setuptools<70"),
    "compiled": ("python=3.11", "onnxruntime==1.17.0", "numpy<2"),
}


@dataclass(frozen=True)
class Contender:
    """A model file in an engine."""

    engine: str
    path: Path
    tolerance: float | None = 1e-3
    """The largest relative error against ONNX Runtime on the same file, or None for no check."""


def get_python(engine: str) -> str:
    """Return the interpreter for `engine`. A separate environment is installed on first use."""
    if engine not in ENVIRONMENTS:
        return sys.executable
    prefix, (python, *packages) = WORK_DIRECTORY / engine, ENVIRONMENTS[engine]
    if not prefix.exists():
        create = ["micromamba", "create", "--quiet", "--yes", "--channel", "conda-forge"]
        subprocess.run([*create, "--prefix", prefix, python, "pip"], check=True)
        subprocess.run([prefix / "bin/pip", "install", "--quiet", *packages], check=True)
    return str(prefix / "bin/python")


def load_reference_output(path: Path, inputs_path: Path) -> np.ndarray:
    """Return ONNX Runtime's first output without graph optimizations, cached beside the inputs."""
    cache_path = inputs_path.with_name(f"{path.stem}.{inputs_path.stem}.npy")
    if not cache_path.exists() or cache_path.stat().st_mtime < path.stat().st_mtime:
        from billhook.graph.loading import load_model
        from billhook.graph.ort_session import make_unoptimized_options, open_session

        session = open_session(load_model(path), options=make_unoptimized_options(1))
        np.save(cache_path, next(iter(session.run(dict(np.load(inputs_path))).values())))
    return np.load(cache_path)


class InterleavedTimer(ExitStack):
    """A context manager that owns one subprocess for each engine."""

    def __init__(self, core_count: int, round_count: int) -> None:
        super().__init__()
        self._core_count, self._round_count = core_count, round_count
        self._processes: dict[str, subprocess.Popen] = {}
        self._directory = Path(self.enter_context(tempfile.TemporaryDirectory()))

    def time_contenders(
        self, contenders: Mapping[str, Contender], inputs_path: Path
    ) -> dict[str, float]:
        """Return the median milliseconds for each label. A wrong output ends the benchmark."""
        for index, (label, contender) in enumerate(contenders.items()):
            paths = contender.path, inputs_path, self._directory / f"{index}.npy"
            self._send_command(contender.engine, "load_model", label, *map(str, paths))
        for index, (label, contender) in enumerate(contenders.items()):
            self._read_reply(contender.engine)
            if contender.tolerance is not None:
                actual = np.load(self._directory / f"{index}.npy")
                expected = load_reference_output(contender.path, inputs_path)
                error = np.linalg.norm(actual - expected) / np.linalg.norm(expected)
                if not error <= contender.tolerance:
                    raise SystemExit(f"{label} on {contender.path}: relative error {error:.2g}")
        medians = {label: [] for label in contenders}
        for _ in range(self._round_count):
            for label, contender in contenders.items():
                self._send_command(contender.engine, "time_model", label, ROUND_SECONDS)
                medians[label].append(statistics.median(self._read_reply(contender.engine)))
                time.sleep(0 if contender.engine == "billhook" else PAUSE_SECONDS)
        for engine in self._processes:
            self._send_command(engine, "unload_models")
            self._read_reply(engine)
        return {label: statistics.median(times) for label, times in medians.items()}

    def _send_command(self, engine: str, *command: object) -> None:
        if engine not in self._processes:
            script = Path(__file__).with_name("engine_subprocess.py")
            process = subprocess.Popen(
                [get_python(engine), "-P", script, engine, str(self._core_count)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=self.enter_context((self._directory / f"{engine}.log").open("w")),
                text=True,
            )
            self._processes[engine] = self.enter_context(process)
        print(json.dumps(command), file=self._processes[engine].stdin, flush=True)

    def _read_reply(self, engine: str) -> list[float]:
        if not (line := self._processes[engine].stdout.readline()):
            raise SystemExit(f"{engine} failed:\n{(self._directory / f'{engine}.log').read_text()}")
        return json.loads(line)
