import pytest

from billhook.kernels import jit
from billhook.kernels.expression import Operand, Term
from billhook.kernels.loop_nest import LoopNest
from billhook.kernels.target import CpuTarget, get_host_target
from billhook.kernels.thread_pool import MainThreadKernel, WorkerThreadKernel

NEON = CpuTarget("aarch64-unknown-linux-gnu", "neoverse-n1", frozenset({"neon"}))
FLOATS = Operand("float32", "contiguous")
ERF = (Term("load", "float32", operand=0), Term("erf", "float32", (0,)))


@pytest.mark.parametrize(
    "kernel",
    [
        LoopNest(ERF, (Operand("float32", "strided"),), FLOATS, 2, 1, 4),
        MainThreadKernel(),
        WorkerThreadKernel(),
    ],
)
def test_kernels_compile_for_arm(kernel):
    code = jit.compile_kernel(kernel, NEON)
    elf_machine_aarch64 = 183
    assert (code[:4], code[18]) == (b"\x7fELF", elf_machine_aarch64)


def test_code_comes_from_the_disk_unless_it_is_damaged(tmp_path, monkeypatch):
    monkeypatch.setenv("BILLHOOK_CACHE", str(tmp_path))
    code = jit.get_object_code(WorkerThreadKernel(), get_host_target())
    [file] = (tmp_path / "kernels").iterdir()
    written = file.stat().st_ino
    assert jit.get_object_code(WorkerThreadKernel(), get_host_target()) == code
    assert file.stat().st_ino == written
    file.write_bytes(file.read_bytes()[:-9])
    assert jit.get_object_code(WorkerThreadKernel(), get_host_target()) == code
    jit.get_object_code(WorkerThreadKernel(), NEON)
    assert len(list(file.parent.iterdir())) == 2
