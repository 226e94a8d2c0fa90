"""Checks derivatives against finite differences."""

from __future__ import annotations

import copy
import functools
from collections.abc import Sequence
from typing import Any

import numpy as np

from fnad.backends.placement import device_of, moved
from fnad.backends.registry import CPU
from fnad.core import trees
from fnad.core.errors import ArgumentError, GradientCheckError
from fnad.core.trees import Tree
from fnad.core.types import is_inexact
from fnad.transforms.autodiff.derivatives import jvp, vjp
from fnad.transforms.boundary import Function
from fnad.transforms.frontend.runtime.calls import followed
from fnad.transforms.tracebacks import entry_point


@entry_point
def check_grads(
    f: Function,
    args: Sequence[Tree],
    order: int = 2,
    modes: Sequence[str] = ("fwd", "rev"),
    atol: float | None = None,
    rtol: float | None = None,
    eps: float | None = None,
) -> None:
    """Raise `GradientCheckError` unless the derivatives of `f` at `args` fit finite differences.

    Every combination of `modes` up to `order` is tried along fixed random directions. The step
    `eps` and the tolerances default to what suits the least precise dtype among `args`.
    """
    if not modes or not set(modes) <= {"fwd", "rev"}:
        raise ArgumentError(f"modes must hold 'fwd', 'rev' or both, but is {modes!r}.")
    dtypes = [np.result_type(leaf) for leaf in trees.flatten(tuple(args))[0]]
    if not any(map(is_inexact, dtypes)):
        raise ArgumentError("check_grads needs a floating-point argument. Write 1.0 for 1.")
    precision = max(float(np.spacing(np.ones((), d).real)) for d in dtypes if is_inexact(d))
    step = eps or precision ** (1 / 3)
    tolerances = [2 * precision ** (1 / 3) if t is None else t for t in (atol, rtol)]
    random = np.random.default_rng(0)

    def check(function: Function, path: tuple[str, ...]) -> None:
        direction = _random_like(tuple(args), random)
        expected = _central_difference(function, args, direction, step)
        for mode in modes:
            if mode == "fwd":
                derivative = functools.partial(_push, function, direction)
                got, wanted = _flat(derivative(*args)), _flat(expected)
            else:
                weights = _random_like(function(*args), random)
                derivative = functools.partial(_pull, function, weights)
                got, wanted = _pair(derivative(*args), direction), _pair(weights, expected)
            _require_close(got, wanted, (*path, mode), *tolerances)
            if len(path) + 1 < order:
                check(derivative, (*path, mode))

    # `f` may write to its arguments, and each call must start from the same point.
    check(lambda *args: followed(f)(*trees.map_leaves(copy.copy, args)), ())


def _push(function: Function, direction: Tree, *args: Tree) -> Tree:
    return jvp(function, args, direction)[1]


def _pull(function: Function, weights: Tree, *args: Tree) -> Tree:
    return vjp(function, *args)[1](weights)


def _random_like(tree: Tree, random: np.random.Generator) -> Tree:
    def draw(leaf: Any) -> Any:
        dtype, (x, y) = np.result_type(leaf), random.uniform(-1, 1, (2, *np.shape(leaf)))
        return (x + 1j * y if dtype.kind == "c" else x).astype(dtype) if is_inexact(dtype) else None

    return trees.map_leaves(draw, tree)


def _central_difference(
    function: Function, args: Sequence[Tree], direction: Tree, step: float
) -> Tree:
    def at(distance: float) -> Tree:
        move = lambda x, dx: x if dx is None else x + moved(distance * dx, device_of(x))
        return function(*trees.map_leaves(move, tuple(args), direction))

    def slope(ahead: Any, behind: Any) -> Any:
        return (ahead - behind) / (2 * step) if is_inexact(np.result_type(ahead)) else None

    return trees.map_leaves(slope, at(step), at(-step))


def _flat(tree: Tree) -> Any:
    leaves = [moved(x, CPU) for x in trees.flatten(tree)[0] if is_inexact(np.result_type(x))]
    return np.concatenate([np.zeros(0), *map(np.ravel, leaves)])


def _pair(cotangents: Tree, tangents: Tree) -> Any:
    return np.real(_flat(cotangents) @ _flat(tangents))


def _require_close(got: Any, wanted: Any, path: tuple[str, ...], atol: float, rtol: float) -> None:
    if not np.allclose(got, wanted, rtol=rtol, atol=atol):
        raise GradientCheckError(
            f"The derivative of order {len(path)} ({' of '.join(reversed(path))}) is\n  {got}\n"
            f"but finite differences give\n  {wanted}"
        )
