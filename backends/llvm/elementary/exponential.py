"""The exponential, and the functions that are built on it.

All write x as n log(2) + r, with n whole and |r| <= log(2) / 2, so that exp(x) = 2^n exp(r).
"""

from __future__ import annotations

import math
from collections.abc import Callable

from fnad.backends.llvm.builder import IRValue
from fnad.backends.llvm.elementary.arithmetic import (
    FORMATS,
    at_least,
    at_most,
    exact_product,
    exact_sum,
    from_bits,
    magnitude,
    multiply_add,
    polynomial,
    times_power_of_two,
    to_bits,
    with_sign,
)
from fnad.backends.llvm.elementary.coefficients import ERF, ERFC, EXP, EXP2, LN2

LOG_2 = math.log(2)
# Below minus this, exp(x) is lost beside 1 in either precision.
NEGLIGIBLE = 40.0
# Up to here, exp(2x) and its inverse are normal numbers.
_TANH_RANGE = {"float": 42, "double": 350}


def exp(x: IRValue) -> IRValue:
    return _over_whole_range(_scaled_exp, x, LOG_2)


def exp2(x: IRValue) -> IRValue:
    def compute(x: IRValue) -> IRValue:
        rounder = FORMATS[x.element].rounder
        n = (x + rounder) - rounder
        r = x - n
        return times_power_of_two(multiply_add(r, polynomial(r, EXP2[x.element]), 1), n)

    return _over_whole_range(compute, x, 1)


def long_exp(x: IRValue, tail: IRValue) -> IRValue:
    """exp(x + tail) for a tiny tail, with under half an ulp of error before the last rounding."""
    tail = (magnitude(x) < 2 * FORMATS[x.element].bias).select(tail, 0)

    def compute(x: IRValue) -> IRValue:
        high, low = LN2[x.element]
        n, _ = _count_doublings(x)
        r, r_tail = exact_sum(multiply_add(n, -high, x), multiply_add(n, -low, tail))
        head, rest = exact_sum(r.like(1), r)
        rest = multiply_add(r_tail, head, rest)
        return times_power_of_two(
            head + multiply_add(r * r, polynomial(r, EXP[x.element]), rest), n
        )

    return _over_whole_range(compute, x, LOG_2)


def expm1(x: IRValue) -> IRValue:
    result = _scaled_expm1(at_least(_short_of_overflow(x), -NEGLIGIBLE), -2) * 4
    return _itself_if_tiny(x, result)


def expit(x: IRValue) -> IRValue:
    return 1 / (1 + _scaled_exp(_short_of_overflow(at_least(-x, -NEGLIGIBLE))))


def sinh(x: IRValue) -> IRValue:
    # With e = expm1(|x|) this is (e + e / (e + 1)) / 2, but e would overflow too soon.
    quarter = _scaled_expm1(_short_of_overflow(magnitude(x)), -2)
    result = multiply_add(quarter / (quarter + 0.25), 0.5, quarter + quarter)
    return _itself_if_tiny(x, with_sign(result, x))


def cosh(x: IRValue) -> IRValue:
    half = _scaled_exp(_short_of_overflow(magnitude(x)), -1)
    return half + 0.25 / half


def tanh(x: IRValue) -> IRValue:
    less_one, plus_one = _beside_exp_of_twice(x)
    return with_sign(less_one / plus_one, x)


def sech_squared(x: IRValue) -> IRValue:
    """The slope of tanh. It begins with the same instructions, which LLVM shares between them."""
    # The branch comes first, where few values are held in registers across it.
    two = x.function.variable(x.like(2))
    is_beyond = magnitude(x) > _TANH_RANGE[x.element]
    with x.function.when(is_beyond.any(), rarely=True):
        excess = at_least(magnitude(x) - _TANH_RANGE[x.element], 0)
        two.set(2 * exp(-2 * excess))
    shortfall = two.get() / _beside_exp_of_twice(x)[1]  # 1 - |tanh|, without the cancellation
    return shortfall * (2 - shortfall)


def _beside_exp_of_twice(x: IRValue) -> tuple[IRValue, IRValue]:
    """exp(2|x|) - 1 and exp(2|x|) + 1, for x within `_TANH_RANGE`."""
    size = at_most(magnitude(x), _TANH_RANGE[x.element])
    scale, near_zero = _split_exp(size + size, 0)
    return multiply_add(scale, near_zero, scale - 1), multiply_add(scale, near_zero, scale + 1)


def erf(x: IRValue) -> IRValue:
    size = at_most(magnitude(x), 4 if x.element == "float" else 6)  # where it rounds to 1
    minus_log_erfc = multiply_add(size, polynomial(size, ERF[x.element]), size)
    return with_sign(_scaled_expm1(-minus_log_erfc), x)


def erfc(x: IRValue) -> IRValue:
    size = at_most(magnitude(x), 10.5 if x.element == "float" else 28)  # where it rounds to 0
    gaussian = long_exp(*exact_product(size, -size))
    u = size / (size + 3)
    excess = u * polynomial(u - 0.5, ERFC[x.element])
    result = multiply_add(gaussian, excess, gaussian) / multiply_add(size, 2, 1)
    return (x < 0).select(2 - result, result)


def _over_whole_range(
    compute: Callable[[IRValue], IRValue], x: IRValue, doubling: float
) -> IRValue:
    """Extend an exponential, which doubles when x grows by `doubling`, to every argument."""
    form = FORMATS[x.element]
    vanishes = x < -(form.bias + form.fraction_bits + 0.01) * doubling
    ceiling = (form.bias + 2) * doubling
    if x.lanes == 1:  # a branch, unlike a selection, adds no latency
        result = x.function.variable(vanishes.select(x.like(0), math.inf))
        with x.function.when(~(vanishes | (x > ceiling))):
            result.set(compute(x))
        return result.get()
    # To reach zero by underflow would stall the processor, so those lanes compute exp(0).
    return vanishes.select(0, compute(vanishes.select(0, at_most(x, ceiling))))


def _short_of_overflow(x: IRValue) -> IRValue:
    """Cap x where exp(x) / 2 overflows and exp(x) / 4 does not."""
    return at_most(x, (FORMATS[x.element].bias + 2.25) * LOG_2)


def _itself_if_tiny(x: IRValue, result: IRValue) -> IRValue:
    """Keep the sign of a zero and the last bits of a subnormal."""
    return (magnitude(x) < 2.0**-60).select(x, result)


def _count_doublings(x: IRValue, shift: int = 0) -> tuple[IRValue, IRValue]:
    """n, and a number whose lowest bits are the exponent field of 2^(n + shift)."""
    form = FORMATS[x.element]
    rounder = form.rounder + form.bias + shift
    field = multiply_add(x, 1 / LOG_2, rounder)
    return field - rounder, field


def _remainder(x: IRValue, n: IRValue) -> IRValue:
    high, low = LN2[x.element]
    return multiply_add(n, -low, multiply_add(n, -high, x))


def _scaled_exp(x: IRValue, shift: int = 0) -> IRValue:
    """2^shift exp(x), for x not far beyond overflow or underflow."""
    n, _ = _count_doublings(x)
    r = _remainder(x, n)
    near_one = multiply_add(r, multiply_add(r, polynomial(r, EXP[x.element]), 1), 1)
    return times_power_of_two(near_one, n + shift if shift else n)


def _split_exp(x: IRValue, shift: int) -> tuple[IRValue, IRValue]:
    """2^(n + shift), which must be a normal number, and expm1(r)."""
    n, field = _count_doublings(x, shift)
    r = _remainder(x, n)
    scale = from_bits(to_bits(field) << FORMATS[x.element].fraction_bits)
    return scale, multiply_add(r * r, polynomial(r, EXP[x.element]), r)


def _scaled_expm1(x: IRValue, shift: int = 0) -> IRValue:
    """2^shift expm1(x), where 2^(n + shift) is a normal number."""
    scale, near_zero = _split_exp(x, shift)
    return multiply_add(scale, near_zero, scale - 2.0**shift)
