"""The C ABI: from C, from Node.js, and on other CPUs under qemu-user."""

import ctypes
import shutil

import numpy as np
import pytest

from billhook.deployment.c_api import render_header
from billhook.deployment.description import TensorRange
from billhook.kernels.target import get_host_target
from tests.deployment.compiled_models import (
    EXAMPLES,
    assert_outputs_match,
    build_c_example,
    compile_net,
    run_example,
)
from tests.models.builder import ModelBuilder
from tests.runtime.small_models import build_encoder, draw_tokens

ARM_COMPILER = "aarch64-linux-gnu-gcc"
ARM_EMULATOR = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu"]
WINDOWS_COMPILER = "x86_64-w64-mingw32-gcc"


def require_programs(*names):
    missing = [name for name in names if not shutil.which(name)]
    is_x86 = get_host_target().is_x86
    return pytest.mark.skipif(bool(missing) or not is_x86, reason=f"Needs x86-64 and {names}.")


def build_int8_layers():
    """Return dense, block-sparse and unstructured int8 layers with exactly representable sums."""
    net = ModelBuilder("int8")
    x = net.add_input("x", [2, 32, 12, 12], ["batch", 32, 12, 12])
    for index, (zero_shape, sparsity) in enumerate([((1, 1), 0), ((32, 8), 0.8), ((32, 32), 0.8)]):
        scale, zero = net.add_constant(2.0 ** (index - 4)), net.add_constant(100, np.uint8)
        x = net.add_node("QuantizeLinear", x, scale, zero)
        x = net.add_node("DequantizeLinear", x, scale, zero)
        is_kept = net.rng.random(zero_shape) >= sparsity
        mask = np.kron(is_kept, np.ones(32 // np.array(zero_shape), int))[..., None, None]
        stored = net.add_constant(net.rng.integers(-127, 128, (32, 32, 3, 3)) * mask, np.int8)
        weight = net.add_node("DequantizeLinear", stored, net.add_constant(2.0**-9))
        x = net.add_node("Conv", x, weight, pads=[1] * 4)
    net.add_output(x)
    return net


@require_programs("gcc")
def test_the_c_example(encoder_directory, tmp_path):
    command, feed = [build_c_example(encoder_directory)], draw_tokens(3, 21)
    assert_outputs_match(run_example(command, feed, tmp_path)[1], build_encoder(), feed)
    process, _ = run_example(command, draw_tokens(3, 65), tmp_path)
    assert (process.returncode, "of shape [1:8, 1:64], got" in process.stderr) == (1, True)


@require_programs("node")
def test_the_node_example(encoder_directory, tmp_path):
    command = ["node", EXAMPLES / "run_compiled.mjs", encoder_directory / "model.so"]
    process, outputs = run_example(command, draw_tokens(2, 13), tmp_path)
    assert process.returncode == 0, process.stderr
    assert_outputs_match(outputs, build_encoder(), draw_tokens(2, 13))


@require_programs("gcc", "qemu-x86_64")
def test_an_older_cpu_gets_avx2_or_an_error(encoder_directory, tmp_path):
    program, feed = build_c_example(encoder_directory), draw_tokens(2, 13)
    _, outputs = run_example(["qemu-x86_64", "-cpu", "Haswell", program], feed, tmp_path)
    assert_outputs_match(outputs, build_encoder(), feed)
    for cpu in ("Nehalem", "SandyBridge"):
        process, _ = run_example(["qemu-x86_64", "-cpu", cpu, program], feed, tmp_path)
        assert process.returncode == 1
        assert "needs a CPU that has AVX-512 with VNNI or AVX2 with FMA" in process.stderr


@require_programs(ARM_COMPILER, ARM_EMULATOR[0])
@pytest.mark.parametrize("precision", ["float", "int8"])
def test_the_arm_library_under_qemu(precision, tmp_path):
    net = build_encoder() if precision == "float" else build_int8_layers()
    feed = draw_tokens(3, 37) if precision == "float" else net.generate_feed()
    ranges = {"ids": [3, (2, 64)]} if precision == "float" else {"x": [2, 32, 12, 12]}
    compiled = compile_net(net, tmp_path, targets=["neon"], shape_ranges=ranges)
    assert compiled.verified_shape_count == 0
    program = build_c_example(tmp_path, ARM_COMPILER)
    process, outputs = run_example([*ARM_EMULATOR, "-cpu", "neoverse-n1", program], feed, tmp_path)
    assert_outputs_match(outputs, net, feed)
    ticks = list(map(int, process.stdout.rpartition("step ticks:")[2].split()))
    assert len(ticks) > 3
    # The emulated counter advances once a microsecond, which a small copy may not take.
    assert np.count_nonzero(ticks) >= len(ticks) - 2
    process, _ = run_example([*ARM_EMULATOR, "-cpu", "cortex-a72", program], feed, tmp_path)
    assert "needs a CPU that has NEON with the dot-product extension" in process.stderr


def test_invalid_arguments_give_a_status(encoder_directory):
    library = ctypes.CDLL(encoder_directory / "model.so")
    library.billhook_load.restype = ctypes.c_void_p
    library.billhook_last_error.restype = ctypes.c_char_p
    model = ctypes.c_void_p(library.billhook_load(ctypes.c_int64(3)))
    data, shape, outputs = np.ones(10, np.int64), np.array([2, 5]), np.zeros(8, np.int64)
    valid = {"type": 7, "rank": 2, "shape": shape.ctypes.data, "data": data.ctypes.data}

    def run_model(input_count=2, **fields):
        inputs = np.array([list((valid | fields).values())] * 2)
        arguments = (inputs.ctypes.data, input_count, outputs.ctypes.data, 2)
        status = library.billhook_run(model, *map(ctypes.c_int64, arguments))
        return library.billhook_last_error(model).decode() if status else None

    assert "BILLHOOK_INPUT_COUNT" in run_model(input_count=1)
    assert "got element type 1 of shape [2, 5]" in run_model(type=1)
    assert "of shape []" in run_model(rank=-3)
    assert "shape is NULL" in run_model(shape=0)
    assert "data is NULL" in run_model(data=0)
    assert run_model() is None
    assert library.billhook_run(None, None, 0, None, 0) == 1
    library.billhook_free(model)


def test_a_tensor_name_cannot_end_the_headers_comment():
    header = render_header([TensorRange("a*/\n#error $x", "float32", (1,), (1,))], ["b\\"])
    comment = header.partition("*/")[0]
    assert "#error $x" in comment
    assert "output 0: b" in comment


@require_programs(WINDOWS_COMPILER, "wine")
def test_the_windows_library_under_wine(tmp_path, monkeypatch):
    ranges = {"ids": [3, (2, 64)]}
    compile_net(build_encoder(), tmp_path, operating_system="windows", shape_ranges=ranges)
    program = build_c_example(tmp_path, WINDOWS_COMPILER, "model.dll")
    monkeypatch.setenv("WINEPREFIX", str(tmp_path / "wine"))
    monkeypatch.setenv("WINEDEBUG", "-all")
    process, outputs = run_example(["wine", f"{program}.exe"], draw_tokens(3, 37), tmp_path)
    assert process.returncode == 0, process.stderr
    assert_outputs_match(outputs, build_encoder(), draw_tokens(3, 37))
