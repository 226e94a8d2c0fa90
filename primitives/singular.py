"""Ways to say where an elementwise primitive is singular. Join several with `+`.

`operand` is a position, or `RESULT`. The other options are those of `Singularity`.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core.traits import RESULT, Singularity
from fnad.core.types import RealArray

Singular = tuple[Singularity, ...]

NOWHERE: Singular = ()
# Where the result itself is not finite: at poles, and outside the domain.
POLES: Singular = (Singularity(RESULT, lambda y: ~np.isfinite(y)),)


def at(point: complex, operand: int = 0, **options: Any) -> Singular:
    """At one point."""
    return (Singularity(operand, lambda x: x == point, **options),)


def at_most(bound: float, operand: int = 0, **options: Any) -> Singular:
    """At and below a branch point. For a complex operand, only at that point."""

    def test(x: RealArray) -> RealArray:
        return x == bound if x.dtype.kind == "c" else x <= bound

    return (Singularity(operand, test, **options),)


def outside(low: float, high: float, operand: int = 0) -> Singular:
    """At and beyond the ends of an interval. For a complex operand, of the disc around it."""
    middle, radius = (low + high) / 2, (high - low) / 2
    return (Singularity(operand, lambda x: abs(x - middle) >= radius),)


def cusp(**options: Any) -> Singular:
    """Where a length is zero. It has a slope there by convention, but no second derivative."""
    return at(0, RESULT, order=2, **options)
