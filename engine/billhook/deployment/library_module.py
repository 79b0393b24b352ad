"""A builder for the LLVM module that holds a library's data and its non-kernel functions."""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import numpy as np
from llvmlite import ir
from numpy.lib.array_utils import byte_bounds
from numpy.lib.stride_tricks import as_strided

from billhook.arrays import Array, round_up
from billhook.deployment.platforms import Platform
from billhook.kernels.ir_builder import Function
from billhook.kernels.jit import Kernel
from billhook.kernels.memory import CACHE_LINE_BYTES, GUARD_BYTES
from billhook.kernels.target import CpuTarget
from billhook.kernels.values import I8, I64, VOID, Value

PAYLOAD_MARKER = b"Billhook's packed weights follow"
_PAYLOAD = "payload"


@dataclass(frozen=True)
class Symbol:
    """The address of a global, plus `offset` bytes."""

    name: str
    offset: int = 0

    def to_constant(self) -> ir.Constant:
        """Return the address as a 64-bit constant expression."""
        pointer = f'getelementptr (i8, ptr @"{self.name}", i64 {self.offset})'
        return ir.FormattedConstant(I64, f"ptrtoint (ptr {pointer} to i64)")


type Argument = Value | Symbol | int


class LibraryModule:
    """Every function takes and returns 64-bit integers, which is how C passes pointers too.

    Large arrays bypass LLVM: `payload` lists them, and the linker writes them into the file.
    """

    def __init__(self, platform: Platform) -> None:
        self.platform = platform
        self.exports: list[str] = []
        self.kernels: dict[str, tuple[Kernel, CpuTarget]] = {}
        self.payload: dict[int, Array] = {}
        """Bytes, by their offset from PAYLOAD_MARKER."""
        self.payload_bytes = GUARD_BYTES
        self._module = ir.Module()
        self._texts: dict[str, Symbol] = {}
        self._offsets_by_digest: dict[bytes, int] = {}
        self._arrays_by_id: dict[int, tuple[Array, Symbol]] = {}

    def add_record(self, words: Iterable[Symbol | int], is_constant: bool = True) -> Symbol:
        """Add an array of 64-bit words."""
        constants = [x.to_constant() if isinstance(x, Symbol) else I64(int(x)) for x in words]
        return self._add_global(ir.Constant.literal_array(constants or [I64(0)]), is_constant)

    def add_text(self, text: str) -> Symbol:
        """Add a null-terminated UTF-8 string."""
        if text not in self._texts:
            content = bytearray(text.encode() + b"\0")
            self._texts[text] = self._add_global(ir.ArrayType(I8, len(content))(content), True)
        return self._texts[text]

    def add_array(self, array: Array) -> Symbol:
        """Add the memory that `array` spans, with its strides. Equal contents are stored once."""
        if id(array) not in self._arrays_by_id:
            low, high = byte_bounds(array)
            lowest = array[
                tuple(slice(None, None, -1 if s < 0 else 1) for s in array.strides) or ...
            ]
            first_bytes = as_strided(lowest, (1,), (array.itemsize,)).view(np.uint8)
            content = as_strided(first_bytes, (high - low,), (1,))
            digest = hashlib.sha256(content.data).digest()
            if digest not in self._offsets_by_digest:
                self._offsets_by_digest[digest] = self.payload_bytes
                self.payload[self.payload_bytes] = content
                self.payload_bytes += round_up(len(content), CACHE_LINE_BYTES)
            offset = self._offsets_by_digest[digest] + array.ctypes.data - low
            self._arrays_by_id[id(array)] = array, Symbol(_PAYLOAD, offset)
        return self._arrays_by_id[id(array)][1]

    def add_kernel(self, kernel: Kernel, target: CpuTarget) -> Symbol:
        """Declare `kernel`, which is compiled to an object file of its own."""
        name = "kernel_" + hashlib.sha256(f"{target!r} {kernel!r}".encode()).hexdigest()[:20]
        if name not in self.kernels:
            self.kernels[name] = kernel, target
            ir.Function(self._module, ir.FunctionType(VOID, []), name)
        return Symbol(name)

    def compute_digest(self) -> str:
        """Return a hash of the data and kernels that have been added."""
        content = str(self._module).encode() + b"".join(self._offsets_by_digest)
        return hashlib.sha256(content).hexdigest()

    @contextmanager
    def define_function(
        self, name: str, argument_count: int, is_exported: bool = False
    ) -> Iterator[Function]:
        """Yield the function `name`, which returns 0 unless its body returns first."""
        f = Function(self.platform.baseline_target, argument_count, name, self._module, I64)
        if is_exported:
            self.exports.append(name)
        else:
            f.raw.linkage = "internal"
        yield f
        if not f.builder.block.is_terminated:
            emit_return(f, 0)

    def call(self, f: Function, name: str, *arguments: Argument) -> Value:
        """Call a function that is already defined here, or else one of the operating system."""
        callee = self._module.globals.get(name)
        if callee is None:
            callee = ir.Function(self._module, ir.FunctionType(I64, [I64] * len(arguments)), name)
        return Value(f.builder, f.builder.call(callee, [to_value(f, x).raw for x in arguments]))

    def finish(self) -> str:
        """Reserve the payload's space, and return the module's text."""
        marker = ir.ArrayType(I8, len(PAYLOAD_MARKER))(bytearray(PAYLOAD_MARKER))
        space = ir.ArrayType(I8, self.payload_bytes + GUARD_BYTES)(None)
        self._add_global(ir.Constant.literal_struct([marker, space]), True, _PAYLOAD)
        self._module.globals[_PAYLOAD].align = CACHE_LINE_BYTES
        return str(self._module)

    def _add_global(self, value: ir.Constant, is_constant: bool, name: str = "") -> Symbol:
        name = name or self._module.get_unique_name("data")
        variable = ir.GlobalVariable(self._module, value.type, name)
        variable.initializer, variable.global_constant = value, is_constant
        variable.linkage = "internal"
        return Symbol(name)


def to_value(f: Function, argument: Argument) -> Value:
    """Return `argument` as a 64-bit value of `f`."""
    if isinstance(argument, Symbol):
        return Value(f.builder, argument.to_constant())
    return f.make_integer(argument)


def call_pointer(f: Function, address: Value, *arguments: Argument) -> Value:
    """Call the function at `address`, and return its result."""
    signature = ir.FunctionType(I64, [I64] * len(arguments))
    callee = f.builder.inttoptr(address.raw, signature.as_pointer())
    return Value(f.builder, f.builder.call(callee, [to_value(f, x).raw for x in arguments]))


def emit_return(f: Function, result: Argument) -> None:
    """End the current branch of `f`."""
    f.builder.ret(to_value(f, result).raw)


def return_if(f: Function, condition: Value, result: Argument) -> None:
    """Return `result` from `f` if `condition` holds."""
    with f.if_then(condition):
        emit_return(f, result)
