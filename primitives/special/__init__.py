"""SciPy's special functions, by family. `scipy_ufuncs` has what they share."""

from fnad.primitives.special import (
    bessel,
    entropy,
    gamma,
    incomplete,
    integrals,
    normal,
    orthogonal,
)

__all__ = ["bessel", "entropy", "gamma", "incomplete", "integrals", "normal", "orthogonal"]
