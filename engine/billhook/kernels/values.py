"""LLVM values with Python's arithmetic operators."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from llvmlite import ir

type Type = Any
BIT, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, POINTER, VOID = ir.FloatType(), ir.PointerType(), ir.VoidType()


def make_integer_type(bits: int) -> Type:
    """Return the integer type with `bits` bits."""
    return ir.IntType(bits)


def make_vector_type(element: Type, lane_count: int) -> Type:
    """Return the vector of `lane_count` times `element`."""
    return ir.VectorType(element, lane_count)


def get_byte_size(element: Type) -> int:
    """Return the size of the scalar type `element`."""
    return 4 if element == F32 else int(element.width) // 8


def get_type_suffix(value_type: Type) -> str:
    """Return the type's suffix in the name of an overloaded intrinsic."""
    if isinstance(value_type, ir.VectorType):
        return f"v{value_type.count}{get_type_suffix(value_type.element)}"
    return "p0" if value_type == POINTER else "f32" if value_type == F32 else str(value_type)


def make_constant(builder: ir.IRBuilder, value_type: Type, number: float) -> Value:
    """Return `number` as a scalar or splat constant of `value_type`."""
    if isinstance(value_type, ir.VectorType):
        # The splat form keeps the IR short, and printing IR is most of what emitting costs.
        splat = ir.FormattedConstant(value_type.element, f"splat ({value_type.element(number)})")
        splat.type = value_type
        return Value(builder, splat)
    return Value(builder, value_type(number))


def call_intrinsic(builder: ir.IRBuilder, name: str, result: Type, *arguments: Value) -> Value:
    """Call `llvm.<name>`, which returns the type `result`."""
    value_type = ir.FunctionType(result, [argument.type for argument in arguments])
    function = builder.module.declare_intrinsic(f"llvm.{name}", fnty=value_type)
    return Value(builder, builder.call(function, [argument.raw for argument in arguments]))


@dataclass(frozen=True, eq=False)
class Value:
    """A scalar or a vector. Integers are signed, and addresses are 64-bit integers."""

    builder: ir.IRBuilder
    raw: ir.Value

    @property
    def type(self) -> Type:
        return self.raw.type

    @property
    def element(self) -> Type:
        return getattr(self.type, "element", self.type)

    @property
    def lane_count(self) -> int:
        return int(self.type.count)

    def make_constant(self, other: Number) -> Value:
        """Return `other` as a constant of this value's type, unless it is a value."""
        return other if isinstance(other, Value) else make_constant(self.builder, self.type, other)

    def _wrap(self, raw: ir.Value) -> Value:
        return Value(self.builder, raw)

    def _emit_arithmetic(self, name: str, other: Number) -> Value:
        if self.element == F32:
            emit = getattr(self.builder, f"f{name}")
            return self._wrap(emit(self.raw, self.make_constant(other).raw, flags=["contract"]))
        return self._wrap(getattr(self.builder, name)(self.raw, self.make_constant(other).raw))

    def _compare(self, relation: str, other: Number) -> Value:
        emit = self.builder.fcmp_ordered if self.element == F32 else self.builder.icmp_signed
        return self._wrap(emit(relation, self.raw, self.make_constant(other).raw))

    def __add__(self, other: Number) -> Value:
        return self._emit_arithmetic("add", other)

    def __sub__(self, other: Number) -> Value:
        return self._emit_arithmetic("sub", other)

    def __mul__(self, other: Number) -> Value:
        return self._emit_arithmetic("mul", other)

    def __truediv__(self, other: Number) -> Value:
        return self._emit_arithmetic("div", other)

    def __floordiv__(self, other: Number) -> Value:
        return self._emit_arithmetic("udiv", other)

    def __mod__(self, other: Number) -> Value:
        return self._emit_arithmetic("urem", other)

    def __and__(self, other: Number) -> Value:
        return self._emit_arithmetic("and_", other)

    def __or__(self, other: Number) -> Value:
        return self._emit_arithmetic("or_", other)

    def __xor__(self, other: Number) -> Value:
        return self._emit_arithmetic("xor", other)

    def __lshift__(self, other: Number) -> Value:
        return self._emit_arithmetic("shl", other)

    def __rshift__(self, other: Number) -> Value:
        return self._emit_arithmetic("ashr", other)

    def __neg__(self) -> Value:
        return self * -1

    def __invert__(self) -> Value:
        return self ^ -1

    def __lt__(self, other: Number) -> Value:
        return self._compare("<", other)

    def __le__(self, other: Number) -> Value:
        return self._compare("<=", other)

    def __gt__(self, other: Number) -> Value:
        return self._compare(">", other)

    def __ge__(self, other: Number) -> Value:
        return self._compare(">=", other)

    def equals(self, other: Number) -> Value:
        """Compare for equality. `==` is left to Python."""
        return self._compare("==", other)

    def select(self, if_true: Value, if_false: Number) -> Value:
        """Return `if_true` where this condition holds, else `if_false`."""
        return self._wrap(
            self.builder.select(self.raw, if_true.raw, if_true.make_constant(if_false).raw)
        )

    def maximum(self, bound: Number) -> Value:
        """Return the greater of this and `bound`. A NaN in this value propagates."""
        return (self < bound).select(self.make_constant(bound), self)

    def minimum(self, bound: Number) -> Value:
        """Return the lesser of this and `bound`. A NaN in this value propagates."""
        return (self > bound).select(self.make_constant(bound), self)

    def convert(self, element: Type, signed: bool = True) -> Value:
        """Convert to the scalar type `element`. Floats are truncated toward zero."""
        value_type = (
            make_vector_type(element, self.lane_count) if self.type != self.element else element
        )
        if element == self.element:
            return self
        if element == F32:
            emit = self.builder.sitofp if signed else self.builder.uitofp
        elif self.element == F32:
            emit = self.builder.fptosi
        elif element.width < self.element.width:
            emit = self.builder.trunc
        else:
            emit = self.builder.sext if signed else self.builder.zext
        return self._wrap(emit(self.raw, value_type))

    def reinterpret(self, value_type: Type) -> Value:
        """Return the same bits as `value_type`."""
        return self._wrap(self.builder.bitcast(self.raw, value_type))

    def to_pointer(self) -> Value:
        """Convert an address, or a vector of them, to pointers."""
        value_type = (
            make_vector_type(POINTER, self.lane_count) if self.type != self.element else POINTER
        )
        return self._wrap(self.builder.inttoptr(self.raw, value_type))

    def broadcast(self, lane_count: int) -> Value:
        """Return a vector with this scalar in each of `lane_count` lanes."""
        single = make_vector_type(self.type, 1)(ir.Undefined)
        return self._wrap(self.builder.insert_element(single, self.raw, I32(0))).shuffle(
            [0] * lane_count
        )

    def shuffle(self, lanes: Sequence[int]) -> Value:
        """Return the vector of the lanes with the indexes `lanes`."""
        order = make_vector_type(I32, len(lanes))(list(lanes))
        return self._wrap(self.builder.shuffle_vector(self.raw, self.raw, order))

    def interleave(self, other: Value) -> Value:
        """Return a vector of twice the length that alternates lanes with `other`."""
        lanes = [lane + half for lane in range(self.lane_count) for half in (0, self.lane_count)]
        order = make_vector_type(I32, len(lanes))(lanes)
        return self._wrap(self.builder.shuffle_vector(self.raw, other.raw, order))

    def extract_first(self) -> Value:
        """Return lane 0."""
        return self._wrap(self.builder.extract_element(self.raw, I32(0)))

    def reduce_lanes(self, combine: Callable[[Value, Value], Value]) -> Value:
        """Reduce all lanes to a scalar with `combine`, as a binary tree."""
        if (half := self.lane_count // 2) == 0:
            return self.extract_first()
        return combine(self.shuffle(range(half)), self.shuffle(range(half, 2 * half))).reduce_lanes(
            combine
        )

    def call(self, name: str, *others: Value) -> Value:
        """Call the intrinsic `name`, whose result has this value's type."""
        return call_intrinsic(
            self.builder, f"{name}.{get_type_suffix(self.type)}", self.type, self, *others
        )


type Number = Value | float
