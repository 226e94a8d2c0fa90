"""The exceptions. Each derives from `FnadError`, and from the built-in that NumPy would raise."""

from fnad.core.errors import (
    ArgumentError,
    DtypeError,
    EscapedTracerError,
    FnadError,
    GradientCheckError,
    IndexingError,
    IntegerOverflowError,
    InvalidProgramError,
    InvalidValueError,
    LinAlgError,
    MutationError,
    ShapeError,
    TracedBoolError,
    TracedValueError,
    UnsupportedError,
)

__all__ = [
    "ArgumentError",
    "DtypeError",
    "EscapedTracerError",
    "FnadError",
    "GradientCheckError",
    "IndexingError",
    "IntegerOverflowError",
    "InvalidProgramError",
    "InvalidValueError",
    "LinAlgError",
    "MutationError",
    "ShapeError",
    "TracedBoolError",
    "TracedValueError",
    "UnsupportedError",
]
