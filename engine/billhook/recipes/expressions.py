"""SparseML's `eval(...)` fields: arithmetic on a recipe's variables, without Python's `eval`."""

import ast
import math
import operator
from collections.abc import Callable, Mapping
from typing import Any

from billhook.errors import LimitError, UserError
from billhook.recipes.safe_yaml import MAX_VALUES

MAX_EXPRESSION_LENGTH = 500

_OPERATORS: dict[type[ast.AST], Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
}
_FUNCTIONS: dict[str, Callable[..., float]] = {
    "abs": abs,
    "float": float,
    "int": int,
    "max": max,
    "min": min,
    "round": lambda number, digits=0: round(number, int(digits)),
}


class ExpressionEvaluator:
    """Evaluates a recipe's expressions, with a limit on the expansion of its variables."""

    def __init__(self) -> None:
        self._operation_count = 0

    def resolve(self, value: Any, variables: Mapping[Any, Any]) -> Any:
        """Return `value` with each expression in it evaluated."""
        try:
            return self._resolve(value, variables)
        except RecursionError as error:
            raise UserError("Its variables have a circular definition.") from error

    def _resolve(self, value: Any, variables: Mapping[Any, Any]) -> Any:
        self._count_operation()
        if isinstance(value, list):
            return [self._resolve(item, variables) for item in value]
        if isinstance(value, dict):
            return {key: self._resolve(item, variables) for key, item in value.items()}
        if not (isinstance(value, str) and value.startswith("eval(") and value.endswith(")")):
            return value
        if len(value) > MAX_EXPRESSION_LENGTH:
            raise LimitError(
                f"An expression has {len(value)} characters; the limit is {MAX_EXPRESSION_LENGTH}."
            )
        try:
            return self._evaluate(ast.parse(value[5:-1].strip(), mode="eval").body, variables)
        except UserError:
            raise
        except (SyntaxError, ArithmeticError, TypeError, ValueError) as error:
            raise UserError(f"Cannot evaluate {value}: {error}.") from error

    def _evaluate(self, node: ast.expr, variables: Mapping[Any, Any]) -> Any:
        def apply(function: Callable[..., float], *operands: ast.expr) -> float:
            # Floats only: integers, strings and lists could be made to grow without bound.
            return function(*(float(self._evaluate(item, variables)) for item in operands))

        self._count_operation()
        match node:
            case ast.Constant(value=int() | float() as number):
                return number
            case ast.Name(id=name):
                if name not in variables:
                    raise ValueError(f"the variable {name} is not defined")
                return self._resolve(variables[name], variables)
            case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], left, right)
            case ast.UnaryOp(op, operand) if type(op) in _OPERATORS:
                return apply(_OPERATORS[type(op)], operand)
            case ast.Call(ast.Name(id=name), arguments, []) if name in _FUNCTIONS:
                return apply(_FUNCTIONS[name], *arguments)
        raise ValueError(
            f"only numbers, variables, arithmetic and {', '.join(_FUNCTIONS)} may be used"
        )

    def _count_operation(self) -> None:
        self._operation_count += 1
        if self._operation_count > MAX_VALUES:
            raise LimitError(f"With its variables, the recipe has over {MAX_VALUES:,} values.")
