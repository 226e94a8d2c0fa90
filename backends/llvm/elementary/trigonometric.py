"""The circular functions and their inverses.

sin, cos and tan write |x| as n pi/2 + r, with n whole and |r| <= pi/4.
"""

from __future__ import annotations

import math

from fnad.backends.llvm.builder import IRValue
from fnad.backends.llvm.elementary.arithmetic import (
    FORMATS,
    from_bits,
    magnitude,
    multiply_add,
    odd_series,
    polynomial,
    to_bits,
    with_sign,
)
from fnad.backends.llvm.elementary.coefficients import (
    ASIN,
    ATAN,
    COS,
    HALF_PI,
    SHORT_HALF_PI,
    SIN,
)
from fnad.backends.llvm.elementary.library import lane_by_lane
from fnad.backends.llvm.runtime.engine import host

# How far a few parts of pi/2 give r accurately, with a fused multiply-add and without.
REACH = {"float": 2.0**20, "double": 2.0**40}
SHORT_REACH = {"float": 2.0**12, "double": 2.0**20}
# Below this n is 0. A single lane then returns early, which halves its latency.
FIRST_OCTANT = 0.785


def sin(x: IRValue) -> IRValue:
    size = magnitude(x)
    if x.lanes == 1:
        with x.function.when(size < FIRST_OCTANT):
            x.function.leave(with_sign(_sin_near_zero(size), x))
    n, r = _reduce(size)
    result = _is_odd(n).select(_cos_near_zero(r), _sin_near_zero(r))
    return _mend_huge("sin", x, _flip(result, _bit_as_sign(n, 1) ^ to_bits(x)))


def cos(x: IRValue) -> IRValue:
    size = magnitude(x)
    if x.lanes == 1:
        with x.function.when(size < FIRST_OCTANT):
            x.function.leave(_cos_near_zero(x))
    n, r = _reduce(size)
    result = _is_odd(n).select(_sin_near_zero(r), _cos_near_zero(r))
    return _mend_huge("cos", x, _flip(result, _bit_as_sign(n + 1, 1)))


def tan(x: IRValue) -> IRValue:
    n, r = _reduce(magnitude(x))
    odd, sine, cosine = _is_odd(n), _sin_near_zero(r), _cos_near_zero(r)
    result = odd.select(cosine, sine) / odd.select(sine, cosine)
    return _mend_huge("tan", x, _flip(result, _bit_as_sign(n, 0) ^ to_bits(x)))


def arctan(x: IRValue) -> IRValue:
    size = magnitude(x)
    steep, diagonal = size > 1, (size > 0.5) & (size < 2)
    low, high = steep.select(1, size), steep.select(size, 1)
    slope = diagonal.select(low - high, low) / diagonal.select(low + high, high)
    return with_sign(_first_quadrant(slope, diagonal, steep), x)


def arctan2(y: IRValue, x: IRValue) -> IRValue:
    rise, run = magnitude(y), magnitude(x)
    steep = rise > run
    low, high = steep.select(run, rise), steep.select(rise, run)
    diagonal = (low + low > high) | (low.equals(math.inf) & high.equals(math.inf))
    scale = (high > 1).select(x.like(0.5), 1)  # lest the sum overflow
    a, b = low * scale, high * scale
    slope = diagonal.select(a - b, low) / diagonal.select(a + b, high)
    angle = _first_quadrant(low.equals(high).select(0, slope), diagonal, steep)
    return with_sign((to_bits(x) < 0).select(math.pi - angle, angle), y)


def arcsin(x: IRValue) -> IRValue:
    outer, angle = _arcsin_of_either(x)
    return with_sign(outer.select(multiply_add(angle, -2, math.pi / 2), angle), x)


def arccos(x: IRValue) -> IRValue:
    outer, angle = _arcsin_of_either(x)
    twice = angle + angle
    return outer.select((x < 0).select(math.pi - twice, twice), math.pi / 2 - with_sign(angle, x))


def _reduce(size: IRValue) -> tuple[IRValue, IRValue]:
    """An integer whose lowest bits are those of n, and r."""
    rounder = FORMATS[size.element].rounder
    shifted = multiply_add(size, 2 / math.pi, rounder)
    n, r = shifted - rounder, size
    for part in (HALF_PI if host().has_fma else SHORT_HALF_PI)[size.element]:
        r = multiply_add(n, -part, r)
    return to_bits(shifted), r


def _mend_huge(name: str, x: IRValue, result: IRValue) -> IRValue:
    """Take from the C library the lanes that are too large for `_reduce`."""
    size = magnitude(x)
    huge = (size > (REACH if host().has_fma else SHORT_REACH)[x.element]) & (size < math.inf)
    with x.function.when(huge.any(), rarely=True):
        x.function.leave(huge.select(lane_by_lane(name, x, rarely=True), result))
    return result


def _sin_near_zero(r: IRValue) -> IRValue:
    return odd_series(r, r * r, SIN[r.element])


def _cos_near_zero(r: IRValue) -> IRValue:
    square = r * r
    return multiply_add(square, polynomial(square, COS[r.element]), 1)


def _is_odd(n: IRValue) -> IRValue:
    return (n & 1).differs(0)


def _bit_as_sign(n: IRValue, bit: int) -> IRValue:
    return n << int(n.element[1:]) - 1 - bit


def _flip(x: IRValue, sign: IRValue) -> IRValue:
    """Negate the lanes in which the integer `sign` has its top bit set."""
    return from_bits(to_bits(x) ^ (sign & -(1 << FORMATS[x.element].bits - 1)))


def _first_quadrant(slope: IRValue, diagonal: IRValue, steep: IRValue) -> IRValue:
    """The angle of a slope against the diagonal or else the nearer axis, mirrored if `steep`."""
    angle = odd_series(slope, slope * slope, ATAN[slope.element])
    angle = diagonal.select(angle + math.pi / 4, angle)
    return steep.select(math.pi / 2 - angle, angle)


def _arcsin_of_either(x: IRValue) -> tuple[IRValue, IRValue]:
    """Whether |x| > 1/2; and arccos(|x|) / 2 if so, or else arcsin(|x|)."""
    size = magnitude(x)
    outer = size > 0.5
    square = outer.select(multiply_add(size, -0.5, 0.5), size * size)
    return outer, odd_series(outer.select(square.intrinsic("sqrt"), size), square, ASIN[x.element])
