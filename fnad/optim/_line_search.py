"""A line search for the strong Wolfe conditions, as one `while_loop`.

It follows Nocedal and Wright's Numerical Optimization, section 3.5: lengthen the step until a
minimum is bracketed, then narrow the bracket. Each iteration evaluates the loss once.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

import numpy as np

from fnad import lax
from fnad.core.errors import ArgumentError, ShapeError
from fnad.core.trees import Tree
from fnad.core.types import type_of
from fnad.numpy.handles.convert import ArrayLike
from fnad.optim import _trees as tree
from fnad.optim._leaves import (
    ascent,
    cast,
    chosen,
    copied,
    inner,
    map_present,
    matching,
    or_else,
    real_precision,
    restricted,
    scaled,
    wide,
    zeros,
)
from fnad.optim._settings import require_above, require_count, require_range
from fnad.optim._states import LineSearchState
from fnad.optim._transformations import GradientTransformation, Step, apply_updates
from fnad.transforms.autodiff.derivatives import value_and_grad

_Loss = Callable[..., ArrayLike]

_DOUBLE = np.dtype(np.float64)
# A trial keeps this share of the bracket from either end, so that the bracket always shrinks.
_MARGIN = 0.1


class _Point(NamedTuple):
    """The loss at a step of some `size` along the line, and its slope there."""

    size: ArrayLike
    value: ArrayLike
    slope: ArrayLike


class _Bracket(NamedTuple):
    """A minimum lies between `best` and `other`, whose size is inf until one has been found."""

    best: _Point
    other: _Point
    best_grads: Tree
    next_size: ArrayLike
    count: ArrayLike
    done: ArrayLike


class _Wolfe(NamedTuple):
    """The settings of a search."""

    max_count: int
    max_size: float
    growth: float
    slope_rtol: float
    curvature_rtol: float
    rounding_rtol: float

    def decreases(self, start: _Point, trial: _Point) -> ArrayLike:
        """Armijo's condition.

        Near a minimum, rounding hides the decrease. There the slope stands in for it, as in the
        approximate Wolfe conditions of Hager and Zhang.
        """
        by_value = trial.value <= start.value + self.slope_rtol * trial.size * start.slope
        by_slope = trial.slope <= (2 * self.slope_rtol - 1) * start.slope
        is_finite = np.isfinite(trial.value) & np.isfinite(trial.slope)
        return is_finite & (by_value | (by_slope & self.no_higher(trial, start)))

    def no_higher(self, trial: _Point, than: _Point) -> ArrayLike:
        return trial.value <= than.value + self.rounding_rtol * abs(than.value)

    def narrowed(self, bracket: _Bracket, start: _Point, trial: _Point, grads: Tree) -> _Bracket:
        decreases = self.decreases(start, trial)
        satisfied = decreases & (abs(trial.slope) <= -self.curvature_rtol * start.slope)
        improves = satisfied | (decreases & self.no_higher(trial, bracket.best))
        overshot = (trial.slope > 0) == (bracket.other.size > bracket.best.size)
        other = chosen(improves, chosen(overshot, bracket.best, bracket.other), trial)
        best, grads = chosen(improves, (trial, grads), (bracket.best, bracket.best_grads))
        is_open = np.isinf(other.size)
        longer = np.minimum(self.growth * best.size, self.max_size)
        next_size = chosen(is_open, longer, _between(best, chosen(is_open, best, other)))
        done = satisfied | (next_size == best.size)
        return _Bracket(best, other, grads, next_size, bracket.count + 1, done)

    def search(
        self,
        evaluate: Callable[[ArrayLike], tuple[_Point, Tree]],
        start: _Point,
        first_size: ArrayLike,
        like_grads: Tree,
    ) -> _Bracket:
        def goes_on(bracket: _Bracket) -> ArrayLike:
            return ~bracket.done & (bracket.count < self.max_count)

        def iterate(bracket: _Bracket) -> _Bracket:
            return self.narrowed(bracket, start, *evaluate(bracket.next_size))

        unbounded = start._replace(size=np.float64(math.inf))
        first_size, not_downhill = np.minimum(first_size, self.max_size), ~(start.slope < 0)
        first = _Bracket(start, unbounded, like_grads, first_size, np.int64(0), not_downhill)
        last: _Bracket = lax.while_loop(goes_on, iterate, first, max_steps=self.max_count)
        return last


def _between(best: _Point, other: _Point) -> ArrayLike:
    """The minimum of the cubic with the values and slopes of two points, kept well between them.

    Where there is none, as when the loss is not finite at `other`, stay close to `best`.
    """
    width = other.size - best.size
    is_finite = np.isfinite(other.value) & np.isfinite(other.slope)
    other = chosen(is_finite, other, best)
    # Over the fraction t of the width, the loss rises by a * t + b * t**2 + c * t**3, with a < 0.
    rise, a, last_slope = other.value - best.value, width * best.slope, width * other.slope
    b, c = 3 * rise - 2 * a - last_slope, a + last_slope - 2 * rise
    discriminant = b * b - 3 * a * c
    denominator = b + np.sqrt(np.where(discriminant > 0, discriminant, 1))
    found = is_finite & (discriminant > 0) & (denominator > 0)
    fraction = np.where(found, -a, 0) / np.where(found, denominator, 1)
    return best.size + width * np.clip(fraction, _MARGIN, 1 - _MARGIN)


def _evaluated(loss: _Loss, params: Tree, like_grads: Tree) -> tuple[ArrayLike, Tree]:
    """The loss and its gradient, in the structure and the dtypes of a state's."""
    value, grads = value_and_grad(lambda part: loss(or_else(part, params)))(
        restricted(params, like_grads)
    )
    return value, map_present(matching, grads, like_grads)


def scale_by_zoom_linesearch(
    max_linesearch_steps: int,
    max_learning_rate: float | None = None,
    *,
    increase_factor: float = 2.0,
    slope_rtol: float = 1e-4,
    curv_rtol: float = 0.9,
    approx_dec_rtol: float = 1e-6,
    initial_guess_strategy: Literal["keep", "one"] = "keep",
) -> GradientTransformation:
    """Scale updates by a step size that meets the strong Wolfe conditions. It ends a chain.

    Call `update(updates, state, params, value=value, grad=grads, value_fn=loss)`. Any further
    keywords go to `loss`. The loss must fall by `slope_rtol` of what its first slope promises, and
    the slope must shrink to `curv_rtol` of its size. A change of the loss below `approx_dec_rtol`
    of its size counts as rounding. The first trial is the last step size ("keep"), or "one".

    If `max_linesearch_steps` evaluations find no such step, it takes the best that lowers the
    loss, or none. The state's `learning_rate` is the step size, which is then 0.
    """
    require_count(max_linesearch_steps=max_linesearch_steps)
    require_above(0, max_learning_rate=max_learning_rate, curv_rtol=curv_rtol)
    require_above(1, increase_factor=increase_factor)
    require_range(below=1, slope_rtol=slope_rtol, approx_dec_rtol=approx_dec_rtol)
    if initial_guess_strategy not in ("keep", "one"):
        raise ArgumentError(
            f"initial_guess_strategy must be 'keep' or 'one', but is {initial_guess_strategy!r}."
        )
    max_size = math.inf if max_learning_rate is None else max_learning_rate
    wolfe = _Wolfe(
        max_linesearch_steps, max_size, increase_factor, slope_rtol, curv_rtol, approx_dec_rtol
    )

    def init(params: Tree) -> LineSearchState:
        blank = zeros(params)
        unknown = cast(math.inf, real_precision(blank))
        return LineSearchState(np.float64(1), blank, unknown, zeros(params))

    def update(
        updates: Tree,
        state: LineSearchState,
        params: Tree = None,
        *,
        value: ArrayLike = None,
        grad: Tree = None,
        value_fn: _Loss | None = None,
        **extra: Any,
    ) -> Step:
        if params is None or value is None or grad is None or value_fn is None:
            raise ArgumentError(
                "A line search needs the loss: call"
                " update(grads, state, params, value=value, grad=grads, value_fn=loss)."
            )
        if type_of(value).shape:
            raise ShapeError(f"`value` must be the loss, a number, but is a {type_of(value)}.")
        direction = map_present(matching, updates, state.grads)
        loss = functools.partial(value_fn, **extra)

        def point(size: ArrayLike, value: ArrayLike, grads: Tree) -> _Point:
            slope = inner(direction, ascent(restricted(grads, direction), direction))
            return _Point(size, cast(value, _DOUBLE), slope)

        def evaluate(size: ArrayLike) -> tuple[_Point, Tree]:
            moved = apply_updates(params, scaled(size, direction))
            value, grads = _evaluated(loss, moved, state.grads)
            return point(size, value, grads), grads

        keeps = (initial_guess_strategy == "keep") & (state.learning_rate > 0)
        first_size = chosen(keeps, state.learning_rate, 1.0)
        # Trials may overshoot to where the loss overflows or is undefined, and are then rejected.
        with np.errstate(all="ignore"):
            start = point(np.float64(0), value, grad)
            found = wolfe.search(evaluate, start, first_size, state.grads)
        size = found.best.size
        updates = scaled(size, direction)
        reached = map_present(lambda _, p: wide(p), state.params, apply_updates(params, updates))
        known = cast(chosen(size > 0, found.best.value, math.inf), state.value.dtype)
        return updates, LineSearchState(size, copied(reached), known, found.best_grads)

    return GradientTransformation(init, update)


def value_and_grad_from_state(value_fn: _Loss) -> Callable[..., tuple[ArrayLike, Tree]]:
    """Like `value_and_grad(value_fn)`, but reusing what a line search found at its last step.

    Call the result as `(params, *args, state=state, **kwargs)`. It evaluates anew only if `params`
    are not where that step led, so the loss and its other arguments must be the same in each step.
    Both results are in the optimiser's working precision.
    """

    def reused(params: Tree, *args: Any, state: Tree, **kwargs: Any) -> tuple[ArrayLike, Tree]:
        is_search = lambda node: isinstance(node, LineSearchState)
        searches = list(filter(is_search, tree.leaves(state, is_search)))
        if len(searches) != 1:
            raise ArgumentError(
                "value_and_grad_from_state needs the state of an optimiser with one line search,"
                f" but this one has {len(searches)}. Use fnad.value_and_grad."
            )
        (last,) = searches
        is_known = np.isfinite(last.value)
        for same in tree.leaves(map_present(np.equal, last.params, params)):
            is_known = is_known & np.all(same)

        def evaluate(params: Tree) -> tuple[ArrayLike, Tree]:
            value, grads = _evaluated(lambda p: value_fn(p, *args, **kwargs), params, last.grads)
            return cast(value, last.value.dtype), grads

        found: tuple[ArrayLike, Tree] = lax.cond(
            is_known, lambda _: (last.value, last.grads), evaluate, params
        )
        return found

    return reused
