"""The root finders of `scipy.optimize`."""

from __future__ import annotations

from typing import Any

import numpy as np
from scipy import optimize

import fnad.numpy as fnp
from fnad.core.types import ArrayType
from fnad.scipy._counterparts.fitting import as_best_fit
from fnad.scipy._counterparts.registry import replaces, replaces_each
from fnad.scipy._counterparts.solving import (
    COUNT,
    FLAG,
    NO_MESSAGE,
    REAL,
    as_root,
    completed,
    in_double,
    traced,
    type_of,
    value_of,
    with_derivatives,
    with_traced_functions,
)
from fnad.transforms.custom.host import on_host
from fnad.transforms.custom.implicit import with_derivative_of
from fnad.transforms.frontend.runtime.scipy_calls import public_name

_SCALAR_FIELDS = {"converged": FLAG, "iterations": COUNT, "function_calls": COUNT}


def _scalar_result(name: str, found: Any, f: Any) -> Any:
    root = as_root(name, found["root"], found["converged"], value_of, f)
    return completed(name, found, root=root, flag=found.get("flag", NO_MESSAGE))


@replaces_each(optimize.bisect, optimize.brenth, optimize.brentq, optimize.ridder, optimize.toms748)
def _bracketed(
    solver: Any, f: Any, args: Any = (), full_output: bool = False, **options: Any
) -> Any:
    name = public_name(solver)
    f = traced(f, name, args, REAL)
    run = lambda f, options: solver(f, full_output=True, **options)[1]
    result = _scalar_result(
        name, on_host(name, run, _SCALAR_FIELDS | {"root": REAL}, f, options), f
    )
    return (result.root, result) if full_output else result.root


@replaces(optimize.newton)
def _newton(func: Any, x0: Any, args: Any = (), full_output: bool = False, **options: Any) -> Any:
    name, x0 = "scipy.optimize.newton", in_double(x0)
    f = traced(func, name, args, x := type_of(x0))
    options = with_traced_functions(options, name, args, fprime=[x], fprime2=[x])

    def run(f: Any, x0: Any, options: Any) -> Any:
        return optimize.newton(f, x0[()], full_output=True, **options)

    if x0.size == 1:
        like = _SCALAR_FIELDS | {"root": x}
        result = _scalar_result(name, on_host(name, lambda *a: run(*a)[1], like, f, x0, options), f)
        return (result.root, result) if full_output else result.root
    flags = ArrayType(x.shape, FLAG.dtype)
    root, *rest = on_host(name, lambda *a: tuple(run(*a)), (x, flags, flags), f, x0, options)
    root = as_root(name, root, fnp.all(rest[0]), value_of, f)
    return (root, *rest) if full_output else root


@replaces(optimize.root_scalar)
def _root_scalar(f: Any, args: Any = (), **options: Any) -> Any:
    name, x0 = "scipy.optimize.root_scalar", options.get("x0")
    x = REAL if x0 is None else type_of(in_double(x0))
    gives_slope = any(options.get(key) is True for key in ("fprime", "fprime2"))
    f = traced(f, name, args, x, convert=with_derivatives if gives_slope else in_double)
    options = with_traced_functions(options, name, args, fprime=[x], fprime2=[x])
    run = lambda f, options: optimize.root_scalar(f, **options)
    return _scalar_result(name, on_host(name, run, _SCALAR_FIELDS | {"root": x}, f, options), f)


@replaces(optimize.fsolve)
def _fsolve(func: Any, x0: Any, args: Any = (), full_output: bool = False, **options: Any) -> Any:
    name, x0 = "scipy.optimize.fsolve", in_double(x0).ravel()
    f = traced(func, name, args, x := type_of(x0))
    options = with_traced_functions(options, name, args, fprime=[x])

    def run(f: Any, x0: Any, options: Any) -> Any:
        if not full_output:  # Only then does SciPy warn of a failure.
            return {"x": optimize.fsolve(f, x0, **options)}
        root, info, status, message = optimize.fsolve(f, x0, full_output=True, **options)
        return optimize.OptimizeResult(info, x=root, status=status, message=message)

    like = {"x": x} | ({"status": COUNT, "nfev": COUNT, "fvec": x} if full_output else {})
    found = on_host(name, run, like, f, x0, options)
    root = as_root(name, found["x"], found.get("status", 0) == 1, value_of, f)
    if not full_output:
        return root
    info = completed(name, found, f, x=root)
    return info.pop("x"), info, info.pop("status"), info["message"]


@replaces(optimize.root)
def _root(fun: Any, x0: Any, args: Any = (), method: str = "hybr", **options: Any) -> Any:
    name, x0 = "scipy.optimize.root", in_double(x0)
    x = type_of(x0.ravel() if method.lower() in ("hybr", "lm") else x0)
    gives_slope = options.get("jac") is True
    f = traced(fun, name, args, x, convert=with_derivatives if gives_slope else in_double)
    options = with_traced_functions(options, name, args, jac=[x])
    size = (f.result_types[0] if gives_slope else f.result_types).size

    def run(f: Any, x0: Any, options: Any) -> Any:
        result = optimize.root(f, x0, method=method, **options)
        return optimize.OptimizeResult(result, fun=np.ravel(result.fun))

    like = {"x": x, "fun": ArrayType((size,), x.dtype), "success": FLAG}
    found = on_host(name, run, like, f, x0, options)
    residuals = lambda x, f: fnp.ravel(value_of(x, f))
    attach = as_root if size == x.size else as_best_fit
    root = attach(name, found["x"], found["success"], residuals, f)
    value = with_derivative_of(name, found["fun"], residuals, root, f)
    return completed(name, found, f, x=root, fun=value)


@replaces(optimize.fixed_point)
def _fixed_point(func: Any, x0: Any, args: Any = (), **options: Any) -> Any:
    name, x0 = "scipy.optimize.fixed_point", in_double(x0)
    f = traced(func, name, args, x := type_of(x0))
    run = lambda f, x0, options: optimize.fixed_point(f, x0, **options)
    return as_root(name, on_host(name, run, x, f, x0, options), True, lambda x, f: f(x) - x, f)
