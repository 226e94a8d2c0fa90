"""Transformations of gradients, the ways to combine them, and applying their result."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fnad.core.trees import Tree
from fnad.core.types import type_of
from fnad.numpy.handles.convert import ArrayLike
from fnad.optim import _trees as tree
from fnad.optim._leaves import (
    Mask,
    cast,
    chosen,
    flags_of,
    map_present,
    matching,
    or_else,
    real_precision,
    squared_norm,
    times,
    wide,
)
from fnad.optim._settings import require_above

# What `update` gives: the updates, and the new state.
Step = tuple[Tree, Tree]


class GradientTransformation(NamedTuple):
    """`init(params)` gives a state. `update(grads, state, params)` gives `(updates, state)`.

    `update` also takes the keywords that a line search needs, and ignores them if it has none.
    """

    init: Callable[[Tree], Tree]
    update: Callable[..., Step]


def apply_updates(params: Tree, updates: Tree) -> Tree:
    """`params + updates`, leaf by leaf, in the dtypes of `params`. None changes nothing."""

    def updated(update: ArrayLike, p: ArrayLike) -> ArrayLike:
        return cast(matching(update, p) + wide(p), type_of(p).dtype)

    return or_else(map_present(updated, updates, params), params)


def chain(*transformations: GradientTransformation) -> GradientTransformation:
    """Apply each to the result of the one before. The optimiser goes last."""

    def init(params: Tree) -> Tree:
        return tuple(link.init(params) for link in transformations)

    def update(grads: Tree, state: Tree, params: Tree = None, **extra: Any) -> Step:
        states = []
        for link, old in zip(transformations, state, strict=True):
            grads, new = link.update(grads, old, params, **extra)
            states.append(new)
        return grads, tuple(states)

    return GradientTransformation(init, update)


def global_norm(grads: Tree) -> ArrayLike:
    """The Euclidean length of all leaves together."""
    return cast(np.sqrt(squared_norm(grads)), real_precision(grads))


def clip_by_global_norm(max_norm: float) -> GradientTransformation:
    """Scale the gradients down together, so that their `global_norm` is at most `max_norm`."""
    require_above(0, max_norm=max_norm)

    def update(grads: Tree, state: Tree, params: Tree = None, **_: Any) -> Step:
        factor = 1 / np.sqrt(np.maximum(squared_norm(grads) / max_norm / max_norm, 1))
        return tree.map(lambda g: times(factor, wide(g)), grads), state

    return GradientTransformation(lambda params: (), update)


def all_finite(grads: Tree) -> ArrayLike:
    """Whether no leaf holds an infinity or a NaN."""
    finite: ArrayLike = np.True_
    for g in tree.leaves(grads):
        finite = finite & np.all(np.isfinite(g))
    return finite


def skip_nonfinite(optimizer: GradientTransformation) -> GradientTransformation:
    """`optimizer`, except that gradients with an infinity or a NaN change nothing."""

    def update(grads: Tree, state: Tree, params: Tree = None, **extra: Any) -> Step:
        finite = all_finite(grads)
        with np.errstate(invalid="ignore"):
            updates, new_state = optimizer.update(grads, state, params, **extra)
        # Adding -0.0 leaves every number as it is. Adding 0.0 would turn -0.0 into 0.0.
        nothing = tree.map(lambda _: -0.0, updates)
        return chosen(finite, updates, nothing), chosen(finite, new_state, state)

    return GradientTransformation(optimizer.init, update)


def _without(values: Tree, flags: Tree) -> Tree:
    return map_present(lambda x, frozen: None if frozen else x, values, flags)


def freeze(mask: Mask) -> GradientTransformation:
    """Replace gradients by None where `mask` is True, so that the rest of a chain skips them.

    `mask` is a pytree of booleans that is a prefix of the parameters', or a function from the
    parameters to such a pytree.
    """

    def update(grads: Tree, state: Tree, params: Tree = None, **_: Any) -> Step:
        return _without(grads, flags_of(mask, grads if params is None else params)), state

    return GradientTransformation(lambda params: (), update)


def selective_transform(
    optimizer: GradientTransformation, *, freeze_mask: Mask
) -> GradientTransformation:
    """`optimizer` after `freeze(freeze_mask)`, with no state kept for the frozen parameters."""
    freezing = freeze(freeze_mask)

    def init(params: Tree) -> Tree:
        return optimizer.init(_without(params, flags_of(freeze_mask, params)))

    def update(grads: Tree, state: Tree, params: Tree = None, **extra: Any) -> Step:
        return optimizer.update(freezing.update(grads, (), params)[0], state, params, **extra)

    return GradientTransformation(init, update)
