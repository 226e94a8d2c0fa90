"""Nonlinear least squares. A fit is the minimum of its cost, with the exact Hessian of that."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

import fnad.numpy as fnp
from fnad.core.types import ArrayType
from fnad.numpy.handles.convert import ArrayLike
from fnad.numpy.handles.known import unsupported
from fnad.scipy._counterparts.minima import Limits, as_minimum, limits_of
from fnad.scipy._counterparts.registry import replaces
from fnad.scipy._counterparts.solving import (
    COUNT,
    FLAG,
    REAL,
    completed,
    in_double,
    traced,
    type_of,
    underivable,
    with_traced_functions,
)
from fnad.transforms.autodiff.jacobians import jacfwd
from fnad.transforms.custom.host import on_host
from fnad.transforms.custom.implicit import with_derivative_of
from fnad.transforms.custom.traced_function import traced_function
from fnad.transforms.frontend.crossing import result_of

# Each takes the square of a residual.
_LOSSES: dict[str, Callable[[ArrayLike], ArrayLike]] = {
    "linear": lambda z: z,
    "soft_l1": lambda z: 2 * (fnp.sqrt(1 + z) - 1),
    "huber": lambda z: fnp.where(z <= 1, z, 2 * fnp.sqrt(fnp.maximum(z, 1)) - 1),
    "cauchy": lambda z: fnp.log1p(z),
    "arctan": lambda z: fnp.arctan(z),
}


def _cost_of(residuals: Callable[..., Any], loss: Any) -> Callable[..., Any]:
    if callable(loss):
        raise unsupported("A function as the `loss` of a fit")

    def cost(x: ArrayLike, scale: Any, *args: Any) -> ArrayLike:
        return 0.5 * scale**2 * fnp.sum(_LOSSES[loss]((residuals(x, *args) / scale) ** 2))

    return cost


def as_best_fit(
    name: str, x: ArrayLike, has_converged: Any, residuals: Callable[..., Any], *args: Any
) -> ArrayLike:
    """`x`, with its derivatives as the least-squares solution of `residuals(x, *args) = 0`."""
    return as_minimum(name, x, has_converged, _cost_of(residuals, "linear"), 1.0, *args)


def _limits(bounds: Any) -> Limits:
    if isinstance(bounds, optimize.Bounds):
        return limits_of(bounds)
    return None if bounds is None else (in_double(bounds[0]), in_double(bounds[1]))


def _residuals(x: ArrayLike, f: Any) -> ArrayLike:
    return fnp.ravel(f(x))


@replaces(optimize.least_squares)
def _least_squares(
    fun: Any, x0: Any, args: Any = (), kwargs: Any = None, bounds: Any = None, **options: Any
) -> Any:
    name, x0, limits = (
        "scipy.optimize.least_squares",
        fnp.atleast_1d(in_double(x0)),
        _limits(bounds),
    )
    x, loss, scale = type_of(x0), options.get("loss", "linear"), options.get("f_scale", 1.0)

    def bound(function: Any) -> Any:
        return traced(lambda x: result_of(function, x, *args, **kwargs or {}), name, (), x)

    f, cost = bound(fun), _cost_of(_residuals, loss)
    if callable(options.get("jac")):
        options["jac"] = bound(options["jac"])

    def run(f: Any, x0: Any, limits: Limits, options: Any) -> Any:
        return optimize.least_squares(f, x0, bounds=limits or (-np.inf, np.inf), **options)

    m = f.result_types.size
    like = {"x": x, "cost": REAL, "fun": ArrayType((m,), x.dtype), "optimality": REAL}
    like |= {"success": FLAG, "status": COUNT, "nfev": COUNT}
    is_dense = options.get("jac_sparsity") is None and (
        not callable(jac := options.get("jac")) or type(jac.result_types) is ArrayType
    )
    like |= {"jac": ArrayType((m, x.size), x.dtype)} if is_dense else {}
    found = on_host(name, run, like, f, x0, limits, options)
    best = as_minimum(name, found["x"], found["success"], cost, scale, f, limits=limits)
    fields = {
        "x": best,
        "cost": with_derivative_of(name, found["cost"], cost, best, scale, f),
        "fun": with_derivative_of(name, found["fun"], _residuals, best, f),
    }
    if is_dense and loss == "linear":  # With another loss, SciPy's is reweighted.
        fields["jac"] = with_derivative_of(name, found["jac"], jacfwd(_residuals), best, f)
    return completed(name, found, f, limits, **fields)


@replaces(optimize.leastsq)
def _leastsq(func: Any, x0: Any, args: Any = (), full_output: bool = False, **options: Any) -> Any:
    name, x0 = "scipy.optimize.leastsq", in_double(x0).ravel()
    if full_output:
        raise unsupported(f"{name} with `full_output`")
    f = traced(func, name, args, x := type_of(x0))
    options = with_traced_functions(options, name, args, Dfun=[x])
    run = lambda f, x0, options: optimize.leastsq(f, x0, **options)
    best, status = on_host(name, run, (x, COUNT), f, x0, options)
    return as_best_fit(name, best, status <= 4, _residuals, f), status


def _weighted(p: ArrayLike, model: Any, ydata: ArrayLike, sigma: ArrayLike) -> ArrayLike:
    misfit = model(p) - ydata
    if sigma is not None and sigma.ndim == 2 and sigma.size > 1:
        return fnp.linalg.solve(fnp.linalg.cholesky(sigma), misfit)
    return fnp.ravel(misfit if sigma is None else misfit / sigma)


@replaces(optimize.curve_fit)
def _curve_fit(
    f: Any,
    xdata: Any,
    ydata: Any,
    p0: Any = None,
    sigma: Any = None,
    bounds: Any = None,
    **options: Any,
) -> Any:
    name, ydata, limits = "scipy.optimize.curve_fit", in_double(ydata), _limits(bounds)
    if options.get("nan_policy") == "omit":
        raise unsupported(f"{name} with nan_policy='omit'")
    is_array = isinstance(xdata, list | tuple | np.ndarray)
    xdata, sigma = (
        in_double(xdata) if is_array else xdata,
        None if sigma is None else in_double(sigma),
    )
    n = (
        len(inspect.getfullargspec(inspect.unwrap(f)).args) - 1 - inspect.ismethod(f)
        if p0 is None
        else fnp.size(p0)
    )
    p = ArrayType((n,), REAL.dtype)

    def bound(function: Any) -> Any:
        return traced_function(lambda p: in_double(result_of(function, xdata, *p)), name, p)

    model = bound(f)
    if callable(options.get("jac")):
        options["jac"] = bound(options["jac"])

    def run(model: Any, xdata: Any, limits: Limits, options: Any) -> Any:
        def spread(function: Any) -> Any:
            return lambda _, *p: function(np.array(p))

        if callable(options.get("jac")):
            options["jac"] = spread(options["jac"])
        lower, upper = limits or (-np.inf, np.inf)
        named = spread(model)
        # Without `p0`, SciPy counts the function's parameters.
        each = [inspect.Parameter(f"p{i}", inspect.Parameter.POSITIONAL_ONLY) for i in range(n + 1)]
        named.__signature__ = inspect.Signature(each)
        result = optimize.curve_fit(named, xdata, bounds=(lower, upper), **options)
        return dict(zip(["popt", "pcov"], result), rest=result[2:])

    given = options | {"ydata": ydata, "p0": p0, "sigma": sigma}
    like = {"popt": p, "pcov": ArrayType((n, n), p.dtype)}
    found = on_host(name, run, like, model, xdata if is_array else None, limits, given)
    data, loss = (model, ydata, sigma), options.get("loss", "linear")
    cost, scale = _cost_of(_weighted, loss), options.get("f_scale", 1.0)
    best = as_minimum(name, found["popt"], True, cost, scale, *data, limits=limits)

    def covariance(p: ArrayLike, *data: Any) -> ArrayLike:
        jacobian, misfit = jacfwd(_weighted)(p, *data), _weighted(p, *data)
        variance = 1 if options.get("absolute_sigma") else misfit @ misfit / (misfit.size - n)
        return variance * fnp.linalg.inv(jacobian.T @ jacobian)

    if loss == "linear":
        pcov = with_derivative_of(name, found["pcov"], covariance, best, *data)
    else:
        pcov = underivable(name, "pcov", found["pcov"], *data)
    if not options.get("full_output"):
        return best, pcov
    if "rest" not in found:
        raise unsupported(f"Under jit or vmap, {name} with `full_output`")
    info, *rest = found["rest"]
    return best, pcov, {key: underivable(name, key, x, *data) for key, x in info.items()}, *rest
