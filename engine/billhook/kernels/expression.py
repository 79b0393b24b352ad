"""The expressions that fused kernels evaluate for each element."""

import math
import operator
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from billhook.kernels import transcendental
from billhook.kernels.values import BIT, F32, I8, I32, I64, Type, Value

Access = Literal["contiguous", "broadcast", "strided", "uniform"]
"""How an operand's address changes across lanes. A uniform operand is a scalar."""

STORED_TYPES = {"float32": F32, "int64": I64, "int32": I32, "int8": I8, "uint8": I8, "bool": I8}


@dataclass(frozen=True)
class Operand:
    """The properties of a kernel's operand that its machine code depends on."""

    dtype: str
    access: Access


@dataclass(frozen=True)
class Term:
    """An operation on the earlier terms at the indexes `arguments`.

    `load` reads the operand at index `operand`, and `take` gathers from it.
    """

    operation: str
    dtype: str
    arguments: tuple[int, ...] = ()
    operand: int = -1


def get_compute_type(dtype: str) -> Type:
    """Return the LLVM type that holds `dtype` in registers."""
    return BIT if dtype == "bool" else STORED_TYPES[dtype]


def emit_operation(terms: Sequence[Term], index: int, arguments: Sequence[Value]) -> Value:
    """Emit the elementwise operation `terms[index]` on the values of its arguments."""
    term = terms[index]
    if term.operation == "cast":
        return _emit_cast(arguments[0], terms[term.arguments[0]].dtype, term.dtype)
    return OPERATIONS[term.operation](*arguments)


def _emit_cast(value: Value, source_dtype: str, dtype: str) -> Value:
    if dtype == "bool":
        return ~value.equals(0)
    if source_dtype == "float32" and STORED_TYPES[dtype] == I8:
        value = value.convert(I32)
    return value.convert(STORED_TYPES[dtype], signed=source_dtype not in ("uint8", "bool"))


def _emit_multiply(a: Value, b: Value) -> Value:
    """Round the product: contracted into an FMA, `x / 7 * 7 - x` would not be zero."""
    return Value(a.builder, a.builder.fmul(a.raw, b.raw)) if a.element == F32 else a * b


def _emit_divide(a: Value, b: Value) -> Value:
    """Integer division truncates. It never traps, as unused lanes hold arbitrary values."""
    if a.element == F32:
        return a / b
    may_trap = b.equals(0) | b.equals(-1)
    divisor = may_trap.select(b.make_constant(1), b)
    return may_trap.select(a * b, Value(a.builder, a.builder.sdiv(a.raw, divisor.raw)))


OPERATIONS: dict[str, Callable[..., Value]] = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": _emit_multiply,
    "div": _emit_divide,
    "neg": operator.neg,
    "max": Value.maximum,
    "min": Value.minimum,
    "less": operator.lt,
    "less_equal": operator.le,
    "equal": Value.equals,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
    "where": Value.select,
    "abs": lambda x: x.call("fabs") if x.element == F32 else x.maximum(-x),
    "sqrt": lambda x: x.call("sqrt"),
    "floor": lambda x: x.call("floor"),
    "ceil": lambda x: x.call("ceil"),
    "round": lambda x: x.call("roundeven"),
    "exp": transcendental.exp,
    "log": transcendental.log,
    "log1p": transcendental.log1p,
    "erf": transcendental.erf,
    "tanh": transcendental.tanh,
    "sigmoid": transcendental.sigmoid,
    "sin": transcendental.sin,
    "cos": transcendental.cos,
}

REDUCTIONS: dict[str, Callable[[Value, Value], Value]] = {
    "reduce_sum": operator.add,
    "reduce_max": Value.maximum,
    "reduce_min": Value.minimum,
}


def get_identity_element(reduction: Term) -> float:
    """Return the value that leaves the accumulator of `reduction` unchanged."""
    element_type = STORED_TYPES[reduction.dtype]
    maximum = math.inf if element_type == F32 else 2 ** (element_type.width - 1) - 1
    return {"reduce_sum": 0, "reduce_max": -maximum - 1, "reduce_min": maximum}[reduction.operation]
