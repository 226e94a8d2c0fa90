"""The built-in operations: one file for each family, every rule of an operation side by side."""

from fnad.primitives import (
    contraction,
    control,
    convolution,
    digits,
    elementary,
    fft,
    gathering,
    linalg,
    masked_programs,
    operators,
    reductions,
    signals,
    sorting,
    special,
)

__all__ = [
    "contraction",
    "control",
    "convolution",
    "digits",
    "elementary",
    "fft",
    "gathering",
    "linalg",
    "masked_programs",
    "operators",
    "reductions",
    "signals",
    "sorting",
    "special",
]
