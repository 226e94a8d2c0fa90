"""The minimisers of `scipy.optimize`. A minimum is a root of the gradient, or lies on a bound."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from scipy import optimize

import fnad.numpy as fnp
from fnad.core.types import ArrayType
from fnad.numpy.handles.convert import ArrayLike
from fnad.numpy.handles.known import unsupported
from fnad.scipy._counterparts.jacobian_solves import Jacobian
from fnad.scipy._counterparts.registry import replaces, replaces_each
from fnad.scipy._counterparts.solving import (
    COUNT,
    FLAG,
    REAL,
    as_root,
    completed,
    in_double,
    traced,
    type_of,
    underivable,
    value_of,
    with_derivatives,
    with_traced_functions,
)
from fnad.transforms.autodiff.derivatives import grad
from fnad.transforms.autodiff.no_grad import no_grad
from fnad.transforms.custom.host import on_host
from fnad.transforms.custom.implicit import with_derivative_of
from fnad.transforms.frontend.runtime.scipy_calls import public_name, read_field

Limits = tuple[ArrayLike, ArrayLike] | None


def as_minimum(
    name: str,
    x: ArrayLike,
    has_converged: Any,
    objective: Callable[..., Any],
    *args: Any,
    limits: Limits = None,
) -> ArrayLike:
    """`x`, with its derivatives as the place where `objective(x, *args)` is least."""
    slope = grad(objective)
    if limits is None:
        return as_root(name, x, has_converged, slope, *args)

    def residual(x: ArrayLike, lower: ArrayLike, upper: ArrayLike, *args: Any) -> ArrayLike:
        # A bound holds a variable if a Newton step in that variable alone would cross it.
        gradient = slope(x, *args)
        with no_grad():
            free = x - gradient / fnp.abs(Jacobian(slope, x, *args).diagonal).reshape(x.shape)
        return fnp.where(free < lower, x - lower, fnp.where(free > upper, x - upper, gradient))

    return as_root(name, x, has_converged, residual, *limits, *args)


def limits_of(bounds: optimize.Bounds) -> Limits:
    return in_double(read_field(bounds, "lb")), in_double(read_field(bounds, "ub"))


def _objective(x: Any, f: Any) -> Any:
    """Of a function that may return its gradient too, or an array of one element."""
    return fnp.reshape(value_of(x, f), ())


def _minimum(name: str, found: Any, f: Any, limits: Limits) -> Any:
    x = as_minimum(name, found["x"], found["success"], _objective, f, limits=limits)
    value = with_derivative_of(name, found["fun"], _objective, x, f)
    return completed(name, found, f, limits, x=x, fun=value)


@replaces(optimize.minimize)
def _minimize(
    fun: Any, x0: Any, args: Any = (), bounds: Any = None, constraints: Any = (), **options: Any
) -> Any:
    name, x0 = "scipy.optimize.minimize", fnp.atleast_1d(in_double(x0))
    if constraints:
        raise unsupported(f"{name} with `constraints`")
    limits, x = None, type_of(x0)
    if isinstance(bounds, optimize.Bounds):
        limits = limits_of(bounds)
    elif bounds is not None:
        pairs = [(-np.inf if a is None else a, np.inf if b is None else b) for a, b in bounds]
        limits = tuple(in_double(pairs).T)
    convert = with_derivatives if options.get("jac") is True else in_double
    f = traced(fun, name, args, x, convert=convert)
    options = with_traced_functions(options, name, args, jac=[x], hess=[x], hessp=[x, x])

    def run(f: Any, x0: Any, limits: Limits, options: Any) -> Any:
        return optimize.minimize(f, x0, bounds=limits and optimize.Bounds(*limits), **options)

    like = {"x": x, "fun": REAL, "success": FLAG, "status": COUNT, "nfev": COUNT}
    return _minimum(name, on_host(name, run, like, f, x0, limits, options), f, limits)


@replaces(optimize.minimize_scalar)
def _minimize_scalar(fun: Any, args: Any = (), **options: Any) -> Any:
    name, bounds = "scipy.optimize.minimize_scalar", options.get("bounds")
    f = traced(fun, name, args, REAL, convert=lambda y: in_double(y).reshape(()))
    like = {"x": REAL, "fun": REAL, "success": FLAG, "nfev": COUNT, "nit": COUNT}
    found = on_host(
        name, lambda f, options: optimize.minimize_scalar(f, **options), like, f, options
    )
    return _minimum(name, found, f, None if bounds is None else tuple(map(in_double, bounds)))


@replaces_each(optimize.brent, optimize.golden, optimize.fminbound)
@replaces_each(optimize.fmin, optimize.fmin_bfgs, optimize.fmin_cg, optimize.fmin_powell)
def _older_interface(solver: Any, args: Any = (), **options: Any) -> Any:
    """Each gives the minimum, or with `full_output` a tuple of that, the value and much else."""
    name, key = public_name(solver), "func" if "func" in options else "f"
    x = type_of(in_double(options["x0"]).ravel()) if "x0" in options else REAL
    limits = (in_double(options["x1"]), in_double(options["x2"])) if "x1" in options else None
    options = with_traced_functions(options, name, args, **{key: [x]}, fprime=[x])
    f, is_full = options[key], options.get("full_output")
    if options.get("retall"):
        raise unsupported(f"{name} with `retall`")

    def run(options: Any) -> Any:
        result = solver(**options)
        return {"x": result[0], "fun": result[1], "rest": result[2:]} if is_full else {"x": result}

    like: dict[str, ArrayType] = {"x": x, "fun": REAL} if is_full else {"x": x}
    found = on_host(name, run, like, options)
    minimum = as_minimum(name, found["x"], True, _objective, f, limits=limits)
    if not is_full:
        return minimum
    if "rest" not in found:
        raise unsupported(f"Under jit or vmap, {name} with `full_output`")
    value = with_derivative_of(name, found["fun"], _objective, minimum, f)
    return minimum, value, *[underivable(name, "full_output", y, f) for y in found["rest"]]
