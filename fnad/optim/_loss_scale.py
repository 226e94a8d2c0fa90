"""Dynamic loss scaling, which lifts small gradients into the range of float16."""

from __future__ import annotations

import copy
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from fnad import tree
from fnad.core.errors import ArgumentError, InvalidValueError
from fnad.core.trees import Tree
from fnad.core.types import BOOL, type_of
from fnad.numpy.handles.convert import ArrayLike
from fnad.transforms.models import as_dicts, refilled


@tree.register_dataclass
@dataclass(init=False)
class LossScale:
    """A factor for the loss that adapts to be as large as the gradients can bear. It is a pytree.

    `value` is divided by `factor` on an overflow, is multiplied by it after `growth_interval` clean
    steps in a row, and stays between `minimum` and `maximum`.
    """

    value: Any
    clean_steps: Any
    growth_interval: int = field(metadata={"static": True})
    factor: float = field(metadata={"static": True})
    minimum: float = field(metadata={"static": True})
    maximum: float = field(metadata={"static": True})

    def __init__(
        self,
        value: float = 65536.0,
        *,
        growth_interval: int = 2000,
        factor: float = 2.0,
        minimum: float = 1.0,
        maximum: float = 65536.0,
    ) -> None:
        if not 0 < minimum <= value <= maximum <= float(np.finfo(np.float32).max):
            raise InvalidValueError(
                "LossScale needs 0 < minimum <= value <= maximum, within float32, but they are"
                f" {minimum}, {value} and {maximum}."
            )
        if not (factor > 1 and growth_interval >= 1):
            raise InvalidValueError(
                "LossScale needs factor > 1 and growth_interval >= 1, but they are"
                f" {factor} and {growth_interval}."
            )
        self.value, self.clean_steps = np.float32(value), np.int64(0)
        self.growth_interval, self.factor = int(growth_interval), float(factor)
        self.minimum, self.maximum = float(minimum), float(maximum)

    def scale(self, loss: Tree) -> Tree:
        """`loss` times the scale, in at least float32."""
        return tree.map(lambda x: x * self.value, loss)

    def unscale(self, grads: Tree) -> Tree:
        """`grads` divided by the scale, in at least float32."""
        return refilled(grads, tree.map(lambda g: g / self.value, as_dicts(grads)))

    def adjust(self, finite: ArrayLike) -> LossScale:
        """The scale for the next step, given whether this step's gradients were all finite."""
        if not (type(finite) is bool or getattr(finite, "dtype", None) == BOOL) or (
            type_of(finite).shape
        ):
            raise ArgumentError("adjust takes one boolean, such as fnad.optim.all_finite(grads).")
        clean_steps = (self.clean_steps + 1) * finite
        grows = clean_steps >= self.growth_interval
        larger = np.minimum(self.value * self.factor, self.maximum)
        smaller = np.maximum(self.value / self.factor, self.minimum)
        adjusted = copy.copy(self)
        adjusted.value = np.where(grows, larger, np.where(finite, self.value, smaller))[()]
        adjusted.clean_steps = clean_steps * ~grows
        return adjusted
