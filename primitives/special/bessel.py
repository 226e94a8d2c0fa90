"""Bessel and Airy functions. A derivative is `(result, *operands)`."""

from __future__ import annotations

import math
from collections.abc import Callable

from fnad.core.primitive import Primitive
from fnad.core.types import Value
from fnad.primitives.arithmetic import is_complex, maximum, real, sign, square
from fnad.primitives.elementary import exp, log1p
from fnad.primitives.logic import where
from fnad.primitives.special.parameters import slope_in
from fnad.primitives.special.scipy_ufuncs import Origin, lacking, patched, polynomial, special

_SERIES_RADIUS = 0.5
# The derivative of i1, in powers of (x / 2)². With that negated, it is the derivative of j1.
_FIRST_ORDER_SERIES = [(k + 0.5) / math.factorial(k) / math.factorial(k + 1) for k in range(9)]


def _beside_zero(
    closed_form: Value, x: Value, from_series: Callable[[Value], Value], sign_: int
) -> Value:
    """`closed_form`, which divides by `x`, but near zero `from_series` of its power series."""
    series = lambda: from_series(polynomial(0.25 * sign_ * square(x), _FIRST_ORDER_SERIES))
    return patched(closed_form, abs(x) < _SERIES_RADIUS, series)


def _far_out(closed_form: Value, y: Value, order: Value | int, x: Value, growth: int) -> Value:
    """The derivative of a Bessel function that is scaled by exp(-growth * |x|).

    Its closed form cancels for large `x`, where Hankel's expansion (DLMF 10.40) takes over.
    """

    def by_expansion() -> Value:
        step = -0.125 * growth / (x if is_complex(x) else abs(x))
        term: Value | float = 1.0
        total, weighted = term, 0.5 * term
        for k in range(1, 10):
            term = term * (step * ((4 * order * order - (2 * k - 1) ** 2) / k))
            total, weighted = total + term, weighted + (k + 0.5) * term
        return -y * (weighted / total) / x

    size = real(x) if is_complex(x) else abs(x)
    return patched(closed_form, size > 100 + 10 * order * order, by_expansion)


def _i1e_derivative(y: Value, x: Value) -> Value:
    unscaled = _beside_zero(i0e(x) - y / x, x, lambda series: exp(-abs(x)) * series, 1)
    return _far_out(unscaled - sign(x) * y, y, 1, x, 1)


j0: Primitive = special("j0", lambda y, x: -j1(x))
j1: Primitive = special("j1", lambda y, x: _beside_zero(j0(x) - y / x, x, lambda s: s, -1))
y0: Primitive = special("y0", lambda y, x: -y1(x))
y1: Primitive = special("y1", lambda y, x: patched(y0(x) - y / x, x == 0, lambda: -y))
i0: Primitive = special("i0", lambda y, x: i1(x))
i1: Primitive = special("i1", lambda y, x: _beside_zero(i0(x) - y / x, x, lambda s: s, 1))
k0: Primitive = special("k0", lambda y, x: -k1(x))
k1: Primitive = special("k1", lambda y, x: -k0(x) - y / x)
i0e: Primitive = special("i0e", lambda y, x: _far_out(i1e(x) - sign(x) * y, y, 0, x, 1))
i1e: Primitive = special("i1e", _i1e_derivative)
k0e: Primitive = special("k0e", lambda y, x: _far_out(y - k1e(x), y, 0, x, -1))
k1e: Primitive = special("k1e", lambda y, x: _far_out(y - k0e(x) - y / x, y, 1, x, -1))


def _in_order(bessel: Callable[[Value, Value], Value], y: Value, v: Value, x: Value) -> Value:
    """Beyond its argument, such a function grows or falls like (2v / x) ** v. Else it waves."""
    order = real(v)
    slope = slope_in(lambda v: bessel(v, x), order, math.pi + log1p(2 * (1 + abs(order)) / abs(x)))
    return where((x == 0) & (y == 0), 0, slope)


def _of_any_order(name: str, below: float, above: float) -> Primitive:
    """One whose derivative mixes its neighbours in order. That needs no division by `x`."""

    def derivative(y: Value, v: Value, x: Value) -> Value:
        return below * bessel(v - 1, x) + above * bessel(v + 1, x)

    bessel: Primitive = special(name, lambda *args: _in_order(bessel, *args), derivative)
    return bessel


jv = _of_any_order("jv", 0.5, -0.5)
yv = _of_any_order("yv", 0.5, -0.5)
iv = _of_any_order("iv", 0.5, 0.5)
kv = _of_any_order("kv", -0.5, -0.5)
hankel1 = _of_any_order("hankel1", 0.5, -0.5)
hankel2 = _of_any_order("hankel2", 0.5, -0.5)


def _ive_derivative(y: Value, v: Value, x: Value) -> Value:
    if is_complex(x):  # Its scale, exp(-|Re z|), is not analytic.
        raise lacking("ive", "z", "complex derivative")
    return _far_out(0.5 * (ive(v - 1, x) + ive(v + 1, x)) - sign(x) * y, y, v, x, 1)


def _kve_derivative(y: Value, v: Value, x: Value) -> Value:
    return _far_out(y - 0.5 * (kve(v - 1, x) + kve(v + 1, x)), y, v, x, -1)


ive: Primitive = special("ive", lambda *args: _in_order(ive, *args), _ive_derivative)
kve: Primitive = special("kve", lambda *args: _in_order(kve, *args), _kve_derivative)


def _spherical(name: str, below: int, above: int) -> Primitive:
    def derivative(y: Value, n: Value, x: Value) -> Value:
        lower, higher = bessel(maximum(n - 1, 0), x), bessel(n + 1, x)
        return (below * n * lower + above * (n + 1) * higher) / (2 * n + 1)

    bessel: Primitive = special(name, "n", derivative, origin=Origin(f"_{name}", None))
    return bessel


spherical_jn = _spherical("spherical_jn", 1, -1)
spherical_yn = _spherical("spherical_yn", 1, -1)
spherical_in = _spherical("spherical_in", 1, 1)
spherical_kn = _spherical("spherical_kn", -1, -1)

airy_ai: Primitive = special("airy_ai", lambda y, x: airy_aip(x), origin=Origin("airy", 0))
airy_aip: Primitive = special("airy_aip", lambda y, x: x * airy_ai(x), origin=Origin("airy", 1))
airy_bi: Primitive = special("airy_bi", lambda y, x: airy_bip(x), origin=Origin("airy", 2))
airy_bip: Primitive = special("airy_bip", lambda y, x: x * airy_bi(x), origin=Origin("airy", 3))
