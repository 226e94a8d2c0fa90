"""`sparse_jacobian` and `sparse_hessian`."""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.core.errors import ArgumentError, DtypeError
from fnad.core.tracing import context
from fnad.core.types import is_inexact, type_of
from fnad.numpy.handles.convert import as_array, read, wrap
from fnad.transforms.autodiff.derivatives import grad
from fnad.transforms.boundary import Function, transform
from fnad.transforms.custom.traced_function import traced_function
from fnad.transforms.frontend.crossing import result_of
from fnad.transforms.frontend.state.bets import Stake
from fnad.transforms.frontend.state.session import current_session
from fnad.transforms.jit.jitted import jit
from fnad.transforms.objects import ByValue
from fnad.transforms.sparse_matrices import with_data
from fnad.transforms.sparsity.compression import jacobian_entries, jacobian_pattern
from fnad.transforms.tracebacks import Arguments


def _sparse_derivative(fun: Function, argnums: int, name: str) -> Function:
    def of_point(*args: Any, **kwargs: Any) -> Any:
        if not -len(args) <= (position := operator.index(argnums)) < len(args):
            raise ArgumentError(f"{name} has argnums={argnums}, but got {len(args)} arguments.")
        before, x, after = args[:position], read(args[position]), args[position:][1:]
        if not is_inexact(x.dtype):
            raise DtypeError(f"{name} needs floats, but got {type_of(x)}. Use .astype(float).")
        call = lambda x: 1.0 * as_array(result_of(fun, *before, x, *after, **kwargs))
        function = traced_function(call, name, type_of(x))
        if bets := current_session().bets:  # The pattern is finer if the constants are known.
            bets.prefer_known(function.captured, [Stake.REFERENCE])
        entries = jacobian_entries(function.program, [*function.captured, x])
        return with_data(jacobian_pattern(function.program), wrap(entries))

    compiled = jit(of_point)

    def call(*args: Any, **kwargs: Any) -> Any:
        if not context.trace.scope.is_plain:
            return of_point(*args, **kwargs)
        return compiled(*map(_marked, args), **{key: _marked(x) for key, x in kwargs.items()})

    return call


def _marked(argument: Any) -> Any:
    """An array of indices or a mask decides the pattern, and so is no input of compiled code."""
    is_structure = type(argument) is np.ndarray and argument.dtype.kind in "biu"
    return ByValue(argument) if is_structure else argument


@transform
def sparse_jacobian(fun: Callable[Arguments, Any], argnums: int = 0) -> Callable[Arguments, Any]:
    """The Jacobian of `fun` in one array argument, as a `scipy.sparse.csr_array`.

    It has a row for each element of the result, and a column for each of the argument. Its pattern
    holds at every point, as it is found from the program, so some stored entries may be zero. The
    first call finds that pattern and compiles the function, as `jit` would.
    """
    return _sparse_derivative(fun, argnums, "sparse_jacobian")


@transform
def sparse_hessian(fun: Callable[Arguments, Any], argnums: int = 0) -> Callable[Arguments, Any]:
    """The Hessian of the scalar function `fun`: `sparse_jacobian` of its gradient."""
    return _sparse_derivative(grad(fun, argnums), argnums, "sparse_hessian")
