"""Links a library's object files with the lld inside the `ziglang` wheel. No C is compiled."""

import mmap
import subprocess
import sys
import tempfile
from importlib.util import find_spec
from pathlib import Path

from billhook.deployment.library_module import PAYLOAD_MARKER, LibraryModule
from billhook.deployment.system_functions import WINDOWS_IMPORTS
from billhook.errors import LimitError, UserError
from billhook.kernels.jit import compile_module, get_object_code
from billhook.progress import Progress

# Code addresses its constants with 32-bit offsets, across the weights.
MAX_PAYLOAD_BYTES = 1900 << 20
# What LLVM's code for Windows expects from a C runtime: a flag, and a stack probe that touches
# each page of a frame of RAX bytes.
_WINDOWS_SUPPORT = r"""
@_fltused = global i32 0
define void @___chkstk_ms() naked {
  call void asm sideeffect "push %rcx; push %rax; lea 24(%rsp), %rcx; 1: cmp $$4096, %rax; jb 2f;
    sub $$4096, %rcx; orb $$0, (%rcx); sub $$4096, %rax; jmp 1b;
    2: sub %rax, %rcx; orb $$0, (%rcx); pop %rax; pop %rcx; ret", ""()
  unreachable
}
"""


def require_linker() -> None:
    """Raise `UserError`, with the install command, if the linker is missing."""
    if find_spec("ziglang") is None:
        raise UserError(
            "Compiling needs the linker of the extra billhook[compile]. In Billhook's source "
            'directory, run: pip install ".[compile]"'
        )


def link_library(library: LibraryModule, path: Path, progress: Progress) -> None:
    """Compile the kernels and the module of `library`, and write the shared library `path`."""
    if library.payload_bytes > MAX_PAYLOAD_BYTES:
        raise LimitError(
            f"The packed weights take {library.payload_bytes:,} bytes, and a library holds at most "
            f"{MAX_PAYLOAD_BYTES:,}. Compile for one target, or quantize the model."
        )
    baseline = library.platform.baseline_target
    with tempfile.TemporaryDirectory(dir=path.parent, prefix=".linking-") as name:
        directory = Path(name)
        for symbol in progress.track("Generating kernels", list(library.kernels)):
            code = get_object_code(*library.kernels[symbol], symbol)
            (directory / f"{symbol}.o").write_bytes(code)
        (directory / "library.o").write_bytes(compile_module(library.finish(), baseline, True))
        if library.platform.is_windows:
            support = f'target triple = "{baseline.triple}"\n{_WINDOWS_SUPPORT}'
            (directory / "support.o").write_bytes(compile_module(support, baseline, True))
        objects = sorted(file.name for file in directory.iterdir())
        (directory / "objects.txt").write_text("\n".join(objects))
        link = _link_dll if library.platform.is_windows else _link_elf
        link(directory, path.name, library.exports)
        _write_payload(library, directory / path.name)
        (directory / path.name).replace(path)


def _link_elf(directory: Path, name: str, exports: list[str]) -> None:
    """Undefined symbols resolve against the process's C library, so none is needed here."""
    (directory / "exports.txt").write_text(f"{{ global: {'; '.join(exports)}; local: *; }};")
    options = ["-shared", "--version-script=exports.txt", "-z", "noexecstack", "--strip-all"]
    _run_tool(directory, "ld.lld", *options, "-o", name, "@objects.txt")


def _link_dll(directory: Path, name: str, exports: list[str]) -> None:
    definitions = "\n".join(["LIBRARY kernel32.dll", "EXPORTS", *WINDOWS_IMPORTS])
    (directory / "kernel32.def").write_text(definitions)
    _run_tool(directory, "dlltool", "-m", "i386:x86-64", "-d", "kernel32.def", "-l", "kernel32.lib")
    options = ["-dll", "-noentry", "-nodefaultlib", *(f"-export:{symbol}" for symbol in exports)]
    _run_tool(directory, "lld-link", *options, f"-out:{name}", "@objects.txt", "kernel32.lib")


def _run_tool(directory: Path, *arguments: str) -> None:
    command = [sys.executable, "-m", "ziglang", *arguments]
    result = subprocess.run(command, cwd=directory, capture_output=True, text=True, check=False)
    if result.returncode:
        raise UserError(f"{arguments[0]} failed: {(result.stderr or result.stdout).strip()}")


def _write_payload(library: LibraryModule, path: Path) -> None:
    """Fill the space that the module reserved. The marker counts only where that space follows."""
    with path.open("r+b") as file:
        with mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
            start = content.find(PAYLOAD_MARKER + bytes(1024))
        assert start >= 0
        for offset, array in library.payload.items():
            file.seek(start + offset)
            file.write(array.data)
