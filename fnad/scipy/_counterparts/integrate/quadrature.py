"""`quad` and its kin."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import integrate

import fnad.numpy as fnp
from fnad.numpy.handles.convert import ArrayLike, is_traced, read
from fnad.numpy.handles.known import unsupported
from fnad.scipy._counterparts.integrate.panels import Interval, integral
from fnad.scipy._counterparts.registry import replaces
from fnad.scipy._counterparts.solving import REAL, as_arguments, in_double, traced, underivable
from fnad.transforms.autodiff.derivatives import stop_gradient
from fnad.transforms.custom.host import on_host
from fnad.transforms.custom.implicit import with_derivative_of, without_derivative
from fnad.transforms.custom.traced_function import TracedFunction, traced_function
from fnad.transforms.frontend.crossing import result_of


def _differentiable(
    name: str, answer: Any, error: Any, f: TracedFunction, a: Any, b: Any, options: Any
) -> Any:
    """SciPy's value and its estimate of the error, with the derivatives of the integral."""
    ends = [fnp.asarray(end, float)[()] for end in (a, b)]
    known: list[Any] = [0.0 if is_traced(end) else read(end) for end in ends]
    infinities = [0 if np.isfinite(end) else np.sign(end) for end in known]
    is_backward = infinities[0] > infinities[1]
    finite = [None if sign else end for end, sign in zip(ends, infinities)]
    interval = Interval(*finite[:: -1 if is_backward else 1])
    points = options.get("points")
    points = np.zeros(0) if points is None or any(infinities) else fnp.asarray(points, float)

    def same(answer: Any, error: Any, f: Any, interval: Interval, points: Any, epsrel: Any) -> Any:
        # SciPy stops at an absolute tolerance too, and its answer is then no better than that.
        reached = fnp.minimum(10 * error / (fnp.sum(fnp.abs(answer)) + np.finfo(float).tiny), 1e-2)
        sign = -1 if is_backward else 1
        return sign * integral(
            sign * stop_gradient(answer),
            f,
            interval,
            points,
            fnp.clip(epsrel, 1e-12, 1e-6),
            reached,
        )

    args = answer, error, f, interval, points, options.get("epsrel", 1.49e-8)
    return with_derivative_of(name, answer, same, *args), underivable(name, "error", error, f, ends)


@replaces(integrate.quad)
def quad(func: Any, a: Any, b: Any, args: Any = (), full_output: int = 0, **options: Any) -> Any:
    name, weight = "scipy.integrate.quad", options.get("weight")
    dtype = complex if options.get("complex_func") else float
    f = traced(
        func, name, args, REAL, convert=lambda y: fnp.asarray(y).astype(dtype).reshape(())[()]
    )

    def run(f: Any, a: Any, b: Any, options: Any) -> Any:
        value, error, *rest = integrate.quad(f, a, b, full_output=full_output, **options)
        return {"value": dtype(value), "error": abs(error), "rest": rest}

    found = on_host(name, run, {"value": f.result_types, "error": REAL}, f, a, b, options)
    if full_output and "rest" not in found:
        raise unsupported(f"Under jit or vmap, {name} with `full_output`")
    value, error, rest = np.float64(0) + found["value"], found["error"], found.get("rest", [])
    if weight in ("cos", "sin"):
        unweighted, wave = f, getattr(fnp, weight)
        f = traced_function(lambda x: unweighted(x) * wave(options["wvar"] * x), name, REAL)
    elif weight is not None:
        message = (
            f"{name} with weight={weight!r} has no derivative. Put the weight in the integrand."
        )
        return *without_derivative(name, (value, error), message, f, a, b, options), *rest
    return *_differentiable(name, value, error, f, a, b, options), *rest


@replaces(integrate.quad_vec)
def _quad_vec(
    f: Any, a: Any, b: Any, args: Any = (), full_output: bool = False, **options: Any
) -> Any:
    name = "scipy.integrate.quad_vec"
    if full_output:
        raise unsupported(f"{name} with `full_output`")
    f = traced(f, name, args, REAL)
    run = lambda f, a, b, options: integrate.quad_vec(f, a, b, **options)
    value, error = on_host(name, run, (f.result_types, REAL), f, a, b, options)
    return _differentiable(name, value, error, f, a, b, options)


def _limit(limit: Any, *outer: ArrayLike) -> ArrayLike:
    return result_of(limit, *outer) if callable(limit) else limit


@replaces(integrate.dblquad)
def _dblquad(
    func: Any, a: Any, b: Any, gfun: Any, hfun: Any, args: Any = (), **options: Any
) -> Any:
    inner = lambda x: quad(func, _limit(gfun, x), _limit(hfun, x), (x, *args), **options)[0]
    return quad(inner, a, b, **options)


@replaces(integrate.tplquad)
def _tplquad(
    func: Any,
    a: Any,
    b: Any,
    gfun: Any,
    hfun: Any,
    qfun: Any,
    rfun: Any,
    args: Any = (),
    **options: Any,
) -> Any:
    def inner(y: ArrayLike, x: ArrayLike) -> ArrayLike:
        return quad(func, _limit(qfun, x, y), _limit(rfun, x, y), (y, x, *args), **options)[0]

    return _dblquad(inner, a, b, gfun, hfun, **options)


@replaces(integrate.fixed_quad)
def _fixed_quad(func: Any, a: Any, b: Any, args: Any = (), n: int = 5) -> Any:
    nodes, weights = np.polynomial.legendre.leggauss(n)
    values = in_double(result_of(func, a + (b - a) * (nodes + 1) / 2, *as_arguments(args)))
    return (b - a) / 2 * fnp.sum(weights * values, -1), None
