"""The built-in operations: one file for each family, every rule of an operation side by side."""

from fnad.primitives import (
    contraction,
    convolution,
    digits,
    elementary,
    gathering,
    operators,
    reductions,
    signals,
    sorting,
    special_bessel,
    special_entropy,
    special_gamma,
    special_incomplete,
    special_integrals,
    special_normal,
)

__all__ = [
    "contraction",
    "convolution",
    "digits",
    "elementary",
    "gathering",
    "operators",
    "reductions",
    "signals",
    "sorting",
    "special_bessel",
    "special_entropy",
    "special_gamma",
    "special_incomplete",
    "special_integrals",
    "special_normal",
]
