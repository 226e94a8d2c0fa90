"""Checks of an optimiser's arguments. Traced settings pass, as their values are unknown."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from fnad.core.errors import ArgumentError, InvalidValueError
from fnad.core.trees import Tree


def is_number(value: Any) -> bool:
    return issubclass(type(value), int | float | np.number)


def require_range(below: float = math.inf, **settings: Any) -> None:
    for name, value in settings.items():
        if is_number(value) and not 0 <= value < below:
            raise InvalidValueError(f"{name} must be in [0, {below}), but is {value}.")


def require_above(bound: float, **settings: Any) -> None:
    for name, value in settings.items():
        if is_number(value) and not value > bound:
            raise InvalidValueError(f"{name} must be greater than {bound}, but is {value}.")


def require_count(**settings: Any) -> None:
    for name, value in settings.items():
        if not issubclass(type(value), int | np.integer) or value < 1:
            raise InvalidValueError(
                f"{name} must be a positive integer known when tracing, but is {value}."
            )


def require_params(name: str, params: Tree) -> None:
    if params is None:
        raise ArgumentError(f"{name} needs the parameters: call update(grads, state, params).")
