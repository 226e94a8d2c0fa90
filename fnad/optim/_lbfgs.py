"""L-BFGS, as in Nocedal and Wright's Numerical Optimization, section 7.2."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad import lax
from fnad.core.trees import Tree
from fnad.numpy.handles.convert import ArrayLike
from fnad.optim import _trees as tree
from fnad.optim._leaves import (
    ascent,
    copied,
    inner,
    map_present,
    matching,
    or_else,
    scaled,
    squared_norm,
    times,
    zeros,
)
from fnad.optim._line_search import scale_by_zoom_linesearch
from fnad.optim._optimizers import descent
from fnad.optim._schedules import Schedule
from fnad.optim._settings import require_count, require_params, require_range
from fnad.optim._states import LBFGSState
from fnad.optim._transformations import GradientTransformation, Step, chain

# The direction has the length of a Newton step, so a step size of 1 is usually accepted.
_LINE_SEARCH = scale_by_zoom_linesearch(20, initial_guess_strategy="one")
_TINY = np.finfo(float).tiny


def lbfgs(
    learning_rate: float | Schedule | None = None,
    memory_size: int = 10,
    scale_init_precond: bool = True,
    linesearch: GradientTransformation | None = _LINE_SEARCH,
) -> GradientTransformation:
    """L-BFGS: Newton steps, with the curvature estimated from the last `memory_size` steps.

    It is for a smooth loss with no noise. The line search needs more than gradients, so call
    `update(grads, state, params, value=value, grad=grads, value_fn=loss)`. With `linesearch=None`
    it takes whole steps, or `learning_rate` times them. `scale_init_precond` starts each estimate
    from the curvature along the last step, and not from 1.
    """
    require_range(learning_rate=learning_rate)
    require_count(memory_size=memory_size)
    rate = 1.0 if learning_rate is None else learning_rate

    def init(params: Tree) -> LBFGSState:
        def history() -> Tree:
            return tree.map(lambda zero: np.stack([zero] * memory_size), zeros(params))

        return LBFGSState(np.int64(0), zeros(params), zeros(params), history(), history())

    def update(grads: Tree, state: LBFGSState, params: Tree = None, **_: Any) -> Step:
        require_params("lbfgs", params)
        grads = ascent(grads, state.grads)
        point = map_present(lambda g, p: matching(p, g), grads, params)
        # In the book's notation, `s` is the last change of the parameters and `y` of the gradient.
        s = map_present(np.subtract, point, state.params)
        y = map_present(np.subtract, grads, state.grads)
        curvature, y_squared = inner(s, y), squared_norm(y)
        # Without positive curvature the estimate would lead uphill. And after a failed line search,
        # which leaves `s` zero, it would fail again. Both restart from steepest descent.
        usable = (state.step > 0) & (curvature > _TINY) & (y_squared > _TINY)

        def remember(change: ArrayLike, history: ArrayLike) -> ArrayLike:
            return np.where(usable, np.concatenate([history[1:], change[None]]), 0)

        old = state.params_changes, state.grads_changes
        changes = map_present(remember, (s, y), old)
        scale: ArrayLike = 1.0
        if scale_init_precond:
            at_most_unit_length = 1 / np.sqrt(np.maximum(squared_norm(grads), 1))
            scale = np.where(usable, _ratio(curvature, y_squared), at_most_unit_length)
        updates = descent(_times_inverse_hessian(grads, changes, scale), rate, state.step)
        new = LBFGSState(state.step + 1, copied(point), copied(grads), *changes)
        return updates, or_else(new, state)

    direction = GradientTransformation(init, update)
    return direction if linesearch is None else chain(direction, linesearch)


def _ratio(numerator: ArrayLike, denominator: ArrayLike) -> ArrayLike:
    """The quotient, or zero for a slot of the history that is empty."""
    filled = denominator > _TINY
    return np.where(filled, numerator, 0) / np.where(filled, denominator, 1)


def _times_inverse_hessian(vector: Tree, history: tuple[Tree, Tree], scale: ArrayLike) -> Tree:
    """The two-loop recursion, which starts from `scale` times the identity."""
    if not tree.leaves(vector):  # Every gradient is None.
        return vector

    def moved(x: Tree, factor: ArrayLike, along: Tree) -> Tree:
        return tree.map(lambda a, b: a + times(factor, b), x, along)

    def newest_first(q: Tree, changes: Tree) -> tuple[Tree, Tree]:
        s, y = changes
        curvature = inner(s, y)
        alpha = _ratio(inner(s, q), curvature)
        return moved(q, -alpha, y), (alpha, curvature)

    def oldest_first(r: Tree, row: Tree) -> tuple[Tree, None]:
        (s, y), (alpha, curvature) = row
        return moved(r, alpha - _ratio(inner(y, r), curvature), s), None

    q, coefficients = lax.scan(newest_first, vector, history, reverse=True)
    return lax.scan(oldest_first, scaled(scale, q), (history, coefficients))[0]
