"""Derivatives in an order or a shape parameter, for which there is no closed form.

These functions are analytic in such a parameter, and how fast they vary in it is known. So a
central difference of high order, with a step fitted to that rate, is good to about eleven digits.
It is made of the function's own primitive, and so has derivatives itself, each of which loses two
more.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fnad.core.types import Value
from fnad.primitives.arithmetic import floor
from fnad.primitives.elementary import exp2, log2
from fnad.primitives.shapes import stop_gradient
from fnad.primitives.sums import reduce_sum

# The central difference of order 10, for points that are whole steps away.
_OFFSETS = np.array([5.0, -5, 4, -4, 3, -3, 2, -2, 1, -1])
_WEIGHTS = np.repeat([1 / 1260, -5 / 504, 5 / 84, -5 / 21, 5 / 6], 2) * np.sign(_OFFSETS)
_STEP = 0.125


def slope_in(function: Callable[[Value], Value], v: Value, rate: Value) -> Value:
    """The derivative of `function` at `v`. Its k-th is at most about `rate ** k` times its size.

    `rate` has the shape of the result.
    """
    h = exp2(floor(log2(_STEP / stop_gradient(rate))))  # A power of two keeps each point exact.
    offsets, weights = (x.reshape(-1, *[1] * h.ndim) for x in (_OFFSETS, _WEIGHTS))
    return reduce_sum(weights * function(v + offsets * h), axes=(0,)) / h
