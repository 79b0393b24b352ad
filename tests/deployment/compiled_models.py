"""Helpers that compile a model, and run it as a user would."""

import subprocess
from pathlib import Path

import numpy as np

from billhook.deployment.compiler import compile_to_directory
from billhook.graph.ort_session import make_unoptimized_options, open_session
from billhook.kernels.target import get_host_target
from billhook.ort import make_session_options, onnxruntime

EXAMPLES = Path(__file__).parents[2] / "examples"
HOST_TARGETS = ["avx2" if get_host_target().is_x86 else "neon"]


def compile_net(net, directory, **options):
    options = {"targets": HOST_TARGETS, "core_count": 2, **options}
    return compile_to_directory(net.load(), directory, **options)


def open_compiled(directory, thread_count=2, library_directories=None):
    options = make_session_options(thread_count)
    for library_directory in [directory] if library_directories is None else library_directories:
        options.register_custom_ops_library(str(library_directory / "model.so"))
    return onnxruntime.InferenceSession(directory / "model.onnx", options)


def assert_outputs_match(outputs, net, feed, tolerance=1e-4):
    reference = open_session(net.load(), options=make_unoptimized_options(1))
    for actual, expected in zip(outputs, reference.run(feed).values(), strict=True):
        np.testing.assert_allclose(actual, expected, atol=tolerance, rtol=tolerance, strict=True)


def build_c_example(directory, compiler="gcc", library_name="model.so"):
    program = directory / "run_compiled"
    sources = [EXAMPLES / "run_compiled.c", directory / library_name]
    flags = ["-std=c99", "-Wall", "-Wextra", "-Werror", "-pthread", f"-I{directory}"]
    subprocess.run([compiler, *sources, *flags, "-o", program], check=True)
    return program


def run_example(command, feed, directory):
    """Return the process of an example program, and its float32 outputs."""
    arguments = []
    for name, array in feed.items():
        array.tofile(directory / f"{name}.bin")
        arguments += [",".join(map(str, array.shape)), f"{name}.bin"]
    process = subprocess.run([*command, *arguments], cwd=directory, capture_output=True, text=True)
    lines = [line for line in process.stdout.splitlines() if not line.startswith("step ticks")]
    shapes = [list(map(int, line.partition(":")[2].split())) for line in lines]
    paths = (directory / f"output{index}.bin" for index in range(len(shapes)))
    outputs = [
        np.fromfile(path, np.float32).reshape(s) for path, s in zip(paths, shapes, strict=True)
    ]
    return process, outputs
