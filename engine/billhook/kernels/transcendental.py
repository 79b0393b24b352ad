"""Transcendental functions on float32 vectors, with a relative error of about 2e-7.

The coefficients of exp, erf and tanh are minimax fits of the relative error.
"""

import math
from collections.abc import Sequence

from llvmlite import ir

from billhook.kernels.values import F32, I32, Value, make_vector_type

_EXP = (1.0, 0.99999953, 0.49999141, 0.16668115, 0.04189877, 0.00826153)
_EXP_PADE = (12.0301748, 6.01504962)
_ERF_NUMERATOR = (
    1.12837914,
    0.193546731,
    0.0531017894,
    3.88335131e-3,
    2.84555651e-4,
    1.98664549e-6,
)
_ERF_DENOMINATOR = (1.0, 0.504858882, 0.115350525, 0.0152072944, 1.18555215e-3, 3.74181909e-5)
_TANH_NUMERATOR = (0.999999979, 0.133810377, 3.49560176e-3, 2.06092779e-5, 1.33548801e-8)
_TANH_DENOMINATOR = (1.0, 0.467143534, 0.025877036, 3.28565586e-4, 7.7766588e-7)
_SIN = tuple((-1) ** n * math.pi ** (2 * n + 1) / math.factorial(2 * n + 1) for n in range(7))

# Cody-Waite reduction: multiples of the high part of log(2) are exact.
_LOG2_HIGH = 0.693359375
_LOG2_LOW = math.log(2) - _LOG2_HIGH
_MANTISSA_BITS = 23
_MIN_NORMAL = 2.0**-126

# floor(2^196 / pi), in 28-bit digits. The product of a digit and a float32 is exact in float64.
_INVERSE_PI = 0x517CC1B727220A94FE13ABE8FA9A6EE06DB14ACC9E21C820F
_INVERSE_PI_DIGITS = tuple(
    math.ldexp(_INVERSE_PI >> shift & (1 << 28) - 1, shift - 196) for shift in range(168, -1, -28)
)


def evaluate_polynomial(x: Value, coefficients: Sequence[float]) -> Value:
    """Evaluate by Horner's method. `coefficients` starts with the constant term."""
    total = x.make_constant(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = total * x + coefficient
    return total


def exp(x: Value) -> Value:
    """Return e^x, or zero below -87, where the result would be denormal."""
    x = x.maximum(-87.5).minimum(89.0)
    n, half_power = _compute_power_of_two(x)
    remainder = x - n * _LOG2_HIGH - n * _LOG2_LOW
    return evaluate_polynomial(remainder, [2 * coefficient for coefficient in _EXP]) * half_power


def exp_nonpositive(x: Value) -> Value:
    """Return e^x for a softmax, where `x <= 0`. It bounds the absolute error, and is faster."""
    x = x.maximum(-87.5)
    n, half_power = _compute_power_of_two(x)
    coefficients = [2 * coefficient * math.log(2) ** i for i, coefficient in enumerate(_EXP)]
    return evaluate_polynomial(x * math.log2(math.e) - n, coefficients) * half_power


def _compute_power_of_two(x: Value) -> tuple[Value, Value]:
    """Return the integer n nearest to `x / log(2)`, and 2^(n-1)."""
    # Adding this rounds to an integer n, and leaves the exponent field of 2^(n-1) in the low bits.
    rounding_offset = 1.5 * (1 << _MANTISSA_BITS) + 126
    shifted = x * math.log2(math.e) + rounding_offset
    exponent_bits = shifted.reinterpret(make_vector_type(I32, x.lane_count)) << _MANTISSA_BITS
    return shifted - rounding_offset, exponent_bits.reinterpret(x.type)


def log(x: Value) -> Value:
    """Return the natural logarithm, from the series of atanh on the mantissa."""
    is_denormal = x < _MIN_NORMAL
    bits = is_denormal.select(x * 2.0**24, x).reinterpret(make_vector_type(I32, x.lane_count))
    sqrt_half_bits = 0x3F3504F3
    exponent = (bits - sqrt_half_bits) >> _MANTISSA_BITS
    mantissa = (bits - (exponent << _MANTISSA_BITS)).reinterpret(x.type)
    ratio = (mantissa - 1) / (mantissa + 1)
    power = exponent.convert(F32) - is_denormal.select(x.make_constant(24), 0)
    series = evaluate_polynomial(ratio * ratio, [2 / odd for odd in (1, 3, 5, 7, 9)])
    result = ratio * series + power * _LOG2_LOW + power * _LOG2_HIGH
    result = (x > 0).select(result, x.equals(0).select(x.make_constant(-math.inf), math.nan))
    return x.equals(math.inf).select(x, result)


def log1p(x: Value) -> Value:
    """Return `log(1 + x)`. The second term compensates for the rounding error of `1 + x`."""
    total = x + 1
    return log(total) + (x - (total - 1)) / total


def erf(x: Value) -> Value:
    """Return the error function."""
    return _evaluate_saturating_rational(x, 4.0, _ERF_NUMERATOR, _ERF_DENOMINATOR)


def tanh(x: Value) -> Value:
    """Return the hyperbolic tangent."""
    return _evaluate_saturating_rational(x, 9.0, _TANH_NUMERATOR, _TANH_DENOMINATOR)


def sigmoid(x: Value) -> Value:
    """Return the logistic function, with a relative error of about 5e-7.

    With `e^-x = 2^n * p / q`, a Padé approximant, it is `q / (q + 2^n * p)`: one division in all.
    """
    # At these bounds, 2^n overflows to infinity and underflows to zero.
    x = x.maximum(-88.7).minimum(88.0)
    rounding_offset = 1.5 * (1 << _MANTISSA_BITS) + 127
    shifted = x * -math.log2(math.e) + rounding_offset
    n = shifted - rounding_offset
    remainder = x + n * _LOG2_HIGH + n * _LOG2_LOW
    exponent_bits = shifted.reinterpret(make_vector_type(I32, x.lane_count)) << _MANTISSA_BITS
    even = remainder * remainder + _EXP_PADE[0]
    p, q = (remainder * coefficient + even for coefficient in (-_EXP_PADE[1], _EXP_PADE[1]))
    return q / (exponent_bits.reinterpret(x.type) * p + q)


def sin(x: Value) -> Value:
    """Return the sine, for arguments of any magnitude."""
    return _evaluate_shifted_sine(x, 0.0)


def cos(x: Value) -> Value:
    """Return the cosine, for arguments of any magnitude."""
    return _evaluate_shifted_sine(x, 0.5)


def _evaluate_shifted_sine(x: Value, phase: float) -> Value:
    """Return `sin(x + phase * pi)`, reducing `x / pi` modulo 2 in float64 (Payne-Hanek)."""
    builder, double_type = x.builder, make_vector_type(ir.DoubleType(), x.lane_count)
    wide = Value(builder, builder.fpext(x.raw, double_type))

    def apply(instruction: str, a: Value, b: Value | float) -> Value:
        return Value(builder, getattr(builder, instruction)(a.raw, a.make_constant(b).raw))

    def subtract_nearest_integer(value: Value) -> Value:
        return apply("fsub", value, value.call("roundeven"))

    turns = wide.make_constant(phase / 2)
    for digit in _INVERSE_PI_DIGITS:
        fraction = subtract_nearest_integer(apply("fmul", wide, digit / 2))
        turns = apply("fadd", turns, fraction)
    half_turns = apply("fmul", subtract_nearest_integer(turns), 2.0)
    reduced, nearest = (
        Value(builder, builder.fptrunc(value.raw, x.type))
        for value in (subtract_nearest_integer(half_turns), half_turns.call("roundeven"))
    )
    sine = reduced * evaluate_polynomial(reduced * reduced, _SIN)
    return nearest.equals(0).select(sine, -sine).maximum(-1).minimum(1)


def _evaluate_saturating_rational(
    x: Value, limit: float, numerator: Sequence[float], denominator: Sequence[float]
) -> Value:
    """Evaluate an odd rational function that is exactly ±1 for `|x| >= limit`."""
    square = (x * x).minimum(limit**2)
    ratio = x * evaluate_polynomial(square, numerator) / evaluate_polynomial(square, denominator)
    return ratio.maximum(-1).minimum(1)
