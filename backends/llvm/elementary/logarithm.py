"""Logarithms, and the functions that are built on them.

All write x as 2^k (1 + f), with k whole and -1/4 <= f < 1/2, so that log(x) = k log(2) + log1p(f).
"""

from __future__ import annotations

import math
from collections.abc import Sequence

from fnad.backends.llvm.builder import IRValue
from fnad.backends.llvm.elementary.arithmetic import (
    FORMATS,
    at_least,
    avx512,
    exact_product,
    exact_sum,
    fills_avx512_registers,
    from_bits,
    magnitude,
    multiply_add,
    polynomial,
    to_bits,
    with_sign,
)
from fnad.backends.llvm.elementary.coefficients import (
    ATANH,
    LN2,
    LOG,
    LOG10_2,
    LONG_ATANH,
    TWO_THIRDS,
    WIDE_ATANH,
)
from fnad.backends.llvm.elementary.exponential import LOG_2, exp, exp2

# Beyond this, 1 is lost beside x^2 in either precision.
LARGE = 2.0**30


def log(x: IRValue) -> IRValue:
    k, f = _decompose(x)
    return multiply_add(k, LOG_2, _log1p_near_zero(f))


def log2(x: IRValue) -> IRValue:
    k, f = _decompose(x)
    return multiply_add(_log1p_near_zero(f), 1 / LOG_2, k)


def log10(x: IRValue) -> IRValue:
    k, f = _decompose(x)
    high, low = LOG10_2[x.element]
    return multiply_add(k, high, multiply_add(_log1p_near_zero(f), math.log10(math.e), k * low))


def log1p(x: IRValue) -> IRValue:
    whole = 1 + x
    lost = x - (whole - 1)
    # The rounding of 1 + x cost lost / whole. Negating the exponent field, fraction and all, gives
    # a reciprocal that is good enough, and exact at 1.
    reciprocal = from_bits(2 * FORMATS[x.element].one - to_bits(whole))
    return with_sign(log(whole) + (whole < LARGE).select(lost * reciprocal, 0), x)


def long_log(x: IRValue) -> tuple[IRValue, IRValue]:
    """The logarithm of a double as a sum of two, good to about 63 bits."""
    k, f = _decompose(x)
    # log1p(f) = 2 atanh(s) = 2 s + s^3 (2/3 + s^2 P(s^2)), where s = f / (2 + f).
    reciprocal = 1 / (2 + f)
    s = f * reciprocal
    twice = s + s
    product, product_tail = exact_product(s, f)
    s_tail = (f - twice - product - product_tail) * reciprocal
    square, square_tail = exact_product(s, s)
    cube, cube_tail = exact_product(square, s)
    cube_tail = multiply_add(square_tail, s, cube_tail)
    high, low = TWO_THIRDS["double"]
    factor, factor_tail = exact_sum(s.like(high), square * polynomial(square, LONG_ATANH["double"]))
    rest, tail = exact_product(cube, factor)
    tail = multiply_add(cube, factor_tail + low, multiply_add(cube_tail, factor, tail))
    tail = multiply_add(s_tail, polynomial(square, (2, 2, 2)), tail)  # times the slope at s

    high, low = LN2["double"]
    total, first_loss = exact_sum(k * high, twice)
    total, second_loss = exact_sum(total, rest)
    return total, multiply_add(k, low, first_loss + second_loss + tail)


def logaddexp(x: IRValue, y: IRValue) -> IRValue:
    larger, gap = _larger_and_gap(x, y)
    return larger + _log1p_up_to_one(exp(gap))


def logaddexp2(x: IRValue, y: IRValue) -> IRValue:
    larger, gap = _larger_and_gap(x, y)
    return larger + _log1p_up_to_one(exp2(gap)) * (1 / LOG_2)


def arcsinh(x: IRValue) -> IRValue:
    size = magnitude(x)
    square = size * size
    return with_sign(_inverse_growth(size, size + square / (1 + (1 + square).intrinsic("sqrt"))), x)


def arccosh(x: IRValue) -> IRValue:
    excess = (x < 1).select(math.nan, x - 1)
    root = multiply_add(excess, excess, excess + excess).intrinsic("sqrt")
    return _inverse_growth(x, excess + root)


def arctanh(x: IRValue) -> IRValue:
    size = magnitude(x)
    twice = size + size
    # Both are 2 x / (1 - x). The first is more accurate for small x, and shares its division.
    small = size < 0.5
    quotient = small.select(twice * size, twice) / (1 - size)
    return with_sign(0.5 * log1p(small.select(twice + quotient, quotient)), x)


def _inverse_growth(x: IRValue, growth: IRValue) -> IRValue:
    """log1p(growth). For large x that is log(2 x), and `growth` may have overflowed."""
    large = x > LARGE
    result = log1p(large.select(x - 1, growth))
    return large.select(result + LOG_2, result)


def _larger_and_gap(x: IRValue, y: IRValue) -> tuple[IRValue, IRValue]:
    """max(x, y) and -|x - y|, which is zero for equal infinities too."""
    return (x > y).select(x, y), x.equals(y).select(0, -magnitude(x - y))


def _decompose(x: IRValue) -> tuple[IRValue, IRValue]:
    """k and f. Where log(x) is infinite or NaN, so is k + f."""
    if fills_avx512_registers(x):
        # The immediate asks for the interval [3/4, 3/2), and for NaN if x is negative.
        significand = avx512("getmant", [x], 0b1111)
        return avx512("getexp", [x]) - avx512("getexp", [significand]), significand - 1
    form = FORMATS[x.element]
    subnormal = x < 2.0 ** (1 - form.bias)
    bits = to_bits(subnormal.select(x * 2.0**form.fraction_bits, x))
    three_quarters = form.one - (1 << form.fraction_bits - 1)
    field = (bits + (form.one - three_quarters)).binary("lshr", form.fraction_bits)
    significand = from_bits(bits + form.one - (field << form.fraction_bits))
    # Only AVX-512 converts 64-bit integers, so read the field as the low bits of a float.
    base = x.like(2.0**form.fraction_bits)
    offset = 2.0**form.fraction_bits + form.bias
    k = from_bits(field | to_bits(base)) - subnormal.select(
        x.like(offset + form.fraction_bits), offset
    )
    unusual = x.equals(0).select(-math.inf, (x < 0).select(math.nan, x))
    return ((x > 0) & (x < math.inf)).select(k, unusual), significand - 1


def _log1p_near_zero(f: IRValue) -> IRValue:
    if f.element == "float":
        return multiply_add(f * f, polynomial(f, LOG["float"]), f)
    s = f / (2 + f)  # a division saves a dozen terms
    return _twice_atanh(f, s, s * s, ATANH["double"])


def _log1p_up_to_one(f: IRValue) -> IRValue:
    s = f / (2 + f)
    floored = at_least(s, 1 / LARGE)  # subnormal powers of s would stall the processor
    return f.equals(1).select(LOG_2, _twice_atanh(f, s, floored * floored, WIDE_ATANH[f.element]))


def _twice_atanh(f: IRValue, s: IRValue, square: IRValue, coefficients: Sequence[float]) -> IRValue:
    """log1p(f) = 2 atanh(s) for s = f / (2 + f). It leads with f, as 2 s = f - s f is rounded."""
    return multiply_add(s, multiply_add(square, polynomial(square, coefficients), -f), f)
