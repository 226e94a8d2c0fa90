"""The functions of `scipy.special` that are not ufuncs, on traced arrays."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import special

from fnad.core.errors import InvalidValueError
from fnad.core.primitive import PRIMITIVES
from fnad.core.types import is_inexact
from fnad.numpy.handles.convert import ArrayLike, apply, as_array, concrete
from fnad.numpy.handles.dispatch import Function, implements
from fnad.numpy.handles.known import unsupported
from fnad.numpy.handles.ufuncs import call_ufunc, cast, elementwise, promote
from fnad.primitives import logic, shapes
from fnad.primitives.special.scipy_ufuncs import scipy_ufunc

FUNCTIONS = {"sinc"}  # SciPy's `sinc` is NumPy's, which is implemented already.


def _implements(function: Function) -> Function:
    """Register `function` as what SciPy's of the same name does."""
    FUNCTIONS.add(function.__name__)
    return implements(getattr(special, function.__name__))(function)


def _call(name: str, *inputs: ArrayLike) -> ArrayLike:
    return call_ufunc(scipy_ufunc(name), "__call__", inputs, {})


def _inexact(x: ArrayLike) -> ArrayLike:
    x = as_array(x)
    return x if is_inexact(x.dtype) else cast(x, float)


def _constant(x: ArrayLike) -> ArrayLike:
    return apply(shapes.stop_gradient, x)


def _shift(x: ArrayLike, axis: Any) -> ArrayLike:
    """The greatest real part, or 0 if that is not finite. No result's derivative depends on it."""
    top = np.max(np.real(_constant(x)), axis=axis, keepdims=True, initial=-np.inf)
    return np.where(np.isfinite(top), top, 0)


def _sum_as_pair(terms: ArrayLike, leading: ArrayLike, axis: Any) -> ArrayLike:
    """The sum of the constant `leading` parts of `terms`, and the sum of what is left."""
    return (np.sum(part, axis=axis, keepdims=True) for part in (leading, terms - leading))


def _log_sum_exp(shifted: ArrayLike, axis: Any) -> ArrayLike:
    """log(sum(exp(shifted))). Terms equal to 1 are summed apart, or they would swamp tiny ones."""
    count, rest = _sum_as_pair(np.exp(shifted), cast(shifted == 0, shifted.dtype), axis)
    if shifted.dtype.kind == "c":
        return np.log(count + rest)
    # If all are -inf, as for a state that cannot be reached, keep off the logarithm's pole.
    is_empty = (count == 0) & (rest == 0)
    return np.log1p(rest + (count - ~is_empty)) + np.where(is_empty, -np.inf, np.zeros_like(count))


@_implements
def logsumexp(
    a: ArrayLike,
    axis: Any = None,
    b: ArrayLike = None,
    keepdims: bool = False,
    return_sign: bool = False,
) -> Any:
    a, *weights = (np.atleast_1d(_inexact(x)) for x in promote(*([a] if b is None else [a, b])))
    with np.errstate(all="ignore"):
        if b is None and not return_sign:
            shift = _shift(a, axis)
            results = [_log_sum_exp(a - shift, axis) + shift]
        else:
            a, b = np.broadcast_arrays(a, weights[0] if weights else np.ones((), a.dtype))
            results = _weighted_logsumexp(a, b, axis, return_sign)
    results = [result if keepdims else np.squeeze(result, axis)[()] for result in results]
    return tuple(results) if return_sign else results[0]


def _weighted_logsumexp(a: ArrayLike, b: ArrayLike, axis: Any, return_sign: bool) -> list[Any]:
    shift = _shift(np.where(b == 0, -np.inf, a), axis)
    # A zero weight cancels even an infinite term, but otherwise has a derivative like any other.
    overflows = ~(np.real(a - shift) < math.log(np.finfo(a.dtype).max))
    terms = b * np.exp(np.where((b == 0) & overflows, -np.inf, a - shift))
    leading, rest = _sum_as_pair(terms, np.where(a == shift, _constant(b), 0), axis)
    total = np.where(np.isinf(leading), leading, leading + rest)
    size = np.abs(total) if return_sign else total
    log_size = np.log(size)
    if a.dtype.kind != "c":
        excess = np.sign(leading) * rest
        near_one = (np.abs(leading) == 1) & (np.abs(rest) < 0.5) & (size > 0)
        log_size = np.where(near_one, np.log1p(excess), log_size)
    return [log_size + shift, np.sign(total)] if return_sign else [log_size + shift]


@_implements
def softmax(x: ArrayLike, axis: Any = None) -> ArrayLike:
    x = as_array(x)
    weights = np.exp(x - np.max(_constant(x), axis=axis, keepdims=True))
    return weights / np.sum(weights, axis=axis, keepdims=True)


@_implements
def log_softmax(x: ArrayLike, axis: Any = None) -> ArrayLike:
    x = as_array(x)
    x = cast(x, np.exp(np.zeros((), x.dtype)).dtype)
    with np.errstate(divide="ignore"):
        shifted = x - _shift(x, axis)
        return shifted - _log_sum_exp(shifted, axis)


@_implements
def softplus(x: ArrayLike, **kwargs: Any) -> ArrayLike:
    return np.logaddexp(0, as_array(x), **kwargs)


@_implements
def zeta(x: ArrayLike, q: ArrayLike = None, out: Any = None) -> ArrayLike:
    return _call("_riemann_zeta", x) if q is None else _call("_zeta", x, q)


@_implements
def lambertw(z: ArrayLike, k: ArrayLike = 0, tol: float = 1e-8) -> ArrayLike:
    return _call("_lambertw", z, cast(k, "long"), tol)


@_implements
def polygamma(n: ArrayLike, x: ArrayLike) -> ArrayLike:
    n, x = as_array(n), as_array(x)
    scale = (-1.0) ** (n + 1) * _call("gamma", n + 1.0)
    return np.where(n == 0, _call("psi", x), scale * _call("_zeta", n + 1, x))


@_implements
def multigammaln(a: ArrayLike, d: int) -> ArrayLike:
    count = concrete(d, "The dimension `d` of multigammaln")
    if count.shape or count != math.floor(count):
        raise InvalidValueError("d should be a positive integer (dimension)")
    d, a = int(count), as_array(a)
    message = f"condition a ({{}}) > 0.5 * (d-1) ({0.5 * (d - 1)}) not met"
    a = elementwise(
        logic.require, a, ~(a <= 0.5 * (d - 1)), error="InvalidValueError", message=message
    )
    terms = np.stack([_call("gammaln", a - j / 2) for j in range(d)])
    return d * (d - 1) / 4 * np.log(np.pi) + np.sum(terms, axis=0)


def _refuse_exact(name: str, exact: bool) -> None:
    if exact:
        raise unsupported(f"scipy.special.{name} with exact=True")


@_implements
def factorial(n: ArrayLike, exact: bool = False, extend: str = "zero") -> ArrayLike:
    _refuse_exact("factorial", exact)
    if extend not in ("zero", "complex"):
        raise InvalidValueError(f"`extend` must be either 'zero' or 'complex', not {extend!r}")
    n = as_array(n)
    n = cast(n, complex if n.dtype.kind == "c" else float)
    if extend == "complex":
        return np.where(n == -1, np.nan, _call("gamma", n + 1))[()]
    if n.dtype.kind == "c":
        raise InvalidValueError("The factorial of a complex number needs extend='complex'.")
    return np.where(n < 0, 0, _call("gamma", n + 1))[()]


def _where_possible(count: ArrayLike, n: ArrayLike, k: ArrayLike) -> ArrayLike:
    return np.where((k <= n) & (n >= 0) & (k >= 0), count, 0)[()]


@_implements
def comb(N: ArrayLike, k: ArrayLike, *, exact: bool = False, repetition: bool = False) -> ArrayLike:
    _refuse_exact("comb", exact)
    n, k = as_array(N), as_array(k)
    top = n + k - 1 if repetition else n
    count = _where_possible(_call("binom", top, k), top, k)
    return np.where((k == 0) & (n == 0), 1, count)[()] if repetition else count


@_implements
def perm(N: ArrayLike, k: ArrayLike, exact: bool = False) -> ArrayLike:
    _refuse_exact("perm", exact)
    n, k = as_array(N), as_array(k)
    return _where_possible(_call("poch", n - k + 1, k), n, k)


def _spherical(name: str, even_sign: int | None) -> Callable[..., ArrayLike]:
    """SciPy's ufuncs take no negative real argument, so it is reflected or made complex."""
    primitive = PRIMITIVES[name]

    def value(n: ArrayLike, z: ArrayLike, derivative: bool) -> ArrayLike:
        out = _call(f"_{name}", n, z)
        if not derivative:
            return out
        slope = lambda out, *args: primitive.vjp(1, (False, True), out, *args)[1]  # type: ignore[misc]
        return apply(slope, out, n, z)

    def function(n: ArrayLike, z: ArrayLike, derivative: bool = False) -> ArrayLike:
        n, z = cast(n, "long"), _inexact(z)
        if z.dtype.kind == "c":
            return value(n, z, derivative)
        if even_sign is None:
            return np.where(z < 0, value(n, z + 0j, derivative).real, value(n, z, derivative))[()]
        out = value(n, np.where(z < 0, -z, z), derivative)
        out = cast(out, float)  # As SciPy's reflection leaves it.
        flips = (n % 2 == 0) == ((even_sign < 0) != derivative)
        return np.where((z < 0) & flips, -out, out)[()]

    function.__name__ = name
    return _implements(function)


_spherical("spherical_jn", 1)
_spherical("spherical_yn", -1)
_spherical("spherical_in", 1)
_spherical("spherical_kn", None)
