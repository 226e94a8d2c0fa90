"""The exceptions. Each derives from `FnadError`, and from the built-in that NumPy would raise."""

from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np


class FnadError(Exception):
    """The base of every error that fnad raises."""

    # Traced values that would not have caused it had they been known. See `for_want_of`.
    _wanted: tuple[Any, ...] = ()

    def __reduce__(self) -> tuple[Any, ...]:
        state = {name: value for name, value in vars(self).items() if name != "_wanted"}
        return type(self), self.args, state


class ArgumentError(FnadError, TypeError, ValueError):
    """A transform or function was called with arguments that it cannot take."""


class ShapeError(FnadError, ValueError):
    """Shapes do not fit together."""


class DtypeError(FnadError, TypeError):
    """An operation is not defined for a dtype."""


class InvalidValueError(FnadError, ValueError):
    """A value is outside what an operation accepts."""


class IndexingError(FnadError, IndexError):
    """An index is malformed or out of range."""


class IntegerOverflowError(FnadError, OverflowError):
    """A Python integer does not fit the dtype that it must take."""


class ZeroWeightError(FnadError, ZeroDivisionError):
    """The weights of an average add up to zero."""


class DivisionByZeroError(FnadError, ZeroDivisionError):
    """A Python number was divided by zero. NumPy's numbers give an infinity instead."""


class FloatOverflowError(FnadError, OverflowError):
    """The result of a function of `math`, or a power of Python numbers, is too large."""


class StepLimitError(FnadError, RuntimeError):
    """A `while_loop` did not finish within its `max_steps`."""


class OutOfMemoryError(FnadError, MemoryError):
    """Compiled code needs more memory than is free."""


class LinAlgError(FnadError, np.linalg.LinAlgError):
    """A factorisation failed, or a matrix has the wrong shape."""


class TracedValueError(FnadError, TypeError):
    """Code asked for a plain value where that is unknown, or would drop a derivative."""


class TracedBoolError(TracedValueError):
    """Python control flow depends on a value that `jit` or `vmap` does not know."""


class EscapedTracerError(FnadError, RuntimeError):
    """A traced array was used outside the transform that made it."""


class MutationError(FnadError, ValueError):
    """A write could not have the effect that it has in NumPy."""


class UnsupportedError(FnadError, NotImplementedError, TypeError):
    """A function, keyword or type is not supported on traced arrays."""


class DeviceError(FnadError, RuntimeError, ValueError):
    """A device is unknown or missing, or one operation got arrays from several."""


class GradientCheckError(FnadError, AssertionError):
    """A derivative disagrees with finite differences."""


class NaNError(FnadError, FloatingPointError):
    """A NaN that was made under `debug_nans` reached a result."""


class MasksNeeded(FnadError):
    """Compiled code without masks found a NaN in a derivative. It is caught, and run with them."""


class RecompileNeeded(FnadError):
    """Code from the disk failed a check. It is caught, and the program compiled to tell which."""


class InvalidProgramError(FnadError, ValueError):
    """A graph is malformed."""


class DistributedError(FnadError, RuntimeError):
    """The ranks of a job disagree, or cannot reach each other."""


_Error = TypeVar("_Error", bound=BaseException)


def for_want_of(error: _Error, values: Iterable[Any]) -> _Error:
    """Note that knowing any of `values` may avoid `error`. `jit` then tries to come to know it."""
    if isinstance(error, FnadError):
        error._wanted = (*error._wanted, *values)
    return error


def wanted_by(error: BaseException) -> tuple[Any, ...]:
    """The values given to `for_want_of`."""
    return error._wanted if isinstance(error, FnadError) else ()
