"""What solvers' counterparts share: the user's functions, results, and derivatives at roots."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from scipy.optimize import OptimizeResult

import fnad.numpy as fnp
from fnad.core import trees
from fnad.core.errors import UnsupportedError
from fnad.core.source import at_user_line
from fnad.core.trees import Tree
from fnad.core.types import ArrayType, is_inexact
from fnad.numpy.handles.convert import ArrayLike, is_traced, shape_of
from fnad.scipy._counterparts.jacobian_solves import Jacobian
from fnad.transforms.autodiff.derivatives import stop_gradient
from fnad.transforms.custom.implicit import at_root, without_derivative
from fnad.transforms.custom.traced_function import TracedFunction, traced_function
from fnad.transforms.frontend.crossing import result_of
from fnad.transforms.objects import opened
from fnad.transforms.sparse_matrices import is_sparse

REAL, COUNT, FLAG = (ArrayType((), np.dtype(kind)) for kind in (float, int, bool))
NO_MESSAGE = "The solver's message is not kept under jit or vmap."


def in_double(x: ArrayLike) -> ArrayLike:
    """As an array of doubles, real or complex, which is what SciPy's solvers work in."""
    x = fnp.asarray(x)
    return x.astype(np.result_type(x.dtype, float), copy=False)


def type_of(x: ArrayLike) -> ArrayType:
    return ArrayType(shape_of(x), x.dtype)


def as_arguments(args: Any) -> tuple[Any, ...]:
    """The `args=` of a solver, which takes anything but a tuple as a single argument."""
    return args if isinstance(args, tuple) else (args,)


def as_result(result: Any) -> Any:
    return opened(result) if is_sparse(result) else in_double(result)


def with_derivatives(results: Any) -> tuple[ArrayLike, ...]:
    """As `as_result`, for a function that returns its derivatives after its value."""
    return tuple(map(in_double, results))


def value_of(x: Any, f: Any) -> Any:
    """Of a function that may return its derivatives too."""
    result = f(x)
    return result[0] if type(result) is tuple else result


def traced(
    function: Any, name: str, args: Any, *types: ArrayType, convert: Any = as_result
) -> TracedFunction:
    """`function(*x, *args)` for `x` of these types."""
    extra = as_arguments(args)
    return traced_function(lambda *x: convert(result_of(function, *x, *extra)), name, *types)


def with_traced_functions(
    options: dict[str, Any], name: str, args: Any, **types: list[ArrayType]
) -> dict[str, Any]:
    """The options, with each function that `types` names traced, such as the user's Jacobian."""
    given = {key: each for key, each in types.items() if callable(options.get(key))}
    return options | {key: traced(options[key], name, args, *each) for key, each in given.items()}


class SolverResult(OptimizeResult):  # type: ignore[misc]
    """What SciPy returns, with traced fields. Under `jit` and `vmap` it has only the usual ones."""

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_") or not (name in self or self.get("message") == NO_MESSAGE):
            raise AttributeError(name)
        return self[name]

    def __missing__(self, name: str) -> Any:
        if self.get("message") != NO_MESSAGE:
            raise KeyError(name)
        problem = f"Under jit and vmap, this solver's result has no `{name}`."
        raise UnsupportedError(at_user_line(problem, f"It has {', '.join(self)}."))


trees.register_node(
    SolverResult,
    lambda result: (result.values(), tuple(result), tuple(result)),
    lambda names, fields: SolverResult(zip(names, fields)),
    is_stand_in=True,
)


def underivable(name: str, what: str, value: Any, *args: Any) -> Any:
    """A by-product of a solver, which depends on `args`. It must not pass for a constant."""
    is_number = isinstance(value, float | complex | np.ndarray | np.generic)
    if not (
        is_number and is_inexact(np.result_type(value.dtype if hasattr(value, "dtype") else value))
    ):
        return value
    problem = f"The `{what}` of {name} has no derivative."
    cure = "Compute it from the solution, or wrap it in fnad.stop_gradient."
    return without_derivative(name, value, f"{problem} {cure}", *args)


def completed(name: str, found: Mapping[str, Any], *args: Any, **fields: Any) -> SolverResult:
    """What a solver `found`, with `fields` in the place of those that have a derivative."""
    rest = {k: underivable(name, k, x, *args) for k, x in found.items() if k not in fields}
    message = {} if isinstance(found, OptimizeResult) else {"message": NO_MESSAGE}
    return SolverResult({**found, **message, **rest, **fields})


def as_root(
    name: str, x: ArrayLike, has_converged: Any, residual: Callable[..., Any], *args: Tree
) -> ArrayLike:
    """`x`, with its derivatives as a root of `residual(x, *args)`. If it is no root, they are NaN.

    A solver's own verdict is not enough. It reports success at a jump or a kink, and failure where
    it has merely run into rounding. So a Newton step from `x` must be short, too.
    """

    def shaped(x: ArrayLike, _: Any, *args: Tree) -> ArrayLike:
        return fnp.reshape(residual(x, *args), x.shape)

    def solve(x: ArrayLike, r: ArrayLike, has_converged: Any, *args: Tree) -> ArrayLike:
        jacobian = Jacobian(shaped, x, has_converged, *args)
        step = stop_gradient(jacobian.solve(shaped(x, None, *args)))
        longest = fnp.where(has_converged, 1e-2, 1e-5) * fnp.maximum(fnp.max(fnp.abs(x)), 1)
        return jacobian.solve(r) * fnp.where(fnp.max(fnp.abs(step)) <= longest, 1, np.nan)

    def linked(x: ArrayLike, _: Any, *args: Tree) -> ArrayLike:
        """The NaN must reach even what only moves a jump, in which the residual has no slope."""
        moving = [y for y in trees.flatten(args)[0] if is_traced(y) and is_inexact(y.dtype)]
        total = sum(fnp.sum(y).real for y in moving)
        return shaped(x, None, *args) + (total - total)

    return at_root(name, x, linked, solve, has_converged, *args)
