"""Rejection sampling of a whole array at once, and what its acceptance tests share."""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from fnad.core.types import ArrayType, Value
from fnad.primitives.elementary import log1p
from fnad.primitives.logic import cast, where
from fnad.primitives.shapes import full_like
from fnad.primitives.special.scipy_ufuncs import polynomial
from fnad.random._arguments import DOUBLE
from fnad.random._boundary import call, while_loop
from fnad.random._threefry import UINT32


def first_accepted(propose: Callable[[Value, Value], tuple[Value, Value]], wanted: Value) -> Value:
    """Where `wanted`, the first candidate of each element that is not rejected. Elsewhere zero.

    `propose(stream, stream)` gives candidates, and which of them to reject. Each attempt gets two
    new streams of the key, so no element's sample depends on another's. Stream 0 is left free.
    A comparison with NaN rejects nothing, so no parameter can keep the loop from ending.
    """

    def attempt(stream: Value, sample: Value, pending: Value) -> tuple[Value, ...]:
        candidate, rejected = propose(stream, stream + 1)
        return stream + 2, where(pending, candidate, sample), pending & rejected

    any_pending = lambda stream, sample, pending: call(np.any, pending)
    zeros = full_like(ArrayType(wanted.shape, DOUBLE), 0)
    return while_loop(any_pending, attempt, cast(1, UINT32), zeros, wanted)[1]


def log1p_minus(x: Value) -> Value:
    """log(1 + x) - x, without the cancellation near 0. Tests multiply it by a huge parameter."""
    series = x * x * polynomial(x, [(-1) ** (k + 1) / k for k in range(2, 8)])
    return where(abs(x) < 1e-3, series, log1p(x) - x)
