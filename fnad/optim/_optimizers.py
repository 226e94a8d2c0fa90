"""Optimisers, and the transformations of gradients that are chained with them."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fnad import tree
from fnad.core.errors import ArgumentError, DtypeError, InvalidValueError, ShapeError
from fnad.core.trees import Tree
from fnad.core.types import PYTHON_SCALARS, DType, is_inexact, real_dtype, type_of, widened
from fnad.numpy.handles.convert import ArrayLike
from fnad.optim._schedules import Schedule


class GradientTransformation(NamedTuple):
    """`init(params)` gives a state. `update(grads, state, params)` gives `(updates, state)`."""

    init: Callable[[Tree], Tree]
    update: Callable[..., tuple[Tree, Tree]]


class MomentumState(NamedTuple):
    step: ArrayLike
    velocity: Tree


class AdamState(NamedTuple):
    step: ArrayLike
    mean: Tree
    mean_square: Tree


def _cast(x: ArrayLike, dtype: DType) -> ArrayLike:
    if type(x) in PYTHON_SCALARS:
        return np.array(x, dtype)[()]
    return x.astype(dtype, copy=False)


def _wide(x: ArrayLike) -> ArrayLike:
    return _cast(x, widened(type_of(x).dtype))


def _times(factor: ArrayLike, x: ArrayLike) -> ArrayLike:
    """The product in the dtype of `x`, which a float64 factor would otherwise change."""
    return _cast(factor, real_dtype(x.dtype)) * x


def _squared_magnitude(x: ArrayLike) -> ArrayLike:
    return x.real**2 + x.imag**2 if x.dtype.kind == "c" else x * x


def _working_dtype(parameter: ArrayLike) -> DType:
    dtype = type_of(parameter).dtype
    if not is_inexact(dtype):
        raise DtypeError(f"An optimiser needs floating-point parameters, but one is {dtype}.")
    return widened(dtype)


def _zeros(params: Tree, dtype_for: Callable[[DType], DType] = lambda dtype: dtype) -> Tree:
    return tree.map(lambda p: np.zeros_like(p, dtype_for(_working_dtype(p)))[()], params)


def _matching(x: ArrayLike, model: ArrayLike) -> ArrayLike:
    """A gradient or an update in the dtype that its parameter is worked on in."""
    if type_of(x).shape != type_of(model).shape:
        raise ShapeError(f"A parameter of type {type_of(model)} was paired with a {type_of(x)}.")
    return _cast(x, _working_dtype(model))


def _ascent(grads: Tree, models: Tree) -> Tree:
    """The direction of steepest ascent: `grad` gives its conjugate."""

    def direction(g: ArrayLike, model: ArrayLike) -> ArrayLike:
        g = _matching(g, model)
        return np.conj(g) if g.dtype.kind == "c" else g

    return tree.map(direction, grads, models)


def _descent(directions: Tree, learning_rate: float | Schedule, step: ArrayLike) -> Tree:
    rate = learning_rate(step) if callable(learning_rate) else learning_rate
    return tree.map(lambda direction: _times(-rate, direction), directions)


def _require_range(below: float = math.inf, **settings: Any) -> None:
    """Check the settings that are plain numbers. Others may be traced, to be searched over."""
    for name, value in settings.items():
        if issubclass(type(value), int | float | np.number) and not 0 <= value < below:
            raise InvalidValueError(f"{name} must be in [0, {below}), but is {value}.")


def sgd(
    learning_rate: float | Schedule, momentum: float | None = None, nesterov: bool = False
) -> GradientTransformation:
    """Gradient descent. With `momentum`, it follows `velocity = momentum * velocity + grad`."""
    _require_range(learning_rate=learning_rate, momentum=momentum)

    def init(params: Tree) -> MomentumState:
        return MomentumState(np.int64(0), None if momentum is None else _zeros(params))

    def pushed(velocity: ArrayLike, g: ArrayLike) -> ArrayLike:
        return _times(momentum, velocity) + g

    def update(grads: Tree, state: MomentumState, params: Tree = None) -> tuple[Tree, Tree]:
        if momentum is None:
            velocity, direction = None, _ascent(grads, grads)
        else:
            grads = _ascent(grads, state.velocity)
            velocity = tree.map(pushed, state.velocity, grads)
            direction = tree.map(pushed, velocity, grads) if nesterov else velocity
        updates = _descent(direction, learning_rate, state.step)
        return updates, MomentumState(state.step + 1, velocity)

    return GradientTransformation(init, update)


def adam(
    learning_rate: float | Schedule,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
) -> GradientTransformation:
    """Adam: steps of `mean / (sqrt(mean_square + eps_root) + eps)`, from decaying averages.

    A positive `eps_root` keeps derivatives taken through the optimiser finite.
    """
    _require_range(learning_rate=learning_rate, eps=eps, eps_root=eps_root)
    _require_range(below=1, b1=b1, b2=b2)

    def init(params: Tree) -> AdamState:
        return AdamState(np.int64(0), _zeros(params), _zeros(params, real_dtype))

    def averaged(decay: float, old: Tree, new: Tree) -> Tree:
        return tree.map(lambda a, b: _times(decay, a) + _times(1 - decay, b), old, new)

    def update(grads: Tree, state: AdamState, params: Tree = None) -> tuple[Tree, Tree]:
        grads, step = _ascent(grads, state.mean), state.step + 1
        mean = averaged(b1, state.mean, grads)
        mean_square = averaged(b2, state.mean_square, tree.map(_squared_magnitude, grads))
        # The averages start at zero, which these factors make up for.
        unbias1, unbias2 = 1 / (1 - b1**step), 1 / (1 - b2**step)

        def direction(m: ArrayLike, v: ArrayLike) -> ArrayLike:
            root = np.sqrt(_times(unbias2, v) + _cast(eps_root, v.dtype))
            return _times(unbias1, m) / (root + _cast(eps, v.dtype))

        updates = _descent(tree.map(direction, mean, mean_square), learning_rate, state.step)
        return updates, AdamState(step, mean, mean_square)

    return GradientTransformation(init, update)


def adamw(
    learning_rate: float | Schedule,
    b1: float = 0.9,
    b2: float = 0.999,
    eps: float = 1e-8,
    eps_root: float = 0.0,
    *,
    weight_decay: float = 1e-4,
    mask: Tree | Callable[[Tree], Tree] = None,
) -> GradientTransformation:
    """Adam, with each step also shrinking the parameters by `learning_rate * weight_decay`.

    `mask` says which parameters decay: a pytree of booleans that is a prefix of theirs, or a
    function from the parameters to such a pytree.
    """
    _require_range(weight_decay=weight_decay)
    plain = adam(learning_rate, b1, b2, eps, eps_root)

    def update(grads: Tree, state: AdamState, params: Tree = None) -> tuple[Tree, Tree]:
        if params is None:
            raise ArgumentError("adamw needs the parameters: call update(grads, state, params).")

        def decayed(decays: bool, updates: Tree, part: Tree) -> Tree:
            if not decays:
                return updates
            pull = tree.map(lambda p, u: _times(weight_decay, _matching(p, u)), part, updates)
            return tree.map(np.add, updates, _descent(pull, learning_rate, state.step))

        chosen = True if mask is None else mask(params) if callable(mask) else mask
        updates, new_state = plain.update(grads, state)
        return tree.map(decayed, chosen, updates, params), new_state

    return GradientTransformation(plain.init, update)


def _squared_norm(grads: Tree) -> ArrayLike:
    """In float64, as the squares of gradients that need clipping can overflow float32."""
    doubles = (
        _cast(g, np.result_type(widened(type_of(g).dtype), float)) for g in tree.leaves(grads)
    )
    return sum(np.sum(_squared_magnitude(g)) for g in doubles)


def global_norm(grads: Tree) -> ArrayLike:
    """The Euclidean length of all leaves together."""
    dtypes = [real_dtype(widened(type_of(g).dtype)) for g in tree.leaves(grads)]
    return _cast(np.sqrt(_squared_norm(grads)), np.result_type(np.float32, *dtypes))


def clip_by_global_norm(max_norm: float) -> GradientTransformation:
    """Scale the gradients down together, so that their `global_norm` is at most `max_norm`."""
    if issubclass(type(max_norm), int | float | np.number) and not max_norm > 0:
        raise InvalidValueError(f"max_norm must be positive, but is {max_norm}.")

    def update(grads: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        factor = 1 / np.sqrt(np.maximum(_squared_norm(grads) / max_norm / max_norm, 1))
        return tree.map(lambda g: _times(factor, _wide(g)), grads), state

    return GradientTransformation(lambda params: (), update)


def chain(*transformations: GradientTransformation) -> GradientTransformation:
    """Apply each to the result of the one before. The optimiser goes last."""

    def init(params: Tree) -> Tree:
        return tuple(link.init(params) for link in transformations)

    def update(grads: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        states = []
        for link, old in zip(transformations, state, strict=True):
            grads, new = link.update(grads, old, params)
            states.append(new)
        return grads, tuple(states)

    return GradientTransformation(init, update)


def all_finite(grads: Tree) -> ArrayLike:
    """Whether no leaf holds an infinity or a NaN."""
    finite: ArrayLike = np.True_
    for g in tree.leaves(grads):
        finite = finite & np.all(np.isfinite(g))
    return finite


def skip_nonfinite(optimizer: GradientTransformation) -> GradientTransformation:
    """`optimizer`, except that gradients with an infinity or a NaN change nothing."""

    def update(grads: Tree, state: Tree, params: Tree = None) -> tuple[Tree, Tree]:
        finite = all_finite(grads)

        def choose(new: ArrayLike, old: ArrayLike) -> ArrayLike:
            chosen: ArrayLike = np.where(finite, new, old)
            return chosen[()]

        with np.errstate(invalid="ignore"):
            updates, new_state = optimizer.update(grads, state, params)
        # Adding -0.0 is the one sum that changes no number, not even a zero's sign.
        return tree.map(lambda u: choose(u, -0.0), updates), tree.map(choose, new_state, state)

    return GradientTransformation(optimizer.init, update)


def apply_updates(params: Tree, updates: Tree) -> Tree:
    """`params + updates`, leaf by leaf, in the dtypes of `params`."""

    def updated(p: ArrayLike, update: ArrayLike) -> ArrayLike:
        return _cast(_wide(p) + _matching(update, p), type_of(p).dtype)

    return tree.map(updated, params, updates)
