"""A builder for one LLVM function: structured loops, branches and memory access."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from billhook.kernels.memory import CACHE_LINE_BYTES
from billhook.kernels.target import CpuTarget
from billhook.kernels.values import (
    I8,
    I32,
    I64,
    POINTER,
    VOID,
    Number,
    Type,
    Value,
    call_intrinsic,
    get_type_suffix,
    make_constant,
    make_vector_type,
)

ENTRY = "kernel"
WORD_BYTES = 8
_COPY_BYTES = 32


class Variable:
    """A mutable value: a stack slot that LLVM promotes to a register."""

    def __init__(self, initial: Value) -> None:
        self._builder = initial.builder
        with self._builder.goto_entry_block():
            self._slot = self._builder.alloca(initial.type)
        self.value = initial

    @property
    def address(self) -> Value:
        """The slot's address. Using it keeps the variable in memory."""
        return Value(self._builder, self._builder.ptrtoint(self._slot, I64))

    @property
    def value(self) -> Value:
        return Value(self._builder, self._builder.load(self._slot))

    @value.setter
    def value(self, value: Value) -> None:
        self._builder.store(value.raw, self._slot)


class ArgumentReader:
    """Reads a kernel's arguments: consecutive 64-bit words that are constant during the call."""

    def __init__(self, function: Function, address: Value) -> None:
        self._function, self._address = function, address

    def read_word(self) -> Value:
        """Read the next word."""
        word = self._function.load(I64, self._address)
        word.raw.set_metadata("invariant.load", self._function.module.add_metadata([]))
        self._address += WORD_BYTES
        return word

    def read_words(self, count: int) -> list[Value]:
        """Read the next `count` words."""
        return [self.read_word() for _ in range(count)]

    def read_fields(self, record_type: Any) -> Any:
        """Read the next words as the named tuple `record_type`."""
        return record_type(*self.read_words(len(record_type._fields)))


class Function:
    """A function of 64-bit integers. A kernel has a module of its own, and returns nothing."""

    def __init__(
        self,
        target: CpuTarget,
        argument_count: int,
        name: str = ENTRY,
        module: ir.Module | None = None,
        return_type: Type = VOID,
    ) -> None:
        self.target = target
        self.module = module or ir.Module()
        self.module.triple = target.triple
        signature = ir.FunctionType(return_type, [I64] * argument_count)
        self.raw = ir.Function(self.module, signature, name)
        self.raw.attributes.add("nounwind")
        entry, body = self.raw.append_basic_block(), self.raw.append_basic_block()
        ir.IRBuilder(entry).branch(body)
        self.builder = ir.IRBuilder(body)
        self.arguments = [Value(self.builder, argument) for argument in self.raw.args]

    def finish(self) -> str:
        """End a function that returns nothing, and return the text of its module."""
        self.builder.ret_void()
        return str(self.module)

    def make_constant(self, value_type: Type, number: float) -> Value:
        """Return `number` as a scalar or splat constant of `value_type`."""
        return make_constant(self.builder, value_type, number)

    def make_integer(self, number: Number) -> Value:
        """Return `number` as a 64-bit value."""
        return self.make_constant(I64, 0).make_constant(number)

    def make_lane_indexes(self, lane_count: int) -> Value:
        """Return the int32 vector `[0, 1, ..., lane_count - 1]`."""
        return Value(self.builder, make_vector_type(I32, lane_count)(list(range(lane_count))))

    def make_prefix_mask(self, count: Value, lane_count: int) -> Value:
        """Return the mask of the first `count` of `lane_count` lanes."""
        return self.make_lane_indexes(lane_count) < count.minimum(lane_count).convert(
            I32
        ).broadcast(lane_count)

    @contextmanager
    def while_loop(self, condition: Callable[[], Value], hot: bool = False) -> Iterator[None]:
        """Repeat the body while `condition()` holds. A `hot` loop is aligned."""
        head, body, done = (self.builder.append_basic_block() for _ in range(3))
        self.builder.branch(head)
        self.builder.position_at_end(head)
        self.builder.cbranch(condition().raw, body, done)
        self.builder.position_at_end(body)
        yield
        back_edge = self.builder.branch(head)
        if hot:
            back_edge.set_metadata("llvm.loop", self._make_alignment_metadata())
        self.builder.position_at_end(done)

    def _make_alignment_metadata(self) -> ir.MDValue:
        """Spanning one more cache line has made a loop 15% slower on Zen 3."""
        setting = self.module.add_metadata(["llvm.loop.align", I32(CACHE_LINE_BYTES)])
        loop = ir.MDValue(self.module, [], str(len(self.module.metadata)))
        loop.operands = (loop, setting)
        return loop

    @contextmanager
    def loop(
        self, start: Number, stop: Number, step: Number = 1, hot: bool = False
    ) -> Iterator[Value]:
        """Repeat the body for each index of `range(start, stop, step)`; `step` is positive."""
        counter = Variable(self.make_integer(start))
        with self.while_loop(lambda: counter.value < stop, hot):
            index = counter.value
            yield index
            counter.value = index + step

    @contextmanager
    def if_then(self, condition: Value) -> Iterator[None]:
        """Run the body if `condition` holds."""
        with self.builder.if_then(condition.raw):
            yield

    @contextmanager
    def if_else(self, condition: Value) -> Iterator[tuple[Any, Any]]:
        """Yield two context managers: for the true branch and for the false branch."""
        with self.builder.if_else(condition.raw) as branches:
            yield branches

    def load(self, value_type: Type, address: Value) -> Value:
        """Load a `value_type` from the unaligned `address`."""
        return Value(
            self.builder, self.builder.load(address.to_pointer().raw, typ=value_type, align=1)
        )

    def load_unsigned(self, value_type: Type, address: Value) -> Value:
        """Load an integer and zero-extend it to 64 bits."""
        return self.load(value_type, address).convert(I64, signed=False)

    def store(self, value: Value, address: Value) -> None:
        """Store `value` at the unaligned `address`."""
        self.builder.store(value.raw, address.to_pointer().raw, align=1)

    def load_word(self, array: Value, index: Number) -> Value:
        """Load element `index` of the array of 64-bit words at `array`."""
        return self.load(I64, array + index * WORD_BYTES)

    def store_word(self, value: Number, array: Value, index: Number) -> None:
        """Store `value` as element `index` of the array of 64-bit words at `array`."""
        self.store(self.make_integer(value), array + index * WORD_BYTES)

    def load_record(self, record_type: Any, array: Value, index: Number = 0) -> Any:
        """Load element `index` of an array of `record_type`, a named tuple of words."""
        field_count = len(record_type._fields)
        address = array + index * (field_count * WORD_BYTES)
        return record_type(*(self.load_word(address, field) for field in range(field_count)))

    def locate_field(self, record_type: Any, record: Value, name: str) -> Value:
        """Return the address of the field `name` in the `record_type` at `record`."""
        return record + int(record_type._fields.index(name)) * WORD_BYTES

    def store_fields(self, record_type: Any, record: Value, /, **fields: Number) -> None:
        """Store `fields` in the `record_type` at `record`."""
        for name, value in fields.items():
            self.store(self.make_integer(value), self.locate_field(record_type, record, name))

    def copy_memory(self, destination: Value, source: Value, byte_count: Value) -> None:
        """Emit memcpy inline: generated code links back_edgest no C library."""
        for element, offset in self._loop_over_bytes(byte_count):
            self.store(self.load(element, source + offset), destination + offset)

    def clear_memory(self, destination: Value, byte_count: Value) -> None:
        """Set `byte_count` bytes at `destination` to zero."""
        for element, offset in self._loop_over_bytes(byte_count):
            self.store(self.make_constant(element, 0), destination + offset)

    def _loop_over_bytes(self, byte_count: Value) -> Iterator[tuple[Type, Value]]:
        vector_bytes = byte_count & -_COPY_BYTES
        with self.loop(0, vector_bytes, _COPY_BYTES) as offset:
            yield make_vector_type(I8, _COPY_BYTES), offset
        with self.loop(vector_bytes, byte_count) as offset:
            yield I8, offset

    def read_clock(self) -> Value:
        """Read the CPU's constant-rate counter: the TSC, or AArch64's virtual counter."""
        if self.target.is_x86:
            return self.call_intrinsic("readcyclecounter", I64)
        # On AArch64 LLVM compiles readsteadycounter to 0, and readcyclecounter is privileged.
        register = Value(self.builder, self.module.add_metadata(["cntvct_el0"]))
        return self.call_intrinsic("read_volatile_register.i64", I64, register)

    def store_masked(self, value: Value, address: Value, mask: Value) -> None:
        """Store the lanes of `value` that are in `mask`."""
        name = f"masked.store.{get_type_suffix(value.type)}.p0"
        self.call_intrinsic(name, VOID, value, address.to_pointer(), mask)

    def gather(self, element: Type, base: Value, offsets: Value, mask: Value) -> Value:
        """Load from the base plus each lane's offset in bytes; zero outside the mask."""
        value_type, pointers = (
            make_vector_type(element, offsets.lane_count),
            self._make_pointers(base, offsets),
        )
        name = f"masked.gather.{get_type_suffix(value_type)}.{get_type_suffix(pointers.type)}"
        return self.call_intrinsic(
            name, value_type, pointers, mask, self.make_constant(value_type, 0)
        )

    def scatter(self, value: Value, base: Value, offsets: Value, mask: Value) -> None:
        """Store the lanes in `mask` at `base` plus each lane's offset in bytes."""
        pointers = self._make_pointers(base, offsets)
        name = f"masked.scatter.{get_type_suffix(value.type)}.{get_type_suffix(pointers.type)}"
        self.call_intrinsic(name, VOID, value, pointers, mask)

    def _make_pointers(self, base: Value, offsets: Value) -> Value:
        # Only from a getelementptr does LLVM make a gather with one base and 32-bit offsets.
        raw = self.builder.gep(base.to_pointer().raw, [offsets.raw], source_etype=ir.IntType(8))
        raw.type = make_vector_type(POINTER, offsets.lane_count)
        return Value(self.builder, raw)

    def prefetch(self, address: Value, level: int = 1, write: bool = False) -> None:
        """Prefetch a line into the cache of `level`. An invalid `address` does not fault."""
        settings = (self.make_constant(I32, number) for number in (int(write), 4 - level, 1))
        self.call_intrinsic("prefetch.p0", VOID, address.to_pointer(), *settings)

    def make_opaque(self, value: Value) -> Value:
        """Hide how a value was made, so that LLVM keeps it in one register.

        It would otherwise merge an address into each load that uses it, split a load up, or turn a
        select between a new and a stored value into a masked store, which is slow with AVX2.
        """
        register = "r" if value.type == I64 else "v" if self.target.is_x86 else "w"
        value_type = ir.FunctionType(value.type, [value.type])
        return Value(
            self.builder, self.builder.asm(value_type, "", f"={register},0", [value.raw], False)
        )

    def call(self, address: Value, *arguments: Value) -> None:
        """Call the function at `address`, which returns nothing."""
        value_type = ir.FunctionType(VOID, [I64] * len(arguments)).as_pointer()
        callee = self.builder.inttoptr(address.raw, value_type)
        self.builder.call(callee, [argument.raw for argument in arguments])

    def atomic_add(self, address: Value, amount: Number) -> Value:
        """Add `amount` to a word atomically, and return its previous value."""
        pointer, raw = address.to_pointer().raw, self.make_integer(amount).raw
        return Value(self.builder, self.builder.atomic_rmw("add", pointer, raw, "seq_cst"))

    def atomic_load(self, address: Value) -> Value:
        """Load a word with sequential consistency."""
        pointer = address.to_pointer().raw
        return Value(self.builder, self.builder.load_atomic(pointer, "seq_cst", 8, typ=I64))

    def atomic_store(self, value: Number, address: Value) -> None:
        """Store a word with sequential consistency."""
        self.atomic_exchange(value, address)

    def atomic_exchange(self, value: Number, address: Value) -> Value:
        """Store a word atomically, and return its previous value."""
        pointer, raw = address.to_pointer().raw, self.make_integer(value).raw
        return Value(self.builder, self.builder.atomic_rmw("xchg", pointer, raw, "seq_cst"))

    def call_intrinsic(self, name: str, result: Type, *arguments: Value) -> Value:
        """Call `llvm.<name>`, which returns the type `result`."""
        return call_intrinsic(self.builder, name, result, *arguments)
