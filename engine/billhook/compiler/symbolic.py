"""Symbolic sizes, so that one pass through the compiler yields a program for many shapes.

This is concolic tracing, as with PyTorch's SymInt. A `SymbolicInt` stands in for an int. Its
arithmetic appends instructions to the active `Trace`, and a branch on it follows the example
sizes and records a guard. The program is valid for all sizes that pass the guards. Every function
here also takes plain ints, and symbolic ones are annotated as `int`.

- `<`, `>`, truth and comparison with 0 record a guard. `int()`, `range()` and numpy pin the size.
- `a == b` means equal for all sizes, as in JAX. The other branch records no guard, so it must
  also be correct when the two happen to be equal. `require_equal` validates shapes.
- Heuristics read `estimate(size)`, and their choice must be correct for any size.

There is no algebra. Each value carries its results for a few hundred sample shapes. An identity
that holds on all of them is used and recorded as a guard, so a false one only costs a new trace.
"""

import itertools
import logging
import math
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, cast

import numpy as np

from billhook.arrays import Array
from billhook.kernels.size_evaluator import Opcode

SAMPLE_COUNT = 384
# A sample that differs from the example by a multiple of this usually fits the model too.
SAMPLE_MODULUS = 64
MIN_SAMPLE_RANGE = 16384

_SMALL_SIZES = (2, 3, 4, 5, 8, 9, 16, 17)
_OPERATIONS: dict[Opcode, tuple[Callable[[int, int], int], Callable[[Any, Any], Array]]] = {
    Opcode.ADD: (operator.add, np.add),
    Opcode.SUBTRACT: (operator.sub, np.subtract),
    Opcode.MULTIPLY: (operator.mul, np.multiply),
    Opcode.FLOOR_DIVIDE: (lambda a, b: a // (b or 1), lambda a, b: a // (b + (b == 0))),
    Opcode.MINIMUM: (min, np.minimum),
    Opcode.LESS: (lambda a, b: int(a < b), lambda a, b: np.less(a, b).astype(np.int64)),
    Opcode.GCD: (math.gcd, np.gcd),
}
_active_trace: ContextVar[Trace | None] = ContextVar("active_trace", default=None)
_logger = logging.getLogger("billhook.compiler")


class ShapeMismatchError(ValueError):
    """The sizes do not fit the model, nor do any others that pass the trace's guards."""


class Trace:
    """The instructions and guards of one compilation. Instruction `i` writes register `i`.

    A symbolic batch size is at least 2, and any other input size at least `min_size`.
    """

    def __init__(self, example_inputs: Mapping[str, Array], min_size: int = 2) -> None:
        self.example_inputs, self.min_size = example_inputs, min_size
        self.instructions: list[tuple[Opcode, int, int]] = []
        self.guards: dict[int, bool] = {}
        """For a register, whether it must be non-zero or zero."""
        self.input_shapes: dict[str, tuple[int, ...]] = {}
        self.samples: list[Any] = []
        self._results: dict[tuple[Opcode, int, int], int] = {}
        self._by_samples: dict[bytes, SymbolicInt] = {}
        self._constants: dict[int, int] = {}
        self._symbols: list[SymbolicInt] = []
        self._random = np.random.default_rng(0)

    @contextmanager
    def activate(self) -> Iterator[Trace]:
        """Record into this trace. Afterwards, its symbolic ints act as their example values."""
        token = _active_trace.set(self)
        try:
            yield self
        finally:
            _active_trace.reset(token)

    def add_symbol(self, source: tuple[Opcode, int, int], example: int, samples: Array) -> Any:
        """Return the run-time value that the instruction `source` reads from the inputs."""
        register = self._append(source, samples)
        symbol = SymbolicInt(self, register, example, example)
        self._symbols.append(symbol)
        self._by_samples.setdefault(samples.tobytes(), symbol)
        return symbol

    def draw_sizes(self, example: int) -> Array:
        """Return sample values, from 2 up, for a size that is `example` now."""
        limit = max(MIN_SAMPLE_RANGE, 4 * example)
        sizes = np.exp(self._random.uniform(math.log(2), math.log(limit), SAMPLE_COUNT))
        samples = sizes.astype(np.int64)
        congruent = samples[::2]
        congruent += (example - congruent) % SAMPLE_MODULUS
        samples[1 : 2 * len(_SMALL_SIZES) : 2] = _SMALL_SIZES
        return samples

    def get_register(self, value: int) -> int:
        """Return the register that holds `value`, which may be a plain int."""
        if isinstance(value, SymbolicInt) and value.trace is self:
            return value.register
        value = int(value)
        if value not in self._constants:
            self._constants[value] = self._append((Opcode.CONSTANT, value, 0), np.int64(value))
        return self._constants[value]

    def apply(self, opcode: Opcode, a: Any, b: Any) -> int:
        """Return `opcode` of `a` and `b`: a plain int if it is the same for all samples."""
        key = (opcode, self.get_register(a), self.get_register(b))
        if key not in self._results:
            scalar_operation, array_operation = _OPERATIONS[opcode]
            samples = array_operation(self.samples[key[1]], self.samples[key[2]])
            example = scalar_operation(get_example(a), get_example(b))
            register = self._append(key, samples)
            result: Any = example
            if (samples != example).any():
                tuned = scalar_operation(estimate(a), estimate(b))
                computed = SymbolicInt(self, register, example, tuned)
                result = self._by_samples.setdefault(samples.tobytes(), computed)
                result = result if result.example == example else computed
            if (result_register := self.get_register(result)) != register:
                self._guard_difference(register, result_register)
            self._results[key] = result
        return self._results[key]

    def add_guard(self, value: SymbolicInt) -> bool:
        """Require `value` to be zero, or non-zero, as in the example. Return which."""
        is_nonzero = value.example != 0
        if value.register not in self.guards:
            self.guards[value.register] = is_nonzero
            self._replace_failing_samples()
        return is_nonzero

    def add_equality(self, a: int, b: int) -> None:
        """Guard `a == b`.

        If one side is a multiple of an input size, the samples of that size are solved for. Few
        random ones would satisfy the guard, and without them every size would look constant.
        """
        candidates = itertools.product(((b, a), (a, b)), reversed(self._symbols))
        for (side, other), symbol in candidates:
            factor = get_example(side) // (symbol.example or 1)
            multiples = self.samples[symbol.register] * factor
            if (
                factor
                and _is_traced(side)
                and (self.samples[self.get_register(side)] == multiples).all()
            ):
                solutions = self.samples[self.get_register(other)] // factor
                for alias in self._symbols:
                    if (self.samples[alias.register] * factor == multiples).all():
                        self.samples[alias.register] = np.full(SAMPLE_COUNT, solutions)
                self._recompute_samples()
                break
        self._guard_difference(self.get_register(a), self.get_register(b))
        self._replace_failing_samples()

    def evaluate_guards(self, read_input: Callable[[Opcode, int, int], Array]) -> Array:
        """Return which of many cases pass the guards. `read_input` gives a symbol's values."""
        needed = self.find_live_registers(self.guards)
        values: dict[int, Any] = {}
        passes = np.array(True)
        for register in needed:
            opcode, a, b = self.instructions[register]
            if opcode in _OPERATIONS:
                values[register] = _OPERATIONS[opcode][1](values[a], values[b])
            elif opcode == Opcode.CONSTANT:
                values[register] = np.int64(a)
            else:
                values[register] = read_input(opcode, a, b)
            if register in self.guards:
                passes = passes & ((values[register] != 0) == self.guards[register])
        return passes

    def find_live_registers(self, roots: Iterable[int]) -> list[int]:
        """Return, in order, the registers in `roots` and those that they are computed from."""
        live = set(roots)
        for register in reversed(range(len(self.instructions))):
            if register in live:
                opcode, *operands = self.instructions[register]
                live.update(operands if opcode.is_arithmetic else ())
        return sorted(live)

    def _append(self, instruction: tuple[Opcode, int, int], samples: Any) -> int:
        self.instructions.append(instruction)
        self.samples.append(samples)
        return len(self.instructions) - 1

    def _guard_difference(self, a: int, b: int) -> None:
        difference = self._append((Opcode.SUBTRACT, a, b), self.samples[a] - self.samples[b])
        self.guards[difference] = False

    def _replace_failing_samples(self) -> None:
        failing = np.zeros(SAMPLE_COUNT, bool)
        for register, is_nonzero in self.guards.items():
            failing |= (self.samples[register] != 0) != is_nonzero
        if failing.any():
            for symbol in self._symbols:
                samples = self.samples[symbol.register]
                self.samples[symbol.register] = np.where(failing, symbol.example, samples)
            self._recompute_samples()

    def _recompute_samples(self) -> None:
        for register, (opcode, a, b) in enumerate(self.instructions):
            if opcode in _OPERATIONS:
                self.samples[register] = _OPERATIONS[opcode][1](self.samples[a], self.samples[b])
        self._results.clear()  # More identities may hold now.
        known = reversed(self._by_samples.values())
        self._by_samples = {self.samples[value.register].tobytes(): value for value in known}
        self._by_samples = dict(sorted(self._by_samples.items(), key=lambda x: x[1].register))


def _define_operators(operation: Callable[[Any, Any], Any]) -> tuple[Any, Any]:
    """Return a binary method and its reflection. A float operand pins the size."""

    def apply_forward(self: SymbolicInt, other: Any) -> Any:
        if isinstance(other, float | np.floating):
            return operation(int(self), other)
        return operation(self, other) if _is_integer(other) else NotImplemented

    def apply_reflected(self: SymbolicInt, other: Any) -> Any:
        if isinstance(other, float | np.floating):
            return operation(other, int(self))
        return operation(other, self) if _is_integer(other) else NotImplemented

    return apply_forward, apply_reflected


def _apply(opcode: Opcode, a: Any, b: Any) -> Any:
    if not (_is_traced(a) or _is_traced(b)):
        a, b = (x.example if isinstance(x, SymbolicInt) else x for x in (a, b))
        return _OPERATIONS[opcode][0](a, b)
    is_plain_a, is_plain_b = type(a) is int, type(b) is int
    if is_plain_b and b == _RIGHT_IDENTITIES.get(opcode):
        return a
    if is_plain_a and (opcode, a) in ((Opcode.ADD, 0), (Opcode.MULTIPLY, 1)):
        return b
    if opcode == Opcode.MULTIPLY and ((is_plain_a and a == 0) or (is_plain_b and b == 0)):
        return 0
    return get_active_trace().apply(opcode, a, b)


_RIGHT_IDENTITIES = {Opcode.ADD: 0, Opcode.SUBTRACT: 0, Opcode.MULTIPLY: 1, Opcode.FLOOR_DIVIDE: 1}


class SymbolicInt:
    """An integer that depends on the inputs' sizes. Comparisons give one that is 0 or 1."""

    __slots__ = ("estimate", "example", "register", "trace")

    def __init__(self, trace: Trace, register: int, example: int, estimate: int) -> None:
        self.trace, self.register, self.example, self.estimate = trace, register, example, estimate

    __add__, __radd__ = _define_operators(lambda a, b: _apply(Opcode.ADD, a, b))
    __sub__, __rsub__ = _define_operators(lambda a, b: _apply(Opcode.SUBTRACT, a, b))
    __mul__, __rmul__ = _define_operators(lambda a, b: _apply(Opcode.MULTIPLY, a, b))
    __floordiv__, __rfloordiv__ = _define_operators(lambda a, b: _apply(Opcode.FLOOR_DIVIDE, a, b))
    __mod__, __rmod__ = _define_operators(lambda a, b: a - a // b * b)
    __lt__, __gt__ = _define_operators(lambda a, b: _apply(Opcode.LESS, a, b))
    __ge__, __le__ = _define_operators(lambda a, b: 1 - _apply(Opcode.LESS, a, b))
    __truediv__, __rtruediv__ = _define_operators(lambda a, b: float(a) / float(b))
    __pow__, __rpow__ = _define_operators(lambda a, b: _pin(a) ** _pin(b))
    __and__, __rand__ = _define_operators(lambda a, b: int(a) & int(b))

    def __neg__(self) -> Any:
        return _apply(Opcode.SUBTRACT, 0, self)

    def __abs__(self) -> int:
        return maximum(cast(int, self), -self)

    def __divmod__(self, other: int) -> tuple[int, int]:
        return self // other, self % other

    def __bool__(self) -> bool:
        return self.trace.add_guard(self) if _is_traced(self) else bool(self.example)

    def __eq__(self, other: Any) -> bool:
        if self is other or not _is_integer(other) or not _is_traced(self):
            return self is other
        if isinstance(other, SymbolicInt):
            if other.trace is not self.trace:
                return False
        elif other == 0:
            return not self
        if get_example(other) != self.example:
            return False
        difference = self - other
        return is_static(difference) and difference == 0

    def __hash__(self) -> int:
        return hash(self.example)

    def __index__(self) -> int:
        if _is_traced(self) and not is_static(self - self.example):
            _logger.debug("A size is pinned to %d.", self.example, stack_info=True)
            self.trace.add_equality(cast(int, self), self.example)
        return self.example

    def __repr__(self) -> str:
        """Pin the size: a kernel's repr is its cache key."""
        return str(int(self))

    def __format__(self, specification: str) -> str:
        return format(int(self), specification)


def get_active_trace() -> Trace:
    """Return the trace of the compilation that this thread is running."""
    trace = _active_trace.get()
    assert trace is not None, "No compilation is being traced."
    return trace


def is_static(*values: int) -> bool:
    """Return whether all `values` are plain ints, the same for every shape."""
    return not any(isinstance(value, SymbolicInt) for value in values)


def record_guard(condition: int) -> None:
    """Limit the program to the sizes for which `condition` is as true or false as it is now."""
    bool(condition)


def is_always(condition: int) -> bool:
    """Return whether `condition` holds for all sizes. False records no guard."""
    return is_static(condition) and bool(condition)


def get_example(value: int) -> int:
    """Return `value` for the shapes being traced, without a guard."""
    return value.example if isinstance(value, SymbolicInt) else int(value)


def estimate(value: int) -> int:
    """Return the value of `value` that heuristics should tune for, without a guard."""
    return value.estimate if isinstance(value, SymbolicInt) else int(value)


def get_upper_bound(value: int) -> int:
    """Return the largest sample of `value`, and guard that it is never exceeded."""
    if not _is_traced(value):
        return int(value)
    trace = get_active_trace()
    bound = max(get_example(value), int(np.max(trace.samples[trace.get_register(value)])))
    record_guard(value <= bound)
    return bound


def minimum(first: int, *others: int) -> int:
    """Return the least of the arguments, without a guard."""
    for other in others:
        first = _apply(Opcode.MINIMUM, first, other)
    return first


def maximum(*values: int) -> int:
    """Return the greatest of the arguments, without a guard."""
    return -minimum(*(-value for value in values))


def gcd(*values: int) -> int:
    """Return the greatest common divisor of the arguments, without a guard."""
    result = 0
    for value in values:
        result = _apply(Opcode.GCD, result, value)
    return result


def select(condition: int, if_true: int, if_false: int) -> int:
    """Return `if_true` where `condition`, a comparison, holds, else `if_false`. No guard."""
    return if_false + condition * (if_true - if_false)


def compare_equal(a: int, b: int) -> int:
    """Return 1 for the sizes at which `a` equals `b`, and 0 for the others, without a guard."""
    return (a <= b) * (b <= a)


def require_equal(a: int, b: int, message: str = "Sizes differ") -> int:
    """Guard that `a` equals `b` and return one of them, or raise `ShapeMismatchError`."""
    if get_example(a) != get_example(b):
        record_guard(a - b)  # The trace then describes all sizes that fail here.
        raise ShapeMismatchError(f"{message}: {get_example(a)} and {get_example(b)}.")
    if a != b:
        get_active_trace().add_equality(a, b)
    return b if is_static(b) else a


def _is_traced(value: object) -> bool:
    return isinstance(value, SymbolicInt) and value.trace is _active_trace.get()


def _is_integer(value: object) -> bool:
    return isinstance(value, int | SymbolicInt | np.integer | np.bool_)


def _pin(value: Any) -> Any:
    return int(value) if isinstance(value, SymbolicInt) else value
