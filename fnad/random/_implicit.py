"""Implicit reparameterisation (Figurnov, Mohamed and Mnih, 2018).

A sampler that makes a discrete choice, as rejection does, cannot be differentiated through. But
whatever drew a sample x, it should keep its quantile F(x; θ) when the parameter θ moves, and so
dx/dθ = -(∂F/∂θ) / (∂F/∂x).
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence

import numpy as np

from fnad.core.types import Value
from fnad.numpy.handles.convert import ArrayLike
from fnad.primitives.arithmetic import hypot, maximum, minimum, sqrt
from fnad.primitives.elementary import exp, expm1, log, log1p
from fnad.primitives.logic import where
from fnad.primitives.shapes import full_like, reshaped, stop_gradient
from fnad.primitives.special.gamma import digamma
from fnad.primitives.special.normal import erfcx
from fnad.primitives.special.scipy_ufuncs import polynomial
from fnad.primitives.sums import reduce_sum
from fnad.random._boundary import as_result, call
from fnad.transforms.boundary import incoming
from fnad.transforms.custom.decorators import custom_jvp

_Rule = Callable[[Value, Value], Value]

# From this shape on, the expansion in 1 / a is more accurate than the integral, which cancels.
_LARGE_SHAPE = 1e5
# The integral ends where its exponential factor has fallen below exp(-_DEPTH).
_DEPTH = 36
_NODES = 32
_SERIES_TERMS = 4


def _drift(log_slope: _Rule) -> _Rule:
    """From `log_slope(θ, log x)`, which is d(log x)/dθ, a function `drift(θ, log x)`.

    It gives zeros that have the derivatives of log x, to every order. Add it to log x, or multiply
    x by its exponential. The logarithm keeps the slope accurate where x underflows.
    """

    def zeros(parameter: ArrayLike, log_sample: ArrayLike) -> ArrayLike:
        return as_result(full_like(log_sample, 0))

    def rule(primals: Sequence[ArrayLike], tangents: Sequence[ArrayLike]) -> tuple[ArrayLike, ...]:
        zero = drift(*primals)
        with np.errstate(all="ignore"):
            slope = log_slope(incoming(primals[0]), incoming(primals[1] + zero))
        return zero, as_result(slope) * tangents[0]

    drift = custom_jvp(zeros)
    drift.defjvp(rule)
    return lambda parameter, log_sample: call(drift, parameter, stop_gradient(log_sample))


@functools.cache
def _gauss_legendre() -> tuple[Value, Value]:
    """The nodes and weights for an integral from 0 to 1."""
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    return (nodes + 1) / 2, weights / 2


def _gamma_tail(a: Value, x: Value, log_x: Value, end: Value) -> Value:
    """The integral of (log x + s - ψ(a)) exp(a s - x (exp(s) - 1)) over s from 0 to `end`."""
    nodes, weights = (reshaped(row, (_NODES, *[1] * x.ndim)) for row in _gauss_legendre())
    s = nodes * end
    integrand = (log_x - digamma(a) + s) * exp(a * s - x * expm1(s))
    return end * reduce_sum(weights * integrand, axes=(0,))


def _gamma_slope_by_integral(a: Value, log_x: Value) -> Value:
    """Differentiating under the integral sign gives `_gamma_tail`, out to either infinity.

    It is taken away from the mode, so that its integrand only falls.
    """
    x = exp(log_x)
    below = x < maximum(a, 1)
    # The lower tail of a small shape is long. So shorten it by raising the shape, with
    # P(a, x) = P(a + 1, x) + x**a exp(-x) / Γ(a + 1).
    raised = where(below, a + _SERIES_TERMS, a)
    # The ends come from bounding exp(s) by a quadratic above 0, and by a rational function below.
    gap = abs(raised - x)
    reach = 2 * _DEPTH / (gap + hypot(gap, sqrt(2 * _DEPTH * x)))
    lower_end = (
        -2 * _DEPTH / (gap - _DEPTH / 2 + hypot(gap - _DEPTH / 2, sqrt(2 * _DEPTH * raised)))
    )
    end = stop_gradient(where(below, lower_end, log1p(reach + reach * reach / 2)))
    slope = tail = _gamma_tail(raised, x, log_x, end)
    excess = log_x - digamma(raised)
    for k in reversed(range(_SERIES_TERMS)):
        slope, excess = (x * slope - excess) / (a + k), excess + 1 / (a + k)
    return where(below, slope, tail)


def _gamma_slope_by_expansion(a: Value, log_x: Value) -> Value:
    """With s = log(x / a), this is s / (exp(s) - 1) (1 + 1 / 6a) / a, to a relative 1 / a²."""
    s = log_x - log(a)
    return polynomial(s, (1, -1 / 2, 1 / 12, 0, -1 / 720)) * (1 + 1 / (6 * a)) / a


def _gamma_slope(a: Value, log_x: Value) -> Value:
    large = a >= _LARGE_SHAPE
    by_integral = _gamma_slope_by_integral(where(large, 1, a), where(large, 0, log_x))
    slope = where(large, _gamma_slope_by_expansion(a, log_x), by_integral)
    return minimum(slope, np.finfo(float).max)  # An x that underflowed must get 0, not 0 * inf.


def _wald_slope(mean: Value, log_x: Value) -> Value:
    root = exp(log_x / 2)
    ratio = root / mean
    return math.sqrt(2 * math.pi) * ratio * erfcx((ratio + 1 / root) / math.sqrt(2)) / mean


gamma_drift = _drift(_gamma_slope)
wald_drift = _drift(_wald_slope)
