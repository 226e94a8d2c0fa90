"""Powers and roots."""

from __future__ import annotations

import math

from fnad.backends.llvm.builder import IRValue
from fnad.backends.llvm.elementary.arithmetic import (
    FORMATS,
    exact_product,
    in_double,
    magnitude,
    multiply_add,
    with_sign,
)
from fnad.backends.llvm.elementary.exponential import exp2, long_exp
from fnad.backends.llvm.elementary.logarithm import log2, long_log


def power(x: IRValue, y: IRValue) -> IRValue:
    size = magnitude(x)
    # The exponential magnifies the error of y log(x), which therefore needs more bits than x has.
    if x.element == "float":
        result = in_double(lambda base, exponent: exp2(exponent * log2(base)), size, y)
    else:
        logarithm, logarithm_tail = long_log(size)
        product, tail = exact_product(y, logarithm)
        result = long_exp(product, multiply_add(y, logarithm_tail, tail))
    result = (y.equals(0) | size.equals(1)).select(1, result)
    whole = _is_whole(y)
    result = (whole & ~_is_whole(y * 0.5)).select(with_sign(result, x), result)
    return ((x < 0) & (x > -math.inf) & ~whole).select(math.nan, result)


def cbrt(x: IRValue) -> IRValue:
    size = magnitude(x)
    guess = exp2(log2(size) * (1 / 3))
    # One step of Newton's method, careful enough to make the root of a cube exact.
    square, tail = exact_product(guess, guess)
    root = multiply_add(size / square - guess - tail / guess, 1 / 3, guess)
    return (x.equals(0) | size.equals(math.inf)).select(x, with_sign(root, x))


def hypot(x: IRValue, y: IRValue) -> IRValue:
    x, y = magnitude(x), magnitude(y)
    # Scale by a power of two where the squares would leave the range.
    bias, total = FORMATS[x.element].bias, x + y
    limit, step = 2.0 ** (bias * 2 // 5), 2.0 ** (bias * 3 // 4)
    large, small = total > limit, total < 1 / limit
    scale = large.select(1 / step, small.select(step, x.like(1)))
    undo = large.select(step, small.select(1 / step, x.like(1)))
    a, b = x * scale, y * scale
    result = multiply_add(a, a, b * b).intrinsic("sqrt") * undo
    return (x.equals(math.inf) | y.equals(math.inf)).select(math.inf, result)


def _is_whole(x: IRValue) -> IRValue:
    return x.intrinsic("trunc").equals(x)
