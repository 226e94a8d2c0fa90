"""`custom_root` and `custom_linear_solve`: derivatives for a user's own solver."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core import trees
from fnad.core.errors import ShapeError, UnsupportedError
from fnad.core.tracing import context
from fnad.core.trees import Tree
from fnad.core.types import type_of
from fnad.numpy.handles.convert import read
from fnad.transforms.autodiff.derivatives import jvp
from fnad.transforms.autodiff.no_grad import no_grad
from fnad.transforms.boundary import Function, require_callable
from fnad.transforms.custom.implicit import LinearSystem, at_root, conjugated, transposed
from fnad.transforms.custom.traced_function import TracedFunction, traced_function
from fnad.transforms.frontend.crossing import result_of
from fnad.transforms.tracebacks import entry_point


def _types(tree: Tree) -> Tree:
    return trees.map_leaves(lambda leaf: type_of(read(leaf)), tree)


def _endomorphism(function: Function, name: str, what: str, *types: Tree) -> TracedFunction:
    """`function` traced, with a check that its result has the shapes of its last argument."""
    traced = traced_function(lambda *args: result_of(function, *args), name, *types)
    got, wanted = (
        trees.map_leaves(lambda t: str(t.shape), x) for x in (traced.result_types, types[-1])
    )
    if got != wanted:
        raise ShapeError(f"{what} of {name} must give the shapes {wanted}, but gave {got}.")
    return traced


def _solved(solve: Function, function: Function, start: Tree, has_aux: bool) -> tuple[Tree, Tree]:
    with no_grad():
        result = result_of(solve, function, start)
    return result if has_aux else (result, None)


@entry_point
def custom_root(
    f: Function,
    initial_guess: Tree,
    solve: Function,
    tangent_solve: Function,
    has_aux: bool = False,
) -> Tree:
    """`solve(f, initial_guess)`, differentiated as a root of `f`, and not through `solve`.

    The root has derivatives in all that `f` closes over, in both modes and of every order.
    `tangent_solve(g, y)` gives the `x` for which `g(x) = y`, where `g` is `f` linearised at the
    root: `y / g(1.0)` for a scalar, or `np.linalg.solve(fnad.jacfwd(g)(y), y)` for a vector. With
    `has_aux`, `solve` and this return `(root, aux)`, and `aux` has no derivative.
    """
    name = "custom_root"
    for function in (f, solve, tangent_solve):
        require_callable(function, name)
    if context.trace.scope.is_plain:
        return solve(f, initial_guess)
    root, aux = _solved(solve, f, initial_guess, has_aux)
    types = _types(root)
    residual = _endomorphism(f, name, "The function", types)

    def invert(x: Tree, y: Tree) -> Tree:
        return result_of(tangent_solve, lambda dx: jvp(residual, (x,), (_like(dx, x),))[1], y)

    inverse = _endomorphism(invert, name, "The tangent_solve", types, types)
    root = at_root(name, root, lambda x, f, _: f(x), lambda x, r, _, g: g(x, r), residual, inverse)
    return (root, aux) if has_aux else root


def _like(tree: Tree, model: Tree) -> Tree:
    return trees.map_leaves(lambda dx, x: np.zeros_like(x) + dx, tree, model)


@entry_point
def custom_linear_solve(
    matvec: Function,
    b: Tree,
    solve: Function,
    transpose_solve: Function | None = None,
    symmetric: bool = False,
    has_aux: bool = False,
) -> Tree:
    """`solve(matvec, b)`, differentiated as the solution of `matvec(x) = b`.

    The solution has derivatives in `b` and in all that `matvec` closes over. Each is one more call
    of `solve`, or in reverse mode of `transpose_solve(vecmat, b)`, where `vecmat` is the transpose
    of `matvec`. If that is `symmetric`, `solve` serves for both. With `has_aux`, the solvers and
    this return `(x, aux)`, and `aux` has no derivative.
    """
    name = "custom_linear_solve"
    for function in (matvec, solve):
        require_callable(function, name)
    if context.trace.scope.is_plain:
        return solve(matvec, b)
    x, aux = _solved(solve, matvec, b, has_aux)
    types = _types(x)
    product = _endomorphism(matvec, name, "The matvec", types)

    def traced(solver: Function, operator: Function) -> TracedFunction:
        return _endomorphism(
            lambda r: _solved(solver, operator, r, has_aux)[0], name, "A solver", types
        )

    inverse = traced(solve, matvec)
    back: TracedFunction | None = inverse if symmetric else None
    if transpose_solve is not None:
        back = traced(transpose_solve, transposed(product))
    x = _USERS_SYSTEM.attach(x, b, product, inverse, back)
    return (x, aux) if has_aux else x


def _adjoint_inverse(r: Tree, product: Any, inverse: Any, back: Function | None) -> Tree:
    if back is None:
        raise UnsupportedError(
            "To be differentiated, custom_linear_solve needs a transpose_solve, or symmetric=True."
        )
    return conjugated(back, r)


_USERS_SYSTEM = LinearSystem(
    "custom_linear_solve",
    lambda x, product, *_: product(x),
    lambda r, product, inverse, _: inverse(r),
    _adjoint_inverse,
)
