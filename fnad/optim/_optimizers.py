"""The optimisers that need only gradients."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core.trees import Tree
from fnad.core.types import real_dtype, type_of
from fnad.numpy.handles.convert import ArrayLike
from fnad.optim import _trees as tree
from fnad.optim._leaves import (
    Mask,
    ascent,
    averaged,
    cast,
    debiased,
    flags_of,
    map_present,
    matching,
    or_else,
    scaled,
    squared_magnitude,
    times,
    zeros,
)
from fnad.optim._schedules import Schedule
from fnad.optim._settings import require_params, require_range

# Older pickles and graph files look in this module for AdamState, MomentumState and the public
# names of `_transformations`, so they must all stay imported.
from fnad.optim._states import AdagradState, AdamState, AverageState, MomentumState, RMSpropState
from fnad.optim._transformations import (  # noqa: F401
    GradientTransformation,
    Step,
    all_finite,
    apply_updates,
    chain,
    clip_by_global_norm,
    global_norm,
    skip_nonfinite,
)


def descent(directions: Tree, learning_rate: float | Schedule, step: ArrayLike) -> Tree:
    """The updates that go against `directions`."""
    rate = learning_rate(step) if callable(learning_rate) else learning_rate
    return scaled(-rate, directions)


def _with_momentum(
    pushes: Tree, velocity: Tree, momentum: float | None, nesterov: bool
) -> tuple[Tree, Tree]:
    """The direction to follow, and the new velocity."""
    if momentum is None:
        return pushes, None

    def pushed(old: Tree) -> Tree:
        return map_present(lambda push, v: times(momentum, v) + push, pushes, old)

    new = pushed(velocity)
    return pushed(new) if nesterov else new, or_else(new, velocity)


def _with_weight_decay(
    name: str,
    optimizer: GradientTransformation,
    learning_rate: float | Schedule,
    weight_decay: float,
    mask: Mask,
) -> GradientTransformation:
    require_range(weight_decay=weight_decay)

    def update(grads: Tree, state: Tree, params: Tree = None, **_: Any) -> Step:
        require_params(name, params)

        def pull(u: ArrayLike, p: ArrayLike, decays: bool) -> ArrayLike | None:
            return times(weight_decay, matching(p, u)) if decays else None

        updates, new_state = optimizer.update(grads, state)
        pulls = map_present(pull, updates, params, flags_of(True if mask is None else mask, params))
        decayed = map_present(np.add, descent(pulls, learning_rate, state.step), updates)
        return or_else(decayed, updates), new_state

    return GradientTransformation(optimizer.init, update)


def sgd(
    learning_rate: float | Schedule, momentum: float | None = None, nesterov: bool = False
) -> GradientTransformation:
    """Gradient descent. With `momentum`, it follows `velocity = momentum * velocity + grad`.

    With `nesterov` it looks one step ahead, and follows `momentum * velocity + grad` once more.
    """
    require_range(learning_rate=learning_rate, momentum=momentum)

    def init(params: Tree) -> MomentumState:
        return MomentumState(np.int64(0), None if momentum is None else zeros(params))

    def update(grads: Tree, state: MomentumState, params: Tree = None, **_: Any) -> Step:
        grads = ascent(grads, grads if momentum is None else state.velocity)
        direction, velocity = _with_momentum(grads, state.velocity, momentum, nesterov)
        updates = descent(direction, learning_rate, state.step)
        return updates, MomentumState(state.step + 1, velocity)

    return GradientTransformation(init, update)


def adam(
    learning_rate: float | Schedule,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    *,
    nesterov: bool = False,
) -> GradientTransformation:
    """Adam: steps of `mean / (sqrt(mean_square + eps_root) + eps)`, from decaying averages.

    A positive `eps_root` keeps derivatives taken through the optimiser finite. With `nesterov`,
    the mean looks one step ahead, which makes this NAdam.
    """
    require_range(learning_rate=learning_rate, eps=eps, eps_root=eps_root)
    require_range(below=1, b1=b1, b2=b2)

    def init(params: Tree) -> AdamState:
        return AdamState(np.int64(0), zeros(params), zeros(params, real_dtype))

    def normalised(m: ArrayLike, v: ArrayLike) -> ArrayLike:
        return m / (np.sqrt(v + cast(eps_root, v.dtype)) + cast(eps, v.dtype))

    def update(grads: Tree, state: AdamState, params: Tree = None, **_: Any) -> Step:
        grads, step = ascent(grads, state.mean), state.step + 1
        mean = averaged(b1, state.mean, grads)
        mean_square = averaged(b2, state.mean_square, tree.map(squared_magnitude, grads))
        if nesterov:
            first = averaged(b1, debiased(mean, b1, step + 1), debiased(grads, b1, step))
        else:
            first = debiased(mean, b1, step)
        direction = tree.map(normalised, first, debiased(mean_square, b2, step))
        updates = descent(direction, learning_rate, state.step)
        return updates, or_else(AdamState(step, mean, mean_square), state)

    return GradientTransformation(init, update)


def adamw(
    learning_rate: float | Schedule,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    *,
    weight_decay: float = 1e-4,
    mask: Mask = None,
    nesterov: bool = False,
) -> GradientTransformation:
    """Adam, with each step also shrinking the parameters by `learning_rate * weight_decay`.

    `mask` says which parameters decay: a pytree of booleans that is a prefix of theirs, or a
    function from the parameters to such a pytree.
    """
    plain = adam(learning_rate, b1, b2, eps, eps_root, nesterov=nesterov)
    return _with_weight_decay("adamw", plain, learning_rate, weight_decay, mask)


def rmsprop(
    learning_rate: float | Schedule,
    decay: float = 0.9,
    eps: float = 1e-8,
    initial_scale: float = 0.0,
    eps_in_sqrt: bool = True,
    centered: bool = False,
    momentum: float | None = None,
    nesterov: bool = False,
    bias_correction: bool = False,
) -> GradientTransformation:
    """RMSprop: steps of `grad / sqrt(mean_square + eps)`, from an average that decays.

    The average starts at `initial_scale`, and `bias_correction` makes up for a start at zero.
    `centered` takes the variance in its place. PyTorch adds `eps` after the root, which is
    `eps_in_sqrt=False`. `momentum` applies to the steps, after the learning rate.
    """
    require_range(learning_rate=learning_rate, momentum=momentum)
    require_range(eps=eps, initial_scale=initial_scale)
    require_range(below=1, decay=decay)

    def init(params: Tree) -> RMSpropState:
        mean = zeros(params) if centered else None
        velocity = None if momentum is None else zeros(params)
        return RMSpropState(np.int64(0), mean, _filled(params, initial_scale), velocity)

    def variance(m: ArrayLike, v: ArrayLike) -> ArrayLike:
        return np.maximum(v - squared_magnitude(m), 0)  # Rounding can take it below zero.

    def normalised(g: ArrayLike, v: ArrayLike) -> ArrayLike:
        margin = cast(eps, v.dtype)
        return g / (np.sqrt(v + margin) if eps_in_sqrt else np.sqrt(v) + margin)

    def update(grads: Tree, state: RMSpropState, params: Tree = None, **_: Any) -> Step:
        grads, step = _ascent_beside(grads, state.mean_square), state.step + 1
        mean = averaged(decay, state.mean, grads) if centered else None
        mean_square = averaged(decay, state.mean_square, tree.map(squared_magnitude, grads))
        moments = mean, mean_square
        first, second = debiased(moments, decay, step) if bias_correction else moments
        spread = tree.map(variance, first, second) if centered else second
        updates = descent(tree.map(normalised, grads, spread), learning_rate, state.step)
        updates, velocity = _with_momentum(updates, state.velocity, momentum, nesterov)
        return updates, or_else(RMSpropState(step, mean, mean_square, velocity), state)

    return GradientTransformation(init, update)


def adagrad(
    learning_rate: float | Schedule, initial_accumulator_value: float = 0.1, eps: float = 1e-7
) -> GradientTransformation:
    """Adagrad: steps of `grad / sqrt(sum_of_squares + eps)`, summed over all gradients so far."""
    require_range(learning_rate=learning_rate, eps=eps)
    require_range(initial_accumulator_value=initial_accumulator_value)

    def init(params: Tree) -> AdagradState:
        return AdagradState(np.int64(0), _filled(params, initial_accumulator_value))

    def normalised(g: ArrayLike, total: ArrayLike) -> ArrayLike:
        total = total + cast(eps, total.dtype)
        return g / np.sqrt(np.where(total == 0, 1, total))

    def update(grads: Tree, state: AdagradState, params: Tree = None, **_: Any) -> Step:
        grads = _ascent_beside(grads, state.sum_of_squares)
        sums = map_present(lambda g, old: old + squared_magnitude(g), grads, state.sum_of_squares)
        updates = descent(tree.map(normalised, grads, sums), learning_rate, state.step)
        return updates, AdagradState(state.step + 1, or_else(sums, state.sum_of_squares))

    return GradientTransformation(init, update)


def _ascent_beside(grads: Tree, squares: Tree) -> Tree:
    """`ascent` for a state that holds only squared magnitudes, and so is real."""

    def direction(g: ArrayLike, square: ArrayLike) -> ArrayLike:
        if type_of(g).dtype.kind != "c":
            return matching(g, square)
        return matching(g.real, square) - 1j * matching(g.imag, square)

    return map_present(direction, grads, squares)


def _filled(params: Tree, value: float) -> Tree:
    return tree.map(lambda zero: zero + cast(value, zero.dtype), zeros(params, real_dtype))


def lion(
    learning_rate: float | Schedule,
    b1: float = 0.9,
    b2: float = 0.99,
    *,
    weight_decay: float = 1e-3,
    mask: Mask = None,
) -> GradientTransformation:
    """Lion: steps of `sign(b1 * mean + (1 - b1) * grad)`, from a mean that decays by `b2`.

    `weight_decay` and `mask` are as in `adamw`.
    """
    require_range(learning_rate=learning_rate)
    require_range(below=1, b1=b1, b2=b2)

    def init(params: Tree) -> AverageState:
        return AverageState(np.int64(0), zeros(params))

    def update(grads: Tree, state: AverageState) -> Step:
        grads = ascent(grads, state.mean)
        direction = tree.map(np.sign, averaged(b1, state.mean, grads))
        mean = or_else(averaged(b2, state.mean, grads), state.mean)
        return descent(direction, learning_rate, state.step), AverageState(state.step + 1, mean)

    plain = GradientTransformation(init, update)
    return _with_weight_decay("lion", plain, learning_rate, weight_decay, mask)
