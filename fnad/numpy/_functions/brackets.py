"""Arrays that are written in square brackets: `r_`, `c_`, `mgrid` and `ogrid`."""

from __future__ import annotations

from typing import Any

import numpy as np

from fnad.core.errors import InvalidValueError
from fnad.numpy._functions.ranges import arange, meshgrid
from fnad.numpy._functions.views import with_rank
from fnad.numpy.handles.convert import ArrayLike, as_array
from fnad.numpy.handles.dispatch import call_function
from fnad.numpy.handles.known import unsupported
from fnad.numpy.handles.ufuncs import promote


def _spaced(span: slice) -> ArrayLike:
    """The values of a slice. An imaginary step is their number, and includes the end."""
    start = 0 if span.start is None else span.start
    if isinstance(span.step, complex | np.complexfloating):
        return call_function(np.linspace, (start, span.stop, int(abs(complex(span.step)))), {})
    return arange(start, span.stop, span.step)


def joined(original: Any, items: tuple[Any, ...]) -> ArrayLike:
    """`original[items]`, for `numpy.r_` or `numpy.c_`."""
    settings = [original.axis, original.ndmin, original.trans1d]
    if isinstance(directive := items[0], str):
        if directive in ("r", "c"):
            raise unsupported("numpy.matrix")
        numbers, items = list(map(int, directive.split(","))), items[1:]
        settings[: len(numbers)] = numbers
    if len(settings) > 3 or any(isinstance(item, str) for item in items):
        raise InvalidValueError("a directive must be the first entry, of three numbers at most")
    axis, rank, start = settings

    def widened(x: ArrayLike) -> ArrayLike:
        """With `rank` axes, of which its own begin at `start`."""
        added = max(rank - x.ndim, 0)
        first = min(start, added) if start >= 0 else start + added + 1
        return with_rank(x, x.ndim + first)[(..., *[None] * (added - first))]

    parts = promote(*[_spaced(item) if type(item) is slice else item for item in items])
    return np.concatenate([widened(as_array(part)) for part in parts], axis)


def grid(original: Any, items: Any) -> ArrayLike:
    """`original[items]`, for `numpy.mgrid` or `numpy.ogrid`."""
    if type(items) is slice:
        return _spaced(items)
    grids = meshgrid(*promote(*map(_spaced, items)), sparse=original.sparse, indexing="ij")
    return grids if original.sparse else np.stack(grids)
