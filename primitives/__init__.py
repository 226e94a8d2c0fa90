"""The built-in operations: one file for each family, every rule of an operation side by side."""

from fnad.primitives import (
    contraction,
    convolution,
    digits,
    elementary,
    fft,
    gathering,
    linalg,
    operators,
    reductions,
    signals,
    sorting,
    special,
)

__all__ = [
    "contraction",
    "convolution",
    "digits",
    "elementary",
    "fft",
    "gathering",
    "linalg",
    "operators",
    "reductions",
    "signals",
    "sorting",
    "special",
]
