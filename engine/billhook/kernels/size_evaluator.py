"""The interpreter that computes a program's sizes from its inputs and checks its guards."""

from enum import IntEnum
from typing import NamedTuple

from billhook.kernels.ir_builder import Function, Variable
from billhook.kernels.values import I64, Value


class Opcode(IntEnum):
    """What an instruction computes from its operands `a` and `b`."""

    CONSTANT = 0
    """The number `a`."""
    DIMENSION = 1
    """The size of input `a` along axis `b`."""
    ELEMENT = 2
    """Element `b` of the int64 input `a`."""
    ADD = 3
    SUBTRACT = 4
    MULTIPLY = 5
    FLOOR_DIVIDE = 6
    """A divisor of 0 acts as 1."""
    MINIMUM = 7
    LESS = 8
    GCD = 9

    @property
    def is_arithmetic(self) -> bool:
        """Whether `a` and `b` are register indexes."""
        return self >= Opcode.ADD


class Guard(IntEnum):
    """The result for which an instruction rejects the inputs."""

    REJECT_NONZERO = 0
    REJECT_ZERO = 1
    NONE = 2


class Instruction[T](NamedTuple):
    """Instruction `i` writes register `i`."""

    opcode: T
    a: T
    b: T
    guard: T


class InputTensor[T](NamedTuple):
    """A contiguous input of one run. `data` and `shape` are addresses."""

    data: T
    shape: T


def emit_size_evaluation(
    f: Function, instructions: Value, count: Value, inputs: Value, registers: Value
) -> Value:
    """Run `count` instructions until a guard fails. Return 1 if none did, else 0."""
    index, is_valid = Variable(f.make_integer(0)), Variable(f.make_integer(1))
    with f.while_loop(lambda: (index.value < count) & (is_valid.value > 0)):
        instruction = f.load_record(Instruction, instructions, index.value)
        result = Variable(instruction.a)
        with f.if_else(instruction.opcode >= int(Opcode.ADD)) as (arithmetic, source):
            with arithmetic:
                a, b = (f.load_word(registers, i) for i in (instruction.a, instruction.b))
                _emit_arithmetic(f, instruction.opcode, a, b, result)
            with source, f.if_then(instruction.opcode > int(Opcode.CONSTANT)):
                tensor = f.load_record(InputTensor, inputs, instruction.a)
                is_dimension = instruction.opcode.equals(int(Opcode.DIMENSION))
                array = is_dimension.select(tensor.shape, tensor.data)
                result.value = f.load_word(array, instruction.b)
        f.store_word(result.value, registers, index.value)
        is_zero = result.value.equals(0).convert(I64, signed=False)
        is_valid.value = (~is_zero.equals(instruction.guard)).convert(I64, signed=False)
        index.value += 1
    return is_valid.value


def _emit_arithmetic(f: Function, opcode: Value, a: Value, b: Value, result: Variable) -> None:
    branch_free = {
        Opcode.ADD: a + b,
        Opcode.SUBTRACT: a - b,
        Opcode.MULTIPLY: a * b,
        Opcode.MINIMUM: a.minimum(b),
        Opcode.LESS: (a < b).convert(I64, signed=False),
    }
    for candidate, value in branch_free.items():
        result.value = opcode.equals(int(candidate)).select(value, result.value)
    with f.if_then(opcode.equals(int(Opcode.FLOOR_DIVIDE))):
        dividend, divisor = (b < 0).select(-a, a), b.maximum(-b).maximum(1)
        result.value = (dividend < 0).select(~(~dividend // divisor), dividend // divisor)
    with f.if_then(opcode.equals(int(Opcode.GCD))):
        result.value, remainder = a.maximum(-a), Variable(b.maximum(-b))
        with f.while_loop(lambda: remainder.value > 0):
            result.value, remainder.value = remainder.value, result.value % remainder.value
