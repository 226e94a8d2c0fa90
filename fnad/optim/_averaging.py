"""Averages of parameters over the steps of training."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core.errors import InvalidValueError
from fnad.core.trees import Tree
from fnad.core.types import is_inexact, type_of
from fnad.numpy.handles.convert import ArrayLike
from fnad.optim import _trees as tree
from fnad.optim._leaves import (
    averaged,
    cast,
    copied,
    debiased,
    map_present,
    matching,
    or_else,
    trainable,
    zeros,
)
from fnad.optim._settings import is_number, require_range
from fnad.optim._states import AverageState
from fnad.optim._transformations import GradientTransformation, Step


def ema(decay: float, debias: bool = True) -> GradientTransformation:
    """An exponential moving average: `update(values, state)` gives `(average, state)`.

    It starts at zero, which `debias` makes up for. Give it the parameters after each step to
    average those, or chain it to average updates. Integer leaves pass through.
    """
    require_range(below=1, decay=decay)

    def init(params: Tree) -> AverageState:
        return AverageState(np.int64(0), zeros(params))

    def update(values: Tree, state: AverageState, params: Tree = None, **_: Any) -> Step:
        new = map_present(matching, _inexact(values), state.mean)
        mean, step = averaged(decay, state.mean, new), state.step + 1
        average = _rounded(debiased(mean, decay, step) if debias else copied(mean), values)
        return or_else(average, values), AverageState(step, or_else(mean, state.mean))

    return GradientTransformation(init, update)


def incremental_update(new_tensors: Tree, old_tensors: Tree, step_size: ArrayLike) -> Tree:
    """`step_size * new_tensors + (1 - step_size) * old_tensors`, which is Polyak averaging.

    A `step_size` of `1 / n` for the n-th sample keeps their plain mean. The result has the dtypes
    of `old_tensors`. Integer leaves are taken from `new_tensors`.
    """
    if is_number(step_size) and not 0 <= step_size <= 1:
        raise InvalidValueError(f"step_size must be in [0, 1], but is {step_size}.")
    old = trainable(old_tensors)
    mean = averaged(1 - step_size, old, map_present(matching, _inexact(new_tensors), old))
    return or_else(_rounded(mean, old_tensors), or_else(new_tensors, old_tensors))


def _inexact(values: Tree) -> Tree:
    return tree.map(lambda x: x if is_inexact(type_of(x).dtype) else None, values)


def _rounded(values: Tree, models: Tree) -> Tree:
    return map_present(lambda x, model: cast(x, type_of(model).dtype), values, models)
