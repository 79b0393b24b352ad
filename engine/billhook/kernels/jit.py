"""Compiles kernels to object code, caches it on disk, and loads it into this process."""

import ctypes
import hashlib
import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import ClassVar, Protocol

import llvmlite
import llvmlite.binding as llvm
from platformdirs import user_cache_path

from billhook.kernels.ir_builder import ENTRY, Function
from billhook.kernels.locking import run_with_compilation_lock
from billhook.kernels.target import CpuTarget

_DIGEST_BYTES = hashlib.sha256().digest_size
_loaded_kernels: dict[tuple[Kernel, CpuTarget], tuple[int, llvm.ExecutionEngine]] = {}


class Kernel(Protocol):
    """A frozen dataclass whose fields are all that its code depends on. Sizes are arguments."""

    argument_count: ClassVar[int]

    def emit(self, f: Function) -> None:
        """Emit the body of `f`."""


def get_kernel_address(kernel: Kernel, target: CpuTarget) -> int:
    """Return the address of the kernel's machine code, which is never unloaded."""

    def load_kernel() -> tuple[int, llvm.ExecutionEngine]:
        machine = _create_target_machine(target, is_shared=False)
        engine = llvm.create_mcjit_compiler(llvm.parse_assembly(""), machine)
        engine.add_object_file(llvm.ObjectFileRef.from_data(get_object_code(kernel, target)))
        engine.finalize_object()
        entry = (engine.get_function_address(ENTRY), engine)
        return _loaded_kernels.setdefault((kernel, target), entry)

    return (_loaded_kernels.get((kernel, target)) or run_with_compilation_lock(load_kernel))[0]


def get_kernel_callable(kernel: Kernel, target: CpuTarget) -> Callable[..., None]:
    """Return the kernel as a Python function of integers, which runs without the GIL."""
    signature = ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * kernel.argument_count)
    return signature(get_kernel_address(kernel, target))


def get_object_code(kernel: Kernel, target: CpuTarget, symbol: str | None = None) -> bytes:
    """Return `compile_kernel` of the arguments, from the disk cache if possible.

    A cache file holds a checksum and the code. The cache may be corrupt, full or read-only.
    """
    key = f"{_hash_generator_source()} {llvmlite.__version__} {target!r} {kernel!r} {symbol}"
    directory = Path(os.environ.get("BILLHOOK_CACHE") or user_cache_path("billhook")) / "kernels"
    path = directory / hashlib.sha256(key.encode()).hexdigest()
    with suppress(OSError):
        content = path.read_bytes()
        if hashlib.sha256(content[_DIGEST_BYTES:]).digest() == content[:_DIGEST_BYTES]:
            return content[_DIGEST_BYTES:]
    code = compile_kernel(kernel, target, symbol)
    with suppress(OSError):
        directory.mkdir(mode=0o700, parents=True, exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=directory, delete=False) as file:
            file.write(hashlib.sha256(code).digest() + code)
        Path(file.name).replace(path)
    return code


def compile_kernel(kernel: Kernel, target: CpuTarget, symbol: str | None = None) -> bytes:
    """Return an object file: for the JIT, or for a shared library if it is to define `symbol`."""
    function = Function(target, kernel.argument_count, symbol or ENTRY)
    kernel.emit(function)
    return compile_module(function.finish(), target, is_shared=symbol is not None)


def compile_module(text: str, target: CpuTarget, is_shared: bool) -> bytes:
    """Return the object file of the LLVM IR `text`: position-independent if `is_shared`."""
    module, machine = llvm.parse_assembly(text), _create_target_machine(target, is_shared)
    module.data_layout = str(machine.target_data)
    module.verify()
    # The kernels are vectorized and unrolled as they are written, so a full pipeline gains nothing.
    passes = llvm.create_new_module_pass_manager()
    passes.add_sroa_pass()
    passes.add_instruction_combine_pass()
    passes.add_simplify_cfg_pass()
    passes.add_loop_rotate_pass()
    passes.add_simplify_cfg_pass()
    passes.run(module, llvm.create_pass_builder(machine, llvm.create_pipeline_tuning_options()))
    return bytes(machine.emit_object(module))


def _create_target_machine(target: CpuTarget, is_shared: bool) -> llvm.TargetMachine:
    llvm.initialize_all_targets()
    llvm.initialize_all_asmprinters()
    llvm.initialize_native_asmparser()
    features = [f"+{feature}" for feature in sorted(target.features)]
    llvm_target = llvm.Target.from_triple(target.triple)
    if is_shared:
        return llvm_target.create_target_machine(
            target.cpu, ",".join(features), opt=2, reloc="pic", codemodel="small"
        )
    if target.triple == llvm.get_process_triple():
        # A CPU's name implies features that a virtual machine may have disabled.
        absent = (name for name in llvm.get_host_cpu_features() if name not in target.features)
        features = [*(f"-{name}" for name in absent), *features]
    return llvm_target.create_target_machine(target.cpu, ",".join(features), opt=2, jit=True)


@cache
def _hash_generator_source() -> str:
    sources = sorted(Path(__file__).parent.glob("*.py"))
    return hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
