"""The state of every optimiser.

These are stored formats. Pickles and saved graphs name this module and the classes, and checkpoints
name the fields, so none may be moved, renamed or given another field. A tree in a state is shaped
like the parameters, with None for those that are not floating point.
"""

from __future__ import annotations

from typing import NamedTuple

from fnad.core.trees import Tree
from fnad.numpy.handles.convert import ArrayLike


class MomentumState(NamedTuple):
    step: ArrayLike
    velocity: Tree


class AdamState(NamedTuple):
    step: ArrayLike
    mean: Tree
    mean_square: Tree


# Stored states name these two as classes of that module, which therefore imports them.
MomentumState.__module__ = AdamState.__module__ = "fnad.optim._optimizers"


class RMSpropState(NamedTuple):
    """`mean` is None unless it is centred, and `velocity` unless it has momentum."""

    step: ArrayLike
    mean: Tree
    mean_square: Tree
    velocity: Tree


class AdagradState(NamedTuple):
    step: ArrayLike
    sum_of_squares: Tree


class AverageState(NamedTuple):
    """A decaying average: of gradients for `lion`, and of whatever `ema` is given."""

    step: ArrayLike
    mean: Tree


class LBFGSState(NamedTuple):
    """The last point and its gradient, and how both changed in recent steps, oldest first."""

    step: ArrayLike
    params: Tree
    grads: Tree
    params_changes: Tree
    grads_changes: Tree


class LineSearchState(NamedTuple):
    """The last step's size, and where it led. `value` is inf while nothing is known there."""

    learning_rate: ArrayLike
    params: Tree
    value: ArrayLike
    grads: Tree
