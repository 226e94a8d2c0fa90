"""The matrix exponential, and the root that makes a sum of squares a length."""

from __future__ import annotations

import importlib
import math
from collections.abc import Callable
from typing import Any

import numpy as np

from fnad.core.traits import COSTLY
from fnad.core.types import RealArray, Value
from fnad.primitives.arithmetic import nonzero, over_length, sqrt
from fnad.primitives.elementwise import elementwise, signature_of
from fnad.primitives.linalg.matrices import (
    adjoint,
    checked_square,
    columns,
    matrix_primitive,
    per_matrix,
    rows,
)
from fnad.primitives.logic import cast
from fnad.primitives.reductions import reduce_max
from fnad.primitives.shapes import full_like, stop_gradient
from fnad.primitives.slicing import concatenate

# A square root with slope 0 at 0, where the slope has the derivative NaN: the cusp of a norm.
length = elementwise(
    "length",
    lambda xp, squares: xp.sqrt(squares),
    signature_of(np.sqrt),
    lambda g, y, squares: (0.5 * g) * over_length(cast(y != 0, y.dtype), y),
    expand=sqrt,
    cost=COSTLY,
)


def _expm_forward(xp: Any, a: RealArray) -> RealArray:
    return expm_of_each(importlib.import_module("scipy.linalg").expm, xp, a)


def expm_of_each(expm: Callable[[RealArray], RealArray], xp: Any, a: RealArray) -> RealArray:
    """Apply a library's `expm` to each matrix of a stack. One that is not finite gives NaNs."""
    out = xp.full(a.shape, math.nan, a.dtype)
    for at in np.ndindex(a.shape[:-2]):
        if a.size and xp.isfinite(a[at]).all():
            out[at] = expm(a[at])
    return out


def _expm_along(a: Value, direction: Value) -> Value:
    """The derivative is the corner of the exponential of [[a, direction], [0, a]]."""
    n, last = a.shape[-1], a.ndim - 1
    # A long direction would force needless squarings, and cost accuracy.
    scale = per_matrix(nonzero(reduce_max(abs(stop_gradient(direction)), axes=(last - 1, last))))
    top = concatenate(a, direction / scale, axis=last)
    block = concatenate(top, concatenate(full_like(a, 0), a, axis=last), axis=last - 1)
    return columns(rows(expm(block), 0, n), n) * scale


expm = matrix_primitive(
    "expm",
    forward=_expm_forward,
    infer=checked_square,
    jvp=lambda tangents, _, a: _expm_along(a, tangents[0]),
    vjp=lambda g, _, out, a: [_expm_along(adjoint(a), g)],
)
